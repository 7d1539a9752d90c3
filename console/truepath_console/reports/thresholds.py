"""Whether `truepath check` passes, and its reports for continuous integration."""

from dataclasses import dataclass
from pathlib import Path

from truepath_console.ci_reports import Case, write_junit, write_markdown
from truepath_console.reports.fidelity import FidelityReport, closing_lines
from truepath_console.reports.terminal import counted


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    min_fidelity: float | None = None
    max_failing: float | None = None  # the default is 0, unless `min_fidelity` is given
    max_unknown: float | None = None


def judge(report: FidelityReport, thresholds: Thresholds) -> list[Case]:
    """A case for each condition. A broken critical rule fails whatever the thresholds."""
    overall = report.totals.overall
    failing, undecided = overall.verdicts["fail"], overall.runs - overall.verdicts["fail"] - overall.verdicts["pass"]
    cases = []
    if (most := thresholds.max_failing) is not None or thresholds.min_fidelity is None:
        words = f"{failing:,} of {counted(overall.runs, 'run')} failed; at most {most or 0:.2%} may."
        cases.append(_case("failing runs", failing / overall.runs <= (most or 0), words, report.examples[None]))
    if (least := thresholds.min_fidelity) is not None and (mean := overall.mean_fidelity) is not None:
        words = f"Mean fidelity is {mean:.4f}; it must be at least {least:g}."
        cases.append(_case("mean fidelity", mean >= least, words, report.examples[None]))
    if (most := thresholds.max_unknown) is not None:
        words = f"{undecided:,} of {counted(overall.runs, 'run')} could not be decided; at most {most:.2%} may."
        cases.append(_case("unknown runs", undecided / overall.runs <= most, words, []))
    for rule in report.template.rules:
        if rule.severity == "critical":
            broken = report.totals.rules[rule.id].broken
            words = f"The critical rule {rule.id} was broken in {counted(broken, 'run')}."
            cases.append(_case(rule.id, not broken, words, report.examples[rule.id]))
    if undecided == overall.runs:
        cases.append(
            Case("decided runs", "inconclusive", "No run could be decided, so nothing has been shown to pass.")
        )
    return cases


def exit_status(cases: list[Case]) -> int:
    statuses = {case.status for case in cases}
    return 1 if "fail" in statuses else 3 if "inconclusive" in statuses else 0


def write_reports(report: FidelityReport, cases: list[Case], junit: Path | None, markdown: Path | None) -> None:
    if junit:
        write_junit(junit, f"truepath check {report.template.name}", cases)
    if markdown:
        verdict = {0: "pass", 1: "fail", 3: "inconclusive"}[exit_status(cases)]
        paragraphs = [*closing_lines(report), *(case.message for case in cases if case.status != "pass")]
        rules = report.totals.rules.items()
        rows = ((rule, *map(str, (n.kept + n.external, n.broken, n.unknown, n.not_applicable))) for rule, n in rules)
        header = ("Rule", "Kept", "Broken", "Unknown", "Did not apply")
        write_markdown(markdown, f"Fidelity: {verdict}", [*paragraphs, *report.examples[None][:5]], header, rows)


def _case(name: str, met: bool, words: str, details: list[str]) -> Case:
    return Case(name, "pass", words) if met else Case(name, "fail", words, [words, *details])
