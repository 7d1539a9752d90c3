"""A run as the mathematics sees it: plain values, whichever sender or file they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

MAX_CLOCK_SKEW_NS = 5_000_000_000

Outcome = Literal["success", "failure", "unknown"]
State = Literal["open", "closed", "unfinished", "too_large"]


class Kind(StrEnum):
    """What a call is, and what its `name` and `arguments` then hold."""

    STEP = "step"  # the tool's name; JSON text
    MESSAGE = "message"  # the role; plain text
    REASON = "reason"  # nothing; plain text
    HANDOFF = "handoff"  # the receiving agent (`agent` is the sender); JSON text
    READ = "read"  # the key; its version
    WRITE = "write"  # the key; its version
    AGENT = "agent"  # the agent, which is in control from `start` to `end`
    MODEL = "model"  # the model
    PREVENTED = "prevented"  # a step that the guard blocked; `result` lists the rules


class Clock(NamedTuple):
    """A call's place in causal order: its ticks in its own part, and the ticks it had heard from the others."""

    part: str
    start: int
    end: int
    heard: Mapping[str, int]

    def knows(self, part: str, tick: int) -> bool:
        """Whether that tick had passed when this call started."""
        return tick <= (self.start if part == self.part else self.heard.get(part, -1))


@dataclass(slots=True)
class Call:
    """One thing that happened in a run. Content that was not captured is the empty string."""

    kind: Kind
    name: str
    agent: str = ""
    ok: bool = True
    start: int = 0  # nanoseconds since 1970, by its host's clock
    end: int = 0
    arguments: str = ""
    result: str = ""
    error: str = ""
    host: str = ""  # empty when the sender does not say
    clock: Clock | None = None
    within: int | None = None  # the position in `Run.calls` of the nearest enclosing step
    row: int = -1  # the position of its span among the run's stored rows
    span_id: str = ""
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(slots=True)
class Run:
    """One attempt at a workflow, with its calls in causal order."""

    id: str
    workflow: str = ""
    calls: list[Call] = field(default_factory=list)
    outcome: Outcome = "unknown"
    state: State = "closed"
    pending: bool = False  # more calls may come, so a step that has not happened is unknown
    lost: bool = False  # the counts show that spans are missing, from anywhere in the run
    task_id: str = ""
    version: str = ""
    model: str = ""  # the model that it called most
    input: str = ""  # JSON text
    output: str = ""
    attributes: Mapping[str, object] = field(default_factory=dict)  # those of its workflow or root span
    start: int = 0
    end: int = 0
    spans: int = 0

    @property
    def steps(self) -> list[Call]:
        return [call for call in self.calls if call.kind is Kind.STEP]

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(call.agent for call in self.calls if call.agent))


def precedes(first: Call, second: Call) -> bool | None:
    """Whether `first` ended no later than `second` began; None when only skewed clocks could tell."""
    if first is second:
        return False
    if first.clock and second.clock:
        if second.clock.knows(first.clock.part, first.clock.end):
            return True
        if first.clock.part == second.clock.part or first.clock.knows(second.clock.part, second.clock.start):
            return False
    if first.end <= second.start:
        return True
    if first.host and second.host and first.host != second.host and first.end - second.start < MAX_CLOCK_SKEW_NS:
        return None
    return False
