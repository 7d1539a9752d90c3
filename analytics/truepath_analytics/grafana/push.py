"""Brings a Grafana up to date with the definition, writing only what differs."""

from collections.abc import Iterator
from typing import NamedTuple

from truepath_analytics.grafana.alerting_apis import LegacyAlerting, ResourceAlerting, Result, holds, not_ours
from truepath_analytics.grafana.connection import Connection
from truepath_analytics.grafana.contacts import UID_PREFIX, Contact
from truepath_analytics.grafana.dashboards import FOLDER_TITLE, FOLDER_UID, MANAGED_TAG, dashboards
from truepath_analytics.grafana.panels import CLICKHOUSE, PROMETHEUS, Json, Setup
from truepath_analytics.grafana.rules import ALWAYS, RECEIVER, RULES
from truepath_collector.errors import UserError


class Change(NamedTuple):
    kind: str
    name: str
    result: Result


class Grafana:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Unlike /api/datasources, this needs no Admin role.
        settings = connection.get("/api/frontend/settings")
        if not isinstance(settings, dict) or "datasources" not in settings:
            raise UserError(f"{connection.url} does not answer as Grafana does. Is the path right?")
        self._sources: dict[str, Json] = settings["datasources"]
        newer = ResourceAlerting(connection, settings.get("namespace") or "default")
        self.alerting = newer if newer.is_served() else LegacyAlerting(connection)

    def prometheus(self, wanted: str | None) -> str:
        return self._source(PROMETHEUS, "Prometheus", wanted)

    def clickhouse(self, wanted: str) -> str:
        return self._source(CLICKHOUSE, "ClickHouse", wanted)

    def push(self, setup: Setup, contact: Contact | None) -> Iterator[Change]:
        yield Change("folder", FOLDER_TITLE, self._folder())
        for dashboard in dashboards(setup):
            yield Change("dashboard", dashboard["title"], self._dashboard(dashboard))
        yield Change("mute timing", ALWAYS, self.alerting.mute_timing())
        for each in filter(None, (Contact.silent(setup), contact)):
            yield Change("contact point", each.name, self.alerting.contact(each))
        # A push without --contact keeps the one from before, so that nobody has to pass its secret every time.
        has_contact = any(str(each.get("uid")).startswith(UID_PREFIX) for each in self.alerting.integrations(RECEIVER))
        for rule in RULES:
            yield Change("alert rule", rule.title, self.alerting.rule(rule, setup, has_contact))

    def _source(self, kind: str, label: str, wanted: str | None) -> str:
        sources = {name: source for name, source in self._sources.items() if source.get("type") == kind}
        if wanted is not None:
            chosen = [source for name, source in sources.items() if wanted in (name, source["uid"])]
        else:
            chosen = [source for source in sources.values() if len(sources) == 1 or source.get("isDefault")]
        if chosen:
            return str(chosen[0]["uid"])
        if not sources:
            raise UserError(f"Grafana has no {label} data source that this token can see. Add one, and push again.")
        raise UserError(f"Choose one of Grafana's {label} data sources with --{label.lower()}: {', '.join(sources)}.")

    def _folder(self) -> Result:
        # A token that may not see a folder is refused, whether or not it exists, so look in the list.
        folders = self._connection.get("/api/search?type=dash-folder&limit=5000") or []
        if any(folder["uid"] == FOLDER_UID for folder in folders):
            return "unchanged"
        self._connection.send("POST", "/api/folders", {"uid": FOLDER_UID, "title": FOLDER_TITLE})
        return "created"

    def _dashboard(self, dashboard: Json) -> Result:
        stored = self._connection.get(f"/api/dashboards/uid/{dashboard['uid']}")
        if stored and MANAGED_TAG not in stored["dashboard"].get("tags", ()):
            raise not_ours("dashboard with the uid", dashboard["uid"])
        # Grafana may raise the schema version of what it stores.
        if stored and holds(stored["dashboard"] | {"schemaVersion": dashboard["schemaVersion"]}, dashboard):
            return "unchanged"
        # `overwrite` would also replace somebody's dashboard of the same title, so the stored version goes instead.
        version = {"version": stored["dashboard"].get("version")} if stored else {}
        folder = stored["meta"].get("folderUid", FOLDER_UID) if stored else FOLDER_UID
        body = {"dashboard": dashboard | version, "folderUid": folder, "overwrite": False, "message": "truepath"}
        self._connection.send("POST", "/api/dashboards/db", body)
        return "updated" if stored else "created"
