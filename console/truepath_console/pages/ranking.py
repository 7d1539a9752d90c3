"""Steps and agents, ranked by how often a run first went wrong with them.

One skipped check breaks several later rules, so ranking by fidelity lost alone would put the victim above the cause.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from truepath_analytics.fidelity import Template
from truepath_analytics.runs.totals import Blame, Totals, Weighted


class Ranked(NamedTuple):
    name: str
    first: int  # the failed runs in which it went wrong first
    blame: Blame


class Ranking(NamedTuple):
    steps: list[Ranked]
    agents: list[Ranked]


def ranking(weighted: Weighted, totals: Totals, template: Template | None) -> Ranking:
    step_of = {rule.id: rule.step for rule in template.rules} if template else {}
    steps, agents = Counter[str | None](), Counter[str | None]()
    for run, count in weighted:
        if run.verdict == "fail":
            steps[step_of.get(run.broken_rules[0])] += count
            agents[run.broken_agents[0]] += count
    return Ranking(_ranked(totals.steps, steps), _ranked(totals.agents, agents))


def _ranked(blames: Mapping[str, Blame], first: Counter[str | None]) -> list[Ranked]:
    return sorted((Ranked(name, first[name], blame) for name, blame in blames.items()), key=lambda each: -each.first)
