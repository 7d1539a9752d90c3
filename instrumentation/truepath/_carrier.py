"""The header that takes a run to another thread, process or host. See "Carriers" in docs/wire-format.md."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from truepath import wire
from truepath._parts import MAX_HEARD

Headers = Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None

_MAX_LENGTH = 256 * 1024
_TICK = re.compile(r"([0-9a-f]{1,32}):([0-9]{1,15})")
_IDS = re.compile(r"(?!0{32})([0-9a-f]{32})-([0-9a-f]{16})")


class Carrier(NamedTuple):
    run: str
    workflow: str
    agent: str
    trace_id: int
    span_id: int
    vector: Mapping[str, int]
    sampled: bool
    paused: bool
    carried: str  # the hook's

    def headers(self) -> dict[str, str]:
        fields = {
            "v": wire.FORMAT_VERSION,
            "run": self.run,
            "workflow": self.workflow,
            "agent": self.agent,
            "parent": f"{self.trace_id:032x}-{self.span_id:016x}",
            "clock": ",".join(f"{part}:{tick}" for part, tick in self.vector.items()),
            "sampled": "" if self.sampled else "0",
            "paused": "1" if self.paused else "",
            "guard": self.carried,
        }
        return {wire.CARRIER: urlencode({k: v for k, v in fields.items() if v}, safe=":,", quote_via=quote)}


def read_carrier(headers: Headers) -> Carrier | None:
    """The carrier among HTTP, WSGI, ASGI or queue headers, if there is one. Raises ValueError if it is damaged."""
    pairs = headers.items() if hasattr(headers, "items") else headers  # type: ignore[union-attr]
    for key, value in pairs or ():
        if _text(key).lower().replace("_", "-").removeprefix("http-") == wire.CARRIER:
            return _parse(_text(value))
    return None


def _parse(text: str) -> Carrier:
    if len(text) > _MAX_LENGTH:
        raise ValueError("it is too long")
    fields = dict(parse_qsl(text, max_num_fields=32))
    if fields.get("v") != str(wire.FORMAT_VERSION):
        raise ValueError(f"it is not in format {wire.FORMAT_VERSION}")
    ids = _IDS.fullmatch(fields.get("parent", ""))
    ticks = [_TICK.fullmatch(entry) for entry in fields.get("clock", "").split(",") if entry]
    if not ids or "run" not in fields or not all(ticks):
        raise ValueError("it is damaged")
    return Carrier(
        run=fields["run"],
        workflow=fields.get("workflow", ""),
        agent=fields.get("agent", ""),
        trace_id=int(ids[1], 16),
        span_id=int(ids[2], 16),
        vector={tick[1]: int(tick[2]) for tick in ticks[-MAX_HEARD:] if tick},
        sampled=fields.get("sampled") != "0",
        paused=fields.get("paused") == "1",
        carried=fields.get("guard", ""),
    )


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
