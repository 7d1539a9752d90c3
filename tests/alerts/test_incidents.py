import json
import random
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.alerts.building import BAD_ARGUMENTS, DOUBLE_DEBIT, RULES, SKIP, Feed, Run, clean, every
from truepath_analytics.alerts.messages import compose, describe
from truepath_analytics.alerts.records import WATCHES

HOUR = 3600


@pytest.mark.parametrize("critical", [(), ("missing:risk_check",), ("precondition:debit",), RULES])
def test_one_bad_release_is_one_incident_however_many_alarms_fire(critical):
    feed = Feed(objective=0.95, critical=frozenset(critical)).send(clean(300))
    began = feed.now
    feed.send(every(2, 40, version="1.1", model="m-2"))
    assert feed.story == ["opened"]
    feed.send(every(2, 360, version="1.1", model="m-2"))
    view = describe(feed.incident, "http://console")
    assert view["title"] == "pay: agent risk skips risk_check in release 1.1"
    assert (view["kind"], view["model"]) == ("critical" if critical else "drop", "m-2")
    assert (view["before"], view["after"]) == (0, pytest.approx(0.5, abs=0.03))
    assert set(view["rules"]) == {rule for rule, _, _ in SKIP}
    assert [view["summary"].count(rule) for rule in view["rules"]] == [1, 1, 1]
    assert {"drop", "threshold"} <= {alarm["kind"] for alarm in view["alarms"]}
    assert view["examples"][0]["url"].startswith("http://console/runs/run-")
    assert feed.incident.onset == pytest.approx(began, abs=0.1)
    assert feed.send(clean(300, version="1.2")).story == ["opened", "resolved"]
    assert feed.send(clean(2000)).story == ["opened", "resolved"]


@pytest.mark.parametrize(("broken", "objective"), [(SKIP, 0.95), (SKIP, 0.8), (BAD_ARGUMENTS, 0.99), (SKIP, 1.0)])
def test_a_few_dozen_runs_below_the_objective_alert(broken, objective):
    feed = Feed(objective=objective).send(every(2, 24, broken))
    assert (feed.incident.cause.rule, feed.incident.cause.agent) == broken[0][:2]
    assert re.search(f"the objective(,| is) {objective:g}\\.", body := compose("opened", [feed.incident], "").body)
    assert body.count("Mean fidelity was") == 1


def test_traffic_above_its_objective_is_quiet_from_the_first_run():
    rng = random.Random(1)
    runs = [Run(SKIP if rng.random() < 0.02 else BAD_ARGUMENTS if rng.random() < 0.05 else ()) for _ in range(20_000)]
    assert Feed(objective=0.95).send(runs).story == []


def test_a_mean_just_below_the_objective_alerts_once():
    feed = Feed(objective=0.95).send(every(13, 10_000)[1:])
    assert (feed.story, feed.incident.kind) == (["opened"], "threshold")


def test_without_an_objective_only_a_gross_fault_alerts_while_learning():
    assert Feed().send(every(10, 90)).story == []
    assert Feed().send(every(1, 20)).incident.cause.rule == "missing:risk_check"


def test_a_second_cause_is_a_second_incident():
    feed = Feed().send(clean(1000)).send(every(4, 1000))
    feed.send([Run(SKIP if number % 4 == 0 else DOUBLE_DEBIT if number % 4 == 1 else ()) for number in range(200)])
    assert [incident.cause.rule for _, incident in feed.events] == ["missing:risk_check", "repeat:debit"]


def test_a_rule_that_was_always_broken_is_not_taken_for_the_cause():
    feed = Feed(objective=0.5).send(every(1, 2000, BAD_ARGUMENTS))
    feed.send([Run(BAD_ARGUMENTS + (SKIP if number % 10 == 0 else ())) for number in range(200)])
    assert (feed.incident.cause.rule, feed.incident.cause.agent) == ("missing:risk_check", "risk")


def test_advisory_rules_raise_nothing():
    assert Feed().send(clean(500)).send(every(1, 500, (("advice", "risk", 0.0),))).story == []


def test_retries_of_one_task_count_once():
    assert Feed().send(clean(1000)).send(every(1, 12, task_id="t")).story == []
    assert Feed().send(clean(1000)).send(every(1, 12)).story == ["opened"]


@pytest.mark.parametrize("outcome", ["success", "failure"])
def test_the_same_tasks_failing_on_and_on_is_no_recovery(outcome):
    def round_of(bad):
        return [Run(SKIP if bad and task % 5 < 2 else (), task_id=f"t{task}", outcome=outcome) for task in range(60)]

    feed = Feed()
    for bad in [False] * 10 + [True] * 60:
        feed.send(round_of(bad))
    assert feed.story == ["opened"]


def test_every_critical_violation_is_told_of():
    feed = Feed(critical=frozenset({"repeat:debit"})).send([Run(DOUBLE_DEBIT)])
    assert (feed.story, feed.incident.kind) == (["opened"], "critical")
    feed.send([*clean(5), Run(DOUBLE_DEBIT)]).wait(60)
    assert feed.story == ["opened"]
    assert feed.wait(900).wait(900).story == ["opened", "continues"]
    feed.send([Run(DOUBLE_DEBIT)], acknowledged=True).wait(900, acknowledged=True)
    assert feed.send(clean(400), acknowledged=True).story == ["opened", "continues", "resolved"]
    assert "Critical violations: 3 in all" in compose("resolved", [feed.incident], "").body


def test_a_cause_that_keeps_returning_pages_only_a_few_times():
    feed = Feed(critical=frozenset({"repeat:debit"})).send(every(400, 40_000, DOUBLE_DEBIT))
    assert 1 <= feed.story.count("opened") <= 3


def test_a_quiet_workflow_resolves_after_a_day_without_the_violation():
    feed = Feed().send(clean(200)).send(every(1, 20))
    assert feed.wait(48 * HOUR).story == ["opened"]  # no traffic is no evidence
    assert feed.send(clean(12)).story == ["opened", "resolved"]


def test_reliability_threshold():
    feed = Feed(reliability=0.9).send(clean(2000)).send(clean(20, outcome="failure", version="2"))
    view = describe(feed.incident)
    assert (view["kind"], view["measure"], view["threshold"], view["version"]) == ("threshold", "reliability", 0.9, "2")
    assert view["before"] == 1 > view["after"]
    assert feed.send(clean(300)).story == ["opened", "resolved"]


def test_unknown_threshold_names_the_rule_that_cannot_be_judged():
    feed = Feed(unknown=0.2).send(clean(20) + clean(30, unknown=("precondition:debit",)))
    assert "Most often, precondition:debit cannot be judged" in describe(feed.incident)["summary"]


def test_silence_from_an_active_workflow():
    feed = Feed().send(clean(4000), a_second=1)
    assert feed.wait(500).story == []
    assert (feed.wait(200).story, feed.incident.kind) == (["opened"], "no_data")
    assert feed.wait(HOUR).send(clean(1)).story == ["opened", "resolved"]
    assert feed.wait(HOUR).story == ["opened", "resolved"]  # it has learnt that such gaps happen


def test_a_trial_burst_and_the_servers_downtime_are_not_silence():
    assert Feed().send(clean(500)).wait(10 * HOUR).story == []
    feed = Feed(silence=60).send(clean(1))
    feed.listening_since = feed.now + HOUR
    assert feed.wait(HOUR + 50).story == []
    assert feed.wait(20).story == ["opened"]
    assert Feed(silence=0).send(clean(4000), a_second=1).wait(10 * HOUR).story == []


def test_a_mute_holds_the_alert_until_it_ends():
    feed = Feed().send(clean(200)).send(every(2, 100), muted=True)
    assert (feed.story, len(feed.watch.incidents)) == ([], 1)
    assert feed.wait(1).story == ["opened"]
    assert feed.send(clean(500), muted=True).story == ["opened", "resolved"]
    assert Feed().send(clean(200)).send(every(2, 100) + clean(500), muted=True).wait(1).story == []


def test_an_accepted_baseline_resolves_the_drop_and_later_ones_are_still_found():
    feed = Feed().send(clean(500)).send(every(4, 500))
    feed.watch.accept_baseline(feed.now)
    assert feed.send(every(4, 5000)).story == ["opened", "resolved"]
    assert feed.incident.resolution == "A new baseline was accepted."
    assert feed.send(every(1, 100)).story == ["opened", "resolved", "opened"]


def test_editing_the_template_ends_what_it_no_longer_asks_and_starts_nothing():
    feed = Feed(objective=0.95).send(every(2, 100))
    feed.policy = replace(feed.policy, objective=None, rules=frozenset(RULES[3:]))
    assert feed.wait(1).story == ["opened", "resolved"]
    feed.send(clean(1000))
    feed.policy = replace(feed.policy, rules=frozenset(RULES))
    assert feed.send(every(3, 2000)).story == ["opened", "resolved"]


def test_scores_that_are_missing_or_out_of_range_are_left_out():
    runs = every(1, 300)
    for run, fidelity in zip(runs, [None, float("nan"), -3.0] * 100, strict=True):
        run.fidelity = fidelity
    assert Feed(objective=0.95).send(runs).story == []


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from([SKIP, DOUBLE_DEBIT]), st.sampled_from([1, 3, 500]), st.integers(1, 400)), max_size=5
    )
)
def test_saving_and_loading_at_any_point_changes_nothing(phases):
    policy = {"objective": 0.95, "reliability": 0.9, "unknown": 0.1, "critical": frozenset({"repeat:debit"})}
    steady, restarted = Feed(**policy), Feed(**policy)
    for broken, gap, count in phases:
        runs = every(gap, count, broken, task_id="t" * (gap == 3))
        steady.send(runs)
        restarted.send(runs)
        restarted.watch = WATCHES.validate_python(json.loads(WATCHES.dump_json(restarted.watch)))
    assert (restarted.watch, restarted.story) == (steady.watch, steady.story)
