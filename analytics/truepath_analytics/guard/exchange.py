"""Passes a ledger's knowledge to other processes, and takes in theirs."""

from collections.abc import Mapping, Sequence
from itertools import count

from truepath.wire import CUT
from truepath_analytics.fidelity import Gap
from truepath_analytics.fidelity.content import ABSENT
from truepath_analytics.fidelity.entries import Entry, count_before, position_of
from truepath_analytics.guard.briefs import Brief, Row, pack
from truepath_analytics.guard.excerpts import select
from truepath_analytics.guard.knowledge import RUNNING
from truepath_analytics.guard.ledger import Ledger
from truepath_analytics.guard.packing import Packer
from truepath_analytics.runs.model import Call, Kind

NOBODY = ""
_MOST_NAMES = 8  # of each kind in a brief, which a long chain of hand-offs must not grow
_BYTES_A_CALL = 12  # the least, once packed


class Exchange:
    """Callers hold the ledger's lock. Most runs never leave their process, and never make one of these."""

    def __init__(self, ledger: Ledger) -> None:
        ledger.rename()
        self._heard: dict[tuple[str, int], Entry] = {}
        self._packer, self._head_bytes = Packer(), 0
        self._gaps: dict[tuple[str, str], int] = {}
        self._numbers = count()
        self._unanswered: set[str] = set()  # our hand-offs
        self._answers: list[str] = []
        self._away: set[str] = set()  # other ledgers with unanswered hand-offs
        self._caller, self._called_at = NOBODY, -1  # whose work this continues, and the time that it gave

    def tell(self, ledger: Ledger, limit: int, *, handoff: bool) -> str:
        """The newest calls that fit in `limit` bytes, and the latest of each step. Empty if nothing fits."""
        ledger.settle()
        plan, known = ledger.plan, ledger.known
        away = self._away | {ledger.id} if self._unanswered else self._away
        facts = {}
        if plan.run_fields:
            readable = {name: value for name, value in known.facts.items() if not isinstance(value, Gap)}
            facts = select(readable, plan.run_fields, limit // 4)
        number = f"{ledger.id}.{next(self._numbers)}" if handoff else ""
        names = sorted(away) if len(away) <= _MOST_NAMES else [NOBODY]
        about = ledger.id, ledger.tick(), number, self._answers, names, plan.signatures
        if handoff:
            self._unanswered.add(number)
            known.away = True
        shelves = {
            step: shelf
            for step, failures_matter in plan.failures_matter.items()
            if (shelf := (known.tried if failures_matter else known.done).on(step))
        }
        latest = {shelf[-1] for shelf in shelves.values()}
        entries = known.entries

        def packed(blocks: list[str], loose: list[Entry]) -> str:
            cut = len(entries) - len(loose) - len(blocks) * size
            older = sorted([entry for entry in latest if entry.position < cut], key=position_of) if cut else []
            gaps = self._left_out(ledger, shelves, cut, bool(latest), handoff=handoff)
            return pack(
                Brief(*about, gaps, len(blocks), facts), self._packer.rows(ledger, older + loose, limit), blocks
            )

        blocks, end, size = self._packer.blocks(ledger, limit)
        # What comes before the blocks is about as long as it was last time.
        while blocks and sum(map(len, blocks)) + self._head_bytes > limit and len(blocks) * size < end:
            blocks.pop()
        loose = entries[end:] if blocks else entries[-(limit // _BYTES_A_CALL) :]
        while len(text := packed(blocks, loose)) > limit:
            if blocks:
                blocks.pop()
            elif loose:
                loose = loose[len(loose) - int(len(loose) * 0.95 * limit / len(text)) :]
            elif latest:
                latest = set()
            else:
                return ""
        self._head_bytes = len(text) - sum(map(len, blocks))
        # Calls pack tighter in one piece, which is worth its time if then none is left out.
        told = len(loose) + len(blocks) * size
        if not self._gaps and told < len(entries) <= 2 * told and len(whole := packed([], entries)) <= limit:
            return whole
        return text

    def _left_out(
        self, ledger: Ledger, shelves: Mapping[str, Sequence[Entry]], cut: int, keeps_latest: bool, *, handoff: bool
    ) -> list[tuple[str, str, int]]:
        if not (cut or self._gaps):
            return []
        gaps = dict(self._gaps)
        for step, shelf in shelves.items():
            if left_out := min(count_before(shelf, cut), len(shelf) - keeps_latest):
                until = shelf[left_out - 1].call.start
                # A reply need not bring back what the caller has already.
                holder = self._caller if until <= self._called_at and not handoff else ledger.id
                gaps[step, holder] = max(until, gaps.get((step, holder), 0))
        if len({holder for _, holder in gaps}) > _MOST_NAMES:
            gaps = {(step, NOBODY): until for (step, _), until in sorted(gaps.items(), key=lambda gap: gap[1])}
        return [(step, holder, until) for (step, holder), until in gaps.items()]

    def hear(self, ledger: Ledger, told: tuple[Brief, list[Row]] | None, *, fresh: bool) -> None:
        """`fresh` says that the ledger was made for this carrier, and so knows nothing else of the run."""
        ledger.settle()
        plan, known = ledger.plan, ledger.known
        if told is None:
            # To a ledger that is under way this is no answer, so its hand-off stays unanswered.
            for step in plan.failures_matter if fresh else ():
                self._note_gap(ledger, step, NOBODY, ledger.tick())
            return
        brief, rows = told
        ledger.now = max(ledger.now, brief.now)
        if fresh:
            self._caller, self._called_at = brief.sender, brief.now
        known.facts |= {
            name: fact for name, fact in brief.facts.items() if isinstance(known.facts.get(name, ABSENT), Gap)
        }
        known.facts[CUT] = CUT  # what is not there is unknown, not absent
        if brief.sender != ledger.id:
            self._answers = [each for each in dict.fromkeys((*self._answers, *brief.answers, brief.handoff)) if each]
            del self._answers[:-_MOST_NAMES]
        self._unanswered.difference_update((brief.handoff, *brief.answers))
        # The sender's own word on its hand-offs replaces what was heard before.
        self._away = (self._away - {brief.sender} | set(brief.away)) - {ledger.id}
        known.away = bool(self._unanswered or self._away)
        strange = {step for step, signature in plan.signatures.items() if brief.signatures.get(step) != signature}
        for step, holder, until in (*brief.gaps, *((step, NOBODY, brief.now) for step in strange)):
            if holder != ledger.id and step in plan.failures_matter:
                self._note_gap(ledger, step, holder, until)
        self._take_calls(ledger, rows, strange)

    def _note_gap(self, ledger: Ledger, step: str, holder: str, until: int) -> None:
        ledger.known.note_missing(step, until)
        self._gaps[step, holder] = max(until, self._gaps.get((step, holder), 0))

    def _take_calls(self, ledger: Ledger, rows: list[Row], strange: set[str]) -> None:
        new, as_read = [], {}
        for row in rows:
            if row.origin == ledger.id:
                continue
            entry = self._heard.get((row.origin, row.start))
            if entry and (row.took is None or entry.call.end != RUNNING):
                continue
            kind = Kind.MESSAGE if row.is_message else Kind.STEP
            if not ((duty := ledger.plan.duty(kind, row.name)).remembered or row.is_message):
                continue
            # Under another template, a field that was not carried would look absent.
            row = row if strange.isdisjoint(duty.steps) else row._replace(arguments="", result="")
            end = RUNNING if row.took is None else row.start + row.took
            call = Call(
                kind, row.name, row.agent, row.ok, row.start, end, row.arguments, row.result, span_id=row.origin
            )
            if entry:
                entry.call = call
                ledger.known.update(entry)
            else:
                new.append(call)
                as_read[row.origin, row.start] = row
        for entry in ledger.known.merge(new) if new else ():
            self._heard[key := (entry.call.span_id, entry.call.start)] = entry
            self._packer.heard(entry, as_read[key])

    def forked(self, ledger: Ledger) -> None:
        """In the child, the calls so far are another process's."""
        ledger.settle()
        for entry in ledger.known.entries:
            entry.call.span_id = entry.call.span_id or ledger.id
            self._heard[entry.call.span_id, entry.call.start] = entry
        ledger.rename()
