"""Lets ClickHouse decode OTLP: a table that takes protobuf, and a view that applies the conventions to it."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from truepath import wire
from truepath_collector.conventions import GRAPH_NODE, NOT_ERRORS, Convention
from truepath_collector.store.database import Database
from truepath_collector.store.sql import literal

# OTLP's ScopeSpans without recursion. Fields from 100 up are added by `admission` and `writer`.
PROTO = """
syntax = "proto2";
message Value {
  optional string s = 1; optional bool b = 2; optional int64 i = 3; optional double d = 4;
  optional string other = 100;
}
message Attribute { optional string key = 1; optional Value value = 2; }
message Status { optional string message = 2; optional int32 code = 3; }
message Span {
  optional bytes trace_id = 1; optional bytes span_id = 2; optional string trace_state = 3;
  optional bytes parent_id = 4; optional string name = 5; optional int32 kind = 6;
  optional fixed64 start_ns = 7; optional fixed64 end_ns = 8; repeated Attribute attributes = 9;
  optional Status status = 15; optional fixed32 flags = 16;
  optional string extras = 100; optional string arguments = 101; optional string result = 102;
}
message Group {
  repeated Span spans = 2;
  optional string origin = 100; optional string service = 101; optional string release = 102;
  optional string host = 103; optional string scope = 104;
  optional uint32 writer = 110; optional uint64 batch = 111; optional uint64 previous_batch = 112;
  optional uint64 batch_bytes = 113; optional bool imported = 114;
}
"""
INSERT_SETTINGS: Mapping[str, str | int] = {
    "format_schema_source": "string",
    "format_schema": PROTO,
    "format_schema_message_name": "Group",
    # A batch must become one part, so that it is stored whole or not at all.
    "max_insert_block_size": 1 << 30,
    "min_insert_block_size_rows": 1 << 30,
    "min_insert_block_size_bytes": 1 << 34,
    # The view is planned anew for each insert, and optimising its plan costs far more than it saves.
    "query_plan_enable_optimizations": 0,
}

_COLUMNS = """
    spans Array(Tuple(
        trace_id String, span_id String, trace_state String, parent_id String, name String, kind Int32,
        start_ns UInt64, end_ns UInt64,
        attributes Array(Tuple(key String, value Tuple(
            s Nullable(String), b Nullable(Bool), i Nullable(Int64), d Nullable(Float64), other String))),
        status Tuple(message String, code Int32), flags UInt32, extras String, arguments String, result String)),
    origin LowCardinality(String), service LowCardinality(String), release String, host LowCardinality(String),
    scope LowCardinality(String), writer UInt32, batch UInt64, previous_batch UInt64, batch_bytes UInt64,
    imported Bool
"""
_FACTS = (
    *("kind", "tool", "label", "agent", "arguments", "result", "error", "model", "input_tokens", "output_tokens"),
    *("workflow", "run_id", "root_conversation", "conversation", "task_id", "version", "outcome", "usage"),
    "graph_metadata",
)
_INPUT_TOKENS = r'(?:^|"(?:input|input_tokens|prompt_tokens)": ?)(\d+)'
_OUTPUT_TOKENS = r'(?:^|"(?:output|output_tokens|completion_tokens)": ?)(\d+)'
_NODE = r'(?s)^.(?:.*"langgraph_node": ?"([^"]*)")?.*'
_TRANSFER_TOOLS = "(?i)^(?:transfer|hand_?off|delegate)"
_CLOCK_FACTS = {"parts": wire.PARTS, "clock": wire.CLOCK, "count": wire.COUNT}


def install_decoder(database: Database, conventions: Sequence[Convention]) -> str:
    """Returns the table to insert into. It is named by its content, so collectors that differ can share a store."""
    view = _view(conventions)
    table = "otlp_" + hashlib.sha256((_COLUMNS + view).encode()).hexdigest()[:12]
    database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({_COLUMNS}) ENGINE = Null")
    source = f"{database.name}.{table}"
    database.execute(
        f"CREATE MATERIALIZED VIEW IF NOT EXISTS {table}_view TO spans AS {view.replace('@source', source, 1)}"
    )
    return table


def _lookup(value: str, table: Mapping[Any, str | int], default: str) -> str:
    return f"transform({value}, {literal(table)}, {literal(table.values())}, {default})"


def _any_of(patterns: Iterable[str]) -> str:
    return literal("|".join(f"(?:{pattern})" for pattern in patterns) or r"\b\B")


def _first_wins(tables: Iterable[Mapping[str, str]]) -> dict[str, str]:
    return {key: value for table in reversed(list(tables)) for key, value in table.items()}


def _view(conventions: Sequence[Convention]) -> str:
    # Each known key gets a code: its fact's number in the high byte, and its convention's position in the low one.
    # Sorted by code, a span's attributes answer every fact with one look-up, and the preferred key comes first.
    numbers = {fact: number for number, fact in enumerate((*_FACTS, *_CLOCK_FACTS), start=1)}
    codes = {key: numbers[fact] << 8 for fact, key in _CLOCK_FACTS.items()}
    sources: dict[int, str] = {}
    for fact in _FACTS:
        keys = [(key, each.name) for each in conventions for key in getattr(each, fact)]
        for position, (key, name) in enumerate(keys):
            code = codes.setdefault(key, numbers[fact] << 8 | position)
            if fact in ("arguments", "result"):
                sources.setdefault(code, name)
    facts = ", ".join(f"facts[{number}] AS f_{fact}" for fact, number in numbers.items())
    kinds = {value.lower(): kind for value, kind in _first_wins(each.kinds for each in conventions).items()}
    kinds |= {f'"{value}"': kind for value, kind in kinds.items()} | {"": ""}
    by_name = "".join(
        f"startsWith(s.name, {literal(start)}), {literal(kind)}, "
        for start, kind in _first_wins(each.span_names for each in conventions).items()
    )
    by_tool = _lookup("f_tool", _first_wins(each.tool_names for each in conventions), "'step'")
    failed_result = _any_of(pattern for each in conventions for pattern in each.failed_results)
    transfer_result = _any_of(pattern for each in conventions for pattern in each.transfer_results)
    pause = _any_of(re.escape(name) for each in conventions for name in each.pause_exceptions)
    node = literal(GRAPH_NODE + r"\1")
    first_content = f"arrayFirst(code -> code >= {numbers['arguments'] << 8}, codes)"
    return f"""
SELECT
    writer, batch, previous_batch, batch_bytes, imported, origin, service, host, scope,
    toFixedString(s.trace_id, 16) AS trace_id,
    cityHash64(if(id_rank = 3, run_id, lower(hex(s.trace_id)))) AS unit,
    byteSwap(reinterpretAsUInt64(s.span_id)) AS span_id,
    byteSwap(reinterpretAsUInt64(s.parent_id)) AS parent_id,
    s.start_ns AS start_ns, s.end_ns AS end_ns, s.name AS name, s.kind AS span_kind, s.flags AS flags,
    s.trace_state AS trace_state, s.status.code AS status_code, s.status.message AS status_message,
    s.extras AS extras, attributes, attribute_types, id_rank, run_id, kind, failed, convention,
    multiIf(f_tool != '', f_tool, f_label != '', f_label,
            kind IN ('other', 'handoff', 'reason') AND f_graph_metadata = '', '', s.name) AS label,
    multiIf(kind IN ('other', 'model'), '', f_arguments = '', s.arguments, f_arguments) AS arguments,
    multiIf(kind IN ('other', 'model'), '', f_result = '', s.result, f_result) AS result,
    if(kind IN ('workflow', 'agent') AND arguments != '', cityHash64(arguments), 0) AS input_hash,
    if(f_agent = '', replaceRegexpOne(f_graph_metadata, {literal(_NODE)}, {node}), f_agent) AS agent,
    if(match(s.extras, {pause}), {literal(wire.PAUSED)}, f_outcome) AS outcome,
    f_workflow AS workflow, f_task_id AS task_id, f_model AS model,
    if(f_version = '', release, f_version) AS version,
    toUInt32OrZero(extract(f_input_tokens || f_usage, {literal(_INPUT_TOKENS)})) AS input_tokens,
    toUInt32OrZero(extract(f_output_tokens || f_usage, {literal(_OUTPUT_TOKENS)})) AS output_tokens,
    arrayMap(part -> xxHash32(part), splitByChar(',', f_parts)) AS parts, f_clock AS clock,
    toUInt32OrZero(f_count) AS part_count,
    cityHash64(kind, label, agent, f_workflow, failed, outcome, f_model, f_clock, f_count, service, scope, id_rank,
               convention, length(parts), empty(arguments), empty(result),
               if(kind = 'transfer', concat(arguments, result), '')) AS form
FROM (
    SELECT
        *,
        multiIf(f_run_id != '', 3, f_root_conversation != '', 2, f_conversation != '') AS id_rank,
        multiIf(id_rank = 3, f_run_id, id_rank = 2, f_root_conversation, trimBoth(f_conversation, '"')) AS run_id,
        s.status.code = 2 OR lower(f_error) NOT IN {literal(NOT_ERRORS)} OR match(f_result, {failed_result}) AS failed,
        multiIf({by_name}match(f_result, {transfer_result}) AND match(f_tool, {literal(_TRANSFER_TOOLS)}), 'transfer',
                declared = 'step' OR f_tool != '' AND declared IN ('', 'agent'), {by_tool},
                declared != '', declared, f_model != '', 'model', 'other') AS kind
    FROM (
        SELECT
            *, {facts}, {_lookup("lower(f_kind)", kinds, "'other'")} AS declared,
            {_lookup(first_content, sources, "''")} AS convention
        FROM (
            WITH
                arrayMap(key -> {_lookup("key", codes, "0")}, s.attributes.key) AS unsorted,
                arrayMap(v -> coalesce(v.s, toString(v.i), toString(v.d), toString(v.b), substring(v.other, 2)),
                         s.attributes.value) AS texts
            SELECT
                * EXCEPT spans, s, arraySort(unsorted) AS codes,
                mapFromArrays(arrayMap(code -> toUInt8(bitShiftRight(code, 8)), codes),
                              arraySort((text, code) -> code, texts, unsorted)) AS facts,
                mapFromArrays(s.attributes.key, texts) AS attributes,
                arrayStringConcat(arrayMap(
                    v -> multiIf(v.s IS NOT NULL, 's', v.i IS NOT NULL, 'i', v.d IS NOT NULL, 'd',
                                 v.b IS NOT NULL, 'b', v.other = '', 'n', left(v.other, 1)),
                    s.attributes.value)) AS attribute_types
            FROM @source ARRAY JOIN spans AS s
        )
    )
)"""
