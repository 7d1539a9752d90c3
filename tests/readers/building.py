import json

from truepath import wire
from truepath_collector import readers
from truepath_collector.protobuf import plain


def save(folder, content, name="file"):
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def spans_in(requests):
    return [
        span
        for request in requests
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


def read_spans(*paths, **options):
    return spans_in(readers.read(paths, readers.ReadOptions(**options)))


def attributes(span):
    return {pair.key: plain(pair.value) for pair in span.attributes}


def read_runs(*paths, **options):
    """By run id: the workflow span's attributes, with `steps` and `notes` in order of time."""
    runs = {}
    spans = {(span.trace_id, span.span_id): span for span in read_spans(*paths, **options)}
    for span in sorted(spans.values(), key=lambda span: span.start_time_unix_nano):
        marks = attributes(span)
        run = runs.setdefault(marks[wire.RUN_ID], {"steps": [], "notes": []})
        if marks[wire.OPERATION] == wire.INVOKE_WORKFLOW:
            run.update(marks)
            del run["truepath.source"]
        elif marks[wire.OPERATION] == wire.EXECUTE_TOOL:
            run["steps"].append(
                {
                    "name": marks[wire.TOOL_NAME],
                    "agent": marks.get(wire.AGENT),
                    "arguments": marks.get(wire.TOOL_ARGUMENTS),
                    "result": marks.get(wire.TOOL_RESULT),
                    "ok": span.status.code != 2,
                    "start": span.start_time_unix_nano,
                    "end": span.end_time_unix_nano,
                }
            )
        else:
            run["notes"].append((marks.get(wire.NAME, "reason"), marks[wire.INPUT]))
    return runs


def fields(run, *names):
    return [tuple(step[name] for name in names) if len(names) > 1 else step[names[0]] for step in run["steps"]]


def calling(*names, call_id=None):
    calls = [{"id": call_id or name, "function": {"name": name, "arguments": '{"n":1}'}} for name in names]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def reply(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def benchmark_run(*tools, task=0, trial=3, reward=1.0):
    talk = [message for name in tools for message in (calling(name), reply(name, "ok"))]
    return {"task_id": task, "trial": trial, "reward": reward, "traj": [{"role": "user", "content": "Pay"}, *talk]}
