"""Addresses inside pages."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, urlencode

from starlette.requests import Request


@dataclass(frozen=True)
class Links:
    """Relative, so that the console works under any prefix that a proxy gives it."""

    root: str

    @classmethod
    def of(cls, request: Request) -> Self:
        return cls("../" * (request.scope["raw_path"].count(b"/") - 1) or "./")

    def page(self, path: str, **query: object) -> str:
        given = {name: value for name, value in query.items() if value}
        return self.root + path + (f"?{urlencode(given, errors='replace')}" if given else "")

    def run(self, run_id: str, under: str = "runs/", **query: object) -> str:
        # A browser resolves dots in a path, even escaped ones, and routes do not match a line break.
        if run_id in (".", "..") or "\n" in run_id:
            return self.page(under, id=run_id, **query)
        return self.page(under + quote(run_id, safe="", errors="replace"), **query)


@dataclass(frozen=True)
class FileLinks:
    """In a report that stands alone, only the runs that it holds can be linked to."""

    anchors: Mapping[str, str]

    def page(self, path: str, **query: object) -> str:
        return ""

    def run(self, run_id: str, **query: object) -> str:
        return f"#{self.anchors[run_id]}" if run_id in self.anchors else ""
