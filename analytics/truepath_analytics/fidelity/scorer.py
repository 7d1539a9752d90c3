"""Scores runs against a template."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from truepath_analytics.fidelity.alignment import Alignment, align
from truepath_analytics.fidelity.completeness import Completeness, Missing
from truepath_analytics.fidelity.content import Texts, parse
from truepath_analytics.fidelity.entries import Entry, Trail
from truepath_analytics.fidelity.findings import Account, Breach, Check, Finding, deed
from truepath_analytics.fidelity.garbage import uncollected
from truepath_analytics.fidelity.grader import Grader, remembering
from truepath_analytics.fidelity.history import History
from truepath_analytics.fidelity.reading import expressions, fields_read
from truepath_analytics.fidelity.results import Excused, Grade, Judgements, Prevented, Score
from truepath_analytics.fidelity.rules import CallRule, Forbidden, Judged, Precondition, Python, Recovery, Rule
from truepath_analytics.fidelity.state import Races, RunRule
from truepath_analytics.fidelity.tally import Marking, Tally
from truepath_analytics.fidelity.template import Template
from truepath_analytics.runs.model import Kind, Run

_READ, _PREVENTED = Kind.READ, Kind.PREVENTED


class Question(NamedTuple):
    key: str
    rule: Judged
    call: int  # its position in `Run.calls`


class Scorer:
    def __init__(self, template: Template) -> None:
        self.template = template
        rules = template.rules
        self.needs_run = any(isinstance(rule, Python) for rule in rules)
        self.needs_run |= any(expression.reads_run for _, expression in expressions(template))
        self.needs_messages = any(step.message for step in template.steps) or any(isinstance(r, Python) for r in rules)
        self.judged = tuple(rule for rule in rules if isinstance(rule, Judged))
        self.fields = lru_cache(maxsize=4096)(partial(fields_read, template))
        self._marking = Marking(template)
        self._checks: dict[str, list[tuple[CallRule, Check]]] = {step.id: [] for step in template.steps}
        for rule in rules:
            if isinstance(rule, CallRule):
                self._checks[rule.owner.id].append((rule, rule.checker()))
        # Of several steps missing at one place, the earliest in the process is the root cause.
        missing = {rule.step: rule for rule in rules if isinstance(rule, Missing)}
        self._missing = [
            (missing[id], missing[id].any_success_keeps()) for id in template.process.order if id in missing
        ]
        self._forbidden = [rule for rule in rules if isinstance(rule, Forbidden)]
        self._run_rules = [rule for rule in rules if isinstance(rule, RunRule)]

    def reads(self, kind: Kind, name: str) -> tuple[bool, bool]:
        """Whether any rule reads the arguments, and the result, of such a call. `fields` says which parts."""
        arguments, result = self.fields(kind, name)
        return bool(arguments), bool(result)

    def history(self, run: Run, texts: tuple[Texts, Texts] | None = None, trail: Trail | None = None) -> History:
        """The run's calls so far, to which more can be added."""
        history = History(self.template.process, run, texts, trail)
        history.extend(run.calls)
        return history

    def check(self, history: History, entry: Entry, guardable: bool = False) -> Iterator[tuple[CallRule, Finding]]:
        """What each rule finds at one call; with `guardable`, only the rules that can be decided before it runs."""
        for step in entry.steps:
            for rule, check in self._checks[step]:
                if rule.guardable or not guardable:
                    yield rule, check(history, entry)

    def score(self, run: Run, judgements: Judgements | None = None) -> Score:
        return uncollected(run, lambda: self._score(run, judgements))

    def _score(self, run: Run, judgements: Judgements | None) -> Score:
        history = self.history(run)
        history.judgements = judgements or {}
        prevented = tuple(_prevented(history)) if history.of_kind(_PREVENTED) else ()
        return self._tally(history).score(len(history.entries), prevented)

    def questions(self, run: Run) -> list[Question]:
        """What an evaluator model would have to rate in this run."""
        history = self.history(run)
        return [
            Question(rule.key(entry.call), rule, entry.position)
            for rule in self.judged
            for entry in history.tried.on(rule.owner.id)
            if rule.applies(history, entry) is True
        ]

    def align(self, run: Run, score: Score) -> Alignment:
        """The run beside the nearest sequence that the template permits."""
        return uncollected(run, lambda: align(self.template, self.history(run), score))

    def grader(self, representative: Run) -> Grader:
        """Grades runs that differ from this one only in content, given their texts by `Call.row`."""
        if self.needs_run:
            raise ValueError("this template reads the whole run: score each run")

        def grade(arguments: Texts, results: Texts, trail: Trail) -> Grade:
            return self._tally(self.history(representative, (arguments, results), trail)).grade()

        return remembering(grade)

    def _tally(self, history: History) -> Tally:
        tally = Tally(self._marking)
        kept, done = tally.kept, history.done.all
        if history.of_kind(_READ):
            races = Races(history)
            for entry in history.entries:
                if entry.steps:
                    self._note_with_races(tally, history, entry, races)
        else:
            for entry in history.entries:
                for step in entry.steps:
                    for rule, check in self._checks[step]:
                        if (finding := check(history, entry)) is True:
                            kept.add(rule.id)
                        elif finding is not None:
                            tally.note(rule, finding, entry.call.agent, entry.position)
        completeness = None
        for missing, is_plain in self._missing:
            if is_plain and missing.step in done:
                kept.add(missing.id)
                continue
            completeness = completeness or Completeness(history)
            for finding, excuse, agent, due, _ in completeness.check(missing.owner):
                tally.note(missing, finding, agent, due, True)
                if excuse:
                    tally.excused.append(Excused(missing.owner.id, excuse))
        for forbidden in self._forbidden:
            when = forbidden.owner.when
            if when is None or when.reads_own_call or history.applies(forbidden.owner, None, ()) is not False:
                tally.note(forbidden, True)
        for run_rule in self._run_rules:
            for entry, finding in run_rule.check(history):
                tally.note(run_rule, finding, entry.call.agent, entry.position)
        return tally

    def _note_with_races(self, tally: Tally, history: History, entry: Entry, races: Races) -> None:
        upset = races.behind_failure(entry) if not entry.call.ok else None
        reported = False
        for rule, finding in self.check(history, entry):
            if isinstance(finding, Breach):
                change = races.behind_condition(finding) if isinstance(rule, Precondition) else None
                if change := upset if isinstance(rule, Recovery) else change:
                    tally.note_race(rule, Breach(_after_change, change, finding), entry.position)
                    reported = True
                    continue
            tally.note(rule, finding, entry.call.agent, entry.position)
        if upset and not reported:
            race = _race(entry.steps[0])
            tally.note_race(race, Breach(Account, f"{upset}: {deed(entry)} and it failed"), entry.position)


@lru_cache(maxsize=1024)
def _race(step: str) -> Rule:
    return Rule(id=f"race:{step}", step=step, severity="advisory", weight=0, description="")


def _after_change(change: str, breach: Breach) -> Account:
    account = breach.account()
    return account._replace(message=f"{change}: {account.message}")


def _prevented(history: History) -> Iterator[Prevented]:
    for entry in history.of_kind(_PREVENTED):
        listed = parse(entry.call.result)
        reasons = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        for reason in reasons or [{"message": f"{entry.call.name} was blocked"}]:
            yield Prevented(
                str(reason.get("rule", "")), entry.call.agent, str(reason.get("message", "")), entry.position
            )
