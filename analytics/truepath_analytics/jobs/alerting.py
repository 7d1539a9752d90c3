"""Feeds each newly closed run to its workflow's watch and tally.

The cursor, the watches, the incidents and the outbox are saved in one insert, so after a kill the job goes on from a
point at which they all agree.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from truepath_analytics.alerts.feed import ClosedRun, Feed
from truepath_analytics.alerts.incidents import Event, Incident
from truepath_analytics.alerts.late import LATE, waiting
from truepath_analytics.alerts.messages import compose
from truepath_analytics.alerts.policy import LateViolation, Policy, policy_of
from truepath_analytics.alerts.records import (
    CURSOR,
    INCIDENTS,
    NOTICE,
    NOTICES,
    OPEN,
    RESOLVED,
    WATCH,
    WATCHES,
    Actions,
    IncidentBook,
    Notice,
)
from truepath_analytics.alerts.watch import Watch
from truepath_analytics.metrics.tally import MAX_WORKFLOWS, OTHER, TALLIES, TALLY, Tally
from truepath_analytics.runs.library import Library
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents

log = logging.getLogger("truepath")

RUNS_A_TURN = 20_000
IDLE_ACTION_SECONDS = 2.0
SAVES_A_SECOND = 10  # of watches with no news; what is not yet saved is simply read again after a kill


@dataclass(slots=True)
class _State:
    cursor: dict[str, int]
    watches: dict[str, Watch]
    tallies: dict[str, Tally]
    listening_since: float
    unsaved: set[str] = field(default_factory=set)
    taken: set[str] = field(default_factory=set)  # the late violations that the next save removes
    saved_at: float = 0.0
    read_up_to: int | None = None
    actions: Actions | None = None
    actions_at: float = 0.0


class AlertJob:
    def __init__(
        self,
        database: Database,
        library: Library,
        console: str = "",
        on_notice: Callable[[], None] | None = None,
        changes: Callable[[], int] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Without `on_notice` alerts are only logged. While `changes` stays the same, no runs are looked for."""
        self._changes = changes
        self._feed, self._library, self._documents = Feed(database), library, Documents(database)
        self._console, self._on_notice, self._clock = console, on_notice, clock
        self._state: _State | None = None
        self._policies: tuple[object, dict[str, Policy]] = (None, {})

    def __call__(self) -> bool:
        """Returns whether more runs may be waiting."""
        # A turn that fails leaves no state behind, so the next starts from what was saved.
        state, self._state = self._state or self._load(), None
        runs, late = self._news(state)
        now, policies = self._clock(), self._current_policies(state)
        fresh = self._by_workflow(runs, state, policies)
        busy = runs or any(watch.incidents for watch in state.watches.values())
        actions = self._actions(state, now, fresh=bool(runs or late)) if busy else None
        events: list[tuple[Event, Incident]] = []
        resolved: list[Incident] = []
        for workflow, watch in state.watches.items():
            standing = [incident.id for incident in watch.incidents]
            if actions and actions.baseline_accepted_at(workflow) > watch.accepted_at:
                watch.accept_baseline(max(now, actions.baseline_accepted_at(workflow)))
                state.unsaved.add(workflow)
            arrived, policy = fresh.get(workflow, []), policies.get(workflow) or Policy()
            fleet = max(1, len(policies))
            watch.observe(arrived, policy, now, workflows=fleet, listening_since=state.listening_since)
            for key in [key for key, violation in late.items() if violation.workflow == workflow]:
                watch.observe_late(late[key], policy, now)
                state.taken.add(key)
                state.unsaved.add(workflow)
            if watch.incidents:
                actions = actions or self._actions(state, now, fresh=True)
                news, over = _report(watch, actions, now)
                if news or over or standing != [incident.id for incident in watch.incidents]:
                    events, resolved, state.saved_at = events + news, resolved + over, 0.0
                    state.unsaved.add(workflow)
        for workflow, arrived in fresh.items():
            state.tallies.setdefault(workflow, Tally()).add(arrived, now)
            state.unsaved.add(workflow)
        if state.unsaved and not 0 <= now - state.saved_at < len(state.unsaved) / SAVES_A_SECOND:
            self._save(state, events, resolved, now)
        self._state = state
        for event, incident in events:
            message = compose(event, [incident], self._console)
            level, label = (logging.INFO, "") if event == "resolved" else (logging.WARNING, "Alert: ")
            log.log(level, "%s%s\n  %s", label, message.title, message.body.replace("\n", "\n  "))
        if events and self._on_notice:
            self._on_notice()
        return len(runs) >= RUNS_A_TURN // 2

    def _news(self, state: _State) -> tuple[list[ClosedRun], dict[str, LateViolation]]:
        written = self._changes() if self._changes else None
        if written is not None and written == state.read_up_to:
            return [], {}
        runs, cursor = self._feed.closed_since(state.cursor, RUNS_A_TURN)
        state.read_up_to, state.cursor = written if cursor == state.cursor else None, cursor
        return runs, {key: each for key, each in waiting(self._documents).items() if key not in state.taken}

    def _actions(self, state: _State, now: float, fresh: bool) -> Actions:
        if fresh or state.actions is None or not 0 <= now - state.actions_at < IDLE_ACTION_SECONDS:
            state.actions, state.actions_at = IncidentBook(self._documents).actions(), now
        return state.actions

    def _load(self) -> _State:
        return _State(
            self._documents.get(CURSOR, "") or {},
            {name: WATCHES.validate_python(body) for name, body in self._documents.all(WATCH).items()},
            {name: TALLIES.validate_python(body) for name, body in self._documents.all(TALLY).items()},
            self._clock(),
        )

    def _current_policies(self, state: _State) -> dict[str, Policy]:
        scorers = self._library.scorers
        if scorers is not self._policies[0]:
            self._policies = scorers, {name: policy_of(scorer.template) for name, scorer in scorers.items()}
            state.unsaved.update(state.watches)
        return self._policies[1]

    def _by_workflow(
        self, runs: list[ClosedRun], state: _State, policies: Mapping[str, Policy]
    ) -> dict[str, list[ClosedRun]]:
        """Senders choose workflow names, so past a limit those with no template are counted together, unwatched."""
        named = defaultdict(list)
        for run in runs:
            named[run.workflow].append(run)
        for workflow in list(named):
            if workflow in state.watches:
                continue
            if workflow in policies or len(state.watches) < MAX_WORKFLOWS:
                state.watches[workflow] = Watch(workflow)
            elif workflow != OTHER:
                named[OTHER] += named.pop(workflow)
        return named

    def _save(self, state: _State, events: list[tuple[Event, Incident]], resolved: list[Incident], now: float) -> None:
        changes: dict[tuple[str, str], Any] = {(CURSOR, ""): state.cursor} | {(LATE, key): None for key in state.taken}
        for workflow in state.unsaved:
            tally = state.tallies[workflow]
            if watch := state.watches.get(workflow):
                tally.note(watch, notified=self._on_notice is not None)
                changes[WATCH, workflow] = WATCHES.dump_python(watch, mode="json")
                changes |= {(OPEN, each.id): INCIDENTS.dump_python(each, mode="json") for each in watch.incidents}
            changes[TALLY, workflow] = TALLIES.dump_python(tally, mode="json")
        for incident in resolved:
            changes[OPEN, incident.id] = None
            changes[RESOLVED, incident.id] = INCIDENTS.dump_python(incident, mode="json")
        for event, incident in events if self._on_notice else ():
            key = f"{self._feed.database.next_revision():020d}-{incident.id}"
            changes[NOTICE, key] = NOTICES.dump_python(Notice(event, incident, now), mode="json")
        self._documents.put(changes)
        state.unsaved, state.taken, state.saved_at = set(), set(), now


def _report(watch: Watch, actions: Actions, now: float) -> tuple[list[tuple[Event, Incident]], list[Incident]]:
    return watch.report(
        now,
        muted={each.id for each in watch.incidents if actions.muted_until(watch.workflow, now, each.id)},
        acknowledged={each.id for each in watch.incidents if actions.acknowledged_at(each)},
    )
