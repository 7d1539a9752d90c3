"""The URL of a ClickHouse server."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit

from truepath_collector.errors import UserError

NAME = "truepath"
_EXAMPLE = "https://user:password@host:8443/truepath"
_PARAMETERS = ("cluster", "password_file", "ca_file")


@dataclass(frozen=True, kw_only=True)
class Address:
    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    cluster: str
    ca_file: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """No error repeats a piece of the URL: where a password is not escaped, any piece may be part of it."""
        try:
            parts = urlsplit(url.strip())
            port, given = parts.port, dict(parse_qsl(parts.query))
        except ValueError:
            parts = None
        if not parts or parts.scheme not in ("http", "https") or not parts.hostname:
            raise _unreadable()
        if "@" in parts.path + parts.query + parts.fragment:
            raise _unreadable()
        if given.keys() - set(_PARAMETERS):
            raise UserError(f"The ClickHouse URL takes only these parameters: {', '.join(_PARAMETERS)}.")
        database, cluster = parts.path.strip("/") or NAME, given.get("cluster", "")
        if not re.fullmatch(r"[A-Za-z_]\w*", database, re.ASCII) or not re.fullmatch(r"[\w-]*", cluster, re.ASCII):
            raise UserError("The ClickHouse URL's database and cluster must be names of letters, digits and '_'.")
        password = unquote(parts.password or "")
        if "password_file" in given:
            try:
                password = Path(given["password_file"]).read_text("utf-8-sig").strip()
            except (OSError, UnicodeError) as error:
                raise UserError(f"Cannot read the ClickHouse URL's password_file: {type(error).__name__}.") from None
        return cls(
            scheme=parts.scheme,
            host=parts.hostname,
            port=port or (8443 if parts.scheme == "https" else 8123),
            user=unquote(parts.username or "default"),
            password=password,
            database=database,
            cluster=cluster,
            ca_file=given.get("ca_file", ""),
        )

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}/{self.database}"


def _unreadable() -> UserError:
    return UserError(
        f"The ClickHouse URL must name its HTTP interface, as in {_EXAMPLE}. Write / ? # in a password as %2F %3F %23."
    )
