"""A strict stand-in for Grafana's HTTP API, with either generation of alerting. It refuses what Grafana is documented
or known from its source to refuse, and any route that a push has no business with."""

import base64
import copy
import json
import re
from functools import cache

import jsonschema_rs

from tests.alerts.building import HttpStandIn

TOKEN, PASSWORD = "glsa_s3cret", "p@ss/s3cret"
RULES = "/apis/rules.alerting.grafana.app/v1beta1/namespaces/stacks-7"
NOTIFICATIONS = "/apis/notifications.alerting.grafana.app/v1beta1/namespaces/stacks-7"


@cache
def validator(folder, file, definition):
    schema = json.loads((folder / f"{file}.jsonschema.json").read_text())
    return jsonschema_rs.Draft7Validator(schema | {"$ref": f"#/definitions/{definition}"})


class Refused(Exception):
    pass


def require(condition, status, message):
    if not condition:
        raise Refused(status, message)


class GrafanaStandIn(HttpStandIn):
    def __init__(self, schemas, generation, prefix=""):
        self.schemas, self.generation, self.prefix = schemas, generation, prefix
        self.sources = {"Metrics": {"uid": "prom", "type": "prometheus"}, "Logs": {"uid": "logs", "type": "loki"}}
        self.folders, self.dashboards, self.rules, self.contacts, self.timings = {}, {}, {}, {}, {}
        self.writes, self.login_page, self.role = [], False, "Editor"

    def state(self):
        return copy.deepcopy((self.folders, self.dashboards, self.rules, self.contacts, self.timings))

    def answer(self, method, path, headers, body):
        if self.login_page:
            return 200, "<html><body>Sign in</body></html>"
        try:
            basic = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
            require(headers["authorization"] in (f"Bearer {TOKEN}", basic), 401, "Invalid API key")
            require(path.startswith(f"{self.prefix}/api"), 404, "Not found")
            require(method == "GET" or self.role == "Editor", 403, "Access denied")
            if method != "GET":
                self.writes.append((method, path))
            route = path.removeprefix(self.prefix).partition("?")[0]
            return 200, self._serve(method, route, json.loads(body) if body else None)
        except Refused as refusal:
            return refusal.args[0], {"message": refusal.args[1]}

    def _check(self, value, file, definition):
        errors = [error.message for error in validator(self.schemas, file, definition).iter_errors(value)]
        require(not errors, 400, str(errors))

    def _serve(self, method, path, body):
        match method, path.strip("/").split("/"):
            case "GET", ["api", "frontend", "settings"]:
                return {"datasources": self.sources, "namespace": "stacks-7"}
            case "GET", ["api", "search"]:
                return list(self.folders.values())
            case "POST", ["api", "folders"]:
                require(body["uid"] not in self.folders, 409, "a folder with the same uid already exists")
                return self.folders.setdefault(body["uid"], body)
            case "GET", ["api", "dashboards", "uid", uid]:
                return self._stored(self.dashboards, uid)
            case "POST", ["api", "dashboards", "db"]:
                return self._save_dashboard(body)
            case _, ["api", "v1", "provisioning", *rest] if self.generation == "legacy":
                return self._legacy(method, rest, body)
            case _ if self.generation == "resource" and path.startswith((RULES, NOTIFICATIONS)):
                return self._resource(method, path.split("/")[2] + "/v1beta1", path.split("/")[6:], body)
        raise Refused(404, "Not found")

    def _stored(self, table, key):
        require(key in table, 404, "Not found")
        return table[key]

    def _save_dashboard(self, body):
        dashboard, folder = body["dashboard"], body.get("folderUid", "")
        self._check(dashboard, "dashboard", "Dashboard")
        require(folder in self.folders, 400, "folder not found")
        version = self.dashboards.get(dashboard["uid"], {}).get("dashboard", {}).get("version", 0)
        require(body.get("overwrite") or dashboard.get("version", 0) == version, 412, "version-mismatch")
        saved = dashboard | {"id": 9, "version": version + 1, "schemaVersion": 42}
        self.dashboards[dashboard["uid"]] = {"dashboard": saved, "meta": {"folderUid": folder}}
        return {"status": "success"}

    def _check_rule(self, uid, folder, queries, routing, timings_key):
        require(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", uid), 400, "invalid uid")
        require(folder in self.folders, 400, "folder does not exist")
        known = {"__expr__", None, *(source["uid"] for source in self.sources.values())}
        require(set(queries) <= known, 400, "data source not found")
        receivers = {each.get("name") or each["spec"]["title"] for each in self.contacts.values()}
        require(not routing or routing["receiver"] in receivers, 400, "receiver does not exist")
        require(set((routing or {}).get(timings_key, ())) <= set(self.timings), 400, "mute time interval not found")

    def _legacy(self, method, path, body):
        match method, path:
            case "GET", ["mute-timings", name]:
                return self._stored(self.timings, name)
            case "POST", ["mute-timings"]:
                self._check(body, "alerting", "MuteTiming")
                require(body["name"] not in self.timings, 400, "time interval exists")
                return self.timings.setdefault(body["name"], body)
            case "GET", ["contact-points"]:
                return [
                    each | {"settings": dict.fromkeys(each["settings"], "[REDACTED]")}
                    for each in self.contacts.values()
                ]
            case "POST", ["contact-points"]:
                self._check(body, "alerting", "ContactPoint")
                require(body["uid"] not in self.contacts, 400, "uid exists")
                require("refuse-me" not in str(body), 400, f"invalid settings: {body['settings']}")
                return self.contacts.setdefault(body["uid"], body)
            case "DELETE", ["contact-points", uid]:
                self._stored(self.contacts, uid)
                del self.contacts[uid]
                return ""
            case "GET", ["alert-rules", uid]:
                return self._stored(self.rules, uid)
            case ("POST", ["alert-rules"]) | ("PUT", ["alert-rules", _]):
                self._check(body, "alerting", "Rule")
                require((body["uid"] in self.rules) == (method == "PUT"), 409, "conflict")
                require(body["condition"] in [query["refId"] for query in body["data"]], 400, "no such condition")
                sources = [query["datasourceUid"] for query in body["data"]]
                routing = body.get("notification_settings")
                self._check_rule(body["uid"], body["folderUID"], sources, routing, "mute_time_intervals")
                data = [query | {"model": query["model"] | {"intervalMs": 1000}} for query in body["data"]]
                self.rules[body["uid"]] = {"notification_settings": None} | body | {"orgID": 7, "id": 3, "data": data}
                return self.rules[body["uid"]]
        raise Refused(404, "Not found")

    def _resource(self, method, api, path, body):
        kinds = {"alertrules": ("AlertRule", self.rules), "receivers": ("Receiver", self.contacts)}
        kind, table = self._stored(kinds | {"timeintervals": ("TimeInterval", self.timings)}, path[0])
        require((kind == "AlertRule") == api.startswith("rules."), 404, "Not found")
        if method == "GET":
            return self._stored(table, path[1]) if path[1:] else {"items": list(table.values())}
        require((body["apiVersion"], body["kind"]) == (api, kind), 400, "wrong apiVersion or kind")
        metadata, spec = body["metadata"], body["spec"]
        if method == "PUT":
            stored = self._stored(table, path[1])["metadata"]
            require(metadata.get("name") == path[1], 400, "the name does not match the URL")
            require(metadata.get("resourceVersion") == stored["resourceVersion"], 409, "stale resourceVersion")
        elif kind != "AlertRule":
            require("name" not in metadata, 400, "object's metadata.name should be empty")
            metadata["name"] = spec.get("name") or base64.urlsafe_b64encode(spec["title"].encode()).decode().strip("=")
        require(method == "PUT" or metadata["name"] not in table, 409, "already exists")
        if kind == "AlertRule":
            self._check(spec, "alertingv1beta1", "AlertRuleSpec")
            expressions = spec["expressions"].values()
            require(sum(each.get("source", False) for each in expressions) == 1, 400, "needs one source expression")
            sources, routing = [each.get("datasourceUID") for each in expressions], spec.get("notificationSettings")
            folder = metadata["annotations"]["grafana.app/folder"]
            self._check_rule(metadata["name"], folder, sources, routing, "muteTimeIntervals")
            spec["expressions"]["A"]["relativeTimeRange"]["from"] = "10m0s"  # as Go spells it
            spec = {key: value for key, value in spec.items() if value != "0s"}
        if kind == "Receiver":
            require("refuse-me" not in str(spec), 400, f"invalid settings: {spec['integrations']}")
            spec["integrations"] = [each | {"settings": {}} for each in spec["integrations"]]
        metadata["resourceVersion"] = str(len(self.writes))
        table[metadata["name"]] = body | {"spec": spec}
        return table[metadata["name"]]
