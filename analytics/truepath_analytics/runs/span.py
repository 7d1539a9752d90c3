"""A stored span, with the facts that the conventions read from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

INSTANCE_RANK = 3
FORM_COLUMNS = """kind, label, agent, workflow, failed, outcome, model, convention, clock, part_count, service, scope,
    id_rank"""


@dataclass(slots=True)
class Span:
    key: int  # its span id mixed with its trace id, since a run may cross traces
    parent_key: int  # 0 for a root
    start: int
    end: int
    form: int
    batch: int
    host: str
    parts: Sequence[int]
    row: int  # its position in its run's outline, if it came from there
    # Spans of one form agree on these, and on whether they have arguments and a result.
    kind: str  # a conventions.SpanKind
    label: str
    agent: str
    workflow: str
    failed: bool
    outcome: str
    model: str
    convention: str
    clock: str
    part_count: int
    service: str
    scope: str
    id_rank: int
    arguments: str
    result: str
    # The rest is no part of a run's shape.
    span_id: int = 0
    trace_id: str = ""
    name: str = ""
    error: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    attributes: Mapping[str, Any] = field(default_factory=dict)  # empty unless asked for
    extras: str = ""  # events and links as JSON; empty unless asked for
    parent: "Span | None" = None
