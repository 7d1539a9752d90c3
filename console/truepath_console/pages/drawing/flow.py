"""A graph as a column of boxes: moves ahead run down its right side, and moves back run up its left.

Edges to one box share a track and each label has its own place, so even a dense graph stays legible.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

BOX_WIDTH, BOX_HEIGHT = 250, 50
_GAP, _LABEL_ROOM, _TRACK = 30, 58, 13
_PORTS = (20, 32, 44)  # where edges leave a side; they arrive above these
_ARRIVAL = 7
_CORNER = 5
_ENOUGH_EDGES = 28


class Node(NamedTuple):
    key: str
    name: str
    note: str = ""
    style: str = ""


class Edge(NamedTuple):
    source: str
    target: str
    runs: int
    label: str
    words: str
    style: str = ""  # "deviant", "good" or "bad"
    required: bool = False


class Box(NamedTuple):
    node: Node
    y: int
    loop: str  # the label of its edge to itself


class Route(NamedTuple):
    edge: Edge
    path: str
    head: str
    thickness: float
    label_x: int
    label_y: int
    anchor: str


@dataclass(frozen=True)
class Flow:
    boxes: Sequence[Box]
    routes: Sequence[Route]
    left: int  # the boxes begin at 0, so this is negative
    width: int
    height: int
    undrawn: int  # edges left out for want of room


def flow(nodes: Sequence[Node], edges: Sequence[Edge]) -> Flow:
    row = {node.key: n for n, node in enumerate(nodes)}
    most = max((edge.runs for edge in edges), default=0) or 1
    loops: dict[str, str] = {}
    straight: dict[str, Edge] = {}
    sides: dict[int, list[Edge]] = {1: [], -1: []}
    leaving = Counter[tuple[str, int]]()
    for edge in _worth_drawing([edge for edge in edges if edge.source in row and edge.target in row]):
        distance = row[edge.target] - row[edge.source]
        side = 1 if distance > 0 else -1
        if distance == 0:
            loops.setdefault(edge.source, edge.label)
        elif distance == 1 and edge.source not in straight:
            straight[edge.source] = edge
        elif leaving[edge.source, side] < len(_PORTS):
            leaving[edge.source, side] += 1
            sides[side].append(edge)

    def thickness(edge: Edge) -> float:
        return round(1 + 3 * float((edge.runs / most) ** 0.5), 1)

    routes, middle = [], BOX_WIDTH // 2
    for edge in straight.values():
        top = _top(row[edge.source]) + BOX_HEIGHT
        path, head = f"M{middle} {top}v{_GAP - 7}", f"M{middle} {top + _GAP}l-5 -8h10z"
        routes.append(Route(edge, path, head, thickness(edge), middle + 12, top + _GAP // 2 + 4, "start"))
    room = {}
    for side, chosen in sides.items():
        track, wall = _tracks(chosen, row), BOX_WIDTH if side == 1 else 0
        room[side] = _LABEL_ROOM + _TRACK * (max(track.values()) + 1) if track else 4
        used = Counter[str]()
        # The outer tracks take the ports farther from their targets, so edges from one box do not cross.
        for edge in sorted(chosen, key=lambda edge: -side * track[edge.target, edge.style]):
            start, end = _top(row[edge.source]) + _PORTS[used[edge.source]], _top(row[edge.target]) + _ARRIVAL
            used[edge.source] += 1
            turn, x = side * _CORNER, wall + side * (_LABEL_ROOM + _TRACK * track[edge.target, edge.style])
            path = f"M{wall} {start}H{x - turn}q{turn} 0 {turn} {turn}V{end - turn}q0 {turn} {-turn} {turn}"
            head, anchor = f"M{wall} {end}l{8 * side} -5v10z", "start" if side == 1 else "end"
            path += f"H{wall + 7 * side}"
            routes.append(Route(edge, path, head, thickness(edge), wall + 7 * side, start + 4, anchor))
    return Flow(
        [Box(node, _top(n), loops.get(node.key, "")) for n, node in enumerate(nodes)],
        sorted(routes, key=lambda route: route.edge.style == "deviant"),
        left=-room[-1],
        width=room[-1] + BOX_WIDTH + room[1],
        height=_top(len(nodes)) - _GAP + 2,
        undrawn=len(edges) - len(routes) - len(loops),
    )


def _worth_drawing(edges: list[Edge]) -> list[Edge]:
    """What is marked, then each box's main way in and out, and then the commonest of the rest."""
    edges.sort(key=lambda edge: -edge.runs)
    moves = [edge for edge in reversed(edges) if edge.source != edge.target]
    main = {*{edge.source: edge for edge in moves}.values(), *{edge.target: edge for edge in moves}.values()}
    edges.sort(key=lambda edge: (edge.style != "deviant", not edge.required, edge not in main))
    enough = set([edge for edge in edges if edge.source != edge.target][:_ENOUGH_EDGES]) | main
    return [e for e in edges if e in enough or e.source == e.target or e.required or e.style == "deviant"]


def _top(row: int) -> int:
    return 1 + row * (BOX_HEIGHT + _GAP)


def _tracks(edges: Sequence[Edge], row: dict[str, int]) -> dict[tuple[str, str], int]:
    """By target and style: the innermost track that is free all the way, the shortest choosing first."""
    reach: dict[tuple[str, str], set[int]] = {}
    for edge in edges:
        low, high = sorted((row[edge.source], row[edge.target]))
        reach.setdefault((edge.target, edge.style), set()).update(range(low, high + 1))
    taken: list[set[int]] = []
    tracks = {}
    for bundle, rows in sorted(reach.items(), key=lambda item: len(item[1])):
        tracks[bundle] = next((n for n, busy in enumerate(taken) if not busy & rows), len(taken))
        if tracks[bundle] == len(taken):
            taken.append(set())
        taken[tracks[bundle]] |= rows
    return tracks
