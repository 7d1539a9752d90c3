"""Makes a run's spans from its outline. Spans of one form share their facts, so each form is read once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from truepath_analytics.runs.locating import Extent
from truepath_analytics.runs.outlines import SPAN_ARRAYS
from truepath_analytics.runs.span import FORM_COLUMNS, Span
from truepath_collector.errors import StoreUnavailable
from truepath_collector.store.database import Database
from truepath_collector.store.sql import literal

Sample = Mapping[str, Any]  # a row of `Outlines.cohorts`

_BYTES_A_FORM = 800
_EMPTY_HOST = 11160318154034397263  # cityHash64('')
# A transfer's content names the agents, so it is part of its form. For other spans a placeholder stands in.
_CONTENT = ", ".join(f"multiIf(kind = 'transfer', {text}, empty({text}), '', '?')" for text in ("arguments", "result"))


class Forms:
    def __init__(self, database: Database) -> None:
        self.bytes = 0  # roughly
        self._database = database
        self._facts: dict[int, tuple[int, Sequence[Any]]] = {}  # how many parts, and the fields of a Span

    def learn(self, extent: Extent, samples: Sequence[Sample]) -> None:
        unknown = {form for sample in samples for form in sample["forms"]} - self._facts.keys()
        if not unknown:
            return
        # Naming one span of each form spares the store from reading the others.
        batches, starts, unplaced = set(), set(), set(unknown)
        for sample in samples:
            for form, batch, start in zip(sample["forms"], sample["batches"], sample["starts"], strict=True):
                if form in unplaced:
                    unplaced.remove(form)
                    batches.add(batch)
                    starts.add(start)
        named = f"batch IN {literal(batches)} AND start_ns IN {literal(starts)} AND form IN {literal(unknown)}"
        rows = self._database.rows(f"""
            SELECT form, length(parts), {FORM_COLUMNS}, {_CONTENT}
            FROM spans WHERE {extent.where} AND {named} LIMIT 1 BY form""")
        if len(rows) < len(unknown):
            raise StoreUnavailable("Spans were removed while their runs were being read.")
        for form, parts, *facts in rows:
            self._facts[form] = parts, facts
            self.bytes += _BYTES_A_FORM + len(facts[-2]) + len(facts[-1])

    def spans(self, sample: Sample) -> Iterator[Span]:
        *by_span, all_parts = (sample[name] for name in SPAN_ARRAYS)
        taken = 0
        for row, (key, parent, start, end, form, batch, host) in enumerate(zip(*by_span, strict=True)):
            count, facts = self._facts[form]
            parts = all_parts[taken : (taken := taken + count)]
            name = "" if host == _EMPTY_HOST else str(host)
            yield Span(key, parent, start, end, form, batch, name, parts, row, *facts)
