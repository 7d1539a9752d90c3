"""The options of every command that reads files."""

from typing import TYPE_CHECKING, Annotated

import typer

from truepath_collector.errors import UserError

if TYPE_CHECKING:
    from truepath_collector.readers import ReadOptions

_PANEL = "Tables of steps"

Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="The column for a role: run, step, time, agent, arguments, result, outcome, task… Repeat as needed.",
        rich_help_panel=_PANEL,
    ),
]
TimeFormat = Annotated[
    str,
    typer.Option(
        "--time-format",
        metavar="FORMAT",
        help="day-first, month-first, or a pattern such as '%d.%m.%Y %H:%M'.",
        show_default=False,
        rich_help_panel=_PANEL,
    ),
]
TimeZone = Annotated[
    str, typer.Option("--time-zone", metavar="ZONE", help="The zone of times that name none.", rich_help_panel=_PANEL)
]


def read_options(
    columns: list[str] | None = None,
    time_format: str = "",
    time_zone: str = "UTC",
    *,
    workflow: str = "",
    version: str = "",
) -> "ReadOptions":
    from truepath_collector.readers import ReadOptions
    from truepath_collector.readers.columns import ROLES
    from truepath_collector.readers.times import DAY_FIRST, MONTH_FIRST, zone_named

    names = {}
    for column in columns or ():
        role, equals, name = (part.strip() for part in column.partition("="))
        if not equals or role.lower() not in ROLES:
            raise UserError(f"--column {column!r}: write ROLE=NAME, where ROLE is one of {', '.join(ROLES)}")
        names[role.lower()] = name
    if time_format not in ("", DAY_FIRST, MONTH_FIRST) and "%" not in time_format:
        raise UserError(
            f"--time-format {time_format!r}: use {DAY_FIRST}, {MONTH_FIRST} or a pattern like '%d.%m.%Y %H:%M'"
        )
    zone_named(time_zone)
    return ReadOptions(workflow=workflow, version=version, columns=names, time_format=time_format, time_zone=time_zone)
