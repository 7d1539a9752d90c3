"""What a file cannot say for itself."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

StoredTraces = Callable[[Sequence[str]], Mapping[str, Collection[bytes]]]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    # For transcripts and tables: they replace what the file says.
    workflow: str = ""
    version: str = ""
    # A table's column for each role. An empty name means that it has none.
    columns: Mapping[str, str] = field(default_factory=dict)
    # "day-first", "month-first" or a strptime pattern.
    time_format: str = ""
    # Of a table's times that name no zone.
    time_zone: str = "UTC"
    # Given run ids, the trace ids that the destination already holds for them.
    stored_traces: StoredTraces | None = None
