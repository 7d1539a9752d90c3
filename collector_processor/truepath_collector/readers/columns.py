"""Which column of a table plays which role."""

import re
from collections.abc import Mapping, Sequence

from truepath_collector.readers.problems import Problem

# For each role, its usual names, the most telling first. Case, spaces and punctuation do not count.
NAMES = {
    "run": "workflow_instance_id run run_id case:concept:name case_id case instance_id execution_id "
    "conversation_id session_id thread_id trace_id episode_id conversation session trace episode",
    "step": "step_name gen_ai.tool.name tool_name concept:name activity_name activity step tool action event_name "
    "event function operation span_name name",
    "time": "start_timestamp start_time started_at time time:timestamp timestamp start date_time event_time ts "
    "created_at complete_timestamp end_time date",
    "end": "end_timestamp end_time ended_at finished_at completed_at complete_timestamp end time:timestamp",
    "date": "date day",
    "agent": "agent agent_name agent_id gen_ai.agent.name gen_ai.agent.id org:resource resource actor",
    "arguments": "arguments args gen_ai.tool.call.arguments tool_arguments tool_args tool_input parameters params "
    "input inputs",
    "result": "result gen_ai.tool.call.result tool_result tool_output output outputs response",
    "status": "step_status status step_outcome ok",
    "error": "error error_message is_error exception",
    "outcome": "outcome run_outcome truepath.outcome case:outcome run_status success reward",
    "task": "task_id task truepath.task_id case:task_id case:task",
    "workflow": "workflow workflow_name gen_ai.workflow.name",
    "version": "version release truepath.version service.version",
    "lifecycle": "lifecycle:transition lifecycle",
}
ROLES = tuple(NAMES)
REQUIRED = ("run", "step", "time")

_NOT_PART_OF_A_NAME = re.compile(r"\(.*?\)|\[.*?\]|[\W_]")


def _plain(name: str) -> str:
    return _NOT_PART_OF_A_NAME.sub("", name.casefold()) or name


_PLAIN_NAMES = {role: [_plain(name) for name in names.split()] for role, names in NAMES.items()}


def find_columns(header: Sequence[str], given: Mapping[str, str]) -> dict[str, int]:
    """The position of each role that the header has."""
    plain = [_plain(name) for name in header]
    found: dict[str, int] = {}
    for role, name in given.items():
        if name and _plain(name) in plain:
            found[role] = header.index(name) if name in header else plain.index(_plain(name))
    for role, names in _PLAIN_NAMES.items():
        if role not in given:
            free = (plain.index(name) for name in names if name in plain)
            if (position := next((index for index in free if index not in found.values()), None)) is not None:
                found[role] = position
    return found


def check_columns(header: Sequence[str], found: Mapping[str, int], given: Mapping[str, str], line: int) -> None:
    listed = ", ".join(repr(name[:40]) for name in header[:30] if name)
    for role, name in given.items():
        if name and role not in found:
            raise Problem(f"--column {role}={name}: there is no such column. The columns are {listed}", line)
    for role in REQUIRED:
        if role not in found and not (role == "time" and role in given):
            hint = ", or keep the rows' order with --column time=" if role == "time" else ""
            raise Problem(f"no {role} column among {listed}: name it with --column {role}=NAME{hint}", line)
    for role, position in found.items():
        if header.count(header[position]) > 1:
            raise Problem(f"two columns are called {header[position]!r}: rename the one that is not the {role}", line)
