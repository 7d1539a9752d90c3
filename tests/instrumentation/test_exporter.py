"""Where spans are sent, and what is made of the collector's answers."""

import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf.any_pb2 import Any
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import truepath
from tests.instrumentation.support import Sink, adds_up, execute, pay, spooled, warnings
from tests.support import eventually
from truepath.testing import decode


def test_spans_are_sent_without_a_flush_and_leave_nothing_behind(sink, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "intake")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "host.name=pod-1,team=a%20b")
    monkeypatch.setenv("TRUEPATH_TOKEN", "t0ken\n")
    truepath.configure(sink.url + "/", headers={"X-Tenant": "a"}, version="2.1")
    pay()
    eventually(lambda: adds_up(sink.spans) and not spooled(tmp_path))
    path, headers = sink.attempts[0]
    assert (path, headers["authorization"], headers["x-tenant"]) == ("/v1/traces", "Bearer t0ken", "a")
    resource = {"service.name": "intake", "host.name": "pod-1", "team": "a b", "service.version": "2.1"}
    assert sink.spans[0].resource == resource | {"truepath.format": 1}


def test_the_vendor_s_variables_are_used_only_when_asked_for(sink, monkeypatch):
    with Sink() as vendor:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", vendor.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor-key=k")
        monkeypatch.setenv("http_proxy", vendor.url)
        for options in ({}, {"use_otel_env": True}):
            truepath.configure(sink.url, **options)
            pay()
            assert truepath.flush()
        assert not vendor.attempts and not any("x-vendor-key" in headers for _, headers in sink.attempts)

        truepath.configure(use_otel_env=True)
        pay()
        assert truepath.flush() and vendor.attempts[0][1]["x-vendor-key"] == "k"


def test_the_vendor_s_endpoint_is_not_the_default(monkeypatch):
    from truepath._settings import load

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "https://vendor.example")
    assert (load({}).endpoint, load({"protocol": "grpc"}).endpoint) == (
        "http://localhost:4318",
        "http://localhost:4317",
    )


def test_a_redirect_is_not_followed(sink):
    with Sink() as elsewhere:
        sink.answer = lambda body: (307, {"location": elsewhere.url + "/v1/traces"})
        truepath.configure(sink.url)
        pay()
        truepath.flush()
        assert not elsewhere.attempts and truepath.dropped() == {"refused": 2}


def test_disabling_the_sdk_sends_and_writes_nothing(sink, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    truepath.configure(sink.url)
    assert pay() == "paid" and truepath.flush()
    assert not sink.attempts and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"endpoint": "collector.example:4318"}, "must be a URL"),
        ({"endpoint": "http://collector.example:port"}, "must be a URL"),
        ({"endpoint": "http://a:hunter2@collector.example"}, "must not hold a password"),
        ({"protocol": "udp"}, "protocol"),
        ({"sample_rate": 10}, "from 0 to 1"),
        ({"token": "a\r\nhunter2: c"}, "printable"),
        ({"mask_fields": "ssn"}, "must be a list"),
        ({"mask_patterns": ["("]}, "not a regular expression"),
        ({"ca_file": "/no/such/file"}, "ca_file"),
    ],
)
def test_a_bad_setting_is_refused_at_once(sink, options, complaint):
    with pytest.raises(ValueError, match=complaint) as caught:
        truepath.configure(**{"endpoint": sink.url} | options)
    assert "hunter2" not in str(caught.value)


def test_a_bad_variable_without_configure_is_said_and_harms_nothing(sink, tmp_path):
    code = "print(truepath.step('a')(lambda: 7)(), truepath.step('b')(lambda: 8)())"
    output, errors = execute(code, sink.url, tmp_path, TRUEPATH_SAMPLE_RATE="half")
    assert output == "7 8\n" and errors.count("TRUEPATH_SAMPLE_RATE") == 1 and not sink.attempts


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_busy_collector_is_tried_again(sink, status):
    sink.answer = lambda body: (status if len(sink.attempts) < 2 else 200, {})
    truepath.configure(sink.url)
    pay()
    assert truepath.flush(30) and adds_up(sink.spans) and not truepath.dropped()


def test_retry_after_is_obeyed_even_by_flush(sink):
    times = []
    sink.answer = lambda body: (
        times.append(time.monotonic()) or ((429, {"retry-after": "1"}) if len(times) < 2 else (200, {}))
    )
    truepath.configure(sink.url)
    pay()
    assert not truepath.flush(0.2) and truepath.flush(30)
    assert len(times) == 2 and times[1] - times[0] >= 1


@pytest.mark.parametrize("status", [400, 404, 500])
def test_a_refusal_is_counted_and_said_once(sink, tmp_path, caplog, status):
    sink.answer = lambda body: (status, {})
    truepath.configure(sink.url)
    for _ in range(2):
        pay()
        truepath.flush()
    assert truepath.dropped() == {"refused": 4} and not spooled(tmp_path)
    assert [f"HTTP {status}" in warning for warning in warnings(caplog)] == [True]


def test_a_partial_success_is_counted_and_not_repeated(sink):
    content = ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()
    sink.answer = lambda body: (200, {}, content)
    truepath.configure(sink.url)
    pay()
    truepath.flush()
    assert truepath.dropped() == {"refused": 1} and len(sink.spans) == 2


def test_spans_refused_for_their_token_are_sent_once_it_is_right(sink, caplog):
    sink.answer = lambda body: (200 if sink.request.headers["authorization"] == "Bearer right" else 401, {})
    truepath.configure(sink.url, token="wrong")
    pay()
    assert not truepath.flush() and "check the token" in caplog.text
    truepath.configure(sink.url, token="right")
    assert truepath.flush() and adds_up(sink.spans)


def test_one_huge_value_costs_no_other_span(sink):
    sink.answer = lambda body: (413 if len(body) > 20_000 else 200, {})
    truepath.configure(sink.url)
    with truepath.run("payment"):
        for number in range(101):
            truepath.step("upload")(lambda blob: None)("QUJD" * 2_000_000 if number == 50 else "")
    truepath.flush(30)
    assert len(sink.spans) == 101 and truepath.dropped() == {"refused": 1}


def test_a_collector_that_never_answers_holds_up_neither_steps_nor_exit(sink, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        code = """
            for _ in range(500):
                with truepath.run("payment"):
                    pass
            print(truepath.flush(0.1))
        """
        output, errors = execute(code, f"http://127.0.0.1:{mute.getsockname()[1]}", tmp_path)
    assert output == "False\n" and "sent later" in errors
    assert sum(len(decode(path.read_bytes())) for path in spooled(tmp_path)) == 500


def test_grpc_retries_as_told_and_sends_the_token():
    received, calls = [], []

    def export(body, context):
        calls.append((time.monotonic(), dict(context.invocation_metadata())["authorization"]))
        if len(calls) == 1:
            detail = Any()
            detail.Pack(RetryInfo(retry_delay={"nanos": 300_000_000}))
            context.set_trailing_metadata([("grpc-status-details-bin", Status(details=[detail]).SerializeToString())])
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "busy")
        received.extend(decode(body))
        return b""

    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    service = grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", methods)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        truepath.configure(f"http://127.0.0.1:{port}", protocol="grpc", token="t")
        pay()
        assert truepath.flush(30) and adds_up(received)
    finally:
        server.stop(0)
    assert calls[1][0] - calls[0][0] >= 0.3 and calls[1][1] == "Bearer t"


def test_https_checks_the_certificate(tmp_path, program):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = ["req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=sink"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([program("openssl"), *make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    sink = Sink()
    sink.server.socket = context.wrap_socket(sink.server.socket, server_side=True)
    with sink:
        truepath.configure(url := sink.url.replace("http", "https"))
        pay()
        assert not truepath.flush() and not sink.attempts
        truepath.configure(url, ca_file=certificate)
        assert truepath.flush() and adds_up(sink.spans)
