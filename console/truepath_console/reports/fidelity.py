"""What `truepath check` finds, and how it says it."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

from truepath_analytics.fidelity import Score, Scorer, Template
from truepath_analytics.runs.model import Run
from truepath_analytics.runs.reading import detail_for
from truepath_analytics.runs.regrading import scored_in_full
from truepath_analytics.runs.summary import RunSummary
from truepath_analytics.runs.table import Pair, Selection
from truepath_analytics.runs.totals import Totals, Weighted, totals
from truepath_console.reports.entries import run_entry, score_entry
from truepath_console.reports.terminal import counted, print_table, say
from truepath_console.sources import Source

_EXAMPLES = 20

# What the totals read of a run, and what the process map reads besides.
_values = attrgetter(
    *("version", "model", "outcome", "state", "verdict", "fidelity"),
    *("completeness_score", "order_score", "decisions_score", "state_score"),
)
_SCORE = ("agents", "kept", "unknown", "broken_rules", "broken_agents", "broken_losses", "external")
_PATH = ("steps", "step_ok")


class Checked(NamedTuple):
    summary: RunSummary  # with this check's score
    run: Run
    score: Score


@dataclass(frozen=True, kw_only=True)
class FidelityReport:
    template: Template
    kinds: Weighted  # one run of each kind, with how many there are
    totals: Totals
    spans: int
    warnings: Sequence[str]
    notable: int  # how many runs have something to explain
    listed: Sequence[RunSummary]  # the worst of those, worst first
    shown: Sequence[Checked]  # the first of those, in full
    examples: Mapping[str | None, list[str]]  # the first violations of each critical rule, and of any rule


class _Survey:
    """One pass over scored runs. What it holds grows with the kinds of score, not with the runs."""

    def __init__(self, summaries: Iterable[RunSummary], template: Template, most: int, *, by_path: bool) -> None:
        self.spans = self.notable = 0
        self.step_names: set[str] = set()
        self.too_large: list[str] = []
        self.samples: dict[object, RunSummary] = {}
        self.counts = Counter[object]()
        self.first_to_break: dict[str | None, list[str]] = {None: []}
        self.first_to_break |= {rule.id: [] for rule in template.rules if rule.severity == "critical"}
        notable = self._notable(summaries, attrgetter(*_SCORE, *_PATH * by_path))
        # Asked for none, nsmallest would not take in the runs at all.
        self.worst = heapq.nsmallest(most + 1, notable, lambda run: (run.verdict != "fail", run.fidelity or 0))[:most]

    def _notable(self, summaries: Iterable[RunSummary], lists: Callable[[RunSummary], Any]) -> Iterator[RunSummary]:
        for run in summaries:
            kind = (_values(run), *map(tuple, lists(run)))
            self.samples.setdefault(kind, run)
            self.counts[kind] += 1
            self.spans += run.spans
            self.step_names.update(run.steps)
            if run.state == "too_large":
                self.too_large.append(run.id)
            for rule in {None, *run.broken_rules} & self.first_to_break.keys() if run.verdict == "fail" else ():
                if len(self.first_to_break[rule]) < _EXAMPLES:
                    self.first_to_break[rule].append(run.id)
            if run.broken_rules or run.unknown or run.external:
                self.notable += 1
                yield run


def check_runs(
    source: Source,
    template: Template,
    selection: Selection,
    *,
    spans: int | None,
    show: int,
    listed: int = 0,
    on_entry: Callable[[dict[str, Any]], None] | None = None,
) -> FidelityReport:
    """Reads in full only the `show` worst runs and the examples, unless `on_entry` wants every run as JSON.

    A report that has runs `listed` also keeps its kinds apart by path.
    """
    scorer = Scorer(template)
    detail, most = detail_for(scorer), max(show, listed)

    def explained(survey: _Survey) -> tuple[dict[str, Checked], bool]:
        ids = {run.id for run in survey.worst[:show]}.union(*survey.first_to_break.values())
        found = {}
        for stored, run in source.named(sorted(ids), detail):
            summary, score = scored_in_full(stored, run, scorer)
            if run and score:
                found[run.id] = Checked(summary, run, score)
        return found, len(found) == len(ids)

    if on_entry:
        summaries = _told(source.paired(selection, detail), scorer, on_entry)
    else:
        summaries = source.scan(selection, template=template)
    whole = readable = _Survey(summaries, template, most, by_path=bool(listed))
    checked, complete = explained(whole)
    if not complete:
        # Scores outlive their spans, and only a run that still has them can be explained.
        unexpired = source.scan(replace(selection, unexpired=True), template=template)
        readable = _Survey(unexpired, template, most, by_path=False)
        checked, _ = explained(readable)
    kinds = [(whole.samples[kind], count) for kind, count in whole.counts.items()]
    return FidelityReport(
        template=template,
        kinds=kinds,
        totals=totals(kinds, template),
        spans=whole.spans if spans is None else spans,
        warnings=_warnings(template, whole, sum(count for run, count in kinds if not run.verdict)),
        notable=readable.notable,
        listed=readable.worst[:listed],
        shown=[checked[run.id] for run in readable.worst[:show] if run.id in checked],
        examples={rule: _examples(map(checked.get, ids), rule) for rule, ids in readable.first_to_break.items()},
    )


def _told(pairs: Iterable[Pair], scorer: Scorer, on_entry: Callable[[dict[str, Any]], None]) -> Iterator[RunSummary]:
    for stored, run in pairs:
        summary, score = scored_in_full(stored, run, scorer)
        on_entry(run_entry(summary, run) | score_entry(run, score))
        yield summary


def _examples(runs: Iterable[Checked | None], rule: str | None) -> list[str]:
    return [
        f"Run {each.summary.id}: {violation.rule}: {violation.message}"
        for each in filter(None, runs)
        for violation in each.score.violations
        if violation.counts and rule in (None, violation.rule)
    ][:_EXAMPLES]


def _warnings(template: Template, survey: _Survey, unscored: int) -> list[str]:
    warnings = [
        f"step {step!r} matches no call in the input. "
        + (f"The nearest names seen: {', '.join(near)}." if near else "No other step names were seen.")
        for step, near in template.unmatched(survey.step_names).items()
    ]
    warnings += [f"run {run_id} has too many spans to be scored." for run_id in survey.too_large]
    if gone := unscored - len(survey.too_large):
        warnings.append(f"{counted(gone, 'run')} cannot be scored by this template, as spans have been removed.")
    return warnings


def summary_entry(report: FidelityReport) -> dict[str, Any]:
    added_up = asdict(report.totals)
    overall: dict[str, Any] = added_up.pop("overall")
    template = {"template": report.template.name, "template_version": report.template.version}
    return overall | {"spans": report.spans} | template | added_up | {"warnings": report.warnings}


def print_report(report: FidelityReport) -> None:
    for each in report.shown:
        _print_run(each)
    if more := report.notable - len(report.shown):
        say(f"… and {more:,} more runs. Show them with --show {report.notable}, or use --json.")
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
