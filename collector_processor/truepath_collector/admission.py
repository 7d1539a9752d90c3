"""Checks and masks an OTLP request, and frames it for ClickHouse to decode."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import orjson
import re2
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

from truepath import wire
from truepath.masking import Masker
from truepath_collector import probe
from truepath_collector.conventions import Convention
from truepath_collector.errors import BadRequest, TooLarge
from truepath_collector.protobuf import plain, text_field
from truepath_collector.store.extras import dump_extras, dump_origin

# Parsed, a request of nothing but tiny messages takes 70 times its size. Each has a length byte below 32.
MAX_SMALL_FIELDS = 10_000_000
_LARGE_BYTES = bytes(range(32, 256))
_SPANS_A_SEARCH = 16
_HOST_KEYS = ("host.id", "host.name", "k8s.node.name")
BAD_IDS = "a span needs a 16-byte trace id and an 8-byte span id, neither all zeros, and an 8-byte parent id or none"


@dataclass(slots=True)
class Admitted:
    """A request that is ready to store: one `Group` message (see `store.decoding`) for each of its scopes."""

    groups: list[bytes] = field(default_factory=list)
    spans: int = 0
    rejected: int = 0

    @property
    def size(self) -> int:
        return sum(map(len, self.groups))


def parse_protobuf(body: bytes) -> ExportTraceServiceRequest:
    if len(body) > MAX_SMALL_FIELDS and len(body.translate(None, _LARGE_BYTES)) > MAX_SMALL_FIELDS:
        raise TooLarge(f"the request has more than {MAX_SMALL_FIELDS:,} fields; send fewer spans in each")
    try:
        return ExportTraceServiceRequest.FromString(body)
    except DecodeError as error:
        raise BadRequest(f"the body is not an OTLP trace request in protobuf ({error})") from None


class Admission:
    def __init__(self, conventions: Sequence[Convention], masker: Masker) -> None:
        self._masker = masker
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        options.never_capture = True
        options.max_mem = 64 << 20
        self._hints = re2.Set.SearchSet(options)
        self._hints.Add(masker.hint.encode())
        self._hints.Compile()
        # An id that happened to look like a card number would be masked, and so join unrelated runs.
        self._id_keys = {
            key for each in conventions for key in (*each.run_id, *each.root_conversation, *each.conversation)
        } | {wire.TASK_ID, wire.PARTS}
        self._content_events = {
            name: (tag, key)
            for each in conventions
            for tag, events in ((101, each.argument_events), (102, each.result_events))
            for name, key in events.items()
        }
        self._describe = lru_cache(maxsize=256)(self._describe_origin)

    def admit(self, request: ExportTraceServiceRequest) -> Admitted:
        """Takes `request` over, and changes it."""
        # A sender's own fields must not pass for the ones that are added here.
        request.DiscardUnknownFields()
        admitted = Admitted()
        for resource in request.resource_spans:
            for scope in resource.scope_spans:
                sent, encoded = len(scope.spans), scope.SerializeToString()
                changed = bool(self._hints.Match(encoded)) and self._mask_suspects(scope.spans)
                if not probe.scope_is_simple(encoded, sent):
                    changed = True
                    self._prepare_each(scope)
                encoded = scope.SerializeToString() if changed else encoded
                admitted.spans += len(scope.spans)
                admitted.rejected += sent - len(scope.spans)
                if scope.spans:
                    origin = ResourceSpans(resource=resource.resource, schema_url=resource.schema_url)
                    origin.scope_spans.add(scope=scope.scope, schema_url=scope.schema_url)
                    admitted.groups.append(encoded + self._describe(origin.SerializeToString()))
        return admitted

    def _mask_suspects(self, spans: Sequence[Span]) -> bool:
        """Returns whether anything changed. Most suspects are innocent: a hexadecimal id can look like a card."""
        changed = False
        for start in range(0, len(spans), _SPANS_A_SEARCH):
            some = spans[start : start + _SPANS_A_SEARCH]
            encoded = [span.SerializeToString() for span in some]
            if self._hints.Match(b"\0".join(encoded)):
                for span, before in zip(some, encoded, strict=True):
                    if self._hints.Match(before):
                        self._mask_span(span)
                        changed |= span.SerializeToString() != before
        return changed

    def _prepare_each(self, scope: ScopeSpans) -> None:
        spans = [span for span in scope.spans if _has_ids(span)]
        for span in spans:
            if not probe.span_is_simple(span.SerializeToString()):
                self._flatten(span)
        if len(spans) < len(scope.spans):
            kept = ScopeSpans(spans=spans)
            del scope.spans[:]
            scope.MergeFrom(kept)

    def _describe_origin(self, encoded: bytes) -> bytes:
        origin = ResourceSpans.FromString(encoded)
        scope = origin.scope_spans[0].scope
        self._mask_attributes((*origin.resource.attributes, *scope.attributes))
        named = {item.key: str(plain(item.value)) for item in origin.resource.attributes}
        host = next((named[key] for key in _HOST_KEYS if key in named), "")
        texts = (dump_origin(origin), named.get("service.name", ""), named.get("service.version", ""), host, scope.name)
        return b"".join(text_field(tag, text.encode()) for tag, text in enumerate(texts, start=100))

    def _mask_span(self, span: Span) -> None:
        span.name = self._masker.mask(span.name)
        span.trace_state = self._masker.mask(span.trace_state)
        if span.status.message:
            span.status.message = self._masker.mask(span.status.message)
        self._mask_attributes(span.attributes)
        for event in span.events:
            event.name = self._masker.mask(event.name)
            self._mask_attributes(event.attributes)
        for link in span.links:
            self._mask_attributes(link.attributes)

    def _mask_attributes(self, attributes: Iterable[KeyValue]) -> None:
        for item in attributes:
            if item.key in self._id_keys:
                continue
            if self._masker.is_secret_field(item.key) and not item.value.HasField("bool_value"):
                item.value.string_value = wire.MASKED
            else:
                self._mask_value(item.value)

    def _mask_value(self, value: AnyValue) -> None:
        match value.WhichOneof("value"):
            case "array_value":
                for item in value.array_value.values:
                    self._mask_value(item)
            case "kvlist_value":
                self._mask_attributes(value.kvlist_value.values)
            case "bytes_value" if self._hints.Match(value.bytes_value):
                value.bytes_value = self._masker.mask(value.bytes_value.decode("latin-1")).encode("latin-1", "replace")
            case "string_value" if self._hints.Match(value.string_value.encode()):
                value.string_value = self._masker.mask(value.string_value)
            case "int_value" if value.int_value > 10**13 and wire.MASKED in self._masker.mask(str(value.int_value)):
                value.string_value = wire.MASKED

    def _flatten(self, span: Span) -> None:
        """Rewrites as JSON text the parts that ClickHouse's decoder would lose."""
        for item in span.attributes:
            value = item.value
            kind = value.WhichOneof("value")
            if kind == "string_value" or item.key in self._id_keys:
                continue
            # The hint cannot see a card number that was sent as an integer.
            self._mask_value(value)
            if kind == "bytes_value":
                value.ParseFromString(text_field(100, b"x" + plain(value).encode()))
            elif kind in ("array_value", "kvlist_value"):
                value.ParseFromString(text_field(100, b"j" + orjson.dumps(plain(value))))
        for event in span.events:
            self._mask_attributes(item for item in event.attributes if not item.value.HasField("string_value"))
            tag, key = self._content_events.get(event.name, (0, None))
            for content in (plain(item.value) for item in event.attributes if item.key == key):
                text = content.encode() if isinstance(content, str) else orjson.dumps(content)
                span.MergeFromString(text_field(tag, text))
        span.MergeFromString(text_field(100, dump_extras(span)))
        del span.events[:], span.links[:]


def _has_ids(span: Span) -> bool:
    lengths_fit = len(span.trace_id) == 16 and len(span.span_id) == 8 and len(span.parent_span_id) in (0, 8)
    return lengths_fit and any(span.trace_id) and any(span.span_id)
