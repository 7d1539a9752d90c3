"""What `truepath check` finds, and how it says it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from truepath_analytics.fidelity import Score, Scorer, Template
from truepath_analytics.runs.grading import detail_for
from truepath_analytics.runs.model import Run
from truepath_analytics.runs.summary import RunSummary, regraded
from truepath_analytics.runs.table import Selection
from truepath_analytics.runs.totals import Totals, totals
from truepath_console.reports.entries import paired, run_entry, score_entry
from truepath_console.reports.terminal import counted, print_table, say
from truepath_console.sources import Source


@dataclass(frozen=True)
class Checked:
    summary: RunSummary  # with this check's score
    run: Run | None  # None if it is too large to read, or had no need to be
    score: Score | None


@dataclass(frozen=True)
class FidelityReport:
    template: Template
    runs: Sequence[Checked]
    totals: Totals
    spans: int

    @property
    def notable(self) -> list[Checked]:
        """The runs with something to explain, the worst first."""
        notable = (each for each in self.runs if each.score and (each.score.violations or each.score.unknown))
        return sorted(notable, key=lambda each: (each.summary.verdict != "fail", each.summary.fidelity or 0))

    @property
    def warnings(self) -> list[str]:
        unmatched = self.template.unmatched({name for each in self.runs for name in each.summary.steps})
        too_large = [each.summary.id for each in self.runs if each.summary.state == "too_large"]
        return [
            f"step {step!r} matches no call in the input. "
            + (f"The nearest names seen: {', '.join(near)}." if near else "No other step names were seen.")
            for step, near in unmatched.items()
        ] + [f"run {run_id} has too many spans to be scored." for run_id in too_large]


def check_runs(
    source: Source, template: Template, selection: Selection, *, spans: int | None, every_run: bool
) -> FidelityReport:
    """Unless `every_run` is wanted in full, one that this template has already found faultless is not read again."""
    scorer, summaries, checked = Scorer(template), source.summaries(selection), []
    scored = all(each.template_version == template.version for each in summaries) and not scorer.judged
    selection = replace(selection, notable=scored and not every_run)
    for summary, run in paired(summaries, source.runs(selection, detail_for(scorer))):
        score = scorer.score(run) if run else None
        checked.append(Checked(regraded(summary, score.grade, template.version) if score else summary, run, score))
    spans = sum(each.summary.spans for each in checked) if spans is None else spans
    return FidelityReport(template, checked, totals([(each.summary, 1) for each in checked], template), spans)


def as_json(report: FidelityReport) -> dict[str, Any]:
    added_up = asdict(report.totals)
    overall = added_up.pop("overall")
    template = {"template": report.template.name, "template_version": report.template.version}
    return {
        "summary": overall | {"spans": report.spans} | template | added_up | {"warnings": report.warnings},
        "runs": [run_entry(each.summary, each.run) | score_entry(each.run, each.score) for each in report.runs],
    }


def print_report(report: FidelityReport, most: int) -> None:
    notable = report.notable
    for each in notable[:most]:
        _print_run(each)
    if len(notable) > most:
        say(f"… and {len(notable) - most:,} more runs. Show them with --show {len(notable)}, or use --json.")
        say()
    rules = report.totals.rules.items()
    print_table(
        ("rule", "kept", "broken", "unknown", "did not apply"),
        ((rule, n.kept + n.external, n.broken, n.unknown, n.not_applicable) for rule, n in rules),
    )
    say()
    if blamed := [(agent, blame) for agent, blame in report.totals.agents.items() if blame.runs_at_fault]:
        rows = ((agent, blame.runs, blame.runs_at_fault, blame.fidelity_lost) for agent, blame in blamed)
        print_table(("agent", "runs", "at fault in", "fidelity lost"), rows)
        say()
    for label, groups in (("version", report.totals.versions), ("model", report.totals.models)):
        if len(groups) > 1:
            table = ((name, each.runs, each.verdicts["fail"], each.mean_fidelity) for name, each in groups.items())
            print_table((label, "runs", "fail", "mean fidelity"), table)
            say()
    for line in closing_lines(report):
        say(line)


def closing_lines(report: FidelityReport) -> list[str]:
    overall, template = report.totals.overall, report.template
    verdicts = ", ".join(f"{runs:,} {verdict}" for verdict, runs in overall.verdicts.items())
    mean = "unknown" if overall.mean_fidelity is None else f"{overall.mean_fidelity:.4f}"
    runs = counted(overall.runs, "run")
    lines = [f"{template.name} (template {template.version}): {runs}, {verdicts}. Mean fidelity {mean}."]
    if overall.succeeded_but_failed:
        lines.append(f"{counted(overall.succeeded_but_failed, 'run')} succeeded while breaking the process.")
    return lines


def _print_run(checked: Checked) -> None:
    summary, entry = checked.summary, score_entry(checked.run, checked.score)
    fidelity = "unknown" if summary.fidelity is None else f"{summary.fidelity:.2f}"
    state = "" if summary.state == "closed" else f", {summary.state}"
    say(f"{summary.verdict.upper()}  run {summary.id}  (fidelity {fidelity}, outcome {summary.outcome}{state})")
    for violation in entry["violations"]:
        notes = [f"step {call['step_number']}"] if (call := violation["call"]) and call["step_number"] else []
        notes += [f"agent {violation['agent']}"] if violation["agent"] else []
        notes += [mark for mark in (violation["severity"], violation["cause"]) if mark not in ("required", "agent")]
        notes += ["model-labelled"] if violation["model_labelled"] else []
        say(f"  {violation['rule']}" + (f"  ({', '.join(notes)})" if notes else ""))
        say(f"    {violation['message']}")
    for unknown in entry["unknown"]:
        say(f"  {unknown['rule']}  (unknown)")
        say(f"    {unknown['reason']}")
    say()
