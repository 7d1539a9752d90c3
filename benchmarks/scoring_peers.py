"""Times the peers on the runs given on standard input. It runs in their environment, not ours."""

import json
import os
import sys
import time

os.environ |= {"LANGSMITH_TRACING": "false", "PM4PY_SHOW_PROGRESS_BAR": "false"}

import pandas as pd
import pm4py
from agentevals.trajectory.match import create_trajectory_match_evaluator


def frame(runs):
    events = [(str(case), step, position) for case, run in enumerate(runs) for position, step in enumerate(run)]
    table = pd.DataFrame(events, columns=["case:concept:name", "concept:name", "time:timestamp"])
    table["time:timestamp"] = pd.to_datetime(table["time:timestamp"], unit="s", utc=True)
    return table


def rate(score, runs):
    began = time.perf_counter()
    assert len(score()) == runs
    return runs / (time.perf_counter() - began)


def messages(run):
    calls = ({"function": {"name": step, "arguments": "{}"}} for step in run)
    return [{"role": "assistant", "content": "", "tool_calls": [call]} for call in calls]


work = json.load(sys.stdin)
runs, log, ideal = work["runs"], frame(work["runs"]), frame([work["process"]])
net = pm4py.discover_petri_net_inductive(ideal)
rules = pm4py.discover_declare(ideal, allowed_templates={"existence", "precedence"})
match, reference = create_trajectory_match_evaluator(trajectory_match_mode="unordered"), messages(work["process"])
sample = [messages(run) for run in runs[:2000]]
rates = {
    "pm4py token replay": rate(lambda: pm4py.conformance_diagnostics_token_based_replay(log, *net), len(runs)),
    "pm4py Declare": rate(lambda: pm4py.conformance_declare(log, rules), len(runs)),
    "agentevals unordered": rate(lambda: [match(outputs=run, reference_outputs=reference) for run in sample], 2000),
}
print(json.dumps(rates))
