"""Passes a ledger's knowledge to other processes, and takes in theirs."""

from itertools import count

from truepath.wire import CUT
from truepath_analytics.fidelity import Gap
from truepath_analytics.fidelity.content import ABSENT
from truepath_analytics.fidelity.shelves import Entry, count_before, position_of
from truepath_analytics.guard.briefs import Brief, Row, pack
from truepath_analytics.guard.excerpts import excerpt, select
from truepath_analytics.guard.knowledge import RUNNING
from truepath_analytics.guard.ledger import Ledger
from truepath_analytics.runs.model import Call, Kind

NOBODY = ""
_MOST_NAMES = 8  # of each kind in a brief, which a long chain of hand-offs must not grow
_BYTES_A_CALL = 12  # the least, once packed


class Exchange:
    """Callers hold the ledger's lock. Most runs never leave their process, and never make one of these."""

    def __init__(self, ledger: Ledger) -> None:
        ledger.rename()
        self._heard: dict[tuple[str, int], Entry] = {}
        self._rows: dict[Entry, Row] = {}
        self._gaps: dict[tuple[str, str], int] = {}
        self._numbers = count()
        self._unanswered: set[str] = set()  # our hand-offs
        self._answers: list[str] = []
        self._away: set[str] = set()  # other ledgers with unanswered hand-offs
        self._caller, self._called_at = NOBODY, -1  # whose work this continues, and the time that it gave

    def tell(self, ledger: Ledger, limit: int, *, handoff: bool) -> str:
        """The newest calls that fit in `limit` bytes, and the latest of each step. Empty if nothing fits."""
        plan, known = ledger.plan, ledger.known
        away = self._away | ({ledger.id} if self._unanswered else set())
        facts = {name: value for name, value in known.facts.items() if not isinstance(value, Gap)}
        brief = Brief(
            sender=ledger.id,
            now=ledger.tick(),
            handoff=f"{ledger.id}.{next(self._numbers)}" if handoff else "",
            answers=self._answers,
            away=sorted(away) if len(away) <= _MOST_NAMES else [NOBODY],
            signatures=plan.signatures,
            gaps=[],
            facts=select(facts, plan.run_fields, limit // 4),
            rows=[],
        )
        if handoff:
            self._unanswered.add(brief.handoff)
            known.away = True
        latest = {shelf[-1] for name in plan.shelves.values() if (shelf := known.shelves.all(name))}
        room = min(len(known.entries), limit // _BYTES_A_CALL)
        while True:
            cut = len(known.entries) - room
            kept = sorted(latest.union(known.entries[cut:]), key=position_of)
            rows = [self._row(ledger, entry, limit // 4) for entry in kept if entry.call.kind is not Kind.PREVENTED]
            text = pack(brief._replace(rows=rows, gaps=self._left_out(ledger, cut, latest, handoff=handoff)))
            if len(text) <= limit:
                return text
            if not room and not latest:
                return ""
            latest = latest if room else set()
            room = int(room * 0.95 * limit / len(text))

    def _row(self, ledger: Ledger, entry: Entry, limit: int) -> Row:
        if row := self._rows.get(entry):
            return row
        call = entry.call
        fields, is_message = ledger.plan.duty(call.kind, call.name).fields, call.kind is Kind.MESSAGE
        if is_message:
            arguments = select(call.arguments, [()], limit) if fields.arguments else ""
        else:
            arguments = excerpt(call.arguments, fields.arguments, limit)
        took = None if call.end == RUNNING else call.end - call.start
        result = excerpt(call.result, fields.result, limit)
        row = Row(
            call.span_id or ledger.id, call.start, took, is_message, call.name, call.agent, call.ok, arguments, result
        )
        if took is not None:
            self._rows[entry] = row
        return row

    def _left_out(self, ledger: Ledger, cut: int, latest: set[Entry], *, handoff: bool) -> list[tuple[str, str, int]]:
        gaps = dict(self._gaps)
        for step, name in ledger.plan.shelves.items():
            shelf = ledger.known.shelves.all(name)
            if left_out := min(count_before(shelf, cut), len(shelf) - bool(latest)) if shelf else 0:
                until = shelf[left_out - 1].call.start
                # A reply need not bring back what the caller has already.
                holder = self._caller if until <= self._called_at and not handoff else ledger.id
                gaps[step, holder] = max(until, gaps.get((step, holder), 0))
        if len({holder for _, holder in gaps}) > _MOST_NAMES:
            gaps = {(step, NOBODY): until for (step, _), until in sorted(gaps.items(), key=lambda gap: gap[1])}
        return [(step, holder, until) for (step, holder), until in gaps.items()]

    def hear(self, ledger: Ledger, brief: Brief | None, *, fresh: bool) -> None:
        """`fresh` says that the ledger was made for this carrier, and so knows nothing else of the run."""
        plan, known = ledger.plan, ledger.known
        if brief is None:
            # To a ledger that is under way this is no answer, so its hand-off stays unanswered.
            for step in plan.shelves if fresh else ():
                self._note_gap(ledger, step, NOBODY, ledger.tick())
            return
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
            if holder != ledger.id and step in plan.shelves:
                self._note_gap(ledger, step, holder, until)
        self._take_calls(ledger, brief.rows, strange)

    def _note_gap(self, ledger: Ledger, step: str, holder: str, until: int) -> None:
        ledger.shortcut = None
        missing_until = ledger.known.missing_until
        missing_until[step] = max(until, missing_until.get(step, 0))
        self._gaps[step, holder] = max(until, self._gaps.get((step, holder), 0))

    def _take_calls(self, ledger: Ledger, rows: list[Row], strange: set[str]) -> None:
        new = []
        for row in rows:
            entry = self._heard.get((row.origin, row.start))
            if row.origin == ledger.id or (entry and (row.took is None or entry.call.end != RUNNING)):
                continue
            kind = Kind.MESSAGE if row.is_message else Kind.STEP
            if not ((duty := ledger.plan.duty(kind, row.name)).remembered or row.is_message):
                continue
            # Under another template, a field that was not carried would look absent.
            content = (row.arguments, row.result) if strange.isdisjoint(duty.steps) else ("", "")
            end = RUNNING if row.took is None else row.start + row.took
            call = Call(kind, row.name, row.agent, row.ok, row.start, end, *content, span_id=row.origin)
            ledger.note_ended(call, duty)
            if entry:
                entry.call = call
                ledger.known.update(entry)
            else:
                new.append(call)
        self._heard.update(((entry.call.span_id, entry.call.start), entry) for entry in ledger.known.merge(new))

    def forked(self, ledger: Ledger) -> None:
        """In the child, the calls so far are another process's."""
        for entry in ledger.known.entries:
            entry.call.span_id = entry.call.span_id or ledger.id
            self._heard[entry.call.span_id, entry.call.start] = entry
        ledger.rename()
