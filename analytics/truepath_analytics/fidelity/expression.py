"""A template's expression, evaluated on whatever was captured: true, false, or the gap that kept it from an answer."""

from collections.abc import Collection, Hashable, Sequence

from truepath_analytics.fidelity.content import Gap, Labels, Probe, Texts
from truepath_analytics.fidelity.entries import Entry
from truepath_analytics.fidelity.language import compile_expression, compile_part, suggest
from truepath_analytics.fidelity.program import REMEMBERED, Program
from truepath_analytics.fidelity.sources import PARTS, RUN, Holed, Reader, Sample, Source, plain


class Expression:
    def __init__(self, source: str, steps: Collection[str], own: Collection[str]) -> None:
        """`own` names what it may read of the call itself. Raises ValueError with the cause."""
        self.source = " ".join(source.split())
        program, self.paths, comparisons = compile_expression(source, {*steps, *own, RUN})
        self.steps = tuple(dict.fromkeys(path.root for path in self.paths if path.root in steps))
        self.reads_own_call = any(path.root in own and path.root not in steps for path in self.paths)
        self.reads_run = any(path.root == RUN for path in self.paths)
        for path in self.paths:
            if path.root in steps and path.keys and path.keys[0] not in (*PARTS, "calls"):
                hint = suggest(str(path.keys[0]), (*PARTS, "calls"))
                raise ValueError(f"a step has no '{path.keys[0]}' (in {path}){hint}")
        self.sources = [Source(path, steps) for path in self.paths]
        self.is_true = Program(self.source, program, self.paths, comparisons, hypothetical=False).probe
        self.could_be_true = Program(self.source, program, self.paths, comparisons, hypothetical=True).probe
        for each in self.sources:
            if each.is_calls and len(each.keys) == 1 and (loop := each.path.quantifier):
                alone = Program(self.source, compile_part(loop), [each.path], [], hypothetical=False)
                each.sample_of = _sorter(alone, each)

    def values(self, readers: Sequence[Reader], arguments: Texts, results: Texts) -> dict[str, object]:
        """What it read, by path."""
        found = (read(subject, arguments, results) if read else subject for read, subject in readers)
        return {str(p): plain(v) for p, v in zip(self.paths, found, strict=True) if not isinstance(v, Gap)}


def _sorter(loop: Program, source: Source) -> Probe[Entry, Sample]:
    """Calls are of one sort if an `all` or an `exists` makes the same of them, and the same is hidden in them."""
    by_sort: dict[Hashable, Sample] = {}
    by_values: dict[Hashable, Sample] = {}  # such as a status, which most calls share

    def sample_of(entry: Entry, arguments: Texts, results: Texts, labels: Labels) -> Sample:
        values = source.plain_values(entry, arguments, results)
        if sample := by_values.get(values):
            return sample
        value = source.read_list([entry], arguments, results)
        sort = loop.probe([(None, value)], arguments, results, labels), value.gap if type(value) is Holed else None
        if (sample := by_sort.get(sort)) is None:
            if len(by_sort) >= REMEMBERED:  # Errors can quote values, so there may be any number of sorts.
                by_sort.clear()
            sample = by_sort[sort] = Sample(value)
        if values and len(by_values) < REMEMBERED:
            by_values[values] = sample
        return sample

    return sample_of
