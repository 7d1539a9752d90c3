"""Finds the rules that a body of runs might be following. The scorer then measures each of them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from truepath_analytics.fidelity.content import Gap, comparable, field_value, mark_in, parse
from truepath_analytics.fidelity.spec import MAX_FIELDS
from truepath_analytics.runs.model import Call, Run, precedes

MAX_STEPS = 200
PLAUSIBLE = 0.75  # the share of runs that must keep a rule for it to be worth measuring
_VARIANT = 0.015  # rework in more runs than this, or an early end in twice as many, is a practice, not noise
# Runs that are read for each pair of steps. They only nominate a rule, which is then measured on every run.
_ORDER_SAMPLE, _FIELD_SAMPLE, _GATE_SAMPLE = 200, 50, 1000
_MAX_VERDICTS = 8
_RECENT = 50  # earlier calls of a step that are searched for a match
# Names that an expression cannot use for a step.
_RESERVED = re.compile(
    r"\d.*|args|result|run|text|true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package"
    r"|namespace|return|var|void|while|int|uint|double|bool|string|bytes|list|map|type|dyn|null_type|math|cel|"
)

Calls = dict[str, list[Call]]  # a run's calls by name


@dataclass
class Candidate:
    """A step with every rule that might hold for it."""

    id: str
    name: str
    runs: int
    mandatory: bool = False
    once: bool = False
    agent: str = ""
    follows: dict[str, list[str]] = field(default_factory=dict)  # by step id: the fields that are the same
    preconditions: dict[str, str] = field(default_factory=dict)


def candidates(runs: Sequence[Run], min_runs: int) -> list[Candidate]:
    """In the order in which the steps usually come."""
    grouped: list[Calls] = []
    having: dict[str, list[Calls]] = defaultdict(list)
    places: Counter[str] = Counter()
    reworked: Counter[str] = Counter()  # runs that came back to a step after other work
    for run in runs:
        calls: Calls = {}
        grouped.append(calls)
        for call in run.steps:
            calls.setdefault(call.name, []).append(call)
        stretches = Counter(name for name, _ in groupby(call.name for call in run.steps if call.ok))
        reworked.update(name for name, count in stretches.items() if count > 1)
        for place, name in enumerate(calls):
            having[name].append(calls)
            places[name] += place
    common = sorted((name for name in having if name and len(having[name]) >= min_runs), key=lambda n: -len(having[n]))
    names = sorted(common[:MAX_STEPS], key=lambda name: (places[name] / len(having[name]), name))
    several_agents = len({call.agent for calls in grouped for each in calls.values() for call in each} - {""}) > 1
    steps: dict[str, Candidate] = {}
    for name in names:
        own = [calls[name] for calls in having[name]]
        step = steps[name] = Candidate(_identifier(name, {each.id for each in steps.values()}), name, len(own))
        step.mandatory = sum(any(call.ok for call in each) for each in own) > len(runs) / 2
        once = sum(sum(call.ok for call in each) <= 1 for each in own)
        step.once = once >= PLAUSIBLE * len(own) and reworked[name] <= _VARIANT * len(own)
        [(agent, count)] = Counter(each[0].agent for each in own).most_common(1)
        step.agent = agent if several_agents and count >= PLAUSIBLE * len(own) else ""
    by_id = {step.id: step for step in steps.values()}
    deciding = {name for name in names if _has_verdicts(name, _spread(having[name], _GATE_SAMPLE))}
    for name, step in steps.items():
        later = {other.id for other in _following(step, by_id)}  # an edge to one of these would close a circle
        for earlier in _predecessors(name, _spread(having[name], _ORDER_SAMPLE)):
            if earlier in steps and (other := steps[earlier]).id not in later:
                step.follows[other.id] = _shared_fields(earlier, name, _spread(having[name], _FIELD_SAMPLE))
                if earlier in deciding and (condition := _gate(other, name, _spread(having[earlier], _GATE_SAMPLE))):
                    step.preconditions[other.id] = condition
    _allow_early_ends(by_id, grouped)
    return list(steps.values())


def _following(step: Candidate, steps: dict[str, Candidate]) -> list[Candidate]:
    """Those that follow a step, directly or not."""
    found = {step.id}
    while fresh := {id for id, other in steps.items() if id not in found and not found.isdisjoint(other.follows)}:
        found |= fresh
    return [other for id, other in steps.items() if id in found and other is not step]


def _allow_early_ends(steps: dict[str, Candidate], runs: Sequence[Calls]) -> None:
    """A step is not mandatory if runs often leave out both it and all that follows it, with no result to say why."""
    later = {id: _following(step, steps) for id, step in steps.items()}
    gated = {other.id for id, step in steps.items() if step.preconditions for other in (step, *later[id])}
    unfailing = [calls for calls in runs if all(each[-1].ok for each in calls.values())]
    for id, step in steps.items():
        if step.mandatory and id not in gated and any(other.mandatory for other in later[id]):
            names = {step.name, *(other.name for other in later[id])}
            if sum(names.isdisjoint(calls) for calls in unfailing) > max(2 * _VARIANT * len(runs), 2):
                for other in (step, *later[id]):
                    other.mandatory = False


def _identifier(name: str, taken: set[str]) -> str:
    id = name if name.isascii() and name.isidentifier() else re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    id = f"step_{id}".rstrip("_") if _RESERVED.fullmatch(id) else id
    return next(each for each in (id, *(f"{id}_{n}" for n in range(2, len(taken) + 3))) if each not in taken)


def _spread(runs: Sequence[Calls], count: int) -> Sequence[Calls]:
    return runs[:: max(len(runs) // count, 1)]


def _predecessors(name: str, runs: Sequence[Calls]) -> list[str]:
    counts: Counter[str] = Counter()
    for calls in runs:
        first = calls[name][0]
        for other, theirs in calls.items():  # in the order of their first calls
            if other == name:
                break
            counts[other] += any(call.ok and precedes(call, first) for call in theirs)
    return [other for other, count in counts.most_common() if count >= PLAUSIBLE * len(runs)]


def _scalars(value: Any) -> Iterator[tuple[str, Any]]:
    for key, item in value.items() if isinstance(value, dict) else ():
        if isinstance(item, str | int | float) and not mark_in(item):
            yield key, item


def _shared_fields(earlier: str, name: str, runs: Sequence[Calls]) -> list[str]:
    """Arguments that vary from run to run, and that an earlier call nearly always had too."""
    matched: Counter[str] = Counter()
    values: dict[str, set[object]] = defaultdict(set)
    total = 0
    for calls in runs:
        call = calls[name][-1]
        before = [each for each in calls.get(earlier, ()) if each.ok and precedes(each, call)][-_RECENT:]
        total += bool(before)
        for key, value in _scalars(parse(call.arguments)):
            values[key].add(value)
            theirs = (field_value(key, each.arguments, each.result) for each in before)
            matched[key] += any(not isinstance(v, Gap) and comparable(v) == comparable(value) for v in theirs)
    fields = [key for key, count in matched.items() if count >= PLAUSIBLE * total and len(values[key]) > 2]
    return sorted(fields, key=lambda key: (not key.lower().endswith("id"), -len(values[key]), key))[:MAX_FIELDS]


def _verdicts(call: Call) -> Iterator[tuple[str, str | bool]]:
    """The words and flags in a result, by their key; the whole result has the empty key."""
    result = parse(call.result)
    for key, value in _scalars(result if isinstance(result, dict) else {"": result}):
        if isinstance(value, str | bool):
            yield key, value


def _has_verdicts(name: str, runs: Sequence[Calls]) -> bool:
    seen = {verdict for calls in runs for verdict in _verdicts(calls[name][-1])}
    return any(1 < count <= _MAX_VERDICTS for count in Counter(key for key, _ in seen).values())


def _gate(earlier: Candidate, name: str, runs: Sequence[Calls]) -> str | None:
    """A value of the earlier step's result with which runs go on to this step, and without which they stop."""
    went: dict[str, Counter[Any]] = defaultdict(Counter)
    stopped: dict[str, Counter[Any]] = defaultdict(Counter)
    for calls in runs:
        call = calls[name][0] if name in calls else None
        done = [each for each in calls[earlier.name] if each.ok and (call is None or precedes(each, call))]
        for key, value in _verdicts(done[-1]) if done else ():
            (went if call else stopped)[key][value] += 1
    for key, counts in went.items():
        [(value, count)] = counts.most_common(1)
        refused, ignored = stopped[key].total() - stopped[key][value], counts.total() - count
        telling = refused >= max(3, ignored) and stopped[key][value] <= count / 4
        if telling and count >= 0.9 * counts.total() and len(stopped[key]) <= _MAX_VERDICTS:
            plain = key.isascii() and key.isidentifier() and not _RESERVED.fullmatch(key)
            path = f".{key}" if plain else key and f"[{_literal(key)}]"
            return f"{earlier.id}.result{path} == {_literal(value)}"
    return None


def _literal(value: str | bool) -> str:
    simple = isinstance(value, str) and re.fullmatch(r"[\w -]*", value)
    return f"'{value}'" if simple else json.dumps(value, ensure_ascii=False)
