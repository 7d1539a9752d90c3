"""Times as people write them, in nanoseconds since 1970."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser

from truepath_collector.errors import UserError
from truepath_collector.readers.problems import Problem

DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"
# For files with no times: a fixed moment, so that reading one twice gives the same spans.
NO_TIME = 946_684_800 * 10**9

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = re.compile(r"\d{1,20}(?:[.,]\d{1,20})?", re.ASCII)
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?[eE]\+?\d+")
_COMPACT = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{6})?")
_NANOSECONDS = re.compile(r":\d\d[.,]\d{6}(\d{1,3})")
_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])", re.ASCII)
_GMT_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|\s*\([A-Za-z ]+\)$")
# Spreadsheets count days from 1899-12-30. These are the years 1982 to 2064.
_SERIAL_DAYS = (30_000, 60_000)
_SERIAL_EPOCH = datetime(1899, 12, 30)


def instant(value: Any) -> int:
    """A time that a program wrote: ISO 8601, or a number since 1970."""
    return Times().parse(str(value))


def zone_named(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(f"--time-zone {name!r} is not a time zone: use a name such as Europe/Paris") from None


class Times:
    """The times of one table. `observe` them all before `parse`: 13/02/2024 tells how to read 01/02/2024."""

    def __init__(self, time_format: str = "", zone: tzinfo = UTC) -> None:
        self._pattern = time_format if "%" in time_format else ""
        self._given = bool(time_format)
        self._order = time_format
        self._dotted = False
        self._zone = zone
        self._all_serial: bool | None = None

    def observe(self, text: str) -> None:
        if not text or self._pattern or (text[4:5] == "-" and text[:4].isdigit()):
            return
        if _NUMBER.fullmatch(text):
            serial = _SERIAL_DAYS[0] < float(text.replace(",", ".")) < _SERIAL_DAYS[1]
            self._all_serial = serial and self._all_serial is not False
        elif not self._given and (date := _NUMERIC_DATE.search(text)):
            self._dotted |= date[2] == "."
            order = DAY_FIRST if int(date[1]) > 12 else MONTH_FIRST if int(date[3]) > 12 else self._order
            if self._order not in ("", order):
                raise Problem(f"the date {text!r} is {order}, but earlier dates are {self._order}")
            self._order = order

    def parse(self, text: str) -> int:
        try:
            if "-" not in text and not self._pattern and _NUMBER.fullmatch(text) and not _COMPACT.fullmatch(text):
                time = self._from_number(Decimal(text.replace(",", ".")))
            else:
                time = self._from_moment(self._moment(text))
                if finer := len(text) > 26 and _NANOSECONDS.search(text):
                    time += int(finer[1].ljust(3, "0"))
        except (ValueError, ArithmeticError, re.error):
            if self._pattern:
                raise Problem(f"the time {text[:60]!r} does not fit --time-format {self._pattern!r}") from None
            raise Problem(
                f"cannot read the time {text[:60]!r}: write it as 2026-01-31T14:05:00Z, "
                "or give its pattern, such as --time-format '%d.%m.%Y %H:%M'"
            ) from None
        if not 0 <= time < 9 * 10**18:
            raise Problem(f"the time {text[:60]!r} is not between 1970 and 2255")
        return time

    def _from_number(self, number: Decimal) -> int:
        if self._all_serial:
            return self._from_moment(_SERIAL_EPOCH + timedelta(milliseconds=round(number * 86_400_000)))
        # Seconds, milliseconds, microseconds and nanoseconds do not overlap for any date after 1973.
        return int(
            number * (10**9 if number < 10**11 else 10**6 if number < 10**14 else 10**3 if number < 10**17 else 1)
        )

    def _from_moment(self, moment: datetime) -> int:
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._zone)
        since = moment - _EPOCH
        return (since.days * 86_400 + since.seconds) * 10**9 + since.microseconds * 1000

    def _moment(self, text: str) -> datetime:
        if self._pattern:
            return datetime.strptime(text, self._pattern)
        try:
            return datetime.fromisoformat(f"{text[:8]}T{text[8:]}" if text.isdigit() and len(text) == 14 else text)
        except ValueError:
            pass
        if _ROUNDED.fullmatch(text):
            raise Problem(f"the time {text!r} was rounded by a spreadsheet: save that column as text or whole numbers")
        text = _NUMERIC_DATE.sub(self._iso_date, text, count=1)
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            return _spelled_out(text)

    def _iso_date(self, date: re.Match[str]) -> str:
        first, second, year = int(date[1]), int(date[3]), int(date[4])
        order = self._order or (DAY_FIRST if self._dotted or first == second else "")
        if not order:
            raise Problem(
                f"the date {date[0]!r} could have the day or the month first: "
                f"add --time-format {DAY_FIRST} or --time-format {MONTH_FIRST}"
            )
        day, month = (first, second) if order == DAY_FIRST else (second, first)
        return f"{year if year > 99 else year + (1900 if year >= 70 else 2000)}-{month:02}-{day:02}"


def _spelled_out(text: str) -> datetime:
    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise Problem(f"the zone in {text[:60]!r} has several meanings: write an offset such as +01:00")
        return offset

    if len(text) > 100:
        raise ValueError(text)
    # dateutil reads GMT+1 as POSIX does, an hour behind; JavaScript and people mean an hour ahead.
    plain = _GMT_OFFSET.sub("", text)
    moment = parser.parse(plain, default=datetime(1, 1, 1), tzinfos=zone)
    if moment.year == 1:
        raise Problem(f"the time {text!r} has no full date: add one, or keep the rows' order with --column time=")
    return moment
