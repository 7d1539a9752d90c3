import copy

from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

text = st.text(max_size=8)


def _pairs(values):
    return st.lists(st.fixed_dictionaries({"key": text, "value": values}), max_size=2)


def _one(key, values):
    return values.map(lambda value: {key: value})


_values = st.recursive(
    _one("string_value", text)
    | _one("int_value", st.integers(-(2**63), 2**63 - 1))
    | _one("double_value", st.floats(allow_nan=False))
    | _one("bool_value", st.booleans())
    | _one("bytes_value", st.binary(max_size=5)),
    lambda inner: (
        _one("array_value", _one("values", st.lists(inner, max_size=2)))
        | _one("kvlist_value", _one("values", _pairs(inner)))
    ),
    max_leaves=3,
)
_context = {"trace_id": st.binary(min_size=16, max_size=16), "span_id": st.binary(min_size=8, max_size=8)}
_time = st.integers(0, 2**64 - 1)
_spans = st.fixed_dictionaries(
    {**_context, "name": text, "start_time_unix_nano": _time, "attributes": _pairs(_values)},
    optional={
        "parent_span_id": _context["span_id"],
        "kind": st.integers(0, 5),
        "flags": st.integers(0, 2**32 - 1),
        "status": st.fixed_dictionaries({"code": st.integers(1, 2), "message": text}),
        "events": st.lists(
            st.fixed_dictionaries({"name": text, "time_unix_nano": _time, "attributes": _pairs(_values)}), max_size=1
        ),
        "links": st.lists(st.fixed_dictionaries({**_context, "trace_state": text}), max_size=1),
    },
)
_RESOURCE = {"attributes": [{"key": "service.name", "value": {"string_value": "shop"}}]}
requests = st.lists(_spans, min_size=1, max_size=3).map(
    lambda spans: ExportTraceServiceRequest(
        resource_spans=[{"resource": _RESOURCE, "scope_spans": [{"scope": {"name": "s"}, "spans": spans}]}]
    )
)
WRONG_VALUES = [None, True, -1, 1.5, 10**30, float("nan"), "", "x", "\ud83d", [], [1], [[]], {}, {"a": 1}, [{}]]


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def replaced(document, path, value):
    inside = document = copy.deepcopy(document)
    for key in path[:-1]:
        inside = inside[key]
    inside[path[-1]] = value
    return document


def damaged(document):
    """The document with one value anywhere in it replaced by a wrong one."""
    return st.builds(
        replaced, st.just(document), st.sampled_from(list(places(document))), st.sampled_from(WRONG_VALUES)
    )
