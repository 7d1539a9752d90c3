"""One run as a reader follows it: its calls in order, with each skipped step and each violation in its place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import NamedTuple

from truepath_analytics.fidelity import Alignment, Score, Scorer, Violation
from truepath_analytics.runs.model import Call, Kind, Run

_SHORTEST_FOLD = 9
_MOST_COLUMNS = 120


@dataclass(slots=True)
class Row:
    place: int  # from 1, among the rows; links point at it
    name: str
    agent: str
    call: Call | None = None  # None for a skipped step
    number: int | None = None  # among the steps
    step: str | None = None  # the template's
    move: str = ""
    violations: list[Violation] = field(default_factory=list)

    @property
    def at_fault(self) -> bool:
        return any(violation.counts for violation in self.violations)


class Column(NamedTuple):
    """One place in the two sequences. With no `row`, a moved step belonged here, or some are `folded` away."""

    expected: str
    row: Row | None = None
    folded: int = 0


@dataclass(frozen=True)
class Story:
    run: Run
    score: Score | None
    alignment: Alignment | None
    rows: Sequence[Row]

    @property
    def findings(self) -> list[tuple[Violation, Row]]:
        """The root cause first."""
        rows = {id(violation): row for row in self.rows for violation in row.violations}
        return [(violation, rows[id(violation)]) for violation in (self.score.violations if self.score else ())]

    @property
    def tokens(self) -> tuple[int, int]:
        return sum(call.input_tokens for call in self.run.calls), sum(call.output_tokens for call in self.run.calls)

    @property
    def model_calls(self) -> int:
        return sum(call.kind is Kind.MODEL for call in self.run.calls)

    @property
    def columns(self) -> list[Column]:
        """Long stretches in which nothing is wrong are folded."""
        shown: list[Column] = []
        for plain, group in groupby(self._columns(), _plain):
            stretch = list(group)
            if plain and len(stretch) >= _SHORTEST_FOLD:
                stretch[2:-2] = [Column("", folded=len(stretch) - 4)]
            shown += stretch
        if len(shown) > _MOST_COLUMNS:
            shown[_MOST_COLUMNS:] = [Column("", folded=sum(each.folded or 1 for each in shown[_MOST_COLUMNS:]))]
        return shown

    def _columns(self) -> Iterator[Column]:
        expected = iter(self.alignment.expected if self.alignment else ())
        for row in self.rows:
            if row.move in ("match", "skipped"):
                yield from map(Column, takewhile(row.name.__ne__, expected))
                yield Column(row.name, row)
            elif row.move:
                yield Column("", row)
        yield from map(Column, expected)


def tell(run: Run, scorer: Scorer | None, score: Score | None) -> Story:
    alignment = scorer.align(run, score) if scorer and score else None
    aligned, skipped_before, waiting = {}, {}, []
    for each in alignment.rows if alignment else ():
        if each.call is None:
            waiting.append(each)
        else:
            aligned[each.call], skipped_before[each.call], waiting = each, waiting, []
    rows: list[Row] = []
    by_call: dict[int, Row] = {}
    steps = 0
    for position, call in enumerate(run.calls):
        rows += [Row(0, each.name, "", step=each.step, move="skipped") for each in skipped_before.get(position, ())]
        row = by_call[position] = Row(0, call.name, call.agent, call)
        if call.kind is Kind.STEP:
            row.number = steps = steps + 1
        if position in aligned:
            row.step, row.move = aligned[position].step, aligned[position].move
        rows.append(row)
    rows += [Row(0, each.name, "", step=each.step, move="skipped") for each in waiting]

    for violation in score.violations if score else ():
        if violation.call is not None:
            by_call[violation.call].violations.append(violation)
            continue
        gaps = [row for row in rows if row.call is None and row.step == violation.step]
        if not gaps:  # an advisory step, or a message: the alignment has no place for it
            gaps = [Row(0, violation.step or violation.rule, "", step=violation.step)]
            rows += gaps
        gap = min(gaps, key=lambda row: len(row.violations))
        gap.violations.append(violation)
        gap.agent = gap.agent or violation.agent
    rows = [row for row in _in_their_turn(rows) if row.violations or not row.call or row.call.kind is not Kind.AGENT]
    for place, row in enumerate(rows, start=1):
        row.place = place
    return Story(run, score, alignment, rows)


def _in_their_turn(rows: list[Row]) -> list[Row]:
    """Moves a skipped step back to just after the blamed agent's last deed, if it had a turn since the last step."""
    placed: list[Row] = []
    for row in rows:
        at = len(placed)
        if row.call is None and row.agent:
            while at and placed[at - 1].agent != row.agent and not placed[at - 1].move:
                at -= 1
            if not at or placed[at - 1].agent != row.agent:
                at = len(placed)
        placed.insert(at, row)
    return placed


def _plain(column: Column) -> bool:
    return bool(column.row and not column.row.violations and column.row.move in ("match", "other", "failed"))
