import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import detection
from truepath_analytics.alerts.streams import BETS, Stream, Totals, upper_mean
from truepath_analytics.alerts.watch import Watch


def test_one_bet_follows_the_recurrence():
    stream, seen = Stream(limit=0.01), []
    stream.n += 1
    stream.settle()
    seen.append(stream.evidence[0])
    for run in (1, 2):
        stream.add(1.0, run, 0)
        seen.append(stream.evidence[0])
    assert seen == pytest.approx([0.5, 75.75, 3875.875])


def test_the_mixture_passes_100_000_on_the_fourth_violation():
    stream, levels = Stream(limit=0.01), []
    for run in range(4):
        stream.add(1.0, run, 0)
        levels.append(stream.level)
    assert levels == pytest.approx([9.247986, 298.993941, 12692.666421, 594229.322552])


@pytest.mark.parametrize(("total", "bound"), [(0, 0.000599146), (10, 0.003392444)])
def test_upper_bound_of_a_baseline(total, bound):
    assert upper_mean(Totals(5000, total, total)) == pytest.approx(bound, abs=1e-9)


@given(st.lists(st.tuples(st.integers(0, 300), st.floats(0.01, 1)), min_size=1, max_size=12), st.floats(0.001, 0.5))
def test_skipping_zeros_equals_stepping_through_them(bursts, limit):
    stream, bets = Stream(limit=limit), np.array(BETS)
    evidence, ratios, onsets, run = np.zeros(12), np.zeros(12), np.zeros(12), 0
    for zeros, value in bursts:
        for x in [0.0] * zeros + [value]:
            gain = 1 + bets * (x / limit - 1)
            onsets[ratios <= 1] = run
            evidence, ratios, run = (evidence + 1) * gain, np.maximum(ratios, 1) * gain, run + 1
        stream.n += zeros
        stream.add(value, run - 1, 0)
    assert stream.evidence == pytest.approx(evidence)
    assert stream.ratios == pytest.approx(ratios)
    assert [onset.run for onset in stream.onsets] == list(onsets)


def test_a_rare_skip_among_background_violations_is_found_and_blamed():
    rng = np.random.default_rng(7)
    for _ in range(8):
        watch = Watch("w")
        assert not detection.watch_over(detection.as_runs(detection.draw(rng, detection.QUIET, 20_000)), watch)
        (incident,) = detection.watch_over(detection.as_runs(detection.draw(rng, detection.SKIP.after, 3_000)), watch)
        assert (incident.kind, incident.cause.rule, incident.cause.agent) == ("drop", "missing:risk_check", "risk")
        assert abs(incident.lead.onset.run - 20_000) < 600


def test_a_slow_drift_does_not_become_the_baseline():
    rng = np.random.default_rng(8)
    rates = detection.QUIET + np.linspace(0, 1, 60_000)[:, None] * (detection.SKIP.after - detection.QUIET)
    first, *_ = detection.watch_over(detection.as_runs(detection.draw(rng, rates, 60_000)), Watch("w"))
    assert first.cause.rule == "missing:risk_check"
