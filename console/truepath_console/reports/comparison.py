"""`truepath compare` on a terminal and for continuous integration."""

from pathlib import Path

from truepath_analytics.compare import Comparison, Measure
from truepath_console.ci_reports import Case, write_junit, write_markdown
from truepath_console.reports.terminal import counted, print_table, say

_HEADER = "measure", "baseline", "candidate", "change", "interval", "tolerance", "verdict"


def print_report(result: Comparison, baseline: str, candidate: str) -> None:
    say(_setting(result, baseline, candidate))
    say()
    print_table(_HEADER, map(_row, result.measures))
    for note in _notes(result):
        say(note)
    say()
    say(f"{result.verdict.upper()}: {result.words}")


def write_reports(result: Comparison, baseline: str, candidate: str, junit: Path | None, markdown: Path | None) -> None:
    if junit:
        critical = [violation.words for violation in result.new_critical]
        cases = [
            Case("no new critical violation", "fail" if critical else "pass", " ".join(critical), critical),
            *(Case(measure.name, measure.verdict, measure.words) for measure in result.measures),
        ]
        write_junit(junit, "truepath compare", cases)
    if markdown:
        paragraphs = result.words, _setting(result, baseline, candidate), *_notes(result)
        write_markdown(
            markdown, f"Truepath release gate: {result.verdict}", paragraphs, _HEADER, map(_row, result.measures)
        )


def _setting(result: Comparison, baseline: str, candidate: str) -> str:
    pairing = f"paired on {counted(result.paired_tasks, 'task')}" if result.paired_tasks else "with no task in common"
    return (
        f"Candidate {candidate} ({counted(result.candidate_runs, 'run')}) against baseline {baseline} "
        f"({counted(result.baseline_runs, 'run')}), {pairing}."
    )


def _notes(result: Comparison) -> list[str]:
    has_rules = any(measure.kind == "rule" for measure in result.measures)
    return ["A rule's figure is the share of runs that did not break it."] * has_rules + list(result.notes)


def _row(measure: Measure) -> tuple[str, ...]:
    values = ("unknown" if value is None else f"{value:.4f}" for value in (measure.baseline, measure.candidate))
    change = interval = ""
    if measure.change is not None:
        change, interval = f"{measure.change:+.4f}", f"{measure.low:+.4f} to {measure.high:+.4f}"
    return measure.name, *values, change, interval, f"{measure.tolerance:g}", measure.verdict
