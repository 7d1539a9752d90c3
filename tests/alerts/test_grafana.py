import json
import os
import socket
from urllib.parse import quote

import pytest
import yaml
from typer.testing import CliRunner

from tests.alerts.grafana_stand_in import PASSWORD, TOKEN, GrafanaStandIn, validator
from tests.support import cli, cli_json
from truepath_analytics.grafana.dashboards import dashboards
from truepath_analytics.grafana.panels import Setup
from truepath_analytics.grafana.rules import RULES, legacy_rule, rule_spec
from truepath_collector.errors import UserError
from truepath_console.commands.grafana import app

SETUP = Setup(prometheus="prom", clickhouse="house")


@pytest.fixture
def schemas(shared):
    return shared / "grafana" / "schemas"


@pytest.fixture(params=["legacy", "resource"])
def grafana(request, schemas):
    with GrafanaStandIn(schemas, request.param, "/grafana") as stand_in:
        yield stand_in


def push(grafana, *options, url=None, token=TOKEN):
    arguments = ["push", "--url", url or f"{grafana.url}/grafana", "--json", *options]
    result = CliRunner().invoke(app, arguments, env={"GRAFANA_TOKEN": token}, catch_exceptions=False)
    return {change["name"]: change["result"] for change in json.loads(result.stdout)["changes"]}


def routes(grafana):
    """Each rule's receiver, or None for the user's policy; False when it is muted."""
    found = {}
    for uid, rule in grafana.rules.items():
        routing = rule.get("notification_settings") or rule.get("spec", {}).get("notificationSettings") or {}
        muted = routing.get("mute_time_intervals") or routing.get("muteTimeIntervals")
        found[uid] = False if muted else routing.get("receiver")
    return {uid.removeprefix("truepath-"): route for uid, route in found.items() if route is not False}


def test_every_dashboard_panel_and_target_is_valid(schemas):
    for dashboard in dashboards(SETUP):
        validator(schemas, "dashboard", "Dashboard").validate(dashboard)
        for panel in dashboard["panels"]:
            validator(schemas, "dashboard", "Panel").validate(panel)
            validator(schemas, panel["type"], "Options").validate(panel["options"])
            if custom := panel["fieldConfig"]["defaults"].get("custom"):
                validator(schemas, panel["type"], "FieldConfig").validate(custom)
            for target in panel["targets"]:
                if "expr" in target:
                    validator(schemas, "prometheus", "Dataquery").validate(target)
    assert not validator(schemas, "dashboard", "Dashboard").is_valid(dashboard | {"panels": [panel | {"titel": ""}]})


@pytest.mark.parametrize("has_contact", [False, True])
def test_every_rule_is_valid_in_both_generations(schemas, has_contact):
    for rule in RULES:
        validator(schemas, "alerting", "Rule").validate(legacy := legacy_rule(rule, SETUP, has_contact))
        validator(schemas, "alertingv1beta1", "AlertRuleSpec").validate(rule_spec(rule, SETUP, has_contact))
        validator(schemas, "prometheus", "Dataquery").validate(legacy["data"][0]["model"])
        validator(schemas, "expr", "TypeThreshold").validate(legacy["data"][1]["model"])


def test_pushing_twice_writes_nothing_the_second_time(grafana):
    first = push(grafana, "--contact", "slack:https://hooks.test/s3cret")
    assert set(first.values()) == {"created"}
    assert (len(grafana.dashboards), len(grafana.rules)) == (4, len(RULES))
    grafana.writes.clear()
    assert set(push(grafana, "--contact", "slack:https://hooks.test/s3cret").values()) == {"unchanged"}
    assert set(push(grafana).values()) == {"unchanged"}
    assert grafana.writes == []


def test_only_what_truepath_cannot_say_itself_pages(grafana):
    push(grafana)
    assert routes(grafana) == {"incident": None, "down": None, "behind": None}
    push(grafana, "--contact", "email:ops@example.com")
    assert routes(grafana) == dict.fromkeys(["incident", "down", "behind"], "Truepath")


def test_changes_reach_what_was_pushed_before(grafana):
    push(grafana, "--contact", "webhook:http://hooks.test/old")
    grafana.sources["House"] = {"uid": "house", "type": "grafana-clickhouse-datasource"}
    options = "--contact", "pagerduty:new", "--public-url", "https://truepath.test/", "--clickhouse", "House"
    results = push(grafana, *options)
    assert results["Truepath: Low-fidelity runs"] == "created"
    assert results["Truepath"] == results["Fidelity drop"] == results["Truepath: Fidelity"] == "updated"
    assert "localhost" not in json.dumps(grafana.state())
    assert json.dumps(grafana.contacts).count('"uid"') == 2
    assert set(push(grafana, *options).values()) == {"unchanged"}


def test_a_users_own_things_are_left_alone(grafana):
    push(grafana)
    grafana.dashboards["mine"] = {
        "dashboard": {"uid": "mine", "tags": ["truepath-managed"]},
        "meta": {"folderUid": "truepath"},
    }
    grafana.rules["mine"] = {"uid": "mine", "folderUID": "truepath", "ruleGroup": "Truepath"}
    grafana.contacts["mine"] = {"uid": "mine", "name": "Ops", "settings": {}, "spec": {"title": "Ops"}}
    before = grafana.state()
    push(grafana, "--public-url", "https://truepath.test", "--contact", "email:ops@example.com")
    assert [table.get("mine") for table in grafana.state()] == [table.get("mine") for table in before]
    assert not [path for _, path in grafana.writes if "mine" in path or "polic" in path or "routing" in path]


def test_a_name_that_is_taken_stops_the_push(grafana):
    grafana.dashboards["truepath-fidelity"] = theirs = {
        "dashboard": {"uid": "truepath-fidelity", "tags": []},
        "meta": {},
    }
    with pytest.raises(UserError, match="dashboard with the uid 'truepath-fidelity' that Truepath did not make"):
        push(grafana)
    assert grafana.dashboards.pop("truepath-fidelity") is theirs
    grafana.rules["truepath-drop"] = {"uid": "truepath-drop", "spec": {}}
    with pytest.raises(UserError, match="rule with the uid 'truepath-drop'"):
        push(grafana)


def test_a_password_in_the_url_is_decoded_and_never_shown(grafana):
    url = grafana.url.replace("//", f"//me:{quote(PASSWORD, safe='')}@") + "/grafana"
    done = cli("grafana", "push", "--url", url)
    assert "created    alert rule     Fidelity drop" in done.stdout
    assert "s3cret" not in done.stdout + done.stderr


def test_refusals_say_what_to_do_and_hold_no_secret(grafana):
    def refusal(*options, **keywords):
        with pytest.raises(UserError) as error:
            push(grafana, *options, **keywords)
        assert "s3cret" not in str(error.value)
        return str(error.value)

    assert "refused the credentials" in refusal(token="wrong-s3cret")
    assert "refused the credentials" in refusal(token=None)
    assert "Is the path right?" in refusal(url=grafana.url)
    assert "must start with http" in refusal(url="me:s3cret@localhost")
    assert "no ClickHouse data source" in refusal("--clickhouse", "x")
    assert "--contact must be" in refusal("--contact", "https://s3cret")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "Cannot reach Grafana" in refusal(url=f"http://me:s3cret@127.0.0.1:{closed.getsockname()[1]}")
    grafana.login_page = True
    assert "may be a login page" in refusal()
    grafana.login_page, grafana.role = False, "Viewer"
    assert "needs the Editor role" in refusal()
    assert grafana.writes == []
    grafana.role = "Editor"
    assert "status 400: invalid settings" in refusal("--contact", "webhook:refuse-me-s3cret")
    grafana.sources["Other"] = {"uid": "other", "type": "prometheus"}
    assert "with --prometheus: Metrics, Other" in refusal()


def test_export_writes_the_same_definition(schemas, tmp_path):
    options = "--prometheus", "prom", "--clickhouse", "house", "--contact", "slack:s3cret"
    files = cli_json("grafana", "export", tmp_path, *options)["files"]
    exported = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("dashboards/truepath/*.json"))]
    assert (len(files), exported) == (7, sorted(dashboards(SETUP), key=lambda each: each["uid"]))
    text = (tmp_path / "alerting" / "truepath.yaml").read_text()
    alerting = yaml.safe_load(text)
    (group,) = alerting["groups"]
    placed = {"folderUID": "truepath", "ruleGroup": group["name"], "orgID": group["orgId"]}
    assert [rule | placed for rule in group["rules"]] == [legacy_rule(rule, SETUP, True) for rule in RULES]
    for contact in alerting["contactPoints"]:
        validator(schemas, "alerting", "ContactPoint").validate(contact["receivers"][0])
    assert "url: $TRUEPATH_GRAFANA_CONTACT_VALUE" in text
    assert "s3cret" not in text


@pytest.mark.skipif(
    "TRUEPATH_TEST_GRAFANA_URL" not in os.environ, reason="needs a Grafana at TRUEPATH_TEST_GRAFANA_URL"
)
def test_against_a_real_grafana():
    """It needs a Prometheus data source, and GRAFANA_TOKEN or a password in the URL. What it pushes stays there."""
    command = "grafana", "push", "--url", os.environ["TRUEPATH_TEST_GRAFANA_URL"]
    assert len(cli_json(*command)["changes"]) > len(RULES)
    assert {change["result"] for change in cli_json(*command)["changes"]} == {"unchanged"}
