"""Clears most calls without filing the whole run.

A call's rules can ask about only a few earlier ones, such as the checks of the same payment. The real rules are run on
those alone, and as in the scorer's grader, the answer is remembered for each shape of such a group. Anything but a
clear answer is left to the full check.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from truepath_analytics.fidelity.content import ABSENT, MARK, NO_VALUE, Texts, field_value, parse
from truepath_analytics.fidelity.expression import Reader, read_value
from truepath_analytics.fidelity.grader import remembering
from truepath_analytics.fidelity.history import Trail
from truepath_analytics.fidelity.syntax import Path
from truepath_analytics.guard.knowledge import RUNNING, Knowledge
from truepath_analytics.guard.plan import Duty, Index, Plan
from truepath_analytics.runs.model import Call, Run

_MOST_CALLS = 12
_MOST_SHAPES = 256  # for one name

# How a call's fields compare with those of the call being checked.
_SAME, _LACKING, _UNSURE = range(3)

Keys = list[Hashable | None]  # a call's values for each of its duty's groups of fields; None where they are not plain


class Shortcut:
    """Calls by the number of an index and their values for its fields, or `_LACKING` or `_UNSURE`."""

    __slots__ = ("_calls", "_has_others")

    def __init__(self) -> None:
        self._calls: dict[tuple[int, Hashable], tuple[Call, ...]] = {}
        self._has_others: set[int] = set()

    def clears(self, plan: Plan, duty: Duty, call: Call, keys: Keys, facts: Any) -> bool:
        """Whether the call is sure to keep every rule."""
        if (memory := duty.memory) is None:
            return False
        found, calls = {}, self._calls
        for index, group in duty.asks:
            if (values := keys[group]) is None:
                return False
            for each in calls.get((index, values), ()):
                found[id(each)] = each.start, id(each), each, _SAME
            if index in self._has_others:
                for match in (_LACKING, _UNSURE):
                    for each in calls.get((index, match), ()):
                        found[id(each)] = each.start, id(each), each, match
        if len(found) > _MOST_CALLS:
            return False
        ordered = [*sorted(found.values()), (0, 0, call, _SAME)]
        shape: list[Hashable] = []
        arguments, results = [], []
        for _, _, each, match in ordered:
            shape += each.name, each.kind, each.agent, each.ok, each.end == RUNNING, match
            arguments.append(each.arguments)
            results.append(each.result)
        if (clear := memory.get(key := tuple(shape))) is None:
            if len(memory) >= _MOST_SHAPES:
                return False
            clear = memory[key] = _remembered(plan, duty, [each[2:] for each in ordered])
        results.append(facts)
        return clear(arguments, results)

    def add(self, duty: Duty, call: Call, keys: Keys) -> bool:
        """False once there are too many calls alike for the shortcut to be of use."""
        for index, group in duty.joins:
            if (key := keys[group]) is None:
                key = _UNSURE
                self._has_others.add(index.number)
            place = index.number, key
            calls = self._calls[place] = (*self._calls.get(place, ()), call)
            if len(calls) > _MOST_CALLS:
                return False
        return True

    def end(self, duty: Duty, call: Call, keys: Keys, happened: bool) -> None:
        for index, group in duty.joins:
            key = keys[group]
            place = index.number, _UNSURE if key is None else key
            if not happened or not (call.ok or index.failed):
                self._take_out(place, call)
            elif index.every:
                continue
            elif key is not None:
                if len(self._calls[place]) > 1:
                    self._keep_latest(place)
            elif _lacks(index, call):
                self._take_out(place, call)
                place = index.number, _LACKING
                self._calls[place] = (*self._calls.get(place, ()), call)
                self._keep_latest(place)

    def _take_out(self, place: tuple[int, Hashable], call: Call) -> None:
        self._calls[place] = tuple([each for each in self._calls[place] if each is not call])

    def _keep_latest(self, place: tuple[int, Hashable]) -> None:
        calls = self._calls[place]
        latest = max([each.start for each in calls if each.end != RUNNING])
        self._calls[place] = tuple([each for each in calls if each.start == latest or each.end == RUNNING])


def keys_of(duty: Duty, arguments: str) -> Keys:
    values = parse(arguments) if duty.is_keyed else None
    if type(values) is not dict:
        return [None if fields else () for fields in duty.groups]
    keys: Keys = []
    for fields in duty.groups:
        key: Any = ()
        for field in fields:
            value = values.get(field)
            if not ((type(value) is str and MARK not in value) or type(value) is int):
                key = None
                break
            key += (value,)
        keys.append(key)
    return keys


def _lacks(index: Index, call: Call) -> bool:
    """Whether it has none of the fields, like a log-in before a batch."""
    return all(field_value(field, call.arguments, call.result) is ABSENT for field in index.fields)


class _Group(Knowledge):
    def _read_run(self, path: Path) -> Reader:
        """The run's facts come after the results, so that a remembered probe reads those of the run at hand."""
        return lambda arguments, results: read_value(path, results[-1])(arguments, results)


def _remembered(plan: Plan, duty: Duty, calls: Sequence[tuple[Call, int]]) -> Callable[[Texts, Texts], bool]:
    # Only their shape is kept, as this outlives the run. Whatever has ended did so before the checked call began.
    blank = [
        replace(call, arguments="", result="", row=row, start=row, end=RUNNING if call.end == RUNNING else row + 1)
        for row, (call, _) in enumerate(calls)
    ]
    matches = [match for _, match in calls]
    # Where all were found by the same fields, how those compare is known without reading them again.
    groups = {duty.groups[group] for _, group in duty.asks}
    compared = groups.pop() if len(groups) == 1 and _UNSURE not in matches else ()
    process, rules = plan.template.process, duty.rules

    def clear(arguments: Texts, results: Texts, trail: Trail) -> bool:
        history = _Group(process, Run(""), (arguments, results))
        history.trail = trail
        for call, match in zip(blank, matches, strict=True):
            entry = history.add(call)
            entry.labels.update(dict.fromkeys(compared, 0 if match == _SAME else NO_VALUE))
        return all(rule.check(history, entry) in (True, None) for rule in rules)

    return remembering(clear)
