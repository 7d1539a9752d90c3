"""Finds the ways of using a path that let an answer be remembered, or be reached from part of a list."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from truepath_analytics.fidelity.syntax import ACCUMULATOR, Path, Tree

_COMPARISONS = ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_")


class Comparison(NamedTuple):
    """A path, by its place among the paths, against another or a constant."""

    place: int
    other: int | None
    constant: Any


def find_idioms(tree: Tree, paths: list[Path]) -> list[Comparison]:
    """Notes them on the paths of a rewritten expression, and gives its comparisons."""
    places = {path.variable: place for place, path in enumerate(paths)}
    comparisons: list[Comparison] = []
    for node in _walk(tree.root):
        if node.call.function in _COMPARISONS:
            comparisons += _compared(node.call.args, paths, places)
        elif (place := places.get(node.loop.range.ident.name)) is not None:
            if paths[place].uses == 1 and _is_closed_quantifier(node.loop):
                paths[place].quantifier = tree.serialised(node)
        elif node.call.function == "math.@min":
            for place in (places[each.ident.name] for each in node.call.args if each.ident.name in places):
                if paths[place].mode == "size" and paths[place].uses == 1:
                    paths[place].most = _upper_bound(node)
        elif node.call.function == "slice" and node.call.target.call.function == "reverse":
            place = places.get(node.call.target.call.target.ident.name)
            if place is not None and paths[place].uses == 1 and len(node.call.args) == 2:
                paths[place].last = _upper_bound(node.call.args[1])
    # A path that is also used in another way must be remembered by its value anyway.
    worthwhile = any(path.compared == path.uses for path in paths)
    return comparisons if worthwhile else []


def _walk(node: Any) -> Iterator[Any]:
    """A node and all the expressions inside it."""
    if node.DESCRIPTOR.name == "Expr":
        yield node
    for described, value in node.ListFields():
        if described.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _walk(inner)


def _compared(operands: Any, paths: list[Path], places: Mapping[str, int]) -> list[Comparison]:
    left, right = operands
    one, other = (left, right) if left.ident.name in places else (right, left)
    place, other_place = places.get(one.ident.name), places.get(other.ident.name)
    constant = other.const.ListFields()
    if place is None or (other_place is None and not constant):
        return []
    for each in (place, other_place):
        if each is not None:
            paths[each].compared += 1
    return [Comparison(place, other_place, constant[0][1] if constant else None)]


def _is_closed_quantifier(loop: Any) -> bool:
    if loop.total != ACCUMULATOR or loop.step.call.function not in ("_&&_", "_||_"):
        return False
    return _free_names(loop.step) <= {loop.item, ACCUMULATOR}


def _free_names(node: Any) -> set[str]:
    """The variables that a node takes from around it. A name that an inner loop binds and it also takes is one."""
    nodes = list(_walk(node))
    names = Counter(each.ident.name for each in nodes if each.HasField("ident"))
    for loop in (each.loop for each in nodes if each.HasField("loop")):
        if loop.total == ACCUMULATOR and sum(each.loop.item == loop.item for each in nodes) == 1:
            names[loop.item] -= sum(each.ident.name == loop.item for each in _walk(loop.step))
    return set(+names)


def _upper_bound(node: Any) -> int | None:
    """Of a whole number, or of `math.least` with one."""
    bounds = node.call.args if node.call.function == "math.@min" else [node]
    return next((max(1, each.const.number) for each in bounds if each.const.HasField("number")), None)
