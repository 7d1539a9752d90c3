"""Rules about what passes between agents, and races with the world outside the run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from truepath_analytics.fidelity.completeness import carriers
from truepath_analytics.fidelity.content import HIDDEN_VALUE, NO_VALUE, Gap, show
from truepath_analytics.fidelity.entries import Entry
from truepath_analytics.fidelity.findings import Account, Breach, Finding, deed, field_values, for_values, invalid
from truepath_analytics.fidelity.history import History
from truepath_analytics.fidelity.results import Dimension
from truepath_analytics.fidelity.rules import Rule
from truepath_analytics.fidelity.schemas import Schema
from truepath_analytics.fidelity.steps import fits
from truepath_analytics.runs.model import Kind


@dataclass(frozen=True, kw_only=True, eq=False)
class RunRule(Rule):
    dimension: ClassVar[Dimension] = "state"

    def check(self, history: History) -> Iterator[tuple[Entry, Finding]]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class Contract(RunRule):
    sender: str
    receiver: str
    schema: Schema

    def check(self, history: History) -> Iterator[tuple[Entry, Finding]]:
        for entry in history.of_kind(Kind.HANDOFF):
            call = entry.call
            if not (call.name and fits(call.name, [self.receiver]) and fits(call.agent, [self.sender])):
                continue
            valid = history.contents.ask(self.schema.probe, entry.slot)
            if valid is False:
                what = f"{_sent(entry)} with a message that breaks their contract"
                yield entry, Breach(invalid, self.schema, history, entry, what)
            else:
                yield entry, valid is True or Gap("unknown", f"the message to {call.name}, or a part, {valid.reason}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Consistent(RunRule):
    field: str
    per: tuple[str, ...]

    def check(self, history: History) -> Iterator[tuple[Entry, Finding]]:
        firsts: dict[tuple[int, ...], Entry] = {}
        changed: set[tuple[int, ...]] = set()  # those who pass a changed value on are not to blame for it
        label_of = history.contents.label
        for entry in carriers(history):
            if (label := label_of(entry, self.field)) == NO_VALUE:
                continue
            key = tuple([label_of(entry, field) for field in self.per]) if self.per else ()
            if NO_VALUE in key or key in changed:
                continue
            if HIDDEN_VALUE in (label, *key):
                yield (
                    entry,
                    Gap("unknown", f"{self.field} was not captured, or was cut or masked, in {entry.call.name}"),
                )
            elif label_of(first := firsts.setdefault(key, entry), self.field) == label:
                yield entry, True
            else:
                changed.add(key)
                yield entry, Breach(self._explain, history, first, entry)

    def _explain(self, history: History, first: Entry, entry: Entry) -> Account:
        was, now = history.contents.value(first, self.field), history.contents.value(entry, self.field)
        which = field_values(history, entry, self.per)
        did = _sent(entry) if entry.call.kind is Kind.HANDOFF else deed(entry)
        where = f"the hand-off to {first.call.name}" if first.call.kind is Kind.HANDOFF else first.call.name
        message = f"{did} with {self.field} {show(now)}{for_values(which)}, but it was {show(was)} in {where}"
        return Account(message, {**which, self.field: now, f"earlier {self.field}": was})


def _sent(entry: Entry) -> str:
    return f"{entry.call.agent or 'the run'} handed off to {entry.call.name}"


class Races:
    """The steps that read data which someone else then changed, and the steps that saw the change."""

    def __init__(self, history: History) -> None:
        self.history = history
        self._stale: dict[int | None, str] = {}  # by the position of the step that made the read
        self._noticed: dict[int | None, str] = {}
        written = {(e.call.name, history.contents.text_label(e)) for e in history.of_kind(Kind.WRITE)}
        current: dict[str, tuple[int, list[Entry]]] = {}
        for read in history.of_kind(Kind.READ):
            key, version = read.call.name, history.contents.text_label(read)
            if version == HIDDEN_VALUE:
                continue
            before, readers = current.setdefault(key, (version, []))
            if version == before:
                readers.append(read)
                continue
            current[key] = version, [read]
            if (key, version) not in written and (key, HIDDEN_VALUE) not in written:
                was, now = (show(history.contents.arguments[each.slot]) for each in (readers[-1], read))
                change = f"{key} was changed from version {was} to {now} outside the run"
                self._stale.update({reader.call.within: change for reader in readers})
                self._noticed[read.call.within] = change

    def behind_condition(self, breach: Breach) -> str | None:
        return self._behind(breach.account().rests_on) if self._stale else None

    def _behind(self, rests_on: Sequence[Entry]) -> str | None:
        return next(filter(None, (self._stale.get(entry.position) for entry in rests_on)), None)

    def behind_failure(self, entry: Entry) -> str | None:
        """The change, if the failed call saw it, or it or a step that it depends on had read the old version."""
        if not self._stale:
            return None
        history, rests_on = self.history, [entry]
        for step in map(history.process.steps.__getitem__, entry.steps):
            for other in (*step.follows, *(name for each in step.preconditions for name in each.steps)):
                if found := history.predecessor(step, other, entry)[0]:
                    rests_on.append(found)
        return self._noticed.get(entry.position) or self._behind(rests_on)
