"""The same runs in each format that Truepath reads. Each writer streams, and returns its number of spans."""

import csv
import gzip
from datetime import UTC, datetime
from itertools import groupby

import orjson

from benchmarks.scoring import requests
from truepath_collector.otlp_json import dump_request
from truepath_console.sources import framed


def _spans(request):
    return request.resource_spans[0].scope_spans[0].spans


def _texts(span):
    return {pair.key: pair.value.string_value for pair in span.attributes}


def _write_requests(file, runs, encode, between=b"", around=(b"", b"")):
    count = 0
    with file:
        file.write(around[0])
        for request in filter(_spans, requests(runs, handoffs=True)):
            file.write((between if count else b"") + encode(request))
            count += len(_spans(request))
        file.write(around[1])
    return count


def protobuf(path, runs):
    return _write_requests(path.open("wb"), runs, framed)


def gzipped_protobuf(path, runs):
    return _write_requests(gzip.open(path, "wb", 1), runs, framed)


def otlp_lines(path, runs):
    return _write_requests(path.open("wb"), runs, dump_request, b"\n")


def one_otlp_request(path, runs):
    head, tail = b'{"resourceSpans":[', b"]}"

    def group(request):
        return dump_request(request).removeprefix(head).removesuffix(tail)

    return _write_requests(path.open("wb"), runs, group, b",", (head, tail))


def jaeger(path, runs):
    def entry(span):
        ids = {"traceID": span.trace_id.hex(), "spanID": span.span_id.hex()}
        parent = ids | {"refType": "CHILD_OF", "spanID": span.parent_span_id.hex()}
        texts = _texts(span) | ({"otel.status_code": "ERROR"} if span.status.code else {})
        return ids | {
            "operationName": span.name,
            "references": [parent] if span.parent_span_id else [],
            "startTime": span.start_time_unix_nano // 1000,
            "duration": (span.end_time_unix_nano - span.start_time_unix_nano) // 1000,
            "tags": [{"key": key, "type": "string", "value": text} for key, text in texts.items()],
            "processID": "p1",
        }

    def traces(request):
        processes = {"p1": {"serviceName": "bench"}}
        return b",".join(
            orjson.dumps({"traceID": trace, "spans": list(map(entry, spans)), "processes": processes})
            for trace, spans in groupby(_spans(request), lambda span: span.trace_id.hex())
        )

    return _write_requests(path.open("wb"), runs, traces, b",", (b'{"data":[', b"]}"))


def printed_spans(path, runs):
    def printed(span):
        fields = {
            "name": span.name,
            "context": {"trace_id": f"0x{span.trace_id.hex()}", "span_id": f"0x{span.span_id.hex()}"},
            "parent_id": f"0x{span.parent_span_id.hex()}" if span.parent_span_id else None,
            "start_time": datetime.fromtimestamp(span.start_time_unix_nano / 1e9, UTC),
            "end_time": datetime.fromtimestamp(span.end_time_unix_nano / 1e9, UTC),
            "status": {"status_code": "ERROR" if span.status.code else "UNSET"},
            "attributes": _texts(span),
            "resource": {"attributes": {"service.name": "bench"}},
        }
        return orjson.dumps(fields, option=orjson.OPT_INDENT_2).replace(b"\n  ", b"\n    ") + b"\n"

    return _write_requests(path.open("wb"), runs, lambda request: b"".join(map(printed, _spans(request))))


def succeeds(number):
    return number % 5 != 0


def _rows(runs):
    for number, run in enumerate(runs):
        about = {"outcome": "success" if succeeds(number) else "failure", "task": number // 4}
        for position, (step, ok) in enumerate(run):
            time = datetime.fromtimestamp(1_772_359_200 + 7 * number + position, UTC).isoformat()
            yield {"run": f"run-{number}", "step": step, "time": time, "status": "ok" if ok else "error"} | about


def csv_rows(path, runs):
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, ("run", "step", "time", "status", "outcome", "task"))
        table.writeheader()
        table.writerows(_rows(runs))
    return sum(map(len, runs)) + len(runs)


def json_rows(path, runs):
    with path.open("wb") as file:
        file.writelines(orjson.dumps(row) + b"\n" for row in _rows(runs))
    return sum(map(len, runs)) + len(runs)


def _write_array(path, items):
    with path.open("wb") as file:
        file.writelines((b"," if number else b"[") + orjson.dumps(item) for number, item in enumerate(items))
        file.write(b"]")


def transcripts(path, runs, prompt=lambda number: "Please pay this order."):
    """As tau-bench writes them, with four trials of each task. A prompt is also the first call's argument."""

    def trial(number, run):
        messages = [{"role": "user", "content": prompt(number // 4)}]
        for position, (step, ok) in enumerate(run):
            arguments = {"amount": number // 4} | ({} if position else {"request": messages[0]["content"]})
            call = {"id": f"c{position}", "function": {"name": step, "arguments": orjson.dumps(arguments).decode()}}
            reply = {"role": "tool", "tool_call_id": call["id"], "content": "pass" if ok else "Error"}
            messages += [{"role": "assistant", "tool_calls": [call]}, reply]
        return {"task_id": number // 4, "trial": number % 4, "reward": int(succeeds(number)), "traj": messages}

    _write_array(path, (trial(*each) for each in enumerate(runs)))
    return sum(map(len, runs)) + 2 * len(runs)


def anthropic_messages(path, runs):
    """One to a line."""
    with path.open("wb") as file:
        for number, run in enumerate(runs):
            for position, (step, ok) in enumerate(run):
                call = {"type": "tool_use", "id": f"c{position}", "name": step, "input": {"amount": number}}
                reply = {"type": "tool_result", "tool_use_id": call["id"], "content": "pass", "is_error": not ok}
                for role, block in ("assistant", call), ("user", reply):
                    line = {"session_id": f"run-{number}", "message": {"role": role, "content": [block]}}
                    file.write(orjson.dumps(line) + b"\n")
    return sum(map(len, runs)) + len(runs)
