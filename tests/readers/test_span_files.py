import gzip
import io
import json
import tracemalloc
from contextlib import suppress
from unittest import mock

import pytest
from google.protobuf import proto
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from tests.readers.building import attributes, benchmark_run, read_spans, save, spans_in
from tests.readers.strategies import damaged, requests
from truepath_collector import readers
from truepath_collector.compression import zstd
from truepath_collector.errors import InputError
from truepath_collector.otlp_json import dump_request
from truepath_collector.readers import batching, json_stream

SPAN = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "debit"}
REQUEST = {"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]}
LINE = json.dumps(REQUEST) + "\n"
JAEGER_SPAN = {
    "traceID": "abc",
    "spanID": "2",
    "operationName": "debit",
    "startTime": 5,
    "duration": 2,
    "processID": "p1",
    "references": [
        {"refType": "FOLLOWS_FROM", "traceID": "abc", "spanID": "9"},
        {"refType": "CHILD_OF", "traceID": "abc", "spanID": "1"},
    ],
    "tags": [{"key": "error", "type": "bool", "value": True}, {"key": "n", "type": "int64", "value": "7"}],
    "logs": [{"timestamp": 6, "fields": [{"key": "event", "type": "string", "value": "exception"}]}],
}
JAEGER = {"data": [{"traceID": "abc", "spans": [JAEGER_SPAN], "processes": {"p1": {"serviceName": "shop"}}}]}


def framed(bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


def delimited(sent):
    stream = io.BytesIO()
    for request in sent:
        proto.serialize_length_prefixed(request, stream)
    return stream.getvalue()


def documents(sent):
    return [json.loads(dump_request(request)) for request in sent]


WRITERS = {
    "lines": lambda sent: b"\n" + b"\r\n\r\n".join(map(dump_request, sent)),
    "array": lambda sent: json.dumps(documents(sent), indent=1).encode("utf-8-sig"),
    "one request": lambda sent: json.dumps(
        {"resourceSpans": [d["resourceSpans"][0] for d in documents(sent)]}
    ).encode(),
    "envelopes": lambda sent: "".join(json.dumps({"at": 1, "data": d}, indent=2) for d in documents(sent)).encode(),
    "protobuf": lambda sent: b"".join(request.SerializeToString() for request in sent),
    "framed": lambda sent: framed(request.SerializeToString() for request in sent),
    "framed zstd json": lambda sent: framed(zstd.compress(dump_request(request)) for request in sent),
    "delimited": delimited,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@settings(max_examples=25)
@given(
    st.lists(requests, min_size=1, max_size=2),
    st.sampled_from([bytes, gzip.compress, zstd.compress]),
    st.integers(1, 400),
)
def test_every_container_gives_the_same_spans_wherever_the_buffers_end(folder, sent, pack, size):
    with mock.patch.object(json_stream, "WINDOW", size), mock.patch.object(batching, "BATCH_BYTES", size):
        for name, write in WRITERS.items():
            got = list(readers.read([save(folder, pack(write(sent)))]))
            assert spans_in(got) == spans_in(sent), name
            assert all(g.resource.attributes and g.scope_spans[0].scope.name for r in got for g in r.resource_spans)


@pytest.mark.parametrize("one_request", [False, True])
def test_a_huge_document_streams_in_small_requests_with_progress(tmp_path, one_request):
    span = {**SPAN, "name": "x" * 20_000}
    whole = {"resourceSpans": [{"scopeSpans": [{"spans": [span] * (2500 if one_request else 1)}]}]}
    path, seen = save(tmp_path, whole if one_request else [whole] * 2500), []
    tracemalloc.start()
    sizes = [(request.ByteSize(), len(spans_in([request]))) for request in readers.read([path], progress=seen.append)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(count for _, count in sizes) == 2500
    assert max(sizes)[0] < 4 * 2**20
    assert peak < path.stat().st_size / 2
    assert (seen == sorted(seen), seen[-1]) == (True, readers.total_bytes([path]))


def test_jaeger(tmp_path):
    [request] = readers.read([save(tmp_path, JAEGER)])
    [span] = spans_in([request])
    assert attributes(request.resource_spans[0].resource) == {"service.name": "shop"}
    assert (span.trace_id.hex(), span.parent_span_id[-1], span.links[0].span_id[-1]) == ("abc".zfill(32), 1, 9)
    assert (span.start_time_unix_nano, span.end_time_unix_nano, span.status.code) == (5000, 7000, 2)
    assert (attributes(span), span.events[0].name) == ({"n": 7}, "exception")


def printed():
    out, provider = io.StringIO(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("pay"):
        with suppress(KeyError), tracer.start_as_current_span("debit", attributes={"tags": ["a", "b"]}):
            raise KeyError
        out.write('{\n  "the program": "says"\n}\nno line end')
    return out.getvalue()


def test_the_sdks_console_output_among_the_programs_own(tmp_path):
    debit, pay = read_spans(save(tmp_path, "[INFO] starting\n" + printed()))
    assert (debit.parent_span_id, debit.status.code, debit.events[0].name) == (pay.span_id, 2, "exception")
    assert attributes(debit) == {"tags": ["a", "b"]}
    assert pay.start_time_unix_nano <= debit.start_time_unix_nano <= pay.end_time_unix_nano


def test_a_folder_passes_over_other_files_but_not_damaged_ones(tmp_path, caplog):
    (tmp_path / "deep").mkdir()
    save(tmp_path / "deep", '{"resourceLogs": []}\n' + LINE)
    for name, content in {"README": "Hello, world", "settings.json": '{"a": 1}', ".hidden": "{", "empty": ""}.items():
        save(tmp_path, content, name)
    assert len(read_spans(tmp_path)) == 1
    assert "README, empty, settings.json" in caplog.text
    save(tmp_path, LINE[:-9], "cut.json")
    with pytest.raises(InputError, match=r"cut\.json:1: .*cut short"):
        read_spans(tmp_path)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (" \n", None, "empty"),
        ("[]", None, "no spans"),
        ({"resourceSpans": []}, None, "no spans"),
        (LINE * 2 + '{"a": oops}\n' + LINE, 3, "not valid JSON"),
        (LINE + '{"a": 1}\n' + LINE, 2, "not like the others"),
        (LINE + LINE.replace("cd", "zz"), 2, "'debit' has a missing or unreadable id"),
        ("[" * 100_000, 1, "nested"),
        (gzip.compress(LINE.encode())[:-9], None, "cut short"),
        (LINE.encode("utf-16"), None, "UTF-8"),
        (b"run,step,time\n1,caf\xe9,5\n", None, "UTF-8"),
        (b"\x0a\x20\x12\x01", None, "cut short"),
        (printed()[:200], 1, "cut short"),
    ],
    ids=range(12),
)
def test_each_failure_has_its_place_and_cause(tmp_path, content, line, cause):
    with pytest.raises(InputError) as raised:
        read_spans(save(tmp_path, content))
    assert (raised.value.line, cause in raised.value.cause) == (line, True), raised.value


def test_a_missing_file_and_an_empty_folder(tmp_path):
    for path, cause in ((tmp_path / "gone", "No such file"), (tmp_path, "no trace files")):
        with pytest.raises(InputError, match=cause):
            read_spans(path)


SAMPLES = [
    REQUEST,
    JAEGER,
    [benchmark_run("debit")],
    json.JSONDecoder().raw_decode(printed())[0],
    [{"run": 1, "step": "a", "time": "2024-01-02T03:04:05Z", "end": 5, "outcome": True, "arguments": {"a": 1}}],
    {"messages": [{"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "b", "input": {}}]}]},
]


@settings(max_examples=400)
@given(st.one_of(map(damaged, SAMPLES)), st.none() | st.integers(0, 300))
def test_any_damage_gives_spans_or_an_input_error(folder, document, cut):
    with suppress(InputError):
        assert read_spans(save(folder, json.dumps(document)[:cut]))
