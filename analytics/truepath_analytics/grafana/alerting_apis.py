"""The two generations of Grafana's alerting API. Both write one rule at a time, and leave policies alone."""

import re
from typing import Any, Literal

from truepath_analytics.grafana.connection import Connection
from truepath_analytics.grafana.contacts import UID_PREFIX, Contact
from truepath_analytics.grafana.dashboards import FOLDER_UID
from truepath_analytics.grafana.panels import Json, Setup
from truepath_analytics.grafana.rules import ALWAYS, MANAGED, Rule, legacy_rule, rule_spec
from truepath_collector.errors import UserError

Result = Literal["created", "updated", "unchanged"]

RULES_API, NOTIFICATIONS_API = "rules.alerting.grafana.app/v1beta1", "notifications.alerting.grafana.app/v1beta1"
ALL_THE_TIME: Json = {"name": ALWAYS, "time_intervals": [{}]}  # an interval with no conditions always holds
_DURATION = re.compile(r"(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?")


def holds(stored: Any, wanted: Any) -> bool:
    """Whether Grafana's copy says all that ours does. It adds defaults, drops empty values and respells durations."""
    if isinstance(wanted, dict):
        stored = stored or {}
        return isinstance(stored, dict) and all(holds(stored.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        stored = stored or []
        return isinstance(stored, list) and len(stored) == len(wanted) and all(map(holds, stored, wanted))
    return bool(_plain(stored) == _plain(wanted) or (stored is None and not _plain(wanted)))


def _plain(value: Any) -> Any:
    if isinstance(value, str) and value and (match := _DURATION.fullmatch(value)):
        return sum(int(amount or 0) * unit for amount, unit in zip(match.groups(), (3600, 60, 1), strict=True))
    return value


def not_ours(what: str, name: str) -> UserError:
    return UserError(f"Grafana has a {what} {name!r} that Truepath did not make. Rename or remove it, and push again.")


def _same_rule(stored: Json, wanted: Json, routing: str, rule: Rule) -> bool:
    if not holds(stored.get("labels"), MANAGED):
        raise not_ours("rule with the uid", rule.uid)
    return holds(stored, wanted) and bool(stored.get(routing)) == (routing in wanted)


def _ours(integrations: list[Json], contact: Contact) -> list[Json]:
    ours = [each for each in integrations if str(each.get("uid")).startswith(UID_PREFIX)]
    if integrations and not ours:
        raise not_ours("contact point", contact.name)
    return ours


class LegacyAlerting:
    """/api/v1/provisioning, up to Grafana 13."""

    name = "the provisioning API"

    def __init__(self, grafana: Connection) -> None:
        self._grafana = grafana

    def mute_timing(self) -> Result:
        if self._grafana.get(f"/api/v1/provisioning/mute-timings/{ALWAYS}"):
            return "unchanged"
        self._grafana.send("POST", "/api/v1/provisioning/mute-timings", ALL_THE_TIME)
        return "created"

    def integrations(self, name: str) -> list[Json]:
        return [each for each in self._grafana.get("/api/v1/provisioning/contact-points") or [] if each["name"] == name]

    def contact(self, contact: Contact) -> Result:
        path, wanted = "/api/v1/provisioning/contact-points", contact.integration
        uids = [each["uid"] for each in _ours(self.integrations(contact.name), contact)]
        if wanted["uid"] not in uids:
            self._grafana.send("POST", path, {"name": contact.name, **wanted})
        for uid in set(uids) - {wanted["uid"]}:
            self._grafana.send("DELETE", f"{path}/{uid}")
        return "unchanged" if uids == [wanted["uid"]] else "updated" if uids else "created"

    def rule(self, rule: Rule, setup: Setup, has_contact: bool) -> Result:
        # Putting the whole group would delete any rule that someone has added to it.
        path, wanted = "/api/v1/provisioning/alert-rules", legacy_rule(rule, setup, has_contact)
        stored = self._grafana.get(f"{path}/{rule.uid}")
        if stored is None:
            self._grafana.send("POST", path, wanted)
            return "created"
        wanted["orgID"] = stored.get("orgID", 1)
        if _same_rule(stored, wanted, "notification_settings", rule):
            return "unchanged"
        self._grafana.send("PUT", f"{path}/{rule.uid}", wanted)
        return "updated"


class ResourceAlerting:
    """/apis/…/v1beta1, from Grafana 13.3."""

    name = "the v1beta1 resource API"

    def __init__(self, grafana: Connection, namespace: str) -> None:
        self._grafana, self._namespace = grafana, namespace

    def is_served(self) -> bool:
        return self._grafana.get(self._path(RULES_API, "alertrules") + "?limit=1") is not None

    def mute_timing(self) -> Result:
        if self._find("timeintervals", "name", ALWAYS):
            return "unchanged"
        return self._write(NOTIFICATIONS_API, "TimeInterval", None, {}, ALL_THE_TIME)

    def integrations(self, name: str) -> list[Json]:
        stored = self._find("receivers", "title", name)
        return list(stored["spec"].get("integrations") or []) if stored else []

    def contact(self, contact: Contact) -> Result:
        stored, wanted = self._find("receivers", "title", contact.name), contact.integration
        present = self.integrations(contact.name)
        ours = _ours(present, contact)
        if [each["uid"] for each in ours] == [wanted["uid"]]:
            return "unchanged"
        integrations = [each for each in present if each not in ours] + [wanted | {"version": "v1"}]
        # Grafana names a receiver itself, and refuses a new one that comes with a name.
        return self._write(
            NOTIFICATIONS_API, "Receiver", stored, {}, {"title": contact.name, "integrations": integrations}
        )

    def rule(self, rule: Rule, setup: Setup, has_contact: bool) -> Result:
        wanted = rule_spec(rule, setup, has_contact)
        metadata = {
            "name": rule.uid,
            "annotations": {"grafana.app/folder": FOLDER_UID, "grafana.com/provenance": "api"},
        }
        stored = self._grafana.get(f"{self._path(RULES_API, 'alertrules')}/{rule.uid}")
        if stored and _same_rule(stored["spec"], wanted, "notificationSettings", rule):
            return "unchanged"
        return self._write(RULES_API, "AlertRule", stored, metadata, wanted)

    def _path(self, api: str, resource: str) -> str:
        return f"/apis/{api}/namespaces/{self._namespace}/{resource}"

    def _find(self, resource: str, key: str, name: str) -> Json | None:
        listed = self._grafana.get(self._path(NOTIFICATIONS_API, resource)) or {}
        return next((item for item in listed.get("items") or [] if item["spec"].get(key) == name), None)

    def _write(self, api: str, kind: str, stored: Json | None, metadata: Json, spec: Json) -> Result:
        path, body = self._path(api, f"{kind.lower()}s"), {"apiVersion": api, "kind": kind, "spec": spec}
        if stored is None:
            self._grafana.send("POST", path, body | {"metadata": metadata})
            return "created"
        # The stored metadata carries the resourceVersion, and the group of a rule that the older API made.
        metadata = stored["metadata"] | metadata
        self._grafana.send("PUT", f"{path}/{metadata['name']}", body | {"metadata": metadata})
        return "updated"
