"""From what each rule found at each call to one score."""

from collections import Counter
from typing import NamedTuple

from truepath_analytics.fidelity.content import Gap
from truepath_analytics.fidelity.results import (
    DIMENSIONS,
    Dimension,
    Excused,
    Prevented,
    Score,
    Status,
    Unknown,
    Verdict,
    Violation,
)
from truepath_analytics.fidelity.rules import Breach, Finding, Judged, Rule
from truepath_analytics.fidelity.template import Template


class _Fault(NamedTuple):
    rule: Rule
    breach: Breach
    agent: str
    position: int
    missing: bool  # it lies before the call at that position, not in it
    external: bool

    @property
    def counts(self) -> bool:
        return not self.external and self.rule.severity != "advisory"


class Tally:
    def __init__(self, template: Template) -> None:
        self.template = template
        self.excused: list[Excused] = []
        self._kept: set[str] = set()
        self._unknown: dict[str, str] = {}
        self._faults: dict[tuple[str, str, bool], _Fault] = {}

    def note(self, rule: Rule, finding: Finding, agent: str = "", position: int = 0, missing: bool = False) -> None:
        if finding is True:
            self._kept.add(rule.id)
        elif isinstance(finding, Gap):
            self._unknown.setdefault(rule.id, finding.reason)
        elif finding is not None:
            self._faults.setdefault((rule.id, agent, False), _Fault(rule, finding, agent, position, missing, False))

    def note_race(self, rule: Rule, breach: Breach, position: int) -> None:
        self._kept.add(rule.id)
        self._faults.setdefault((rule.id, "", True), _Fault(rule, breach, "", position, False, True))

    def score(self, calls: int, prevented: tuple[Prevented, ...]) -> Score:
        template = self.template
        blamed = Counter(rule for rule, _, external in self._faults if not external)
        statuses: dict[str, Status] = {}
        known, kept = dict.fromkeys(DIMENSIONS, 0.0), dict.fromkeys(DIMENSIONS, 0.0)
        in_doubt = False
        for rule in template.rules:
            id = rule.id
            status = statuses[id] = (
                "broken" if id in blamed else "unknown" if id in self._unknown else self._kept_or_not_applicable(id)
            )
            if rule.severity != "advisory":
                in_doubt |= status == "unknown"
                known[rule.dimension] += rule.weight * (status in ("kept", "broken"))
                kept[rule.dimension] += rule.weight * (status == "kept")
        shares: dict[Dimension, float] = {name: kept[name] / known[name] for name in DIMENSIONS if known[name]}
        total = sum(template.weights[name] for name in shares)
        fidelity = None if in_doubt else 1.0
        if total:
            fidelity = round(sum(template.weights[name] * share for name, share in shares.items()) / total, 12)

        def loss(fault: _Fault) -> float:
            rule = fault.rule
            if not (fault.counts and total):
                return 0.0
            share = rule.weight / known[rule.dimension] / blamed[rule.id]
            return round(template.weights[rule.dimension] / total * share, 12)

        faults = sorted(self._faults.values(), key=lambda fault: (not fault.counts, fault.position, not fault.missing))
        first = faults[0] if faults and faults[0].counts else None
        verdict: Verdict = "fail" if first else "unknown" if in_doubt else "pass"
        return Score(
            fidelity=fidelity,
            verdict=verdict,
            dimensions={name: shares.get(name) for name in DIMENSIONS},
            template_version=template.version,
            statuses=statuses,
            violations=tuple(_violation(fault, loss(fault)) for fault in faults),
            unknown=tuple(Unknown(id, self._unknown[id]) for id, status in statuses.items() if status == "unknown"),
            excused=tuple(self.excused),
            prevented=prevented,
            first_wrong_step=(first.rule.step or first.rule.id) if first else None,
            first_wrong_call=first.position if first and first.position < calls else None,
        )

    def _kept_or_not_applicable(self, rule: str) -> Status:
        return "kept" if rule in self._kept else "not_applicable"


def _violation(fault: _Fault, loss: float) -> Violation:
    rule, message = fault.rule, fault.breach.message
    return Violation(
        rule=rule.id,
        step=rule.step,
        agent=fault.agent,
        severity=rule.severity,
        cause="external" if fault.external else "agent",
        message=f"{message} ({rule.description.rstrip('.')})" if rule.description else message,
        call=None if fault.missing else fault.position,
        values=fault.breach.values,
        loss=loss,
        model_labelled=isinstance(rule, Judged),
    )
