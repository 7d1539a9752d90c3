"""Small JSON state that must survive a restart."""

from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from truepath_collector.errors import UserError
from truepath_collector.store.database import Database
from truepath_collector.store.sql import literal


class Documents:
    """JSON values by kind and key. The latest write to a key wins."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, documents: Mapping[tuple[str, str], Any]) -> None:
        """Stores all of them or none. A value of None deletes its document."""
        if not documents:
            return
        self._database.kinds.update(kind for kind, _ in documents)
        revision = self._database.next_revision()
        rows = (
            {"kind": kind, "key": key, "revision": revision, "deleted": int(body is None), "body": _dump(body)}
            for (kind, key), body in documents.items()
        )
        self._database.insert("documents", b"\n".join(map(orjson.dumps, rows)), "JSONEachRow")

    def has_had(self, *kinds: str) -> bool:
        """False only if there is no document of these kinds. The embedded store answers from memory."""
        database = self._database
        if not database.embedded:
            return bool(database.rows(f"SELECT 1 FROM documents WHERE kind IN {literal(list(kinds))} LIMIT 1"))
        if database.durable and not database.kinds_known:
            database.kinds.update(kind for (kind,) in database.rows("SELECT DISTINCT kind FROM documents"))
            database.kinds_known = True
        return not database.kinds.isdisjoint(kinds)

    def get(self, kind: str, key: str) -> Any:
        """The document, or None."""
        return self.all(kind, [key]).get(key)

    def all(self, kind: str, keys: Iterable[str] | None = None) -> dict[str, Any]:
        among = "" if keys is None else f"AND key IN {literal(keys)}"
        rows = self._database.rows(f"SELECT key, body FROM documents FINAL WHERE kind = {literal(kind)} {among}")
        return {key: orjson.loads(body) for key, body in rows}


def _dump(body: Any) -> str:
    try:
        return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS).decode()
    except orjson.JSONEncodeError as error:
        raise UserError(f"This cannot be stored: {error}.") from None
