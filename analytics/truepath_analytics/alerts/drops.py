"""The fidelity-drop detector: one stream for the score and one for each rule, each against a learnt baseline."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from truepath_analytics.alerts.causes import Cause, Failure, common_cause, remember, shared
from truepath_analytics.alerts.policy import Policy
from truepath_analytics.alerts.streams import MAX_DRIFT, NOTHING, Mark, Stream, Totals, upper_mean

MARGIN = 1.25
EARLY_CONFIDENCE = 0.9999
FIRST_BASELINE, SOUND_BASELINE, LAST_BASELINE = 100, 3_000, 50_000
DEFAULT_OBJECTIVE = 0.9
SMALLEST_LIMIT = 1e-5  # an objective of 1 would otherwise divide by zero
SUSPICIOUS = 30.0  # with a likelihood ratio like this, the latest runs are kept out of the baseline for now

Status = Literal["learning", "watching", "unmonitorable"]


@dataclass(slots=True)
class Baselined(Stream):
    """A stream that learns its limit: from 100 values at first, and again at each doubling up to 50,000."""

    usual: float | None = None  # the mean that the limit was learnt from
    ceiling: float = 1.0
    reference: Totals = NOTHING
    considered: Totals = NOTHING  # what has been either taken into the reference or left out of it

    @property
    def status(self) -> Status:
        if not self.reference.n:
            return "learning"
        return "unmonitorable" if self.limit is None else "watching"

    def learn(self) -> None:
        known = self.reference.n
        due = min(max(FIRST_BASELINE, 2 * known), LAST_BASELINE)
        if known >= LAST_BASELINE or known + self.n - self.considered.n < due:
            return
        self.settle()
        if self.strength < SUSPICIOUS:
            self.set_baseline(self.reference.plus(self.totals.minus(self.considered)))

    def set_baseline(self, reference: Totals, margin: float = MARGIN) -> None:
        limit = margin * upper_mean(reference)
        self.reference, self.considered = reference, self.totals
        # More runs may loosen a limit only as far as earlier runs allow, or a slow drift would become the baseline.
        allowed = limit if reference.n >= SOUND_BASELINE else margin * upper_mean(reference, EARLY_CONFIDENCE)
        self.ceiling = min(self.ceiling, allowed)
        if limit <= self.ceiling:
            self.usual = reference.mean
        limit = min(limit, self.ceiling)
        self.limit = limit if limit < 1 else None
        if self.limit is None:
            self.reset()

    def forget(self) -> None:
        self.reference, self.considered, self.limit, self.usual = NOTHING, self.totals, None, None
        self.ceiling = 1.0
        self.reset()


class Drop(NamedTuple):
    stream: str  # the rule whose rate rose, or "" for the score
    onset: Mark
    cause: Cause


@dataclass(slots=True)
class DropDetector:
    score: Baselined = field(default_factory=Baselined)
    rules: dict[str, Baselined] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    relearning: bool = False  # the old level is no longer expected, so the objective cannot stand in for a baseline

    def stream(self, name: str) -> Baselined:
        return self.rules[name] if name else self.score

    def follow(self, policy: Policy) -> bool:
        """Take up a template. Says whether its rules changed, which changes what a score means."""
        changed = bool(self.rules) and self.rules.keys() != policy.rules
        if self.rules.keys() != policy.rules:
            self.rules = {rule: self.rules.get(rule) or Baselined() for rule in sorted(policy.rules)}
        if changed:
            self.score.forget()
            self.relearning = True
        if self.score.status == "learning" and not self.relearning:
            objective = DEFAULT_OBJECTIVE if policy.objective is None else policy.objective
            self.score.limit = max(1 - objective, SMALLEST_LIMIT) if objective > 0 else None
        return changed

    def accept_baseline(self) -> None:
        self.relearning = True
        for stream in (self.score, *self.rules.values()):
            stream.forget()

    def learn(self, in_incident: bool) -> None:
        for stream in (self.score, *self.rules.values()):
            if in_incident:
                stream.considered = stream.totals
            else:
                stream.learn()

    def add_kept(self, rules: Iterable[str], runs: int) -> None:
        for rule in rules:
            if stream := self.rules.get(rule):
                stream.n += runs

    def add_failure(self, failure: Failure, loss: float, time: float) -> None:
        remember(self.failures, failure)
        self.score.add(loss, failure.run, time)
        for rule in {rule for rule, _, _ in failure.broken}:
            self.rules[rule].add(1.0, failure.run, time)

    def evidence_reaches(self, threshold: float) -> bool:
        # Most failures leave the evidence far below the threshold, which shows without settling every stream.
        return self._mixture() + MAX_DRIFT >= threshold and self.evidence() >= threshold

    def evidence(self) -> float:
        """S: while nothing changes, it takes at least this many runs, on average, to get this high."""
        for stream in (self.score, *self.rules.values()):
            stream.settle()
        return self._mixture()

    def fire(self) -> Drop:
        """Explain the evidence, and clear what is explained. Evidence against other rules goes on building up."""
        drop = self._explain()
        if not drop.stream or self._accounts_for_score(drop.stream):
            self.score.reset()
        if drop.stream:
            for rule in {self._leading_rule(), drop.stream, *drop.cause.rules} & self.rules.keys():
                self.rules[rule].reset()
        return drop

    def _mixture(self) -> float:
        levels = [stream.level for stream in self.rules.values() if stream.limit is not None]
        return (self.score.level + sum(levels) / len(levels)) / 2 if levels else self.score.level

    def _leading_rule(self) -> str:
        return max(self.rules, key=lambda rule: self.rules[rule].level, default="")

    def _since(self, onset: Mark) -> list[Failure]:
        return [failure for failure in self.failures if failure.run >= onset.run]

    def _explain(self) -> Drop:
        rule = self._leading_rule()
        score_leads = self.score.level >= self._mixture()
        if score_leads and not (self._has_risen(rule, self.score) and self._accounts_for_score(rule)):
            return Drop("", self.score.onset, common_cause(self._since(self.score.onset)))
        # The root cause is the first rule broken, leaving out any that is broken no more often than it always was.
        leader = self.rules[rule]
        firsts = (
            next(name for name, _, _ in failure.broken if name == rule or self._has_risen(name, leader))
            for failure in self._since(leader.onset)
            if failure.breaks(rule)
        )
        root = shared(firsts) or rule
        onset = self.rules[root].onset
        return Drop(root, onset, common_cause(self._since(onset), root))

    def _accounts_for_score(self, rule: str) -> bool:
        failures = self._since(self.score.onset)
        return 2 * sum(each.loss for each in failures if each.breaks(rule)) > sum(each.loss for each in failures)

    def _has_risen(self, rule: str, leader: Stream) -> bool:
        return rule in self.rules and self.rules[rule].strength >= math.sqrt(leader.strength) > 1
