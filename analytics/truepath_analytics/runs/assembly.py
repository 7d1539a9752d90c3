"""Turns the spans of one run into its calls.

The scoring job assembles one run of each shape and reuses the result, so whatever decides the structure here must be
part of the shape: see `form` in the store's decoder and `SHAPE` in `outlines`. Content, ids and absolute times are not.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from truepath import wire
from truepath_analytics.runs import dialects
from truepath_analytics.runs.causality import causal_positions, clock_of, tally
from truepath_analytics.runs.closing import Ending, Progress
from truepath_analytics.runs.messages import messages
from truepath_analytics.runs.model import Call, Clock, Kind, Outcome, Run
from truepath_analytics.runs.span import INSTANCE_RANK, Span

_KINDS = {kind.value: kind for kind in Kind} | {"transfer": Kind.HANDOFF}


@dataclass(frozen=True, slots=True)
class Assembly:
    run: Run  # its workflow is empty unless its spans name one, and `closing.in_state` has yet to set its state
    progress: Progress
    service: str
    spans: Sequence[Span]  # distinct, in order, each with its parent and its agent

    @property
    def fallback_name(self) -> str:
        """What to call the workflow when no span or template names it. Empty for a trace of nothing but plumbing."""
        if not self.run.calls and all(span.id_rank < INSTANCE_RANK for span in self.spans):
            return ""
        if self.service and not self.service.startswith("unknown_service"):
            return self.service
        return next(iter(self.run.agents), "unnamed")


def assemble(run_id: str, rows: Sequence[Span]) -> Assembly:
    """Takes `rows` over. They may repeat, come in any order, and lack any span."""
    by_key = {span.key: span for span in sorted(rows, key=_preference)}
    clocks = {key: clock for key, span in by_key.items() if span.clock and (clock := clock_of(span))}
    positions = causal_positions(list(by_key.values()), clocks)
    spans = sorted(by_key.values(), key=lambda span: (positions[span.key], span.end, span.form, span.key))
    top_down = _link(spans, by_key)
    heads = _heads(spans, top_down)
    claims = {span.parent.key: span for span in spans if span.parent and span.parent.kind == "handoff"}
    unclaimed = {key for key in clocks if by_key[key].kind == "handoff" and key not in claims}
    outcome = _outcome(heads, spans)
    progress, lost = _progress(spans, heads, clocks, claims, len(unclaimed), paused=outcome == wire.PAUSED)
    calls = _calls(spans, top_down, clocks, unclaimed)
    head = heads[0] if heads else spans[0]
    named = head.workflow or (head.label.removeprefix(wire.INVOKE_WORKFLOW).strip() if head.kind == "workflow" else "")
    models = Counter(call.name for call in calls if call.kind is Kind.MODEL and call.name)
    endings = [span for span in spans if span.kind == "resume"] + heads
    run = Run(
        id=run_id,
        workflow=named or next((span.workflow for span in spans if span.workflow), ""),
        calls=calls,
        outcome=_known(outcome),
        lost=lost,
        model=models.most_common(1)[0][0] if models else "",
        input=head.arguments if heads else "",
        output=next((span.result for span in sorted(endings, key=lambda span: -span.end) if span.result), ""),
        attributes=head.attributes if heads else {},
        start=min(span.start for span in spans),
        end=max(span.end for span in spans),
        spans=len(spans),
    )
    return Assembly(run, progress, head.service, spans)


def _preference(span: Span) -> tuple[bool, int, int, int]:
    """Of a span's copies the last in this order stands: the decorators' own, then the one that came last."""
    return bool(span.clock), span.end, span.batch, span.form


def _link(spans: Sequence[Span], by_key: dict[int, Span]) -> list[Span]:
    """Gives each span its parent and its agent. Returns them with parents before children."""
    top_down: dict[int, Span] = {}
    for span in spans:
        path: dict[int, Span] = {}
        above: Span | None = span
        while above and above.key not in top_down and above.key not in path:
            path[above.key] = above
            above = by_key.get(above.parent_key)
        # A span that is its own ancestor is cut loose there.
        parent = above if above and above.key in top_down else None
        for each in reversed(path.values()):
            each.parent = parent
            top_down[each.key] = parent = each
    linked = list(top_down.values())
    dialects.settle(linked)
    for span in linked:
        span.agent = span.agent or dialects.implied_agent(span)
    return linked


def _nearest(top_down: Sequence[Span], *kinds: str) -> dict[int, Span]:
    """Each span's nearest ancestor of those kinds, for the spans that have one."""
    nearest: dict[int, Span] = {}
    for span in top_down:
        if span.parent and (found := span.parent if span.parent.kind in kinds else nearest.get(span.parent.key)):
            nearest[span.key] = found
    return nearest


def _heads(spans: Sequence[Span], top_down: Sequence[Span]) -> list[Span]:
    """The spans that speak for the whole run: its outermost workflow spans, else its roots."""
    enclosing = _nearest(top_down, "workflow")
    workflows = [span for span in spans if span.kind == "workflow"]
    return (
        [span for span in workflows if span.scope == wire.SCOPE]
        or [span for span in workflows if span.key not in enclosing]
        or [span for span in spans if not span.parent_key and span.kind in ("agent", "other", "model")]
    )


def _outcome(heads: Sequence[Span], spans: Sequence[Span]) -> str:
    resumed = [span for span in spans if span.kind == "resume" and span.outcome]
    # Whatever the hosts' clocks say, a pause is over for the parts that the work which took it up had heard from.
    taken_up = {part for span in resumed if span.parent and not span.parent.label for part in span.parts[1:]}
    standing = [span for span in (*heads, *resumed) if span.outcome != wire.PAUSED or span.parts[0] not in taken_up]
    last = max(standing, key=lambda span: span.end, default=None)
    if last is None:
        return "unknown"
    return last.outcome or (wire.FAILURE if last.failed else wire.SUCCESS)


def _known(outcome: str) -> Outcome:
    return "success" if outcome == wire.SUCCESS else "failure" if outcome == wire.FAILURE else "unknown"


def _progress(
    spans: Sequence[Span],
    heads: Sequence[Span],
    clocks: dict[int, Clock],
    claims: dict[int, Span],
    unclaimed: int,
    *,
    paused: bool,
) -> tuple[Progress, bool]:
    """How near the run is to closing, and whether spans are known to be missing."""
    has_workflow = bool(heads) and heads[0].kind == "workflow"
    if not clocks:
        rank = max(span.id_rank for span in spans)
        ended = has_workflow if rank == INSTANCE_RANK else rank == 0 and bool(heads)
        return Progress(Ending.ENDED if ended and not paused else Ending.NONE, paused), False
    adds_up, unclosed = tally([span for span in spans if span.key in clocks])
    # A part that was heard from but never arrived must have claimed a hand-off: that one is lost, not waiting.
    pending = paused or unclaimed > unclosed or not has_workflow
    if pending or not adds_up:
        return Progress(Ending.NONE, pending), not adds_up
    foreign = [span for span in spans if span.kind != "other"] + list(claims.values())
    return Progress(Ending.COUNTED if all(span.key in clocks for span in foreign) else Ending.ENDED, False), False


def _calls(
    spans: Sequence[Span], top_down: Sequence[Span], clocks: dict[int, Clock], unclaimed: set[int]
) -> list[Call]:
    repeats = _repeats(top_down)
    kept = [span for span in spans if span.kind in _KINDS and span.key not in repeats and not _is_paused_step(span)]
    said: dict[int, list[Call]] = {}
    if not any(span.kind == "message" for span in kept):
        for span, role, text in messages([span for span in kept if span.kind == "model" and span.attributes]):
            said.setdefault(span.key, []).append(_said(span, role, text, clocks.get(span.key)))
    enclosing = _nearest(top_down, "step")
    calls: list[Call] = []
    positions: dict[int, int] = {}
    for span in kept:
        positions[span.key] = len(calls)
        calls.append(_call(span, clocks.get(span.key), claimed=span.key not in unclaimed))
        calls += said.get(span.key, ())
        if dialects.is_delegation(span):
            calls.append(_call(replace(span, kind="step"), clocks.get(span.key), claimed=True))
    for span in kept:
        if step := enclosing.get(span.key):
            position = positions.get(_standing(step, repeats).key)
            calls[positions[span.key]].within = None if position == positions[span.key] else position
    return calls


def _is_paused_step(span: Span) -> bool:
    return span.outcome == wire.PAUSED and span.kind != "agent"


def _repeats(top_down: Sequence[Span]) -> dict[int, Span]:
    """The spans that describe a call which another span describes too, each with that other span."""
    repeats: dict[int, Span] = {}
    for inner in top_down:
        outer = inner.parent
        if not outer or outer.kind != inner.kind:
            continue
        # Only the first of several model calls inside one wrapper stands for it, or its tokens would count twice.
        if inner.kind == "model" and outer.key not in repeats:
            inner.model = inner.model or outer.model
            if not inner.input_tokens:
                inner.input_tokens, inner.output_tokens = outer.input_tokens, outer.output_tokens
            repeats[outer.key] = inner
        elif inner.kind == "step" and inner.label == outer.label and inner.scope != outer.scope:
            outer = _standing(outer, repeats)
            if outer.scope != inner.scope:
                kept, dropped = (inner, outer) if _detail(inner) >= _detail(outer) else (outer, inner)
                kept.failed = kept.failed or (dropped.failed and kept.scope != wire.SCOPE)
                repeats[dropped.key] = kept
    return repeats


def _detail(span: Span) -> tuple[bool, bool, bool]:
    return span.scope == wire.SCOPE, bool(span.arguments), bool(span.result)


def _standing(span: Span, repeats: dict[int, Span]) -> Span:
    while span.key in repeats:
        span = repeats[span.key]
    return span


def _call(span: Span, clock: Clock | None, *, claimed: bool) -> Call:
    call = Call(
        kind=Kind.PREVENTED if span.outcome == wire.PREVENTED else _KINDS[span.kind],
        name=span.label,
        agent=span.agent,
        ok=claimed and not span.failed,
        start=span.start,
        end=span.end,
        arguments=span.arguments,
        result=span.result,
        error=span.error,
        host=span.host,
        clock=clock,
        row=span.row,
        span_id=f"{span.span_id:016x}",
    )
    if span.kind == "step" and span.scope != wire.SCOPE:
        call.name = span.label.removeprefix(f"{wire.EXECUTE_TOOL} ")
    if span.kind == "step" and (unwrap := dialects.UNWRAP.get(span.convention)):
        call.arguments, call.result = unwrap(span.arguments, span.result)
    elif span.kind == "model":
        # MLflow writes every attribute as JSON.
        call.name, call.input_tokens, call.output_tokens = span.model.strip('"'), span.input_tokens, span.output_tokens
    elif span.kind == "agent":
        call.name = span.agent
    elif span.kind == "transfer":
        sender, call.name, call.arguments = dialects.transfer(span)
        call.agent, call.result, call.ok = sender or span.agent, "", True
    elif span.kind == "handoff":
        call.ok = claimed
    return call


def _said(model: Span, role: str, text: str, clock: Clock | None) -> Call:
    """The user spoke as the model call began, and the assistant as it ended."""
    time = model.start if role == "user" else model.end
    if clock:
        tick = clock.start if role == "user" else clock.end
        clock = clock._replace(start=tick, end=tick)
    agent = "" if role == "user" else model.agent
    return Call(Kind.MESSAGE, role, agent, start=time, end=time, arguments=text, host=model.host, clock=clock)
