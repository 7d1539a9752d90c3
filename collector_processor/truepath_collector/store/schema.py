"""Numbered migrations, written for one node and adapted here to a cluster.

Each statement is safe to repeat, and to run from two processes at once. So an interrupted migration is simply run
again, and there is no lock to lose.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from truepath_collector.errors import UserError
from truepath_collector.store.database import SHARDED, Database

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("[0-9]*.sql"))
RESTORING = 2**32 - 1  # stands in the table of migrations until a restore has finished

# ClickHouse syncs nothing to disk by default.
DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"
# Replaced parts would otherwise hold their disk, and any erased rows, for eight minutes. Their successors are synced.
TIDY = (
    "old_parts_lifetime = 1, cleanup_delay_period = 1, cleanup_delay_period_random_add = 1, "
    "max_cleanup_delay_period = 3"
)
# A replica may still want to fetch one, and each clean-up costs Keeper some requests.
TIDY_ON_A_CLUSTER = "old_parts_lifetime = 60"

_TARGET = re.compile(r"^(CREATE (?:TABLE|MATERIALIZED VIEW) IF NOT EXISTS|ALTER TABLE) (\w+)", re.MULTILINE)
_ENGINE = re.compile(r"ENGINE = (\w*MergeTree)(?:\((.*?)\))?")


def migrate(database: Database, through: int | None = None) -> None:
    """Brings the store up to schema version `through`, which is the newest unless given."""
    applied = version(database)
    _refuse_if_newer(applied)
    for number, path in enumerate(MIGRATIONS[applied:through], start=applied + 1):
        apply(database, [path])
        database.execute(f"INSERT INTO migrations VALUES ({number})")


def apply(database: Database, migrations: Sequence[Path]) -> None:
    for path in migrations:
        for statement in filter(str.strip, path.read_text().split(";\n")):
            define(database, statement)


def require_current(database: Database) -> None:
    """A command must not migrate a shared store, as the servers that use it may be of an older release."""
    _refuse_if_newer(applied := version(database))
    if applied < len(MIGRATIONS):
        raise UserError(f"{database.place} has an older schema. `truepath serve` of this release will migrate it.")


def version(database: Database) -> int:
    """0 for an empty store."""
    if not database.embedded:
        _check_cluster(database)
    if database.embedded or not database.value("EXISTS TABLE migrations"):
        define(database, "CREATE TABLE IF NOT EXISTS migrations (number UInt32) ENGINE = MergeTree ORDER BY number")
    database.sync("migrations")
    return int(database.value("SELECT max(number) FROM migrations"))


def define(database: Database, statement: str) -> None:
    for each in statements_for(database, statement):
        database.execute(each)


def statements_for(database: Database, statement: str) -> list[str]:
    """What a definition becomes in this kind of store."""
    if _ENGINE.search(statement) and database.durable and not database.cloud:
        tidy = TIDY_ON_A_CLUSTER if database.cluster else TIDY
        statement += f"{',' if 'SETTINGS' in statement else ' SETTINGS'} {DURABLE}, {tidy}"
    if not database.cluster or not (target := _TARGET.search(statement)):
        return [statement]
    verb, table = target.groups()
    name, stored = f"{database.name}.{table}", f"{database.name}.{database.stored(table)}"
    path = f"/clickhouse/tables/{database.name}/{table}/{'{shard}' if table == SHARDED else 'all'}"

    def replicated(engine: re.Match[str]) -> str:
        return (
            f"ENGINE = Replicated{engine[1]}('{path}', '{{shard}}-{{replica}}'{(engine[2] and ', ' + engine[2]) or ''})"
        )

    rest = _ENGINE.sub(replicated, statement[target.end() :])
    statements = [f"{verb} {stored}{database.on_cluster}{rest}"]
    if table == SHARDED and verb.startswith("CREATE"):
        # Sharded by batch, a batch is one part on one shard, so it appears whole or not at all.
        spread = f"Distributed('{database.cluster}', {database.name}, {database.stored(table)}, intHash64(batch))"
        statements.append(f"{verb} {name}{database.on_cluster} AS {stored} ENGINE = {spread}")
    elif table == SHARDED and re.match(r"\s*\w+ COLUMN", rest):
        statements.append(f"{verb} {name}{database.on_cluster}{rest}")
    return statements


def _refuse_if_newer(applied: int) -> None:
    if applied == RESTORING:
        raise UserError("A restore into this store has not finished. Run `truepath restore` again.")
    if applied > len(MIGRATIONS):
        raise UserError(
            f"This store has schema version {applied}, but this release of Truepath knows only {len(MIGRATIONS)}. "
            "Upgrade Truepath to open it."
        )


def _check_cluster(database: Database) -> None:
    engines = database.rows(
        f"SELECT engine FROM system.tables WHERE database = currentDatabase() AND name = '{SHARDED}'"
    )
    if engines and (engines[0][0] == "Distributed") != bool(database.cluster):
        raise UserError(
            f"{database.place} was made on one node. Move it to a cluster with `truepath backup` and `restore`."
            if database.cluster
            else f"{database.place} was made on a cluster. End its URL with ?cluster=NAME."
        )
