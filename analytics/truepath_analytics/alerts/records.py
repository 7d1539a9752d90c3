"""The alerts' documents. People's actions are documents of their own, so any process may write them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from truepath_analytics.alerts.incidents import Event, Incident
from truepath_analytics.alerts.messages import describe, timestamp
from truepath_analytics.alerts.watch import Watch
from truepath_collector.store.documents import Documents

CURSOR, WATCH, NOTICE, ACTION = "alert_cursor", "watch", "notice", "alert_action"
OPEN, RESOLVED = "open_incident", "resolved_incident"  # apart, so that reading the open ones stays cheap


@dataclass(slots=True)
class Notice:
    """Something to tell, kept until every destination has it."""

    event: Event
    incident: Incident
    at: float
    delivered: list[str] = field(default_factory=list)  # the destinations' keys


WATCHES, INCIDENTS, NOTICES = TypeAdapter(Watch), TypeAdapter(Incident), TypeAdapter(Notice)


@dataclass(frozen=True, slots=True)
class Actions:
    times: Mapping[str, float]

    def acknowledged_at(self, incident: Incident) -> float | None:
        return self.times.get(f"acknowledged:{incident.id}")

    def muted_until(self, workflow: str, now: float, incident: str = "") -> float | None:
        until = max(self.times.get(f"mute_workflow:{workflow}", 0), self.times.get(f"mute_incident:{incident}", 0))
        return until if until > now else None

    def baseline_accepted_at(self, workflow: str) -> float:
        return self.times.get(f"baseline:{workflow}", 0.0)


class IncidentBook:
    """Reads incidents, and records what people do about them."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents

    def incidents(self, state: str = "", ids: list[str] | None = None) -> list[Incident]:
        """Open ones first, then the newest first."""
        found: dict[str, Any] = {}
        # In this order, an incident that resolves between the two reads is seen once.
        for kind, name in ((OPEN, "open"), (RESOLVED, "resolved")):
            if state in ("", name):
                found |= self._documents.all(kind, ids)
        incidents = map(INCIDENTS.validate_python, found.values())
        return sorted(incidents, key=lambda incident: (incident.state, -incident.opened_at))

    def views(self, incidents: list[Incident], now: float, console: str = "") -> list[dict[str, Any]]:
        actions = self.actions() if incidents else Actions({})
        return [
            describe(incident, console)
            | {
                "acknowledged_at": timestamp(actions.acknowledged_at(incident)),
                "muted_until": timestamp(actions.muted_until(incident.workflow, now, incident.id)),
            }
            for incident in incidents
        ]

    def notices(self) -> dict[str, Notice]:
        """Oldest first."""
        return {key: NOTICES.validate_python(body) for key, body in sorted(self._documents.all(NOTICE).items())}

    def is_watched(self, workflow: str) -> bool:
        return self._documents.get(WATCH, workflow) is not None

    def actions(self) -> Actions:
        return Actions(self._documents.all(ACTION))

    def acknowledge(self, incident: str, now: float) -> None:
        self._documents.put({(ACTION, f"acknowledged:{incident}"): now})

    def mute_incident(self, incident: str, until: float | None) -> None:
        self._documents.put({(ACTION, f"mute_incident:{incident}"): until})

    def mute_workflow(self, workflow: str, until: float | None) -> None:
        self._documents.put({(ACTION, f"mute_workflow:{workflow}"): until})

    def accept_baseline(self, workflow: str, now: float) -> None:
        self._documents.put({(ACTION, f"baseline:{workflow}"): now})
