import gzip
import json
import tracemalloc
import zlib
from contextlib import suppress

import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.readers.building import attributes, spans_in
from tests.readers.strategies import damaged, requests
from truepath_collector.compression import UnsupportedEncoding, decompress, zstd
from truepath_collector.errors import BadRequest, TooLarge
from truepath_collector.otlp_json import dump_request, parse_request

PACKERS = {"gzip": gzip.compress, "zstd": zstd.compress, "deflate": zlib.compress}
IDS = {"traceId": "AB" * 16, "spanId": "cd" * 8}


def body(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def valued(value):
    return body({**IDS, "attributes": [{"key": "k", "value": value}]})


@pytest.mark.parametrize("encoding", PACKERS)
@given(members=st.lists(st.binary(), min_size=1, max_size=4))
def test_every_member_is_read_up_to_exactly_the_limit(encoding, members):
    packed, whole = b"".join(map(PACKERS[encoding], members)), b"".join(members)
    assert decompress(packed, encoding.upper(), len(whole)) == whole
    with pytest.raises(BadRequest, match=encoding):
        decompress(packed[:-1], encoding)
    if whole:
        with pytest.raises(TooLarge):
            decompress(packed, encoding, len(whole) - 1)


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_bomb_is_refused_in_little_memory(encoding):
    bomb = PACKERS[encoding](bytes(2**24)) * 200
    tracemalloc.start()
    with pytest.raises(TooLarge):
        decompress(bomb, encoding, 2**20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2**20


def test_bare_deflate_and_other_encodings():
    assert decompress(zlib.compress(b"spans", wbits=-15), "deflate") == decompress(b"spans", "") == b"spans"
    with pytest.raises(UnsupportedEncoding, match="br"):
        decompress(b"x", "br")
    with pytest.raises(BadRequest, match="members"):
        decompress(gzip.compress(b"") * 20_000, "gzip")


@given(requests, st.booleans(), st.booleans())
def test_our_json_and_protobufs_own_both_read_back(request, snake_case, numbers):
    assert parse_request(dump_request(request)) == request
    stock = json_format.MessageToJson(request, preserving_proto_field_name=snake_case, use_integers_for_enums=numbers)
    assert parse_request(stock.encode()) == request


def test_the_specifications_spelling_is_written():
    request = parse_request(body({**IDS, "kind": "SPAN_KIND_CLIENT", "startTimeUnixNano": 5, "endTimeUnixNano": "6e0"}))
    [span] = json.loads(dump_request(request))["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert span == {
        "traceId": "ab" * 16,
        "spanId": "cd" * 8,
        "kind": 3,
        "startTimeUnixNano": "5",
        "endTimeUnixNano": "6",
    }


def test_older_names_and_unknown_fields():
    scoped = {"instrumentationLibrary": {"name": "old"}, "spans": [{**IDS, "new": [1], "status": None}]}
    request = parse_request(json.dumps({"resourceSpans": [{"instrumentationLibrarySpans": [scoped]}], "x": 1}).encode())
    assert (request.resource_spans[0].scope_spans[0].scope.name, len(spans_in([request]))) == ("old", 1)


@pytest.mark.parametrize("bad", ["z" * 32, "ab" * 8, 5, ["a"] * 32, "é"])
def test_an_unreadable_id_spoils_only_its_span(bad):
    spans = spans_in([parse_request(body({**IDS, "traceId": bad}, IDS))])
    assert [len(span.trace_id) == 16 for span in spans] == [False, True]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"intValue": "25"}, 25),
        ({"intValue": 1e21}, 1e21),
        ({"intValue": {"low": -1, "high": 0}}, 2**32 - 1),
        ({"stringValue": "cut \ud83d"}, "cut ?"),
        ({"boolValue": False}, False),
    ],
)
def test_values_as_real_senders_write_them(value, expected):
    assert attributes(spans_in([parse_request(valued(value))])[0]) == {"k": expected}


def test_whatever_nesting_is_accepted_protobuf_can_parse():
    value = {"intValue": 1}
    for _ in range(30):
        value = {"kvlistValue": {"values": [{"key": "k", "value": value}]}}
    request = parse_request(body({**IDS, "events": [{"attributes": [{"key": "k", "value": value}]}]}))
    assert ExportTraceServiceRequest.FromString(request.SerializeToString()) == request
    with pytest.raises(BadRequest, match="nested"):
        parse_request(valued({"arrayValue": {"values": [value]}}))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "resourceSpans"),
        (b"[" * 200_000, "nested"),
        (b"[" + b"{}," * 5_000_000, "JSON values"),
        (body(IDS, {"startTimeUnixNano": "noon"}), r"spans\[1\].*'noon'"),
        (body("span"), "expected an object"),
    ],
    ids=range(6),
)
def test_a_bad_request_names_its_cause(text, cause):
    with pytest.raises(BadRequest, match=cause):
        parse_request(text)


@given(st.data(), requests)
def test_damage_gives_a_request_or_a_refusal(data, request):
    document = data.draw(damaged(json.loads(dump_request(request))))
    with suppress(BadRequest):
        assert isinstance(parse_request(json.dumps(document).encode()), ExportTraceServiceRequest)
