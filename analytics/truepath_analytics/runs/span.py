"""A stored span, with the facts that the conventions read from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

INSTANCE_RANK = 3


@dataclass(slots=True)
class Span:
    key: int  # its span id mixed with its trace id, since a run may cross traces
    parent_key: int  # 0 for a root
    start: int
    end: int
    kind: str  # a conventions.SpanKind
    label: str
    agent: str
    workflow: str
    failed: bool
    outcome: str
    model: str
    convention: str
    parts: Sequence[int]
    clock: str
    part_count: int
    host: str
    service: str
    scope: str
    id_rank: int
    form: int
    batch: int
    # The rest is no part of a run's shape.
    span_id: int
    trace_id: str
    name: str
    error: str
    input_tokens: int
    output_tokens: int
    arguments: str
    result: str
    attributes: Mapping[str, Any]  # empty unless asked for
    extras: str  # events and links as JSON; empty unless asked for
    row: int = -1
    parent: "Span | None" = None
