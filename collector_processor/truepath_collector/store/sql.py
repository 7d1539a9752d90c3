"""The one place where values become SQL text."""

from collections.abc import Iterable

from clickhouse_connect.driver.binding import format_str

Value = str | int | float | Iterable["Value"]


def literal(value: Value) -> str:
    """A string, a number, a tuple of them, or any other collection of them as an array."""
    if isinstance(value, str):
        # An argument from the command line or a URL can hold a lone surrogate, which has no UTF-8 form.
        return str(format_str(value.encode(errors="replace").decode())).replace("\0", "\\0")
    if isinstance(value, int | float):
        return repr(value)
    items = ",".join(map(literal, value))
    return f"({items})" if isinstance(value, tuple) else f"[{items}]"
