"""Numbers, times and rule ids as a reader wants them. These are the templates' filters."""

import math
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby

import orjson

from truepath_collector.readers.times import NO_TIME
from truepath_console.reports.entries import moment

NOTHING = "–"
LONGEST_CONTENT = 4000
_STAND_IN_NS = 30 * 86_400 * 10**9

_RULE_WORDS = {
    "missing": "{0} skipped",
    "order": "{0} with no {1} before it",
    "repeat": "{0} repeated too often",
    "forbidden": "{0} used, though forbidden",
    "precondition": "{0} without its precondition",
    "postcondition": "{0} gave a wrong result",
    "arguments": "{0} with invalid arguments",
    "agent": "{0} by the wrong agent",
    "judge": "{0} rated poor by the evaluator model",
    "python": "{0} failed the check {1}",
    "recovery": "{0} failed with no recovery",
    "contract": "invalid hand-off from {0} to {1}",
    "consistent": "{0} changed during the run",
    "race": "{0} failed on stale data",
}


def score(value: float | None, digits: int = 3) -> str:
    """Anything short of perfect never rounds up to it."""
    return NOTHING if value is None else f"{min(value, 1 - 10**-digits) if value < 1 else value:.{digits}f}"


def percent(value: float | None) -> str:
    if value is None:
        return NOTHING
    if value in (0, 1):
        return f"{value:.0%}"
    return "<0.1%" if 0 < value < 0.0005 else ">99.9%" if 0.9995 <= value < 1 else f"{value:.1%}"


def points(change: float | None) -> str:
    if change is None:
        return NOTHING
    return f"{100 * change:+.1f}".replace("-", "−") if abs(change) >= 0.0005 else "0.0"


def number(value: float | None) -> str:
    return NOTHING if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"


def timed(nanoseconds: int) -> bool:
    """False for the stand-in times of a file that recorded none: they give order, and nothing else."""
    return not NO_TIME <= nanoseconds < NO_TIME + _STAND_IN_NS


def when(value: int | str) -> str:
    """From nanoseconds since 1970, or ISO 8601."""
    if isinstance(value, int) and not timed(value):
        return "Not recorded"
    return f"{moment(value) if isinstance(value, int) else datetime.fromisoformat(value):%Y-%m-%d %H:%M:%S}"


def lasting(nanoseconds: float) -> str:
    units = (("d", 86_400e9, 2), ("h", 3600e9, 2), ("min", 60e9, 2), ("s", 1e9, 1), ("ms", 1e6, 1), ("µs", 1e3, 1))
    for unit, size, least in units:
        if nanoseconds >= least * size:
            amount = nanoseconds / size
            return f"{amount:,.0f} {unit}" if amount >= 100 else f"{amount:.3g} {unit}"
    return f"{nanoseconds:.0f} ns" if nanoseconds > 0 else "0"


def rule_words(rule: str) -> str:
    kind, first, second = (*rule.split(":", 2), "", "")[:3]
    words = _RULE_WORDS.get(kind, "{2}").format(first, second, rule)
    return f"{words} ({second})" if second and kind.endswith("condition") else words


def repeats(names: Sequence[str], oks: Sequence[bool]) -> list[tuple[str, bool, int]]:
    """Each stretch of one step, with its length."""
    return [(name, ok, len(list(group))) for (name, ok), group in groupby(zip(names, oks, strict=True))]


def brief(text: str, length: int = 120) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def content(value: object, most: float = LONGEST_CONTENT) -> str:
    """JSON laid out for reading, and other text as it is."""
    try:
        if not isinstance(value, str):
            value = orjson.dumps(value, default=str, option=orjson.OPT_INDENT_2 | orjson.OPT_NON_STR_KEYS).decode()
        else:
            # Laying out would round a number that no double holds, so such text is left as it was sent.
            parsed = orjson.loads(value)
            exact = "".join(orjson.dumps(parsed).decode().split()) == "".join(value.split())
            value = orjson.dumps(parsed, option=orjson.OPT_INDENT_2).decode() if exact else value
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        value = str(value)
    if math.isinf(most) or len(value) <= most:
        return value
    return f"{value[: int(most)]}\n… and {len(value) - int(most):,} more characters"
