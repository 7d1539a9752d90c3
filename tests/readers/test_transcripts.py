import json

import pytest

from tests.readers.building import benchmark_run, calling, fields, read_runs, read_spans, reply, save
from truepath import wire
from truepath_collector.errors import InputError

ASK, DONE = {"role": "user", "content": "Pay"}, {"role": "assistant", "content": "Paid"}
NAMES = ("auth", "risk")
FLAT_CALLS = [{"id": name, "name": name, "arguments": {"n": 1}, "requestor": "assistant"} for name in NAMES]
# One conversation: two calls in one turn, answered in the other order, of which `risk` fails.
DIALECTS = {
    "openai": [
        {"role": "system", "content": "Be good"},
        ASK,
        calling(*NAMES),
        reply("risk", "Error: down"),
        reply("auth", "ok"),
        DONE,
    ],
    "anthropic": [
        {"role": "user", "content": [{"type": "text", "text": "Pay"}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": n, "name": n, "input": {"n": 1}} for n in NAMES]},
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "risk", "content": "down", "is_error": True},
                {"type": "tool_result", "tool_use_id": "auth", "content": [{"type": "text", "text": "ok"}]},
            ],
        },
        DONE,
    ],
    "responses": [
        ASK,
        *({"type": "function_call", "id": "x", "call_id": n, "name": n, "arguments": '{"n":1}'} for n in NAMES),
        {"type": "function_call_output", "call_id": "risk", "output": "Error"},
        {"type": "function_call_output", "call_id": "auth", "output": "ok"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Paid"}]},
    ],
    "langchain": [
        {"type": "human", "data": {"type": "human", "content": "Pay"}},
        {"type": "ai", "content": "", "tool_calls": [{"id": n, "name": n, "args": {"n": 1}} for n in NAMES]},
        {"type": "tool", "tool_call_id": "risk", "content": "down", "status": "error"},
        {"type": "tool", "tool_call_id": "auth", "content": "ok"},
        {"type": "ai", "content": "Paid"},
    ],
    "tau2": [
        ASK,
        {"role": "user", "content": None, "tool_calls": [{"id": "auth", "name": "reboot", "requestor": "user"}]},
        {"role": "tool", "id": "auth", "content": "rebooted", "requestor": "user"},
        {"role": "assistant", "content": None, "tool_calls": FLAT_CALLS},
        {"role": "tool", "id": "risk", "content": "down", "error": True},
        {"role": "tool", "id": "auth", "content": "ok", "error": False},
        DONE,
    ],
}
CONTAINERS = {
    "object": lambda messages: {"messages": messages},
    "array": lambda messages: messages,
    "arrays": lambda messages: [messages],
    "lines": lambda messages: "\n".join(map(json.dumps, messages)),
    "simulations": lambda messages: {"info": {}, "simulations": [{"messages": messages}]},
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_run(tmp_path, dialect, container):
    [run] = read_runs(save(tmp_path, CONTAINERS[container](DIALECTS[dialect]))).values()
    assert fields(run, "name", "agent", "arguments", "ok") == [
        ("auth", "assistant", '{"n":1}', True),
        ("risk", "assistant", '{"n":1}', False),
    ]
    auth, risk = run["steps"]
    assert (auth["result"], auth["end"] > risk["start"], risk["end"] > auth["start"]) == ("ok", True, True)
    assert run["notes"] == [("user", "Pay"), ("assistant", "Paid")]
    assert (run[wire.OUTCOME], run[wire.INPUT], run[wire.OUTPUT], wire.WORKFLOW in run) == (
        "unknown",
        '"Pay"',
        '"Paid"',
        False,
    )


def test_reused_ids_and_an_unanswered_call(tmp_path):
    talk = [calling("a", call_id="x"), calling("b", call_id="x"), reply("x", "1"), calling("c", "d", call_id="x")]
    [run] = read_runs(save(tmp_path, [*talk, reply("x", "2"), reply("x", "3")])).values()
    assert fields(run, "name", "result") == [("a", None), ("b", "1"), ("c", "2"), ("d", "3")]
    assert run["steps"][0]["end"] < run["steps"][1]["start"]


def test_benchmark_runs_have_task_trial_and_outcome(tmp_path):
    crashed = {"task_id": 1, "trial": 0, "reward": 0.0, "traj": []}
    runs = read_runs(save(tmp_path, [benchmark_run("a"), crashed]), workflow="shop", version="2")
    assert {
        key: (run[wire.TASK_ID], run[wire.OUTCOME], run[wire.WORKFLOW], run[wire.VERSION]) for key, run in runs.items()
    } == {
        "0/3": ("0", "success", "shop", "2"),
        "1/0": ("1", "failure", "shop", "2"),
    }


def test_a_role_that_nobody_knows_is_refused_rather_than_dropped(tmp_path):
    with pytest.raises(InputError, match="'customer'"):
        read_runs(save(tmp_path, [ASK, {"role": "customer", "content": "Yes"}]))


def test_whole_numbers_written_as_decimals_name_the_same_run(tmp_path):
    assert list(read_runs(save(tmp_path, [benchmark_run(task=12.0, trial=0.0)]))) == ["12/0"]


def test_identical_transcripts_without_ids_are_separate_runs(tmp_path):
    assert len(read_runs(save(tmp_path, f"{json.dumps([ASK, DONE])}\n" * 3))) == 3


def test_one_run_in_two_files_is_one_run_and_two_runs_with_one_id_are_two(tmp_path, caplog):
    first, copy = (save(tmp_path, [benchmark_run("auth", "debit")], name) for name in ("first", "copy"))
    other = save(tmp_path, [benchmark_run("debit")], "other")
    assert read_spans(first) == read_spans(first)
    runs = read_runs(first, copy, other)
    [renamed] = set(runs) - {"0/3"}
    assert (fields(runs["0/3"], "name"), fields(runs[renamed], "name")) == (["auth", "debit"], ["debit"])
    assert renamed in caplog.text

    stored = {"0/3": [read_spans(first)[0].trace_id]}
    assert list(read_runs(other, stored_traces=lambda ids: stored)) == [renamed]
    assert list(read_runs(first, stored_traces=lambda ids: stored)) == ["0/3"]
