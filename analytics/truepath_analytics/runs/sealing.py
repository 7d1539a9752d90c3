"""Runs that must not be put together again: what is left of their spans would look like skipped steps."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.sql import literal

ERASED, REMOVED = "erased", "removed"


@dataclass(frozen=True, slots=True)
class Removed:
    spans: int = 0  # distinct, by retention and erasure
    horizon: int = 0  # batches before this one have expired


def removed(database: Database) -> Removed:
    documents = Documents(database)
    return Removed(**(documents.has_had(REMOVED) and documents.get(REMOVED, "")) or {})


def sealed(database: Database, ids: Callable[[], Collection[str]]) -> set[str]:
    """Those that were erased or have an expired span. Ask after reading spans, as sealing comes before deleting."""
    if not Documents(database).has_had(ERASED, REMOVED):
        return set()
    among = list(ids())
    found = set(Documents(database).all(ERASED, among))
    if horizon := removed(database).horizon:
        expired = f"id IN {literal(among)} AND NOT deleted AND first_batch < {horizon}"
        found.update(run_id for (run_id,) in database.rows(f"SELECT id FROM runs WHERE {expired}"))
    return found
