"""Seeded OTLP traffic for the benchmarks."""

import json
import random
import time
from collections.abc import Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

WORDS = ("order", "refund", "account", "balance", "customer", "invoice", "payment", "ledger", "review", "amount")
STEPS = ("intake", "auth", "lookup", "risk_check", "confirm", "debit", "receipt", "notify", "archive")


def new_request():
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    resource.resource.attributes.add(key="service.name").value.string_value = "bench"
    return request, resource.scope_spans.add().spans


def add_span(spans, attributes, **fields):
    span = spans.add(**fields)
    for key, value in attributes.items():
        setattr(span.attributes.add(key=key).value, "int_value" if isinstance(value, int) else "string_value", value)


def ingest_requests(count, *, seed=0, spans_each=512, prompt_bytes=0) -> Iterator[ExportTraceServiceRequest]:
    """Spans of about 580 bytes with 12 attributes, ten to a trace."""
    rng, now = random.Random(seed), time.time_ns()
    for number in range(count * spans_each):
        if number % spans_each == 0:
            request, spans = new_request()
        position = number % 10
        if position == 0:
            trace, root, order = rng.randbytes(16), rng.randbytes(8), f"o-{rng.randrange(10**7)}"
            began = now + number * 10**5
        is_root = position == 9
        name = "payment" if is_root else STEPS[position]
        note = " ".join(rng.choices(WORDS, k=5 + prompt_bytes // 8))
        attributes = {
            "workflow_instance_id": trace.hex(),
            "gen_ai.workflow.name": "payment",
            "gen_ai.agent.id": ("intake", "risk", "ledger")[position % 3],
            "gen_ai.operation.name": "invoke_workflow" if is_root else "execute_tool",
            "truepath.task_id" if is_root else "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": json.dumps({"order_id": order, "amount": rng.randrange(10**5)}),
            "gen_ai.tool.call.result": json.dumps({"note": note}),
            "gen_ai.request.model": "model-a",
            "gen_ai.usage.input_tokens": rng.randrange(2000),
            "gen_ai.usage.output_tokens": rng.randrange(300),
            "region": "eu",
            "attempt": 1,
        }
        start = began + (0 if is_root else 1 + position * 10**7)
        end = began + 10**8 if is_root else start + rng.randrange(10**6, 10**7)
        ids = {"span_id": root} if is_root else {"span_id": rng.randbytes(8), "parent_span_id": root}
        add_span(
            spans, attributes, trace_id=trace, name=name, start_time_unix_nano=start, end_time_unix_nano=end, **ids
        )
        if len(spans) == spans_each:
            yield request
