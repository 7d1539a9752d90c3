"""Scores added up: by rule, agent, step, release and model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from truepath_analytics.fidelity import DIMENSIONS, Template
from truepath_analytics.runs.summary import RunSummary

Weighted = Sequence[tuple[RunSummary, int]]  # each run with the number of runs that it stands for


@dataclass(frozen=True, slots=True)
class Group:
    runs: int
    mean_fidelity: float | None  # of the runs that have one
    success_rate: float | None  # of the runs that have an outcome
    verdicts: dict[str, int]
    succeeded_but_failed: int  # the outcome was a success, but the process was broken


@dataclass(frozen=True, slots=True)
class RuleTotal:
    kept: int
    broken: int
    unknown: int
    external: int  # broken by a race
    not_applicable: int


@dataclass(frozen=True, slots=True)
class Blame:
    runs: int  # that it took part in, or for a step, that were scored
    runs_at_fault: int
    fidelity_lost: float  # summed over runs


@dataclass(frozen=True, slots=True)
class Totals:
    overall: Group
    dimensions: dict[str, float | None]
    rules: dict[str, RuleTotal]
    agents: dict[str, Blame]  # the one that loses the most fidelity first
    steps: dict[str, Blame]  # likewise
    skipped: dict[str, int]  # mandatory steps, the most often skipped first
    versions: dict[str, Group]
    models: dict[str, Group]


def totals(weighted: Weighted, template: Template | None = None) -> Totals:
    """With `template`, rules that never applied are listed too."""
    scored = [(run, count) for run, count in weighted if run.verdict]
    runs = sum(count for _, count in scored)
    kept, unknown = _count(scored, lambda run: run.kept), _count(scored, lambda run: run.unknown)
    broken = _count(scored, lambda run: run.broken_rules)
    external = _count(scored, lambda run: set(run.external) - set(run.broken_rules))
    step_of = {rule.id: rule.step or "" for rule in template.rules} if template else {}
    rules = {
        rule: RuleTotal(*counts, runs - sum(counts))
        for rule in dict.fromkeys((*step_of, *sorted({*kept, *broken, *unknown, *external})))
        for counts in [(kept[rule], broken[rule], unknown[rule], external[rule])]
    }
    took_part = _count(scored, lambda run: (*run.agents, *run.broken_agents))
    return Totals(
        overall=_group(weighted),
        dimensions={name: _mean((run.dimensions[name], count) for run, count in scored) for name in DIMENSIONS},
        rules=rules,
        agents=_blame(scored, took_part, lambda rule, agent: agent),
        steps=_blame(scored, Counter(dict.fromkeys(step_of.values(), runs)), lambda rule, agent: step_of.get(rule)),
        skipped={rule.removeprefix("missing:"): n for rule, n in broken.most_common() if rule.startswith("missing:")},
        versions=_groups(weighted, lambda run: run.version),
        models=_groups(weighted, lambda run: run.model),
    )


def _count(weighted: Weighted, names: Callable[[RunSummary], Iterable[str]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for run, count in weighted:
        for name in set(names(run)):
            counts[name] += count
    return counts


def _mean(values: Iterable[tuple[float | None, int]]) -> float | None:
    known = [(value, count) for value, count in values if value is not None]
    return round(sum(value * count for value, count in known) / sum(count for _, count in known), 12) if known else None


def _group(weighted: Weighted) -> Group:
    verdicts = _count(weighted, lambda run: [run.verdict])
    ended = [(run, count) for run, count in weighted if run.outcome != "unknown" and run.state == "closed"]
    return Group(
        runs=sum(count for _, count in weighted),
        mean_fidelity=_mean((run.fidelity, count) for run, count in weighted),
        success_rate=_mean((run.outcome == "success", count) for run, count in ended),
        verdicts={verdict: verdicts[verdict] for verdict in ("pass", "fail", "unknown")},
        succeeded_but_failed=sum(count for run, count in ended if (run.outcome, run.verdict) == ("success", "fail")),
    )


def _groups(weighted: Weighted, key: Callable[[RunSummary], str]) -> dict[str, Group]:
    members = defaultdict(list)
    for run, count in weighted:
        members[key(run)].append((run, count))
    return {name: _group(members[name]) for name in sorted(members) if name}


def _blame(scored: Weighted, runs: Counter[str], owner: Callable[[str, str], str | None]) -> dict[str, Blame]:
    at_fault = _count(scored, lambda run: (owner(rule, agent) or "" for rule, agent, _ in run.broken))
    lost: defaultdict[str | None, float] = defaultdict(float)
    for run, count in scored:
        for rule, agent, loss in run.broken:
            lost[owner(rule, agent)] += loss * count
    names = sorted(filter(None, runs), key=lambda name: (-lost[name], name))
    return {name: Blame(runs[name], at_fault[name], round(lost[name], 9)) for name in names}
