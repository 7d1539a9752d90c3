"""Chat transcripts with tool calls: OpenAI, Anthropic and LangChain messages, and tau-bench and tau2 results."""

from collections import Counter
from typing import Any

from truepath import wire
from truepath_collector.otlp_json import Json
from truepath_collector.readers.problems import Problem
from truepath_collector.readers.times import NO_TIME, instant
from truepath_collector.readers.values import as_name, as_text, first_of, json_text
from truepath_collector.readers.whole_runs import OUTCOME_WORDS, UNKNOWN, Entry, WholeRun, digest

ASSISTANT = "assistant"
USER = "user"
SESSION_KEYS = ("run_id", wire.RUN_ID, "conversation_id", "session_id", "sessionId", "thread_id")

_MESSAGE_LISTS = ("traj", "messages", "trajectory", "conversation", "transcript", "history", "input", "items")
_ROLES = {"human": USER, "ai": ASSISTANT, "model": ASSISTANT, "agent": ASSISTANT, "function": "tool"}
_CALL_ITEMS = ("function_call", "custom_tool_call", "mcp_call")
_REPLY_ITEMS = ("function_call_output", "custom_tool_call_output")
_TYPES = ("human", "ai", "tool", "system", "reasoning", *_CALL_ITEMS, *_REPLY_ITEMS)
_TICK_NS = 1000
_ERROR_CHARACTERS = 500


def message_in(record: Any) -> Json | None:
    """The message that this record is, or that it wraps."""
    if not isinstance(record, dict):
        return None
    for message in (record.get("message"), record.get("data"), record):
        if message is None or not isinstance(message, dict):
            continue
        if "role" in message and ("content" in message or "tool_calls" in message or "function_call" in message):
            return message
        if message.get("role") == "tool" and "tool_messages" in message:
            return message
        if message.get("type") in _TYPES and not message.keys().isdisjoint(("content", "call_id", "summary", "output")):
            return message
    return None


def messages_in(record: Json) -> list[Any] | None:
    """The record's list of messages, if it is a transcript."""
    for key in _MESSAGE_LISTS:
        items = record.get(key)
        # A benchmark run that crashed has no messages, and still counts.
        if isinstance(items, list) and (any(map(message_in, items)) if items else key in ("traj", "messages")):
            return items
    return None


class Transcripts:
    """The transcripts of one file."""

    def __init__(self) -> None:
        self._count = 0
        self._seen: Counter[str] = Counter()

    def run(self, record: Json, messages: list[Any], model: str = "") -> WholeRun:
        if isinstance(metadata := record.get("metadata"), dict):
            record = metadata | record
        start = _recorded_start(record) or NO_TIME + self._count * 10**9
        self._count += 1
        conversation = _Conversation(start)
        for position, item in enumerate([*messages, *_response(record)], 1):
            try:
                conversation.add(message_in(item) or item)
            except (AttributeError, TypeError):
                raise Problem(f"message {position} of this transcript is malformed: {as_text(item):.100}") from None
        entries = conversation.entries
        said = [entry for entry in entries if entry.operation == wire.MESSAGE]
        task, outcome = as_name(record.get("task_id")), _outcome(record)
        content = digest(outcome, *[f"{e.name}\x1e{e.arguments}\x1e{e.result}" for e in entries])
        run_id = self._id(record, task, content)
        attributes = {
            wire.TASK_ID: task,
            wire.VERSION: as_text(first_of(record, "version", "release")),
            wire.INPUT: next((json_text(entry.arguments) for entry in said if entry.name == USER), ""),
            wire.OUTPUT: next((json_text(entry.arguments) for entry in said[::-1] if entry.name == ASSISTANT), ""),
            "gen_ai.request.model": as_text(record.get("model")) or model,
        }
        return WholeRun(
            id=run_id,
            trace_id=digest(run_id, content.hex()),
            entries=entries,
            start=start,
            outcome=outcome,
            attributes=attributes,
        )

    def _id(self, record: Json, task: str, content: bytes) -> str:
        if task and (trial := as_name(record.get("trial"))):
            return f"{task}/{trial}"
        if named := as_name(first_of(record, *SESSION_KEYS, "id")):
            return named
        # Repeats with no name of their own are still separate runs, even when they say the same.
        name = task or f"chat-{content[:6].hex()}"
        self._seen[name] += 1
        repeat = self._seen[name] - 1
        return f"{name}/{repeat}" if task or repeat else name


def _recorded_start(record: Json) -> int | None:
    time = first_of(record, "start_time", "started_at", "timestamp", "created_at", "created")
    try:
        return instant(time) if time else None
    except Problem:
        # The order of a transcript does not rest on it.
        return None


def _response(record: Json) -> list[Any]:
    """The model's answer, where a log keeps it beside the messages of its request."""
    response = record["response"] if isinstance(record.get("response"), dict) else record
    if isinstance(choices := response.get("choices"), list):
        return choices[:1]
    if isinstance(output := response.get("output"), list) and any(map(message_in, output)):
        return output
    return [response] if response is not record and message_in(response) else []


def _outcome(record: Json) -> str:
    details = record.get("reward_info")
    reward = (
        first_of(record, "reward") if "reward" in record or not isinstance(details, dict) else details.get("reward")
    )
    if reward is not None:
        try:
            # tau-bench's own test of success.
            return wire.SUCCESS if float(reward) >= 1 - 1e-6 else wire.FAILURE
        except (TypeError, ValueError):
            raise Problem(f"the reward {reward!r:.60} is not a number") from None
    return OUTCOME_WORDS.get(as_text(first_of(record, "outcome", "success", "passed")).lower(), UNKNOWN)


def _text(content: Any) -> str:
    """What a message or a reply says, whether it is a string, a list of blocks or plain data."""
    if not isinstance(content, list):
        return as_text(content)
    texts = [as_text(b.get("text")) for b in content if isinstance(b, dict) and str(b.get("type")).endswith("text")]
    return "\n".join(texts) if any(texts) else as_text(content)


class _Conversation:
    def __init__(self, start: int) -> None:
        self.entries: list[Entry] = []
        self._now = start
        self._waiting: list[tuple[Any, Entry]] = []
        self._last_turn: Any = None
        self._turn_start = self._turn_calls = 0

    def add(self, message: Json) -> None:
        kind = message.get("type")
        if (role := message.get("role") or kind) not in (ASSISTANT, "tool", USER):
            role = str(role).strip().lower()
            role = _ROLES.get(role, role)
        # The Responses API lists one turn's calls as items in a row; some logs split a message under one id.
        turn = "items" if kind in _CALL_ITEMS else message.get("id") if role == ASSISTANT else None
        same_turn = turn is not None and turn == self._last_turn
        self._last_turn = turn
        if kind in _CALL_ITEMS:
            self._call([message], same_turn)
            if kind == "mcp_call":
                self._reply(message.get("id"), message, message.get("output"))
        elif kind in _REPLY_ITEMS:
            self._reply(message.get("call_id"), message, message.get("output"))
        elif kind == "reasoning":
            self._note(wire.REASON, "", _text(message.get("summary") or ""))
        elif role == "tool":
            for reply in message.get("tool_messages") or [message]:
                if reply.get("requestor") != USER:
                    self._reply(first_of(reply, "tool_call_id", "call_id", "id"), reply, reply.get("content"))
        elif role in (USER, ASSISTANT):
            self._turn(role, message, same_turn)
        elif role not in ("system", "developer") and ("role" in message or not kind):
            raise Problem(f"a message's role is {message.get('role')!r:.60}, not user, assistant, tool or system")

    def _turn(self, role: str, message: Json, same_turn: bool) -> None:
        if (reasoning := first_of(message, "reasoning_content", "reasoning")) is not None:
            self._note(wire.REASON, "", as_text(reasoning))
        content, calls = message.get("content"), list(message.get("tool_calls") or ())
        if call := message.get("function_call"):
            calls.append(call)
        listed = bool(calls)
        said: list[str] = []
        replies: list[Json] = []
        for block in content if isinstance(content, list) else () if content is None else [as_text(content)]:
            if isinstance(block, str):
                said.append(block)
            elif (kind := block.get("type") or "").endswith("tool_use"):
                # LangChain repeats these blocks in `tool_calls`.
                calls += [] if listed else [block]
            elif kind.endswith("tool_result"):
                replies.append(block)
            elif kind == "thinking":
                self._note(wire.REASON, "", as_text(block.get("thinking")))
            elif text := as_text(block.get("text")):
                said.append(text)
        if said:
            self._note(wire.MESSAGE, role, "\n".join(said))
        if calls and role == ASSISTANT:
            self._call([call for call in calls if call.get("requestor") != USER], same_turn)
        for block in replies:
            self._reply(block.get("tool_use_id"), block, block.get("content"))

    def _note(self, operation: str, name: str, text: str) -> None:
        if text:
            self._now += _TICK_NS
            self.entries.append(Entry(operation, name, "" if name == USER else ASSISTANT, self._now, self._now, text))

    def _call(self, calls: list[Json], same_turn: bool) -> None:
        """Calls of one turn overlap: the model made each without seeing the others' results."""
        if calls and not (same_turn and self.entries and self.entries[-1].operation == wire.EXECUTE_TOOL):
            self._now += 2 * _TICK_NS
            self._turn_start, self._turn_calls = self._now - _TICK_NS, 0
        for call in calls:
            function = first_of(call, "function", "custom") or call
            if isinstance(function, str):
                function = {**call, "name": function}
            if not (name := as_text(function.get("name"))):
                raise Problem(f"a tool call has no name: {json_text(call):.100}")
            arguments = as_text(first_of(function, "arguments", "input", "args"))
            # A nanosecond apart, they are listed in the order that they were written.
            start = self._turn_start + min(self._turn_calls, _TICK_NS - 1)
            self._turn_calls += 1
            self.entries.append(Entry(wire.EXECUTE_TOOL, name, ASSISTANT, start, self._now, arguments))
            self._waiting.append((first_of(call, "call_id", "id"), self.entries[-1]))

    def _reply(self, call_id: Any, reply: Json, content: Any) -> None:
        """Ids are often reused or missing, so a reply answers the first waiting call that fits in the latest turn."""
        name = reply.get("name")
        best = None
        for position, (waiting_id, entry) in enumerate(self._waiting):
            named = name is None or name == entry.name
            if waiting_id == call_id if waiting_id and call_id else named:
                fit = (-entry.end, not named, position)
                best = min(best, fit) if best else fit
        if not best:
            return
        entry = self._waiting.pop(best[-1])[1]
        # An empty attribute would mean that the result was not captured.
        entry.result = _text(content) or ('""' if content == "" else "")
        flag = first_of(reply, "is_error", "isError", "error")
        if flag or reply.get("status") in ("error", "failed") or entry.result.startswith("Error"):
            entry.error = (flag if isinstance(flag, str) else entry.result or "error")[:_ERROR_CHARACTERS]
