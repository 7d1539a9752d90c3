"""Takes a CEL expression apart: which content it reads, and a program that is given just that.

Each fixed path, such as `risk_check.result.score`, becomes a variable of its own. A path with no value is left
unbound, so CEL's own logic decides whether the expression needed it.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory

from truepath_analytics.fidelity.content import Keys

# The library hands out its syntax tree only as a serialised cel.expr.ParsedExpr. These are the fields that we read;
# protobuf carries the others through untouched.
_MESSAGES = {
    "Parsed": "Expr expr 2",
    "Expr": "Constant const 3, Ident ident 4, Select select 5, Call call 6, List list 7, Struct struct 8, Loop loop 9",
    "Constant": "int64 number 3, double decimal 5, string text 6",
    "Ident": "string name 1",
    "Select": "Expr operand 1, string field 2, bool test_only 3",
    "Call": "Expr target 1, string function 2, Expr* args 3",
    "List": "Expr* elements 1",
    "Struct": "Entry* entries 2",
    "Entry": "Expr key 3, Expr value 4",
    "Loop": "string item 1, Expr range 2, string total 3, Expr start 4, Expr condition 5, Expr step 6, Expr result 7",
}
ARITHMETIC = {"_+_": "@add", "_-_": "@subtract", "_*_": "@multiply", "_/_": "@divide", "_%_": "@remainder"}
MATCHES = "@matches"
ACCUMULATOR = "@result"


def _parsed_class() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="cel.proto")
    for name, members in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for kind, member, number in map(str.split, members.split(",")):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            added = message.field.add(name=member, number=int(number), label=label)
            if kind.islower():
                added.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
            else:
                added.type_name = kind.rstrip("*")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Parsed"))


_Parsed = _parsed_class()


@dataclass(slots=True)
class Use:
    """The parts of a value that an expression looks at."""

    whole: bool = False
    inspected: bool = False  # it is used whole, and not only by matching it against `patterns`
    patterns: list[str] = field(default_factory=list)
    tested: bool = False  # by has()
    searched: bool = False  # by `in` or a loop: the keys of an object, or the whole of an array
    fields: dict[str, "Use"] = field(default_factory=dict)
    each: "Use | None" = None

    def member(self) -> "Use":
        self.each = self.each or Use()
        return self.each


@dataclass(slots=True)
class Path:
    """A fixed path that an expression reads: its value, whether it `has` one, or its `size`."""

    variable: str
    root: str
    keys: Keys
    mode: Literal["value", "has", "size"]
    use: Use = field(default_factory=Use)
    needed: bool = False  # the expression cannot be true without it
    uses: int = 0
    compared: int = 0  # how many of its uses are comparisons with a constant or another path
    most: int | None = None  # it is a size, whose one use is in `math.least` with this number
    # If it is a list with just one use:
    last: int | None = None  # only so many items from its end are looked at
    quantifier: bytes = b""  # the use is this program, an `all` or `exists` that reads nothing but each item

    def __str__(self) -> str:
        text = self.root + "".join(f".{key}" if str(key).isidentifier() else f"[{key!r}]" for key in self.keys)
        return text if self.mode == "value" else f"{self.mode}({text})"


class Tree:
    """An expression's syntax tree, to read and to change."""

    def __init__(self, serialised: bytes) -> None:
        self._envelope = any_pb2.Any.FromString(serialised)
        self.root = _Parsed.FromString(self._envelope.value).expr

    def serialised(self, node: Any) -> bytes:
        """One of its nodes, as an expression of its own."""
        value = _Parsed(expr=node).SerializeToString()
        return any_pb2.Any(type_url=self._envelope.type_url, value=value).SerializeToString()


def rewrite(tree: Tree, roots: Collection[str]) -> list[Path]:
    """Gives the expression one variable for each path under those roots, and returns the paths."""
    rewriter = _Rewriter(roots)
    rewriter.consume(tree.root, {}, needed=True)
    return list(rewriter.paths.values())


Scope = Mapping[str, Use | None]  # the variables of enclosing macros


class _Rewriter:
    def __init__(self, roots: Collection[str]) -> None:
        self.roots = roots
        self.paths: dict[tuple[str, Keys, str], Path] = {}

    def consume(self, node: Any, scope: Scope, needed: bool) -> None:
        if use := self.visit(node, scope, needed):
            use.whole = use.inspected = True

    def visit(self, node: Any, scope: Scope, needed: bool) -> Use | None:
        """Rewrites a node. If its value is a piece of content, returns the record of how that piece is used."""
        if use := self._replace_path(node, scope, needed):
            return use
        if node.HasField("ident"):
            return scope.get(node.ident.name)
        if node.HasField("select"):
            if not (use := self.visit(node.select.operand, scope, needed)):
                return None
            use = use.fields.setdefault(node.select.field, Use())
            use.tested |= node.select.test_only
            return None if node.select.test_only else use
        if node.HasField("call"):
            return self._call(node.call, scope, needed)
        if node.HasField("loop"):
            return self._loop(node.loop, scope, needed)
        for child in (*node.list.elements, *(part for e in node.struct.entries for part in (e.key, e.value))):
            self.consume(child, scope, needed)
        return None

    def _replace_path(self, node: Any, scope: Scope, needed: bool) -> Use | None:
        mode: Literal["value", "has", "size"] = "has" if node.select.test_only else "value"
        inner, operands = node, list(_operands(node.call))
        if node.call.function == "size" and len(operands) == 1:
            mode, inner = "size", operands[0]
        keys: Keys = ()
        while not inner.HasField("ident"):
            if inner.HasField("select") and (inner is node or not inner.select.test_only):
                keys, inner = (inner.select.field, *keys), inner.select.operand
            elif inner.call.function == "_[_]" and (constant := inner.call.args[1].const.ListFields()):
                if isinstance(constant[0][1], float):
                    return None
                keys, inner = (constant[0][1], *keys), inner.call.args[0]
            else:
                return None
        root = inner.ident.name
        if root in scope or root not in self.roots:
            return None
        path = self.paths.setdefault((root, keys, mode), Path(f"@{len(self.paths)}", root, keys, mode))
        path.needed |= needed
        path.uses += 1
        node.ClearField("select")
        node.ClearField("call")
        node.ident.name = path.variable
        return path.use

    def _call(self, call: Any, scope: Scope, needed: bool) -> Use | None:
        operands = list(_operands(call))
        if call.function in ("_[_]", "size", "@in"):
            container = operands.pop(-1 if call.function == "@in" else 0)
            for operand in operands:
                self.consume(operand, scope, needed)
            if not (use := self.visit(container, scope, needed)):
                return None
            use.searched |= call.function == "@in"
            member = use.member()
            return member if call.function == "_[_]" else None
        if call.function in ("reverse", "slice") and call.HasField("target"):  # the same items, in part or backwards
            for operand in call.args:
                self.consume(operand, scope, needed)
            if use := self.visit(call.target, scope, needed):
                use.member()
            return use
        if call.function in ARITHMETIC and operands[0].ident.name != ACCUMULATOR:
            call.function = ARITHMETIC[call.function]
        if call.function == "matches" and call.HasField("target") and len(call.args) == 1:
            call.function = MATCHES
            if call.args[0].const.HasField("text"):
                if use := self.visit(call.target, scope, needed and call.target.call.function != "_&&_"):
                    use.whole = True
                    use.patterns.append(call.args[0].const.text)
                return None
        for index, operand in enumerate(operands):
            # Under a negation, a false `&&` no longer needs both of its sides.
            lazy = call.function == "_||_" or (call.function == "_?_:_" and index > 0)
            lazy |= operand.call.function == "_&&_" and call.function != "_&&_"
            self.consume(operand, scope, needed and not lazy)
        return None

    def _loop(self, loop: Any, scope: Scope, needed: bool) -> Use | None:
        source = self.visit(loop.range, scope, needed and loop.range.call.function != "_&&_")
        item = Use(fields=source.member().fields) if source else None
        inner = {**scope, loop.item: item, loop.total: self.visit(loop.start, scope, False)}
        if loop.total != ACCUMULATOR:  # cel.bind
            return self.visit(loop.result, inner, False)
        filtering = _is_filter(loop)
        self.consume(loop.step.call.args[0] if filtering else loop.step, inner, False)
        if source and item:  # a loop over an object takes its keys, so using them whole reads none of its values
            source.searched |= item.whole or item.searched or item.each is not None
        return source if filtering else None


def _operands(call: Any) -> Iterator[Any]:
    if call.HasField("target"):
        yield call.target
    yield from call.args


def _is_filter(loop: Any) -> bool:
    """Whether the loop's step is `test ? total + [item] : total`, which keeps items without looking into them."""
    if loop.step.call.function != "_?_:_":
        return False
    added = loop.step.call.args[1].call.args
    return len(added) == 2 and [element.ident.name for element in added[1].list.elements] == [loop.item]
