"""One captured run, its assertions, and how a failure shows it."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from types import EllipsisType
from typing import NoReturn

from truepath_analytics.fidelity import Score, Scorer
from truepath_analytics.runs.model import Call, Kind, Run
from truepath_console.reports.terminal import visible

__tracebackhide__ = True

Expected = Sequence[str | EllipsisType]
_MOST_ROWS = 60
_CONTEXT = 3


class CapturedRun:
    def __init__(self, run: Run, scorer: Scorer | None) -> None:
        self.run, self._scorer = run, scorer
        self._score = scorer.score(run) if scorer else None
        self.id, self.workflow, self.outcome = run.id, run.workflow, run.outcome
        self.steps = [step.name for step in run.steps]

    @property
    def is_scored(self) -> bool:
        return self._score is not None

    @property
    def score(self) -> Score:
        if self._score is None:
            fail(
                f"No template is named {self.workflow!r}. Give one with @pytest.mark.truepath(FILE),"
                " or with truepath_templates in pytest's settings."
            )
        return self._score

    @property
    def verdict(self) -> str:
        return self.score.verdict

    @property
    def fidelity(self) -> float | None:
        return self.score.fidelity

    @property
    def broken(self) -> list[str]:
        """The rules that fail it, the root cause first."""
        return list(dict.fromkeys(each.rule for each in self.score.violations if each.counts))

    @property
    def prevented(self) -> list[str]:
        """The rules for which the guard blocked a call."""
        return [each.rule for each in self.score.prevented]

    def assert_verdict(self, verdict: str = "pass") -> None:
        if verdict not in ("pass", "fail", "unknown"):
            raise ValueError(f"a verdict is 'pass', 'fail' or 'unknown', not {verdict!r}")
        if self.verdict != verdict:
            fail(f"The verdict is {self.verdict}, not {verdict}.", *self.explain())

    def assert_fidelity(self, at_least: float) -> None:
        check_share(at_least)
        if self.fidelity is None or self.fidelity < at_least:
            fail(f"Fidelity is {figure(self.fidelity)}, and should be at least {at_least:g}.", *self.explain())

    def assert_steps(self, expected: Expected) -> None:
        """Exactly these steps, failed ones included. `...` stands for any number of others."""
        if isinstance(expected, str):
            raise ValueError("give the steps as a list")
        if not _fits(self.steps, expected):
            rows = _shortened(list(_compared(self.run.steps, expected)))
            fail("The steps are not those expected.", self._heading(), *rows, *self._findings())

    def explain(self) -> list[str]:
        """Its steps beside the nearest sequence that its template permits, then each violation with its blame."""
        calls = self.run.calls
        moves: list[tuple[int | None, str, str]] = [
            (position, call.name, "") for position, call in enumerate(calls) if call.kind is Kind.STEP
        ]
        if self._scorer and self._score:
            moves = [(row.call, row.name, row.move) for row in self._scorer.align(self.run, self._score).rows]
        broke: dict[int | None, list[str]] = {}
        for violation in self._score.violations if self._score else ():
            broke.setdefault(violation.call, []).append(violation.rule)
        rows = []
        for position, name, move in moves:
            notes = [move] if move in ("skipped", "extra", "moved") else []
            notes += [f"breaks {', '.join(broke[position])}"] if position is not None and position in broke else []
            mark = {"skipped": "-", "extra": "+", "moved": "~"}.get(move, "!" if notes else " ")
            rows.append(_row(mark, name, None if position is None else calls[position], *notes))
        return [self._heading(), *_shortened(rows), *self._findings()]

    def _heading(self) -> str:
        scored = f"verdict {self.verdict}, fidelity {figure(self.fidelity)}, " if self._score else ""
        state = "" if self.run.state == "closed" else f", {self.run.state}"
        return f"Run {self.id} of {self.workflow}: {scored}outcome {self.outcome}{state}"

    def _findings(self) -> Iterator[str]:
        if self._score is None:
            return
        for each in self._score.violations:
            blame = "external cause" if each.cause == "external" else f"blame: {each.agent or 'no agent named'}"
            yield f"  {each.rule} ({each.severity}; {blame}): {each.message}"
        yield from (f"  {each.rule} (unknown): {each.reason}" for each in self._score.unknown)
        yield from (f"  {each.rule} (prevented): {each.message}" for each in self._score.prevented)

    def __repr__(self) -> str:
        return f"<{visible(self._heading())}>"


def fail(*lines: str) -> NoReturn:
    raise AssertionError("\n".join(map(visible, lines)))


def figure(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.4g}"


def check_share(value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"at_least must be from 0 to 1, not {value}")


def _fits(steps: Sequence[str], expected: Expected) -> bool:
    reached = {0}  # how many steps the items so far can account for
    for item in expected:
        if item is ...:
            reached = set(range(min(reached, default=len(steps) + 1), len(steps) + 1))
        else:
            reached = {count + 1 for count in reached if count < len(steps) and steps[count] == item}
    return len(steps) in reached


def _compared(calls: Sequence[Call], expected: Expected) -> Iterator[str]:
    names = [item for item in expected if isinstance(item, str)]
    free = {sum(item is not ... for item in expected[:place]) for place, item in enumerate(expected) if item is ...}
    matcher = SequenceMatcher(None, names, [call.name for call in calls], autojunk=False)
    for change, start, end, first, last in matcher.get_opcodes():
        if change != "equal":
            yield from (_row("-", name, None, "expected here") for name in names[start:end])
        allowed = change == "equal" or not free.isdisjoint(range(start, end + 1))
        for call in calls[first:last]:
            yield _row(" ", call.name, call) if allowed else _row("+", call.name, call, "not expected")


def _row(mark: str, name: str, call: Call | None, *notes: str) -> str:
    failed = ["failed"] if call and not call.ok else []
    return f"  {mark} {name:<24} {call.agent if call else '':<12} {'; '.join([*failed, *notes])}".rstrip()


def _shortened(rows: list[str]) -> list[str]:
    """Of a long run, the rows around those that are marked."""
    if len(rows) <= _MOST_ROWS:
        return rows
    marked = [number for number, row in enumerate(rows) if row[2] != " "] or [0]
    near = sorted({n for at in marked for n in range(max(0, at - _CONTEXT), min(len(rows), at + _CONTEXT + 1))})
    shown, last = [], -1
    for number in (*near[:_MOST_ROWS], len(rows)):
        shown += [f"    … {number - last - 1:,} more"] if number > last + 1 else []
        shown += rows[number : number + 1]
        last = number
    return shown
