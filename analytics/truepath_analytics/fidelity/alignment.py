"""A run beside the nearest sequence that its template permits.

The permitted sequence is a repair of the run: calls that should not be there are dropped, steps that should be are
put in, and then as few calls as possible are moved.
"""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

from truepath_analytics.fidelity.completeness import Completeness, Missing
from truepath_analytics.fidelity.entries import Entry, position_of
from truepath_analytics.fidelity.findings import Breach
from truepath_analytics.fidelity.history import History
from truepath_analytics.fidelity.results import Score
from truepath_analytics.fidelity.rules import Forbidden, Order, Repeat
from truepath_analytics.fidelity.shelves import Match
from truepath_analytics.fidelity.template import Template
from truepath_analytics.runs.model import Kind

Move = Literal["match", "skipped", "extra", "moved", "failed", "other"]


class Aligned(NamedTuple):
    """A row of an alignment. A `failed` call, and an `other` that matches no step, are shown but cost nothing."""

    move: Move
    name: str
    step: str | None
    call: int | None  # its position in `Run.calls`; None for a skipped step


class Transitions(NamedTuple):
    recall: float
    precision: float
    f1: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Alignment:
    rows: tuple[Aligned, ...]  # the run's steps in their order, with each skipped one where it was due
    observed: tuple[str, ...]
    expected: tuple[str, ...]
    edit_distance: int  # skipped, extra and moved steps
    recall: float
    precision: float
    asr: float


def transitions(expected: Sequence[str], observed: Sequence[str]) -> Transitions:
    """How many adjacent pairs two sequences share. Their F1 is the agentic success rate, ASR."""
    wanted, seen = Counter(pairwise(expected)), Counter(pairwise(observed))
    if not wanted or not seen:
        return Transitions(*[float(list(expected) == list(observed))] * 3)
    shared = (wanted & seen).total()
    return Transitions(shared / wanted.total(), shared / seen.total(), 2 * shared / (wanted.total() + seen.total()))


@dataclass(eq=False)
class _Item:
    step: str
    name: str
    place: float  # its call's position, or just before the one where it was due
    entry: Entry | None = None
    key: frozenset[tuple[str, int]] = frozenset()
    after: list["_Item"] = field(default_factory=list)


def align(template: Template, history: History, score: Score) -> Alignment:
    broken = {violation.rule for violation in score.violations if violation.counts}
    rules = [rule for rule in template.rules if rule.id in broken]
    calls = [entry for entry in history.entries if entry.call.kind is Kind.STEP]
    extra = {
        entry
        for rule in rules
        if isinstance(rule, Forbidden | Repeat)
        for entry in history.done.on(rule.owner.id)
        if isinstance(rule.check(history, entry), Breach)
    }
    repair = _Repair(history, [entry for entry in calls if entry.steps and entry.call.ok and entry not in extra])
    if rules:
        repair.mend([rule for rule in rules if isinstance(rule, Missing)], template)
    staying = _most_that_can_stay(list(repair.items.values()))
    expected = _in_order([*repair.items.values(), *repair.skipped], staying)
    in_place = staying - repair.overlapping

    def move(entry: Entry) -> Move:
        if not entry.call.ok or not entry.steps:
            return "other" if entry.call.ok else "failed"
        return "extra" if entry in extra else "match" if repair.items[entry] in in_place else "moved"

    placed = [(float(e.position), Aligned(move(e), e.call.name, next(iter(e.steps), None), e.position)) for e in calls]
    place = float(len(history.entries))
    skipped = []
    for item in reversed(expected):
        if item in staying:
            place = item.place
        elif item.entry is None:
            skipped.append((place - 0.5, Aligned("skipped", item.name, item.step, None)))
    rows = tuple(row for _, row in sorted(placed + skipped[::-1], key=lambda pair: pair[0]))
    observed = tuple(row.name for row in rows if row.move in ("match", "extra", "moved"))
    names = tuple(item.name for item in expected)
    recall, precision, asr = transitions(names, observed)
    distance = sum(row.move in ("skipped", "extra", "moved") for row in rows)
    return Alignment(
        rows=rows,
        observed=observed,
        expected=names,
        edit_distance=distance,
        recall=recall,
        precision=precision,
        asr=asr,
    )


class _Repair:
    """The calls worth keeping and the steps to put in, each with what must come before it."""

    def __init__(self, history: History, kept: Sequence[Entry]) -> None:
        self.history, self.process = history, history.process
        self.items = {entry: _Item(entry.steps[0], entry.call.name, entry.position, entry) for entry in kept}
        self.skipped: list[_Item] = []
        self.overlapping: set[_Item] = set()
        self._added: dict[tuple[str, frozenset[tuple[str, int]]], _Item] = {}

    def mend(self, missing: Sequence[Missing], template: Template) -> None:
        history = self.history
        completeness = Completeness(history)
        for step in (rule.owner for rule in missing if not rule.owner.message):
            for absence in completeness.check(step):
                if isinstance(absence.finding, Breach):
                    self._put_in(step.id, absence.key, absence.due)
        orders = [
            r for r in template.rules if isinstance(r, Order) and r.severity != "advisory" and not r.after.message
        ]
        for rule in orders:
            for entry in history.done.on(rule.owner.id):
                if entry in self.items and isinstance(rule.check(history, entry), bool | Breach):
                    match = history.predecessor_match(rule.owner, rule.after.id, entry)
                    self._require(self.items[entry], rule.after.id, match)
        for item in self.skipped:  # grows as steps that were put in need others
            for rule in orders:
                match = tuple((name, label, "anything") for name, label in sorted(item.key))
                if rule.owner.id == item.step and history.applies(rule.after, None, match) is True:
                    self._require(item, rule.after.id, match)

    def _require(self, item: _Item, step: str, match: Match) -> None:
        """Puts the earliest matching call of a step before an item, or the step itself if there is no such call."""
        found = self.history.done.find(step, match)
        firsts = [next((e for e in entries if e in self.items and e is not item.entry), None) for entries, _ in found]
        first = min(filter(None, firsts), key=position_of, default=None)
        earlier = self.items[first] if first else self._put_in(step, match, item.place)
        item.after.append(earlier)
        if first and item.entry and first.position < item.place and not self.history.before(step, item.entry, match)[0]:
            self.overlapping.add(item)

    def _put_in(self, step: str, match: Match, before: float) -> _Item:
        key = frozenset((name, label) for name, label, _ in match if label >= 0)
        definition = self.process.steps[step]
        item = self._added.get((step, key)) or self._added.pop((step, frozenset()), None)
        if item is None:
            plain = len(definition.match) == 1 and "*" not in definition.match[0]
            item = _Item(step, definition.match[0] if plain else step, before - 0.5)
            self.skipped.append(item)
        item.key, item.place = key, min(item.place, before - 0.5)
        self._added[step, key] = item
        return item


def _most_that_can_stay(items: Sequence[_Item]) -> set[_Item]:
    """The largest set of calls in which none needs a later one: a largest antichain, found by König's theorem."""
    needs_later: dict[_Item, list[_Item]] = {}
    for item in items:
        seen, queue = {item}, [item]
        for each in queue:
            fresh = [other for other in dict.fromkeys(each.after) if other not in seen]
            seen.update(fresh)
            queue += fresh
        if later := [other for other in queue if other.entry and other.place > item.place]:
            needs_later[item] = later
    partner: dict[_Item, _Item] = {}  # from the later call of a matched pair to the earlier
    partner_of_early: dict[_Item, _Item] = {}
    early_reached: set[_Item] = set()
    late_reached: set[_Item] = set()
    for start in needs_later:
        came_from: dict[_Item, _Item] = {}
        queue = [start]
        free: _Item | None = None
        for early in queue:
            for late in needs_later[early]:
                if late not in came_from and late not in late_reached:
                    came_from[late] = early
                    if late not in partner:
                        free = late
                        break
                    queue.append(partner[late])
            if free:
                break
        if free is None:  # no later search can gain by passing through these
            early_reached.update(queue)
            late_reached.update(came_from)
        while free:
            early = partner[free] = came_from[free]
            previous = partner_of_early.get(early)
            partner_of_early[early], free = free, previous
    return {item for item in items if item not in late_reached and (item not in needs_later or item in early_reached)}


def _in_order(items: Sequence[_Item], staying: set[_Item]) -> list[_Item]:
    """Each item after all that it needs: those that stay in their own order, and the rest near their places."""
    needs = {item: set(item.after) for item in items}
    for first, second in pairwise(item for item in items if item in staying):
        needs[second].add(first)
    needed_by: dict[_Item, list[_Item]] = {item: [] for item in items}
    for item, earlier in needs.items():
        for other in earlier:
            needed_by[other].append(item)
    number = {item: index for index, item in enumerate(items)}
    ready = [(item.place, number[item]) for item in items if not needs[item]]
    heapq.heapify(ready)
    ordered = []
    while ready:
        item = items[heapq.heappop(ready)[1]]
        ordered.append(item)
        for other in needed_by[item]:
            needs[other].discard(item)
            if not needs[other]:
                heapq.heappush(ready, (other.place, number[other]))
    # Calls that match several steps can need each other; they keep their order.
    return ordered + [item for item in items if needs[item]]
