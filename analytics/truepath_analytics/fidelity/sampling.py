"""Picks from a long list of calls the few that decide an expression."""

from collections.abc import Sequence

from truepath_analytics.fidelity.calls import count_up_to
from truepath_analytics.fidelity.content import Probe
from truepath_analytics.fidelity.entries import Contents, Entry
from truepath_analytics.fidelity.sources import Sample, Source
from truepath_analytics.runs.model import precedes


class Sampler:
    """Finds the sorts of call in a list, reading each call once."""

    def __init__(self, entries: Sequence[Entry], sample_of: Probe[Entry, Sample], contents: Contents) -> None:
        self._entries = entries  # A guard's list grows, and not only at its end.
        self._sample_of, self._contents = sample_of, contents
        self._seen: set[Entry] = set()
        self._ranks: dict[Sample, int] = {}  # of the first call of each sort

    def add_first(self, count: int, samples: dict[Sample, None]) -> None:
        """Adds the sorts of the first so many calls."""
        seen, index = self._seen, count
        new: list[Entry] = []
        while len(seen) + len(new) < count:
            index -= 1
            if self._entries[index] not in seen:
                new.append(self._entries[index])
        for entry in reversed(new):
            self._ranks.setdefault(self._contents.ask(self._sample_of, entry), len(seen))
            seen.add(entry)
        for sample, rank in self._ranks.items():
            if rank < count:
                samples[sample] = None


def outermost(source: Source, entries: Sequence[Entry], entry: Entry | None) -> list[Entry]:
    """Of the calls that precede this one, the first few or the last few."""
    places = range(count_up_to(entries, entry) if entry else len(entries))
    wanted = source.first if source.last is None else source.last
    calls: list[Entry] = []
    for place in places if source.last is None else reversed(places):
        if len(calls) == wanted:
            break
        if entry is None or precedes(entries[place].call, entry.call):
            calls.append(entries[place])
    return calls
