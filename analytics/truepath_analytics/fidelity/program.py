"""Runs a compiled expression on the values that it reads, and says what kept it from an answer."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import orjson
from cel_expr_python import cel

from truepath_analytics.fidelity.content import Gap, Labels, Probe, Texts
from truepath_analytics.fidelity.idioms import Comparison
from truepath_analytics.fidelity.language import NUL_IN_JSON, intact
from truepath_analytics.fidelity.patterns import StandIn, stand_in_for
from truepath_analytics.fidelity.sources import Holed, Reader, Sample, plain
from truepath_analytics.fidelity.syntax import Path

_NOT_THERE = re.compile(r"Key not found in map|Applying SELECT to non-message|Index error")
REMEMBERED = 512
_LONGEST_KEY = 512
_EXACT = 2.0**53  # Past it, CEL and Python may compare a whole number with a decimal differently.

Truth = bool | Gap


def _sampled(value: object) -> Any:
    if type(value) is not Sample:
        raise TypeError("a gap is not JSON")
    return value.value


def _stand_in(path: Path) -> StandIn | None:
    """Swaps a value for a commoner one that gives the same answer."""
    if (most := path.most) is not None:
        return lambda size: most if type(size) is int and size > most else size
    return stand_in_for(path.use)


class Program:
    """CEL takes 5 µs to answer, so its answers are remembered: by the values read, or by how they compare or match."""

    def __init__(
        self,
        source: str,
        program: cel.Expression,
        paths: Sequence[Path],
        comparisons: Sequence[Comparison],
        *,
        hypothetical: bool,
    ) -> None:
        """With `hypothetical`, the question is whether it could be false, not whether it could be true."""
        self._source, self._program, self._paths, self._hypothetical = source, program, paths, hypothetical
        self._comparisons = comparisons
        self._not_just_compared = [place for place, path in enumerate(paths) if path.uses > path.compared]
        self._answers: dict[Hashable, Truth] = {}
        stand_ins = [(place, swap) for place, path in enumerate(paths) if (swap := _stand_in(path))]
        remembered = lru_cache(maxsize=REMEMBERED, typed=True)(self._decide_by_order)

        def probe(readers: Sequence[Reader], arguments: Texts, results: Texts, labels: Labels) -> Truth:
            values = []
            for read, subject in readers:
                values.append(read(subject, arguments, results) if read else subject)
            for place, swap in stand_ins:
                values[place] = swap(values[place])
            try:
                return remembered(*values)
            except TypeError:  # an object or array cannot be a key
                return self._decide_whole(values)

        self.probe: Probe[Sequence[Reader], Truth] = probe

    def _decide_by_order(self, *values: Any) -> Truth:
        """`amount < 100` has one answer for all amounts below 100."""
        if not self._comparisons:
            return self._decide(values)
        key: tuple[Any, ...] = ()
        for place, other_place, constant in self._comparisons:
            one, other = values[place], constant if other_place is None else values[other_place]
            kind, other_kind = type(one), type(other)
            if (
                (other_kind is int or other_kind is float) and -_EXACT < one < _EXACT and -_EXACT < other < _EXACT
                if kind is int or kind is float
                else kind is str and other_kind is str
            ):
                key += kind, other_kind, one < other, one == other
            else:
                key += None, kind, one, other_kind, other
        for place in self._not_just_compared:
            key += type(values[place]), values[place]
        answer = self._answers.get(key)
        return self._remember(key, self._decide(values)) if answer is None else answer

    def _decide_whole(self, values: Sequence[Any]) -> Truth:
        """For values that are objects or arrays."""
        try:
            key = orjson.dumps(values, default=_sampled, option=orjson.OPT_PASSTHROUGH_DATACLASS)
        except orjson.JSONEncodeError:
            return self._decide(values)
        may_hold_nul = NUL_IN_JSON in key
        if len(key) > _LONGEST_KEY:
            return self._decide(values, may_hold_nul)
        answer = self._answers.get(key)
        return self._remember(key, self._decide(values, may_hold_nul)) if answer is None else answer

    def _remember(self, key: Hashable, answer: Truth) -> Truth:
        if len(self._answers) >= REMEMBERED:
            self._answers.clear()
        self._answers[key] = answer
        return answer

    def _decide(self, values: Sequence[Any], may_hold_nul: bool = True) -> Truth:
        data = {}
        for place, value in enumerate(values):
            if type(value) is not Gap:
                data[self._paths[place].variable] = intact(plain(value)) if may_hold_nul else plain(value)
        try:
            outcome = self._program.eval(data=data)
            answer = outcome.value()
        except RuntimeError as error:  # such as a number too large for CEL
            return self._explain(str(error), values)
        if answer is True or answer is False:
            return answer
        if outcome.type() != cel.Type.ERROR:
            return Gap("unknown", f"`{self._source}` gave {outcome.type().name().lower()}, not true or false")
        return self._explain(answer, values)

    def _explain(self, error: str, values: Sequence[Any]) -> Gap:
        gaps = [
            (path, Gap(gap.kind, f"{path.root if gap.kind == 'never' else path} {gap.reason}"))
            for path, value in zip(self._paths, values, strict=True)
            if isinstance(gap := value.gap if isinstance(value, Holed) else value, Gap)
        ]
        fatal = ("absent",) if self._hypothetical else ("never", "absent")
        for path, gap in gaps:
            if path.needed and gap.kind in fatal:
                return gap
        if "No value with name" in error or _NOT_THERE.search(error):
            for kind in ("unknown", "never", "no_call", "absent"):
                for _, gap in gaps:
                    if gap.kind == kind:
                        return gap
            key = re.search(r"in map : (.*)", error)
            return Gap("absent", f"the field {key[1]} is absent" if key else "a value that it reads is absent")
        return Gap("unknown", f"`{self._source}` could not be evaluated: {re.sub(r'^[A-Z_]+: ', '', error)}")
