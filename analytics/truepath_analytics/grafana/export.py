"""The same definition as provisioning files."""

import json
from dataclasses import replace

import yaml

from truepath_analytics.grafana.alerting_apis import ALL_THE_TIME
from truepath_analytics.grafana.contacts import Contact
from truepath_analytics.grafana.dashboards import FOLDER_TITLE, FOLDER_UID, dashboards
from truepath_analytics.grafana.panels import PROMETHEUS, Json, Setup
from truepath_analytics.grafana.rules import GROUP, RULES, legacy_rule

CONTACT_VARIABLE = "TRUEPATH_GRAFANA_CONTACT_VALUE"
USUAL_MOUNT = "/etc/grafana/provisioning"


def provisioning_files(
    setup: Setup, contact: Contact | None = None, prometheus_url: str | None = None, mount: str = USUAL_MOUNT
) -> dict[str, str]:
    """Text by relative path. `mount` is where Grafana will see them. The contact's secret is left to a variable."""
    silent = Contact.silent(setup)
    contacts = [replace(silent, value=_literal(silent.value))]
    if contact:
        contacts.append(replace(contact, value=f"${CONTACT_VARIABLE}"))
    grouped = ("folderUID", "ruleGroup", "orgID")
    rules = [legacy_rule(rule, setup, contact is not None) for rule in RULES]
    rules = [{key: value for key, value in rule.items() if key not in grouped} for rule in rules]
    provider = {"name": FOLDER_TITLE, "type": "file", "folder": FOLDER_TITLE, "folderUid": FOLDER_UID}
    documents: dict[str, Json] = {
        "dashboards/truepath.yaml": {
            "providers": [provider | {"options": {"path": _literal(f"{mount}/dashboards/truepath")}}]
        },
        "alerting/truepath.yaml": {
            "contactPoints": [{"orgId": 1, "name": each.name, "receivers": [each.integration]} for each in contacts],
            "muteTimes": [{"orgId": 1, **ALL_THE_TIME}],
            "groups": [{"orgId": 1, "name": GROUP, "folder": FOLDER_TITLE, "interval": "1m", "rules": rules}],
        },
    }
    if prometheus_url:
        source = {"name": "Truepath metrics", "uid": setup.prometheus, "type": PROMETHEUS, "access": "proxy"}
        documents["datasources/truepath.yaml"] = {"datasources": [source | {"url": _literal(prometheus_url)}]}
    files = {path: _yaml({"apiVersion": 1} | document) for path, document in documents.items()}
    return files | {f"dashboards/truepath/{each['uid']}.json": _json(each) for each in dashboards(setup)}


def _literal(text: str) -> str:
    """Grafana would otherwise read $NAME as an environment variable."""
    return text.replace("$", "$$")


def _json(document: Json) -> str:
    return json.dumps(document, indent=2) + "\n"


def _yaml(document: Json) -> str:
    # The round trip separates shared objects, which would come out as anchors.
    return yaml.safe_dump(json.loads(_json(document)), sort_keys=False, width=1000)
