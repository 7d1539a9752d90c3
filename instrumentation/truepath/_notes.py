"""What a run says and passes on: messages, reasons, reads and writes, hand-offs and replies."""

from truepath import _runtime, hooks, wire
from truepath._capture import NO_RESULT
from truepath._carrier import Carrier, Headers, read_carrier
from truepath._problems import harmless, nothing, say_once
from truepath._spans import Span, current


@harmless(nothing)
def message(role: str, text: str) -> None:
    """Records what the `user` or the `assistant` said."""
    if outer := _in_run("message"):
        runtime = _runtime.get()
        said = runtime.text(text) if runtime.settings.capture else None
        note = _note(outer, wire.MESSAGE, role, said)
        if (hook := hooks.installed) and outer.run:
            note.masked_input = runtime.masker.mask(said or "")
            hook.message(outer.run, outer.agent, role, note.masked_input)


@harmless(nothing)
def reason(text: str) -> None:
    """Records why the next step is taken."""
    if outer := _in_run("reason"):
        runtime = _runtime.get()
        _note(outer, wire.REASON, "", runtime.text(text) if runtime.settings.capture else None)


@harmless(nothing)
def read(key: str, version: object) -> None:
    """Records, inside a step, the version of data that it read, so that a race is not blamed on the agent."""
    if outer := _in_run("read"):
        _note(outer, wire.READ, key, _runtime.get().identifier(version))


@harmless(nothing)
def write(key: str, version: object) -> None:
    """Records, inside a step, the version of data that it wrote."""
    if outer := _in_run("write"):
        _note(outer, wire.WRITE, key, _runtime.get().identifier(version))


@harmless(dict)
def handoff(to: str = "", message: object = None) -> dict[str, str]:
    """Records a hand-off and gives the headers to `resume` with. The run stays pending until someone does.

    `message` is recorded, not carried.
    """
    outer = _in_run("handoff")
    return hand_off(outer, to, NO_RESULT if message is None else message) if outer else {}


@harmless(dict)
def reply() -> dict[str, str]:
    """The headers for the way back. After the caller's `join`, its steps come after those that have ended here."""
    span = _in_run("reply")
    return carrier_of(span).headers() if span else {}


@harmless(nothing)
def join(carrier: Headers) -> None:
    """Takes in the headers that hold a reply."""
    span, replied = current.get(), received(carrier)
    if span and span.run and span.part and replied:
        if replied.run != span.run.id:
            say_once("join", "join was given a reply from another run, and ignored it.")
            return
        span.part.live().hear(replied.vector)
        if hook := hooks.installed:
            hook.receive(span.run, replied.carried)


def hand_off(outer: Span, to: str, message: object, *, pause: bool = False) -> dict[str, str]:
    runtime = _runtime.get()
    captured = runtime.json(message) if message is not NO_RESULT and runtime.settings.capture else None
    note = _note(outer, wire.HANDOFF, to or "", captured)
    paused = bool(outer.run and outer.run.paused)
    carrier = carrier_of(note, handoff=not pause)
    return carrier._replace(agent=runtime.name(to) if to else note.agent, paused=paused).headers()


def carrier_of(span: Span, *, handoff: bool = False) -> Carrier:
    assert span.run and span.part
    vector = span.part.vector()
    if (late := span.part.live()) is not span.part:
        vector |= late.vector()
    return Carrier(
        run=span.run.id,
        workflow=span.run.workflow,
        agent=span.agent,
        trace_id=span.trace_id,
        span_id=span.span_id,
        vector=vector if span.sampled else {},
        sampled=span.sampled,
        paused=False,
        carried=_carried(span.run, handoff),
    )


@harmless(nothing)
def received(headers: Headers) -> Carrier | None:
    try:
        return read_carrier(headers)
    except (ValueError, TypeError) as error:
        cause = str(error) if str(error).startswith("it is") else "it is not a set of headers"
        say_once("carrier", f"a carrier was ignored, because {cause}. The work goes on outside its run.")
        return None


@harmless(str)
def _carried(run: hooks.RunInfo, handoff: bool) -> str:
    return hooks.installed.carry(run, handoff) if hooks.installed else ""


def _in_run(what: str) -> Span | None:
    span = current.get()
    if span and span.run:
        return span
    if what != "reply":  # A service may also be called by code that is not traced.
        say_once(f"outside {what}", f"{what} was called outside a run, and recorded nothing.")
    return None


def _note(outer: Span, operation: str, name: str, text: str | None) -> Span:
    note = Span(operation, name if isinstance(name, str) else format(name), outer)
    if text is not None:
        note.content[wire.INPUT] = text
    note.begin()
    note.finish(note.start_time)
    return note
