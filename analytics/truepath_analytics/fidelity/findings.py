"""What a rule can find, and the words that its messages are made of."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from truepath_analytics.fidelity.content import Gap, show
from truepath_analytics.fidelity.entries import Entry
from truepath_analytics.fidelity.history import History
from truepath_analytics.fidelity.schemas import Schema
from truepath_analytics.fidelity.steps import Step
from truepath_analytics.runs.model import Kind


class Account(NamedTuple):
    message: str
    values: Mapping[str, object] = {}
    rests_on: Sequence[Entry] = ()  # the earlier calls whose content made it so


class Breach:
    """A broken rule. Most are only counted, so the words wait until they are asked for, of an unchanged history."""

    __slots__ = ("_about", "_explain")

    def __init__(self, explain: Callable[..., Account], *about: object) -> None:
        self._explain, self._about = explain, about

    def account(self) -> Account:
        return self._explain(*self._about)


Finding = Literal[True] | Breach | Gap | None  # kept, broken, unknown, or not applicable
Check = Callable[[History, Entry], Finding]


def provided(applies: bool | Gap, finding: Finding) -> Finding:
    """A finding under a `when` that holds, or may. A rule that was kept is kept whether or not it applied."""
    return applies if isinstance(applies, Gap) and isinstance(finding, Breach) else finding


def deed(entry: Entry) -> str:
    call = entry.call
    if call.kind is Kind.MESSAGE:
        return f"the {call.name} spoke"
    return f"{call.agent} called {call.name}" if call.agent else f"{call.name} was called"


def named(step: Step) -> str:
    """A step by the name that a reader knows: that of its tool, where it has just one."""
    if step.message:
        return f"{step.message} message"
    return step.match[0] if len(step.match) == 1 else f"{step.id} ({', '.join(step.match)})"


def field_values(history: History, entry: Entry, fields: Sequence[str]) -> dict[str, object]:
    return {name: value for name in fields if not isinstance(value := history.contents.value(entry, name), Gap)}


def for_values(values: Mapping[str, object]) -> str:
    return " for " + ", ".join(f"{name} {show(value)}" for name, value in values.items()) if values else ""


def invalid(schema: Schema, history: History, entry: Entry, what: str) -> Account:
    fault, values = schema.fault(history.contents.arguments[entry.slot])
    return Account(f"{what}: {fault}", values)
