"""The alert job, the API, the commands and the metrics, on a real store."""

import json
import random
import re
import subprocess
import zlib
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.alerts.building import RULES, SKIP, Webhook
from tests.alerts.prometheus import Prometheus
from tests.support import PAYMENT_TEMPLATE, Server, Trace, cli, cli_json, eventually
from truepath_analytics.alerts.feed import ClosedRun, Feed
from truepath_analytics.alerts.records import IncidentBook
from truepath_analytics.fidelity import parse_template
from truepath_analytics.grafana.dashboards import dashboards
from truepath_analytics.grafana.panels import Setup
from truepath_analytics.grafana.rules import RULES as GRAFANA_RULES
from truepath_analytics.jobs.alerting import AlertJob
from truepath_analytics.jobs.metrics import MetricsPushJob
from truepath_analytics.metrics import catalogue
from truepath_analytics.metrics.collection import stored_samples
from truepath_analytics.metrics.formats import as_text
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.table import RunTable
from truepath_collector.errors import StoreUnavailable, UserError
from truepath_collector.store.documents import Documents

FLOW = "standard_payment"
NOW = 1_800_000_000


def row(bad=False, agent="risk", **columns):
    broken = [(SKIP[0][0], agent, SKIP[0][2]), *SKIP[1:]] if bad else []
    return {
        "workflow": FLOW,
        "state": "closed",
        "outcome": "success",
        "end_ns": NOW * 10**9,
        "verdict": "fail" if bad else "pass",
        "fidelity": 0.267 if bad else 1.0,
        "kept": json.dumps([] if bad else RULES[:3]),
        **{f"broken_{name}": [each[at] for each in broken] for at, name in enumerate(("rules", "agents", "losses"))},
    } | columns


class Bench:
    """The alert job over a table of runs."""

    def __init__(self, store, template=PAYMENT_TEMPLATE, notifies=True):
        self.store, self.documents, self.now, self.count = store, Documents(store), NOW, 0
        self.library, self.book = Library([parse_template(template, "t")]), IncidentBook(self.documents)
        self.on_notice = (lambda: None) if notifies else None
        self.restart()

    def restart(self):
        self.job = AlertJob(self.store, self.library, on_notice=self.on_notice, clock=lambda: self.now)

    def add(self, rows):
        revision, first, self.count = self.store.next_revision(), self.count, self.count + len(rows)
        marks = {"revision": revision, "settled": revision}
        rows = [
            {"id": f"run-{n}", "score_hash": zlib.crc32(repr(each).encode())}
            | marks
            | each
            | {"end_ns": each["end_ns"] + n}
            for n, each in enumerate(rows, first)
        ]
        self.store.insert_arrow("runs", pa.Table.from_pylist(rows))
        return self

    def turn(self, seconds=10):
        self.now += seconds
        self.job()
        return self

    def samples(self):
        return stored_samples(self.documents, self.library.templates, self.now)

    def values(self, metric):
        return {
            tuple(value for _, value in each.labels): each.value for each in self.samples() if each.metric is metric
        }


@pytest.mark.parametrize("written", [False, True])
def test_a_save_that_fails_or_goes_unanswered_loses_and_repeats_nothing(store, monkeypatch, written):
    bench, insert = Bench(store), store.insert
    for rows in ([row()] * 200, [row(True)] * 30, [row()] * 600):
        bench.add(rows)

        def fail(*arguments, **options):
            if written:
                insert(*arguments, **options)
            raise StoreUnavailable("gone")

        with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
            patch.setattr(store, "insert", fail)
            bench.turn()
        bench.turn().restart()
        bench.turn()
    assert [notice.event for notice in bench.book.notices().values()] == ["opened", "resolved"]
    assert [incident.state for incident in bench.book.incidents()] == ["resolved"]
    assert bench.values(catalogue.RUNS)[FLOW, "pass"] == 800
    assert bench.values(catalogue.FIDELITY) == {(FLOW,): pytest.approx((800 + 30 * 0.267) / 830)}


def test_the_feed_gives_the_tables_runs_in_the_tables_order(store):
    bench, rng = Bench(store), random.Random(0)
    for count in (3, 2000, 50):
        bench.add(rng.choices([row(), row(True), row(True, "other"), row(fidelity=None)], k=count))
    (runs, cursor), (summaries, same) = Feed(store).closed_since({}, 10**6), RunTable(store).settled({}, 10**6)
    assert (cursor, type(runs[0])) == (same, ClosedRun)
    assert [(run.id, run.fidelity, list(run.kept), list(run.broken)) for run in runs] == [
        (run.id, run.fidelity, run.kept, run.broken) for run in summaries
    ]


def test_grafana_pages_only_for_what_truepath_cannot(store):
    bench = Bench(store, notifies=False).add([row(True, "<!here>")] * 30).turn()
    (incident,) = bench.book.incidents()
    unpaged = {(FLOW, incident.id, "missing:risk_check", "‹!here›"): 1}
    assert bench.values(catalogue.UNPAGED) == unpaged
    bench.book.acknowledge(incident.id, bench.now)
    assert bench.values(catalogue.UNPAGED) == {}


def test_grafana_pages_for_an_alert_that_stays_undelivered(store):
    bench = Bench(store).add([row(True)] * 30).turn()
    assert bench.values(catalogue.UNPAGED) == {}
    assert len(bench.turn(301).values(catalogue.UNPAGED)) == 1


def test_labels_are_bounded_and_hostile_names_stay_labels(store, program):
    names = ['a"b\\c\nd', "x" * 5000, "x" * 5001, "", *map(str, range(300))]
    bench = (
        Bench(store).add([row(True, name) for name in names] + [row(workflow=name or "-") for name in names]).turn(100)
    )
    runs, violations = bench.values(catalogue.RUNS), bench.values(catalogue.VIOLATIONS)
    assert (len({workflow for workflow, _ in runs}), sum(runs.values())) == (201, 2 * len(names))
    assert (len({agent for _, _, agent, _ in violations}), sum(violations.values())) == (51, 3 * len(names))
    text = as_text(bench.samples())
    assert max(map(len, text.splitlines())) < 400
    subprocess.run([program("promtool"), "check", "metrics"], input=text, check=True)
    series = [
        (each.name, *each.labels.items())
        for family in text_string_to_metric_families(text.decode())
        for each in family.samples
    ]
    assert len(series) == len(set(series))
    assert any(("workflow", names[0]) in each for each in series)


def test_the_remaining_rules_fire_in_prometheus(store, program, tmp_path):
    template = PAYMENT_TEMPLATE.replace("id: risk_check,", "id: risk_check, severity: critical,")
    bench = Bench(store, f"{template}  alerts: {{reliability: 0.9, unknown: 0.1, silence: 1m}}\n", notifies=False)
    with Prometheus(program("prometheus"), tmp_path / "prometheus") as prometheus:
        push = MetricsPushJob("--remote-write", prometheus.url, [], lambda: [*bench.samples(), *behind])
        behind = [catalogue.LAG(90), catalogue.JOB_FAILING(0)]
        push()
        bench.add([row(True), *[row(outcome="failure", verdict="unknown")] * 20]).turn().turn(70)
        push()
        firing = {rule.name for rule in GRAFANA_RULES if prometheus.query(f"({rule.expr}) > {rule.above}")}
    assert firing == {"critical", "silence", "reliability", "unknown", "incident", "down", "behind"}


def test_otlp_carries_the_same_samples_and_marks_those_that_ended(store, caplog):
    bench = Bench(store).add([row(True)] * 30).turn()
    with Webhook(500) as receiver:
        push = MetricsPushJob(
            "--otlp-metrics", f"{receiver.url}?key=s3cret", ["Authorization: Basic s3cret"], bench.samples
        )
        push()
        receiver.status = 200
        push()
        sent = bench.samples()
        bench.add([row()] * 2000).turn()
        push()
    assert "status 500" in caplog.text
    assert "s3cret" not in caplog.text
    assert (receiver.requests[0][0], receiver.requests[0][1]["authorization"]) == (
        "/v1/metrics?key=s3cret",
        "Basic s3cret",
    )
    first, second = (
        {
            (metric.name, tuple((each.key, each.value.string_value) for each in point.attributes)): point
            for metric in ExportMetricsServiceRequest.FromString(body).resource_metrics[0].scope_metrics[0].metrics
            for point in (metric.sum if metric.name.endswith("_total") else metric.gauge).data_points
        }
        for _, _, body in receiver.requests
    )
    assert {key: point.as_double for key, point in first.items()} == {(s.metric.name, s.labels): s.value for s in sent}
    assert {name for (name, _), point in second.items() if point.flags} == {"truepath_incident"}


@pytest.mark.parametrize(("url", "header"), [("localhost:9090/s3cret", "a: b"), ("http://127.0.0.1:1", "s3cret")])
def test_bad_push_options_are_refused_without_being_shown(url, header):
    with pytest.raises(UserError) as refusal:
        MetricsPushJob("--remote-write", url, [header], list)
    assert "s3cret" not in str(refusal.value)


def test_the_clickhouse_panel_lists_the_worst_runs_in_range(store):
    worse, old, still_open = row(True, fidelity=0.1), row(True, end_ns=10**18), row(True, state="open")
    Bench(store).add([row(), row(True), worse, old, still_open])
    panels = [
        panel
        for page in dashboards(Setup(prometheus="p", clickhouse="c", database=store.name))
        for panel in page["panels"]
    ]
    (sql,) = [target["rawSql"] for panel in panels for target in panel["targets"] if "rawSql" in target]
    in_range = f"ended >= toDateTime({NOW - 60}) AND ended <= toDateTime({NOW + 60})"
    rows = store.rows(sql.replace("$__timeFilter(ended)", in_range))
    assert [each[1:6] for each in rows] == [
        ("run-2", FLOW, 0.1, "missing:risk_check", "risk"),
        ("run-1", FLOW, 0.267, "missing:risk_check", "risk"),
    ]
    assert rows[0][0].astimezone(UTC) == datetime.fromtimestamp(NOW, UTC)


def test_the_docs_list_every_metric_with_its_labels():
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    rows = [line for line in page.splitlines() if line.startswith("| `truepath_")]
    assert rows == [f"| `{each.name}` | {', '.join(each.labels)} | {each.help} |" for each in catalogue.CATALOGUE]


def test_a_few_dozen_runs_alert_and_the_commands_act_on_it(tmp_path):
    (tmp_path / "payment.yaml").write_text(f"{PAYMENT_TEMPLATE}  objective: 0.95\n")
    with (
        Webhook() as hook,
        Server(tmp_path, "--templates", tmp_path, "--grace", 0, "--notify", f"{hook.url}/s3cret") as server,
    ):
        at = "--server", server.url
        assert "is muted until" in cli("alerts", "mute", "--workflow", FLOW, "--for", "2h", *at).stdout
        server.send(*(span for n in range(40) for span in Trace(f"r{n}").payment(skip_risk=n % 2, version="7")))
        (incident,) = eventually(lambda: server.get("/api/incidents"))
        assert incident.keys() >= {"workflow", "kind", "rule", "agent", "state", "onset"}
        assert f"{incident['id']}  muted" in cli("alerts", "list", "--open", *at).stdout
        assert hook.messages == []
        server.http.post("/api/alerts/mute", json={"workflow": FLOW, "seconds": 0}).raise_for_status()
        (message,) = eventually(lambda: hook.messages)
        assert "skips risk_check in release 7" in message["title"]
        assert re.search("the objective(,| is) 0.95", message["message"])

        cli("alerts", "ack", incident["id"], *at)
        assert server.get(f"/api/incidents/{incident['id']}")["acknowledged_at"]
        assert "no incident with that id" in cli("alerts", "ack", "nothing", *at, status=2).stderr
        assert server.get("/api/incidents", agent="nobody") == server.get("/api/incidents", state="resolved") == []
        cli("alerts", "accept-baseline", FLOW, *at)
        assert server.http.post("/api/alerts/baseline", json={"workflow": "nothing"}).status_code == 404
        assert cli_json("alerts", "test", *at) == [{"name": "destination 1 (JSON)", "problem": None}]
        server.send(*(span for n in range(40, 160) for span in Trace(f"r{n}").payment(skip_risk=n % 2)))
        eventually(lambda: server.get("/api/alerts/workflows")[0]["baseline"] == pytest.approx(0.633, abs=0.03))
        assert f'truepath_runs_total{{verdict="fail",workflow="{FLOW}"}} 80.0' in server.http.get("/metrics").text
    assert "s3cret" not in server.log
