-- Every span as it was sent, less secrets, beside the facts that the conventions read from it.
-- Rows lie in the order of arrival, so a job's cost follows the new spans and not the history.
-- Retention drops a day's partition at a time.
CREATE TABLE IF NOT EXISTS spans (
    writer UInt32 COMMENT 'The collector that wrote the batch',
    batch UInt64 COMMENT 'Microseconds since 1970 at the commit; rises for each writer',
    previous_batch UInt64 COMMENT 'The writer''s last acknowledged batch, so that a reader can see a gap',
    batch_bytes UInt64,
    unit UInt64 COMMENT 'Hash of run_id when that is a workflow_instance_id, else of the trace id',
    imported Bool,
    trace_id FixedString(16),
    span_id UInt64,
    parent_id UInt64,
    start_ns UInt64 CODEC(Delta, LZ4),
    end_ns UInt64 CODEC(Delta, LZ4),
    name String,
    span_kind Int32,
    flags UInt32,
    trace_state String,
    status_code Int32,
    status_message String,
    attributes Map(LowCardinality(String), String),
    attribute_types String COMMENT 'A letter for each attribute: string, int, double, bool, x bytes, JSON, none',
    extras String COMMENT 'Events, links and counts of dropped items, as JSON',
    origin LowCardinality(String) COMMENT 'Resource and scope, as JSON',
    service LowCardinality(String),
    host LowCardinality(String),
    scope LowCardinality(String),
    run_id String COMMENT 'The id that the span itself declares',
    id_rank UInt8 COMMENT '3 workflow_instance_id, 2 root conversation, 1 conversation, 0 none',
    kind LowCardinality(String),
    label String,
    agent String,
    workflow String,
    failed Bool,
    outcome String,
    task_id String,
    version String,
    model String,
    input_tokens UInt32,
    output_tokens UInt32,
    arguments String,
    result String,
    input_hash UInt64,
    convention LowCardinality(String) COMMENT 'The convention that supplied the content',
    parts Array(UInt32) COMMENT 'Hashes of the ids in truepath.parts',
    clock String,
    part_count UInt32,
    form UInt64 COMMENT 'Hash of the facts that shape a run: equal for spans that differ only in ids, times and content'
) ENGINE = MergeTree
PARTITION BY intDiv(batch, 86400000000)
ORDER BY (writer, batch, unit, start_ns)
-- Compact parts, small blocks and fewer, wider merges keep memory and CPU down under load, also with long prompts.
SETTINGS index_granularity = 2048, index_granularity_bytes = 2097152, min_bytes_for_wide_part = 134217728,
    max_compress_block_size = 262144, merge_max_block_size_bytes = 1048576, merge_selector_base = 12;

-- Finds a run's spans. `key` is the hash of a trace id in hexadecimal, or of a declared run id.
CREATE TABLE IF NOT EXISTS links (
    key UInt64,
    writer UInt32,
    batch UInt64,
    unit UInt64,
    binding Bool COMMENT 'False where a span shares only its trace with others, and names its own run'
) ENGINE = MergeTree
ORDER BY key
SETTINGS index_granularity = 128;

-- One current row for each run: read it with FINAL.
CREATE TABLE IF NOT EXISTS runs (
    id String,
    revision UInt64 COMMENT 'Microseconds since 1970 when the row was written',
    deleted UInt8,
    settled UInt64 COMMENT 'The revision at which a live run first closed, else 0',
    worker UInt16 COMMENT 'The worker whose revision `settled` is',
    due UInt64 COMMENT 'When to look at the run again if no span comes, in microseconds since 1970, else 0',
    first_batch UInt64 COMMENT 'Of its spans: once that has expired, the run is not put together again',
    imported Bool,
    start_ns UInt64,
    end_ns UInt64,
    spans UInt32,
    task_id String,
    version LowCardinality(String),
    input_hash UInt64,
    workflow LowCardinality(String) COMMENT 'Empty for a trace with no agent activity',
    model LowCardinality(String),
    outcome LowCardinality(String),
    state LowCardinality(String),
    steps LowCardinality(String) DEFAULT '[]' COMMENT 'A JSON list, as are step_agents and kept: many runs share each',
    step_ok Array(Bool),
    step_agents LowCardinality(String) DEFAULT '[]',
    agents Array(LowCardinality(String)),
    template_version LowCardinality(String) COMMENT 'Empty when no template applies',
    verdict LowCardinality(String),
    fidelity Nullable(Float64),
    completeness_score Nullable(Float64),
    order_score Nullable(Float64),
    decisions_score Nullable(Float64),
    state_score Nullable(Float64),
    kept LowCardinality(String) DEFAULT '[]',
    unknown Array(LowCardinality(String)),
    broken_rules Array(LowCardinality(String)) COMMENT 'The root cause comes first',
    broken_agents Array(LowCardinality(String)),
    broken_losses Array(Float64),
    external Array(LowCardinality(String)) COMMENT 'Rules broken by a race, with no agent to blame',
    score_hash UInt64 COMMENT 'Of the columns from workflow on, less the steps: totals group by it, and read one row of each',
    path_hash UInt64 COMMENT 'Of steps, step_ok and step_agents',
    INDEX by_revision revision TYPE minmax GRANULARITY 1,
    INDEX by_settled settled TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree(revision, deleted)
ORDER BY id
SETTINGS index_granularity = 1024;

-- Small JSON state: job progress, templates, incidents, reviews and reports.
CREATE TABLE IF NOT EXISTS documents (
    kind LowCardinality(String),
    key String,
    revision UInt64,
    deleted UInt8,
    body String
) ENGINE = ReplacingMergeTree(revision, deleted)
ORDER BY (kind, key)
SETTINGS index_granularity = 256;
