"""From what each rule found at each call to one score."""

from functools import lru_cache
from operator import itemgetter

from truepath_analytics.fidelity.findings import Breach, Finding
from truepath_analytics.fidelity.results import (
    DIMENSIONS,
    Broken,
    Dimension,
    Excused,
    Grade,
    Prevented,
    Score,
    Status,
    Unknown,
    Verdict,
    Violation,
    shared,
)
from truepath_analytics.fidelity.rules import Judged, Rule
from truepath_analytics.fidelity.template import Template

_Fault = tuple[Rule, str, bool]  # the rule, the agent, and whether the cause is external
# Faults sort by whether they do not count, their position, and whether they are in the call there, not before it.
_Place = tuple[bool, int, bool]

_REMEMBERED_RULES = 100_000  # over all the remembered outcomes of one template


class Marking:
    """A template's arithmetic. Most runs end in one of a few outcomes, so those are remembered."""

    def __init__(self, template: Template) -> None:
        self.template = template
        self.mark = lru_cache(maxsize=_REMEMBERED_RULES // (10 + len(template.rules)))(self._mark)
        self._weighed = [
            (rule.id, DIMENSIONS.index(rule.dimension), None if rule.severity == "advisory" else rule.weight)
            for rule in template.rules
        ]
        self._weights = [template.weights[name] for name in DIMENSIONS]

    def _mark(
        self, kept_rules: frozenset[str], unknown_rules: tuple[str, ...], faults: tuple[_Fault, ...]
    ) -> tuple[Grade, dict[str, Status]]:
        blamed: dict[str, int] = {}  # how many agents, by rule
        for rule, _, external in faults:
            if not external:
                blamed[rule.id] = blamed.get(rule.id, 0) + 1
        statuses: dict[str, Status] = {}
        kept_ids, unknown_ids, doubted = [], [], set(unknown_rules)
        known, kept, in_doubt = [0.0] * len(DIMENSIONS), [0.0] * len(DIMENSIONS), False
        for id, dimension, weight in self._weighed:
            if id in blamed:
                statuses[id] = "broken"
                known[dimension] += weight or 0.0
            elif id in doubted:
                statuses[id] = "unknown"
                unknown_ids.append(id)
                in_doubt |= weight is not None
            elif id in kept_rules:
                statuses[id] = "kept"
                kept_ids.append(id)
                if weight:
                    known[dimension] += weight
                    kept[dimension] += weight
            else:
                statuses[id] = "not_applicable"
        shares: dict[Dimension, float | None] = dict.fromkeys(DIMENSIONS)
        total = earned = 0.0
        for dimension, weight in enumerate(self._weights):
            if known[dimension]:
                shares[DIMENSIONS[dimension]] = share = kept[dimension] / known[dimension]
                total += weight
                earned += weight * share
        broken, failed = [], False
        for rule, agent, external in faults:
            loss = 0.0
            if not external and rule.severity != "advisory":
                failed, dimension = True, DIMENSIONS.index(rule.dimension)
                if total:
                    loss = _rounded(
                        self._weights[dimension] / total * (rule.weight / known[dimension] / blamed[rule.id])
                    )
            broken.append(Broken(rule.id, agent, loss))
        fidelity = _rounded(earned / total) if total else None if in_doubt else 1.0
        verdict: Verdict = "fail" if failed else "unknown" if in_doubt else "pass"
        kinds = tuple(["external" if external else rule.severity for rule, _, external in faults])
        grade = Grade(fidelity, verdict, shares, tuple(kept_ids), tuple(unknown_ids), tuple(broken), kinds)  # type: ignore[arg-type]
        return shared(grade), statuses


@lru_cache(maxsize=4096)  # Rounding to decimals goes by way of text, and is slow.
def _rounded(value: float) -> float:
    return round(value, 12)


class Tally:
    """One run's findings. Of each rule's faults it keeps the first for each agent."""

    __slots__ = ("_faults", "_marking", "_unknown", "excused", "kept")

    def __init__(self, marking: Marking) -> None:
        self._marking = marking
        self.excused: list[Excused] = []
        self.kept: set[str] = set()
        self._unknown: dict[str, str] = {}
        self._faults: dict[_Fault, tuple[_Place, _Fault, Breach]] = {}

    def note(self, rule: Rule, finding: Finding, agent: str = "", position: int = 0, missing: bool = False) -> None:
        if finding is True:
            self.kept.add(rule.id)
        elif isinstance(finding, Breach):
            if (fault := (rule, agent, False)) not in self._faults:
                self._faults[fault] = (rule.severity == "advisory", position, not missing), fault, finding
        elif finding is not None:
            self._unknown.setdefault(rule.id, finding.reason)

    def note_race(self, rule: Rule, breach: Breach, position: int) -> None:
        self.kept.add(rule.id)
        self._faults.setdefault(fault := (rule, "", True), ((True, position, True), fault, breach))

    def grade(self) -> Grade:
        return self._marked()[0]

    def _marked(self) -> tuple[Grade, dict[str, Status], list[tuple[_Place, _Fault, Breach]]]:
        found = sorted(self._faults.values(), key=_place_of)
        grade, statuses = self._marking.mark(frozenset(self.kept), tuple(self._unknown), tuple(map(_fault_of, found)))
        return grade, statuses, found

    def score(self, calls: int, prevented: tuple[Prevented, ...]) -> Score:
        grade, statuses, found = self._marked()
        wrong_step = wrong_call = None
        if grade.verdict == "fail":
            (_, position, _), (rule, _, _), _ = found[0]
            wrong_step, wrong_call = rule.step or rule.id, position if position < calls else None
        return Score(
            fidelity=grade.fidelity,
            verdict=grade.verdict,
            dimensions=grade.dimensions,
            template_version=self._marking.template.version,
            statuses=statuses,
            violations=tuple(map(_violation, found, grade.broken)),
            unknown=tuple([Unknown(id, self._unknown[id]) for id in grade.unknown]),
            excused=tuple(self.excused),
            prevented=prevented,
            first_wrong_step=wrong_step,
            first_wrong_call=wrong_call,
            grade=grade,
        )


_place_of, _fault_of = itemgetter(0), itemgetter(1)


def _violation(found: tuple[_Place, _Fault, Breach], broken: Broken) -> Violation:
    (_, position, in_call), (rule, agent, external), breach = found
    message, values, _ = breach.account()
    return Violation(
        rule=rule.id,
        step=rule.step,
        agent=agent,
        severity=rule.severity,
        cause="external" if external else "agent",
        message=f"{message} ({rule.description.rstrip('.')})" if rule.description else message,
        call=position if in_call else None,
        values=values or {},
        loss=broken.loss,
        model_labelled=isinstance(rule, Judged),
    )
