"""OTLP over HTTP and gRPC, against a real server."""

import gzip
import http.client
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import grpc
import httpx
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from tests.support import PAYMENT_TEMPLATE, Server, Trace, cli_json, eventually, request_of
from truepath_collector.collector import Collector
from truepath_collector.compression import zstd
from truepath_collector.errors import StoreUnavailable
from truepath_collector.otlp_json import dump_request
from truepath_collector.protobuf import text_field

MIB = 1 << 20


def payment():
    trace = Trace(uuid4().hex)
    return trace.run_id, request_of(trace.payment())


@pytest.mark.parametrize("encoding", ["identity", "gzip", "zstd"])
@pytest.mark.parametrize("media_type", ["application/x-protobuf", "application/json; charset=utf-8"])
def test_each_encoding_is_scored_and_answered_in_kind(server, media_type, encoding):
    run_id, request = payment()
    body = dump_request(request) if "json" in media_type else request.SerializeToString()
    compress = {"identity": bytes, "gzip": gzip.compress, "zstd": zstd.compress}[encoding]

    response = server.post(compress(body), content_type=media_type, content_encoding=encoding)

    assert (response.status_code, response.headers["content-type"]) == (200, media_type.partition(";")[0])
    assert response.content == (b"{}" if "json" in media_type else b"")
    assert server.run(run_id, until=bool)["fidelity"] == 1


def test_grpc_stores_and_refuses(server):
    run_id, request = payment()
    with grpc.insecure_channel(server.grpc, compression=grpc.Compression.Gzip) as channel:
        assert not TraceServiceStub(channel).Export(request).HasField("partial_success")
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")(b"\x0a\xff")

    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert server.run(run_id)["fidelity"] == 1


@pytest.mark.parametrize(
    "damage", [{"trace_id": b"short"}, {"trace_id": bytes(16)}, {"span_id": b""}, {"parent_span_id": b"odd"}]
)
def test_a_span_with_bad_ids_is_a_partial_success(server, damage):
    trace = Trace(uuid4().hex)

    response = server.post(request_of([trace.step("bad", 9) | damage, *trace.payment()]))

    partial = ExportTraceServiceResponse.FromString(response.content).partial_success
    assert (response.status_code, partial.rejected_spans) == (200, 1)
    assert "16-byte trace id" in partial.error_message
    assert [step["name"] for step in server.run(trace.run_id, bool)["steps"]] == ["auth", "risk_check", "debit"]


def test_permanent_errors_say_why(server):
    assert server.post(b"").status_code == 200
    assert server.post(b"x", content_type="text/plain").status_code == 415
    assert server.post(b"x", content_encoding="br").status_code == 415
    assert server.post(b"not gzip", content_encoding="gzip").status_code == 400
    assert server.http.get("/v1/traces").status_code == 405
    assert "not an OTLP trace request" in Status.FromString(server.post(b"\x0a\xff").content).message
    as_json = server.post(b'{"resourceSpans": 5}', content_type="application/json")
    assert (as_json.status_code, bool(as_json.json()["message"])) == (400, True)


def test_a_bad_request_never_fails_its_neighbours(server):
    runs = dict(payment() for _ in range(30))
    bodies = [body[:cut] for request in runs.values() for body in [request.SerializeToString()] for cut in (None, -7)]

    with ThreadPoolExecutor(16) as senders:
        statuses = [response.status_code for response in senders.map(server.post, bodies)]

    assert statuses == [200, 400] * 30
    assert {server.run(run_id, bool)["fidelity"] for run_id in runs} == {1}


def test_secrets_from_other_senders_are_masked_before_they_are_stored(server):
    key, password, card = "sk-proj-Ab3dEf6hIj9kLm2nOp5qRs8t", "hunter2-Zx81", "4111111111111111"
    trace = Trace(card[:-4] + "1111", workflow=uuid4().hex, resource={"process.command_line": f"app --key {key}"})
    contents = {"db.password": password, "nested": {"list": [{"api_key": password}, card]}, "blob": key.encode()}
    arguments = {"order_id": "ORD-2027-000123", "password": password, "note": f"card {card}"}
    spans = [
        trace.step("pay", 1, attributes=contents, arguments=arguments),
        trace.step("n", 2, attributes={"n": int(card)}),
    ]
    request = request_of([*spans, trace.workflow()])
    span = request.resource_spans[0].scope_spans[0].spans[0]
    span.status.message = f"refused {key}"
    span.events.add(name="exception").attributes.add(key="exception.message").value.string_value = f"card {card}"
    server.post(request).raise_for_status()
    server.run(trace.run_id)

    stored = server.http.get("/api/bulk/spans", params={"workflow": trace.workflow_name}).content

    assert b"ORD-2027-000123" in stored
    assert key.encode() not in stored and password.encode() not in stored
    # What is left is the run's id, which merely looks like a card number.
    assert stored.count(card.encode()) == 3
    numbers = [item.value.int_value for each in spans_in(stored[4:]) for item in each.attributes]
    assert int(card) not in numbers


def spans_in(body):
    request = ExportTraceServiceRequest.FromString(body)
    return [span for group in request.resource_spans for scope in group.scope_spans for span in scope.spans]


def test_bombs_are_refused_within_bounded_memory(tmp_path):
    nested = b""
    for _ in range(500):
        nested = text_field(5, text_field(1, nested))
    deep = text_field(1, text_field(2, text_field(2, text_field(9, text_field(2, nested)))))
    zeros = gzip.compress(bytes(64 * MIB), 1)
    tiny_spans = text_field(1, text_field(2, b"\x12\x00" * (30 * MIB)))
    tiny_json = b'{"resourceSpans":[{"scopeSpans":[{"spans":[' + b"{}," * (20 * MIB) + b"{}]}]}]}"
    with Server(tmp_path) as server:
        assert server.post(zeros * 30, content_encoding="gzip").status_code == 413
        assert server.post(zstd.compress(bytes(500 * MIB)), content_encoding="zstd").status_code == 413
        assert server.post(gzip.compress(tiny_spans, 1), content_encoding="gzip").status_code == 413
        as_json = {"content_type": "application/json", "content_encoding": "gzip"}
        assert server.post(gzip.compress(tiny_json, 1), **as_json).status_code == 413
        assert server.post(deep).status_code == 400
        assert server.post(b"[" * 100_000, content_type="application/json").status_code == 400
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=10)
        announced = {"Content-Length": str(65 * MIB), "Content-Type": "application/x-protobuf"}
        connection.request("POST", "/v1/traces", headers=announced)
        assert connection.getresponse().status == 413
        connection.close()

        assert server.post(payment()[1]).status_code == 200
        status = Path(f"/proc/{server.process.pid}/status")
        if status.exists():
            assert int(status.read_text().partition("VmHWM:")[2].split()[0]) < 1000 * 1024


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_disk_that_takes_no_more_gives_503_and_then_recovers(tmp_path):
    run_id, request = payment()
    with Server(tmp_path, "--grace", 0) as server:
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
        refused = server.post(request)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert server.http.get("/healthz").status_code == 503
        with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as refusal:
            TraceServiceStub(channel).Export(request)
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)

        eventually(lambda: server.http.get("/healthz").status_code == 200)
        assert server.post(request).status_code == 200
        assert server.run(run_id)["spans"] == 4


def test_what_a_crash_left_in_the_journal_is_there_for_the_next_reader(tmp_path):
    run_id, request = payment()
    server = Server(tmp_path).start()
    server.post(request).raise_for_status()
    server.kill()
    (server.data / "journal" / "00000000000000000001.otlp_torn").write_bytes(b"\x01\x02\x03\x04\0\0\0\x09half")

    (run,) = cli_json("runs", "--data", server.data)["runs"]

    assert (run["id"], run["spans"]) == (run_id, 4)
    assert list((server.data / "journal").iterdir()) == []


def test_an_acknowledged_request_whose_insert_fails_is_tried_again(store, tmp_path):
    store.journal = tmp_path / "journal"
    with closing(Collector(store)) as collector:
        store.execute("RENAME TABLE spans TO away")
        collector.receive(payment()[1]).stored.result()
        collector.writer.flush()
        assert isinstance(collector.receive(payment()[1]).stored.exception(), StoreUnavailable)
        store.execute("RENAME TABLE away TO spans")

        collector.journal.retry()

    assert (store.value("SELECT count() FROM spans"), list(store.journal.iterdir())) == (4, [])


def test_twenty_kills_under_load_lose_no_acknowledged_span_and_count_none_twice(tmp_path):
    (tmp_path / "payment.yaml").write_text(PAYMENT_TEMPLATE)
    server = Server(tmp_path, "--templates", tmp_path, "--grace", 0, "--idle", 600)
    acknowledged, in_doubt = [], []

    def send_until_refused(killed):
        with httpx.Client(
            base_url=server.url, headers={"content-type": "application/x-protobuf"}, timeout=60
        ) as client:
            for _ in range(500):
                runs = [Trace(uuid4().hex).payment(skip_risk=number == 0) for number in range(10)]
                body = request_of(span for run in runs for span in run).SerializeToString()
                try:
                    client.post("/v1/traces", content=body).raise_for_status()
                except httpx.TransportError:
                    assert killed.is_set()
                    in_doubt.append(body)
                    return
                acknowledged.append(body)

    for round_number in range(20):
        server.start()
        killed, goal = threading.Event(), len(acknowledged) + 5 + round_number * 7 % 40
        with ThreadPoolExecutor(4) as pool:
            senders = [pool.submit(send_until_refused, killed) for _ in range(4)]
            try:
                eventually(lambda goal=goal: len(acknowledged) >= goal, every=0.005)
            finally:
                killed.set()
                server.kill()
        assert [sender.result() for sender in senders] == [None] * 4

    with server:
        # Only what was never acknowledged is sent again, as a sender would.
        for body in in_doubt:
            server.post(body).raise_for_status()
        requests = len(acknowledged) + len(in_doubt)
        assert server.get("/api/status")["spans"] == 39 * requests
        eventually(lambda: server.get("/api/status")["runs_scored"] == 10 * requests)
        assert server.get("/api/totals")["overall"]["verdicts"] == {
            "pass": 9 * requests,
            "fail": requests,
            "unknown": 0,
        }
        assert server.stop(signal.SIGINT) == 0
    assert cli_json("runs", "--data", server.data, "--latest", 1)["summary"]["runs"] == 1
