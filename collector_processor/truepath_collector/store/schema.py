"""Numbered migrations. Each statement is safe to repeat, so an interrupted migration is simply run again."""

from pathlib import Path

from truepath_collector.errors import UserError
from truepath_collector.store.database import Database

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("[0-9]*.sql"))

# ClickHouse syncs nothing to disk by default.
DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"
# Merged-away parts would otherwise hold their disk for eight minutes.
TIDY = "old_parts_lifetime = 30"


def migrate(database: Database) -> None:
    _execute(database, "CREATE TABLE IF NOT EXISTS migrations (number UInt32) ENGINE = MergeTree ORDER BY number")
    applied = database.value("SELECT max(number) FROM migrations")
    if applied > len(MIGRATIONS):
        raise UserError(
            f"This store has schema version {applied}, but this release of Truepath knows only {len(MIGRATIONS)}. "
            "Upgrade Truepath to open it."
        )
    for number, path in enumerate(MIGRATIONS[applied:], start=applied + 1):
        for statement in filter(str.strip, path.read_text().split(";\n")):
            _execute(database, statement)
        database.execute(f"INSERT INTO migrations VALUES ({number})")


def _execute(database: Database, statement: str) -> None:
    if "MergeTree" in statement and database.durable:
        statement += f"{',' if 'SETTINGS' in statement else ' SETTINGS'} {DURABLE}, {TIDY}"
    database.execute(statement)
