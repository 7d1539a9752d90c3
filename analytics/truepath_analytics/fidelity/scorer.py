"""Scores runs against a template."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from truepath_analytics.fidelity.alignment import Alignment, align
from truepath_analytics.fidelity.completeness import Completeness, Missing
from truepath_analytics.fidelity.content import Texts, parse
from truepath_analytics.fidelity.grader import Grader, remembering
from truepath_analytics.fidelity.history import History, Trail
from truepath_analytics.fidelity.reading import expressions, fields_read
from truepath_analytics.fidelity.results import Excused, Grade, Judgements, Prevented, Score
from truepath_analytics.fidelity.rules import (
    Breach,
    CallRule,
    Finding,
    Forbidden,
    Judged,
    Precondition,
    Python,
    Recovery,
    Rule,
    deed,
)
from truepath_analytics.fidelity.shelves import Entry
from truepath_analytics.fidelity.state import Races, RunRule
from truepath_analytics.fidelity.tally import Tally
from truepath_analytics.fidelity.template import Template
from truepath_analytics.runs.model import Kind, Run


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
        self._call_rules: dict[str, list[CallRule]] = {step.id: [] for step in template.steps}
        for rule in rules:
            if isinstance(rule, CallRule):
                self._call_rules[rule.owner.id].append(rule)
        # Of several steps missing at one place, the earliest in the process is the root cause.
        missing = {rule.step: rule for rule in rules if isinstance(rule, Missing)}
        self._missing = [missing[step] for step in template.process.order if step in missing]
        self._forbidden = [rule for rule in rules if isinstance(rule, Forbidden)]
        self._run_rules = [rule for rule in rules if isinstance(rule, RunRule)]

    def reads(self, kind: Kind, name: str) -> tuple[bool, bool]:
        """Whether any rule reads the arguments, and the result, of such a call. `fields` says which parts."""
        arguments, result = self.fields(kind, name)
        return bool(arguments), bool(result)

    def history(self, run: Run, texts: tuple[Texts, Texts] | None = None) -> History:
        """The run's calls so far, to which more can be added."""
        history = History(self.template.process, run, texts)
        for call in run.calls:
            history.add(call)
        return history

    def check(self, history: History, entry: Entry, guardable: bool = False) -> Iterator[tuple[CallRule, Finding]]:
        """What each rule finds at one call; with `guardable`, only the rules that can be decided before it runs."""
        for step in entry.steps:
            for rule in self._call_rules[step]:
                if rule.guardable or not guardable:
                    yield rule, rule.check(history, entry)

    def score(self, run: Run, judgements: Judgements | None = None) -> Score:
        history = self.history(run)
        history.judgements = judgements or {}
        return self._finish(history, tuple(_prevented(history)))

    def questions(self, run: Run) -> list[Question]:
        """What an evaluator model would have to rate in this run."""
        history = self.history(run)
        return [
            Question(rule.key(entry.call), rule, entry.position)
            for rule in self.judged
            for entry in history.shelves.all((rule.owner.id, "tried"))
            if rule.applies(history, entry) is True
        ]

    def align(self, run: Run, score: Score) -> Alignment:
        """The run beside the nearest sequence that the template permits."""
        return align(self.template, self.history(run), score)

    def grader(self, representative: Run) -> Grader:
        """Grades runs that differ from this one only in content, given their texts by `Call.row`."""
        if self.needs_run:
            raise ValueError("this template reads the whole run: score each run")

        def grade(arguments: Texts, results: Texts, trail: Trail) -> Grade:
            history = self.history(representative, (arguments, results))
            history.trail = trail
            return self._finish(history, ()).grade

        return remembering(grade)

    def _finish(self, history: History, prevented: tuple[Prevented, ...]) -> Score:
        tally = Tally(self.template)
        races = Races(history) if history.shelves.all(Kind.READ) else None
        for entry in history.entries:
            if entry.steps:
                self._note_call(tally, history, entry, races)
        completeness = Completeness(history)
        for missing in self._missing:
            for absence in completeness.check(missing.owner):
                tally.note(missing, absence.finding, absence.agent, absence.due, missing=True)
                if absence.excuse:
                    tally.excused.append(Excused(missing.owner.id, absence.excuse))
        for forbidden in self._forbidden:
            when = forbidden.owner.when
            if when is None or when.reads_own_call or history.applies(forbidden.owner, None, ()) is not False:
                tally.note(forbidden, True)
        for rule in self._run_rules:
            for entry, finding in rule.check(history):
                tally.note(rule, finding, entry.call.agent, entry.position)
        return tally.score(len(history.entries), prevented)

    def _note_call(self, tally: Tally, history: History, entry: Entry, races: Races | None) -> None:
        upset = races.behind_failure(entry) if races and not entry.call.ok else None
        reported = False
        for rule, finding in self.check(history, entry):
            if races and isinstance(finding, Breach):
                change = races.behind_condition(finding.rests_on) if isinstance(rule, Precondition) else None
                if change := upset if isinstance(rule, Recovery) else change:
                    tally.note_race(rule, replace(finding, message=f"{change}: {finding.message}"), entry.position)
                    reported = True
                    continue
            tally.note(rule, finding, entry.call.agent, entry.position)
        if upset and not reported:
            step = entry.steps[0]
            race = Rule(id=f"race:{step}", step=step, severity="advisory", weight=0, description="")
            tally.note_race(race, Breach(f"{upset}: {deed(entry)} and it failed"), entry.position)


def _prevented(history: History) -> Iterator[Prevented]:
    for entry in history.shelves.all(Kind.PREVENTED):
        listed = parse(entry.call.result)
        reasons = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        for reason in reasons or [{"message": f"{entry.call.name} was blocked"}]:
            yield Prevented(
                str(reason.get("rule", "")), entry.call.agent, str(reason.get("message", "")), entry.position
            )
