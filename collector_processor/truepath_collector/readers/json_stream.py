"""JSON of any size as a stream of records: one value, an array, JSON Lines, or values one after another."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TextIO

import orjson

from truepath_collector.compression import MAX_REQUEST_BYTES
from truepath_collector.otlp_json import without_surrogates
from truepath_collector.readers.problems import Problem

# An object that is longer than this is taken apart at these keys, and never held whole.
WINDOW = 2 * 2**20
OTLP_LISTS = ("resourceSpans", "resource_spans", "batches")
ENVELOPE_KEYS = ("data", "simulations", "results", "result", "runs", "traces", "records", "rows", "conversations")
_SCOPE_LISTS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_NEEDED_FIRST = ("resource", "scope", "instrumentationLibrary", "instrumentation_library")

_CONTENT = re.compile(r"[^ \t\r\n\ufeff]")
_LONE_SURROGATE = re.compile(r"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|[c-fC-F](?<!\\u[dD][89abAB]..\\u[dD].))")
# A value that the end of the buffer cut short fails within a token's length of that end.
_LONGEST_TOKEN = 16
_decode = json.JSONDecoder(strict=False).raw_decode


class Record(NamedTuple):
    value: Any
    line: int
    array: int | None = None  # which top-level array it is an item of


class _Unfinished(Exception):
    """The value goes on past the size that was allowed."""


def records(text: TextIO) -> Iterator[Record]:
    """Top-level values, and the items of top-level arrays.

    A very long object comes as several copies, each with one item of its long list.
    """
    scanner = _Scanner(text)
    arrays = 0
    while first := scanner.peek():
        if first == "[":
            arrays += 1
            for _ in scanner.members("]"):
                for value, line in scanner.pieces():
                    yield Record(value, line, arrays)
        else:
            for value, line in scanner.pieces():
                yield Record(value, line)


class _Scanner:
    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._buffer = ""
        self._position = 0
        self._counted = 0
        self._line = 1
        self._ended = False

    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted, self._position)
        self._counted = self._position
        return self._line

    def _fill(self, size: int) -> bool:
        if not (more := self._text.read(size)):
            self._ended = True
            return False
        self.line()
        self._buffer = self._buffer[self._position :] + more
        self._position = self._counted = 0
        return True

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while not (found := _CONTENT.search(self._buffer, self._position)):
            self._position = len(self._buffer)
            if not self._fill(WINDOW):
                return ""
        self._position = found.start()
        return found.group()

    def _take(self, allowed: str) -> str:
        found = self.peek()
        if not found:
            raise Problem("the JSON ends too early: the file is cut short", self.line())
        if found not in allowed:
            wanted = " or ".join(map(repr, allowed))
            raise Problem(f"not valid JSON: expected {wanted}, found {found!r}", self.line())
        self._position += 1
        return found

    def members(self, closer: str) -> Iterator[None]:
        """Stop before each member of the array or object that opens here, for the caller to read it."""
        self._position += 1
        if self.peek() == closer:
            self._position += 1
            return
        yield
        while self._take("," + closer) == ",":
            yield

    def _value(self, limit: int) -> Any:
        self.peek()
        # All the work on a value that the buffer cuts short is lost.
        if len(self._buffer) - self._position < WINDOW and not self._ended:
            self._fill(WINDOW)
        if request := self._otlp_line():
            return request
        while True:
            held = len(self._buffer) - self._position
            try:
                value, end = _decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._buffer) - _LONGEST_TOKEN or error.msg.startswith("Unterminated string")
                if cut and held >= limit:
                    raise _Unfinished from None
                if cut and self._fill(max(WINDOW, held)):
                    continue
                raise self._problem(error) from None
            except ValueError:
                raise Problem("a number has thousands of digits", self.line()) from None
            # A number that is cut short still parses.
            if isinstance(value, int | float) and end > len(self._buffer) - _LONGEST_TOKEN and self._fill(WINDOW):
                continue
            start, self._position = self._position, end
            return without_surrogates(value) if _LONE_SURROGATE.search(self._buffer, start, end) else value

    def _otlp_line(self) -> Any:
        """orjson is twice as fast. Other records are not given to it, as it rounds integers past 64 bits."""
        start = self._position
        if self._buffer.startswith('{"resourceSpans"', start) and self._buffer[start - 1 : start] in ("", "\n"):
            with suppress(ValueError):
                end = self._buffer.index("\n", start)
                request, self._position = orjson.loads(self._buffer[start:end]), end
                return request
        return None

    def _problem(self, error: json.JSONDecodeError) -> Problem:
        line = self.line() + self._buffer.count("\n", self._position, min(error.pos, len(self._buffer) - 1))
        if error.msg.startswith("Unterminated string") or error.pos >= len(self._buffer):
            return Problem("the JSON ends too early: the file is cut short", line)
        found = self._buffer[error.pos : error.pos + 20].partition("\n")[0]
        return Problem(f"not valid JSON: {error.msg[0].lower()}{error.msg[1:]}, found {found!r}", line)

    def _whole(self) -> Any:
        try:
            return self._value(MAX_REQUEST_BYTES)
        except _Unfinished:
            raise Problem(f"one JSON value is larger than {MAX_REQUEST_BYTES >> 20} MiB", self.line()) from None

    def pieces(self, keys: tuple[str, ...] = OTLP_LISTS + ENVELOPE_KEYS) -> Iterator[tuple[Any, int]]:
        """The value that starts here: whole, or in pieces if it is a long object with a list at one of `keys`."""
        first, line = self.peek(), self.line()
        try:
            try:
                yield (self._value(WINDOW) if first == "{" and keys else self._whole()), line
            except _Unfinished:
                yield from self._taken_apart(keys, line)
        except RecursionError:
            raise Problem("the JSON is nested too deeply", line) from None

    def _taken_apart(self, keys: tuple[str, ...], line: int) -> Iterator[tuple[Any, int]]:
        head: dict[str, Any] = {}
        split = False
        for _ in self.members("}"):
            if not isinstance(key := self._whole(), str):
                raise Problem("not valid JSON: a key must be in double quotes", self.line())
            self._take(":")
            opener = self.peek()
            # A transcript's or a row's own lists are part of it.
            container = key in keys and head.keys().isdisjoint(("messages", "traj", "task_id", "step"))
            if container and opener == "[":
                inner = _SCOPE_LISTS if key in OTLP_LISTS else ("spans",) if key in _SCOPE_LISTS else keys
                for _ in self.members("]"):
                    split = True
                    for item, item_line in self.pieces(() if key == "spans" else inner):
                        yield {**head, key: [item]}, item_line
            elif container and opener == "{":
                split = True
                for item, item_line in self.pieces(keys):
                    yield {**head, key: item}, item_line
            elif split and key in _NEEDED_FIRST and keys[0] not in OTLP_LISTS:
                raise Problem(f'in a request this large, "{key}" must come before its spans', self.line())
            else:
                head[key] = self._whole()
        if not split:
            yield head, line
