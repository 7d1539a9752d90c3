"""The drawings of a reliability report, from its JSON form."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from truepath_console.pages import formats
from truepath_console.pages.drawing.charts import curve_chart
from truepath_console.pages.drawing.flow import Edge, Flow, Node, flow
from truepath_console.reports.terminal import counted

MOST_STATES = 14
_ERROR = " (error)"
_START, _ENDS = "START", {"SUCCESS": "good", "FAILURE": "bad"}

Json = Mapping[str, Any]


def drawings(report: Json, what_if: Json | None) -> dict[str, Any]:
    observed, trusted = report["observed"]["curve"], report["curve_source"] != "observed"
    curves = [("Model" if trusted else "Observed", "main", report["curve"])]
    curves.append(
        ("Observed", "second", observed)
        if trusted
        else ("Chain, not certified", "second", report["chain"]["band"]["curve"])
    )
    if what_if:
        curves.append(("Chain, after the change", "third", what_if["curve"]))
    # The part after the curves have levelled off would squeeze the rise into a corner.
    levelled = max(next(n for n, value in enumerate(curve, 1) if value >= curve[-1] - 0.002) for _, _, curve in curves)
    steps = max(6, round(1.3 * levelled))
    shown = [(name, style, curve[:steps]) for name, style, curve in curves]
    return {
        "curve": curve_chart(shown, report["curve_low"][:steps], report["curve_high"][:steps]),
        "chain": _chain(report),
    }


def _chain(report: Json) -> Flow:
    """The way to success runs straight down. Below it come the steps' errors, and failure."""
    graph = report["graph"]
    states = {each["name"]: each for each in sorted(graph["states"], key=lambda each: -each["visits"])[:MOST_STATES]}

    def node(name: str) -> Node:
        note = f"{counted(states[name]['visits'], 'visit')} · {formats.percent(states[name]['success'])} succeed"
        if name.endswith(_ERROR):
            return Node(name, formats.brief(name.removesuffix(_ERROR), 22) + _ERROR, note, "warn")
        return Node(name, name, note)

    steps = _in_order([name for name in states if not name.endswith(_ERROR)], graph["edges"])
    errors = [name for name in dict.fromkeys([*(step + _ERROR for step in steps), *states]) if name in states]
    nodes = [
        Node(_START, "Start", counted(report["runs"], "run"), "end"),
        *map(node, steps),
        Node("SUCCESS", "✓ Success", counted(report["successes"], "run"), "end good"),
        *(node(name) for name in errors if name not in steps),
        Node("FAILURE", "✕ Failure", counted(report["failures"], "run"), "end bad"),
    ]
    edges = [
        Edge(
            edge["source"],
            edge["target"],
            edge["count"],
            f"{edge['chance']:.0%}" if 0.01 <= edge["chance"] < 0.995 else formats.percent(edge["chance"]),
            f"{edge['source']} → {edge['target']}: {formats.percent(edge['chance'])}, seen {edge['count']:,} times",
            _ENDS.get(edge["target"], ""),
        )
        for edge in graph["edges"]
    ]
    return flow(nodes, edges)


def _in_order(names: list[str], edges: list[Json]) -> list[str]:
    """Next comes the state that most runs enter from those already placed."""
    placed, pull = [_START], Counter[str]()
    while names:
        pull.update({edge["target"]: edge["count"] for edge in edges if edge["source"] == placed[-1]})
        placed.append(max(names, key=lambda name: pull[name]))
        names.remove(placed[-1])
    return placed[1:]
