"""`truepath reliability` on a terminal."""

from truepath_analytics.observations import Success
from truepath_analytics.reliability import Reliability, WhatIf
from truepath_console.reports.terminal import counted, print_table, say

_CURVE_ROWS = 8
_FIXES = 5
_MEANING = {
    "outcome": "",
    "fidelity": " Success means a passing fidelity verdict.",
    "both": " Success means a successful outcome with a passing fidelity verdict.",
}


def print_report(report: Reliability, success: Success) -> None:
    going = f", {report.censored:,} not ended" if report.censored else ""
    ended = f"{report.successes:,} succeeded, {report.failures:,} failed{going}"
    say(f"{counted(report.runs, 'run')}: {ended}.{_MEANING[success]}")
    for line in report.words, report.budget.words, *report.notes:
        say(line)
    _repeats(report)
    _curve(report)
    _audit(report)
    if report.fixes:
        _heading("Fixes worth most (what the chain expects; only a trial can confirm it)")
        rows = [(fix.change, fix.seen, f"{fix.gain * 100:+.1f} points", f"{fix.after:.1%}") for fix in report.fixes]
        print_table(("fix", "times seen", "gain", "success after"), rows[:_FIXES])
    if report.what_if or report.extrapolation:
        _heading("What if")
    if report.what_if:
        _what_if(report.what_if)
    if report.extrapolation:
        say(report.extrapolation.words)


def _heading(text: str) -> None:
    say()
    say(text)


def _between(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"{low:.3f} to {high:.3f}"


def _repeats(report: Reliability) -> None:
    _heading("Repeated trials (pass^k: all k succeed; pass@k: at least one does)")
    rows = []
    for row in report.repeats.by_k:
        least, most = ("≥ ", "≤ ") if row.basis == "bound" else ("", "")
        rows.append(
            (row.k, f"{least}{row.pass_hat:.3f}", _between(row.low, row.high), f"{most}{row.pass_at:.3f}", row.basis)
        )
    print_table(("k", "pass^k", "95% interval", "pass@k", "basis"), rows)
    say(report.repeats.words)


def _curve(report: Reliability) -> None:
    source = {"observed": "as observed", "chain": "by the chain", "phased": "by the chain with phases"}
    _heading(f"Success within a number of steps, {source[report.curve_source]}")
    # The steps shown are those at which the curve passes each eighth of its rise, so none is spent on a flat part.
    last = report.curve[-1]
    steps = {
        next(step for step, chance in enumerate(report.curve, 1) if chance >= last * part / _CURVE_ROWS - 1e-12)
        for part in range(1, _CURVE_ROWS + 1)
    }
    certified = report.curve_source != "observed"
    beside = report.observed.curve if certified else report.chain.band.curve
    rows = [
        (
            step,
            f"{report.curve[step - 1]:.3f}",
            _between(report.curve_low[step - 1], report.curve_high[step - 1]),
            f"{beside[step - 1]:.3f}",
        )
        for step in sorted({*steps, report.within.steps})
    ]
    print_table(("steps", "success", "95% interval", "observed" if certified else "chain (not certified)"), rows)
    eventual, length = report.chain.eventual, report.chain.mean_steps
    say(
        f"The chain has {counted(len(report.graph.states), 'state')}. With no limit on steps it succeeds with chance "
        f"{eventual.value:.3f} ({_between(eventual.low, eventual.high)}) and ends after {length.value:.1f} steps on "
        f"average ({length.low:.1f} to {length.high:.1f})."
        + (" Below 500 runs these intervals are approximate." if report.chain.approximate else "")
    )
    if report.goel_okumoto and report.goel_okumoto.applies:
        say(f"The curve is near its Goel–Okumoto limit, 1 − exp(−{report.goel_okumoto.success_hazard:.4g} × steps).")


def _audit(report: Reliability) -> None:
    _heading(f"Audit of the chain: {report.audit.verdict}")
    for line in report.audit.words, *report.audit.remedies:
        say(line)
    if report.segments:
        say("These runs mix workflows, versions or models. Apart (see --workflow, --version and --model):")
        rows = [(each.name, each.runs, f"{each.success_rate:.1%}", each.verdict) for each in report.segments]
        print_table(("segment", "runs", "success", "audit"), rows)


def _what_if(result: WhatIf) -> None:
    say(result.words)
    bound = "the change is too large for a useful bound"
    if result.bound is not None and result.bound < 1:
        bound = f"the gain is bounded by ±{result.bound * 100:.1f} points"
    say(f"The first-order estimate is {result.first_order * 100:+.1f} points; {bound}.")
    if result.mean_steps_after is None:
        say("After this change some runs never end.")
    elif result.mean_steps_before is not None:
        say(f"A run would take {result.mean_steps_after:.1f} steps on average, against {result.mean_steps_before:.1f}.")
