"""A template with the real traffic drawn over it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from truepath_analytics.fidelity import Template
from truepath_analytics.runs.model import Kind
from truepath_analytics.runs.summary import RunSummary
from truepath_analytics.runs.totals import Weighted
from truepath_console.pages import formats
from truepath_console.pages.drawing.flow import Edge, Flow, Node, flow
from truepath_console.reports.terminal import counted

MOST_BOXES = 24
MOST_PATHS = 8
# A box is a template's step or a call that matches none, and the two may share a name.
_START, _END, _STEP, _OTHER = "<Start", ">End", "+", "-"


class Move(NamedTuple):
    source: str  # empty where only the step is known
    target: str
    rule: str  # the rule that it broke, if any
    runs: int


class Path(NamedTuple):
    run: RunSummary  # an example
    runs: int


@dataclass(frozen=True)
class ProcessMap:
    flow: Flow
    runs: int
    moves: Sequence[Move]  # the commonest first
    deviations: Sequence[Move]
    paths: Sequence[Path]
    distinct_paths: int
    rare_steps: int  # left out of the drawing


def process_map(weighted: Weighted, template: Template | None) -> ProcessMap:
    steps = {step.id: step for step in template.steps if step.match} if template else {}

    @cache
    def matching(name: str) -> tuple[str, ...]:
        """The narrowest step first: that is the call's box."""
        ids = template.process.matching(Kind.STEP, name) if template else ()
        return tuple(sorted(ids, key=lambda id: (name not in steps[id].match, len(steps[id].match))))

    def box(name: str) -> str:
        return _STEP + matching(name)[0] if matching(name) else _OTHER + name

    kinds, runs = _alike(weighted), sum(count for _, count in weighted)
    moves, unplaced = Counter[tuple[str, str, str]](), Counter[str]()
    visits, faults, places = Counter[str](), Counter[str](), defaultdict[str, float](float)
    step_of = {rule.id: rule.step for rule in template.rules} if template else {}
    for run, count in kinds:
        boxes = [_START, *map(box, run.steps), *([_END] if run.state == "closed" else [])]
        wrong = _deviations(run, [matching(name) for name in run.steps], template) if template else {}
        for move in {(*pair, wrong.get(n, "")) for n, pair in enumerate(pairwise(boxes))}:
            moves[move] += count
        if run.verdict == "fail" and not wrong:
            unplaced[run.broken_rules[0]] += count
        for key, position in {key: n for n, key in reversed(list(enumerate(boxes)))}.items():
            visits[key] += count
            places[key] += count * position / len(boxes)
        for step in {step_of.get(rule) for rule, _, loss in run.broken if loss}:
            faults[f"{_STEP}{step}"] += count

    planned = [_STEP + id for id in template.process.order if id in steps] if template else []
    every = list(dict.fromkeys([*planned, *(key for key in visits if key not in (_START, _END))]))
    kept = sorted(every, key=lambda key: (not faults[key], key[0] != _STEP, -visits[key]))[:MOST_BOXES]
    # Each box lies where runs tend to reach it, except that the template's steps keep the template's order.
    in_order = iter(key for key in planned if key in kept)
    by_place = sorted(kept, key=lambda key: places[key] / visits[key] if visits[key] else 1)
    nodes = [
        Node(_START, "Start", counted(runs, "run"), "end"),
        *(
            _node(key, visits[key], faults[key], bool(template))
            for key in (next(in_order) if key[0] == _STEP else key for key in by_place)
        ),
        Node(_END, "End", counted(visits[_END], "run"), "end"),
    ]
    required = {
        (_STEP + before, _STEP + id) for id, step in steps.items() for before in step.follows if before in steps
    }
    listed = [Move(source[1:], target[1:], rule, count) for (source, target, rule), count in moves.most_common()]
    at_steps = [Move("", step_of.get(rule) or "the whole run", rule, count) for rule, count in unplaced.items()]
    return ProcessMap(
        flow(nodes, _edges(moves, required)),
        runs,
        listed,
        sorted((move for move in listed + at_steps if move.rule), key=lambda move: -move.runs),
        kinds[:MOST_PATHS],
        len(kinds),
        len(every) - len(kept),
    )


def _alike(weighted: Weighted) -> list[Path]:
    """The commonest first."""
    paths: dict[object, Path] = {}
    for run, count in weighted:
        key = tuple(run.steps), tuple(run.step_ok), tuple(run.broken_rules), run.verdict, run.state
        example, runs = paths.get(key, (run, 0))
        paths[key] = Path(example, runs + count)
    return sorted(paths.values(), key=lambda path: -path.runs)


def _deviations(run: RunSummary, matches: Sequence[tuple[str, ...]], template: Template) -> dict[int, str]:
    """The rule broken on arriving at each call, or at the end. A stored score names no call, so only where the order
    of the steps leaves no doubt; the step's box counts every violation."""
    found: dict[int, str] = {}
    for rule in (rule for rule, _, loss in run.broken if loss):
        kind, step, before = (*rule.split(":"), "", "")[:3]
        calls = [n for n, ids in enumerate(matches) if step in ids]
        if kind == "missing":
            later = template.process.later.get(step, ())
            calls = [next((n for n, ids in enumerate(matches) if any(id in later for id in ids)), len(matches))]
        elif kind == "order":
            ready = next((n for n, ids in enumerate(matches) if before in ids and run.step_ok[n]), len(matches))
            calls = [n for n in calls if n <= ready][:1] or calls
        elif kind == "repeat":
            calls = [n for n in calls if run.step_ok[n]][-1:]
        if len(calls) == 1:
            found.setdefault(calls[0], rule)
    return found


def _node(key: str, visits: int, faults: int, has_template: bool) -> Node:
    note = counted(visits, "run") if visits else "Never reached"
    if faults:
        return Node(key, key[1:], f"{note} · ✕ {faults:,} at fault", "bad")
    return Node(key, key[1:], note, "other" if key[0] == _OTHER and has_template else "")


def _edges(moves: Counter[tuple[str, str, str]], required: set[tuple[str, str]]) -> list[Edge]:
    counts = Counter(dict.fromkeys(((source, target, False) for source, target in sorted(required)), 0))
    for (source, target, rule), count in moves.items():
        counts[source, target, bool(rule)] += count
    return [
        Edge(
            source,
            target,
            count,
            ("✕ " if deviant else "") + formats.number(count),
            f"{source[1:]} → {target[1:]}: {counted(count, 'run')}" + (", breaking a rule" if deviant else ""),
            "deviant" if deviant else "",
            (source, target) in required and not deviant,
        )
        for (source, target, deviant), count in counts.items()
    ]
