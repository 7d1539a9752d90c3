"""The guard: a hook of the decorators that keeps a ledger for each run."""

import logging
import os
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from threading import RLock
from time import time_ns
from typing import Literal, Self
from weakref import WeakSet, WeakValueDictionary

from truepath import hooks
from truepath.hooks import RunInfo, StepCall
from truepath.wire import CUT
from truepath_analytics.fidelity import Template
from truepath_analytics.fidelity.content import NOT_CAPTURED, parse
from truepath_analytics.guard.briefs import unpack
from truepath_analytics.guard.decisions import Decision, Objection
from truepath_analytics.guard.errors import blocked
from truepath_analytics.guard.exchange import Exchange
from truepath_analytics.guard.ledger import Ledger
from truepath_analytics.guard.plan import Duty, Plan
from truepath_analytics.guard.sources import Source, load_templates
from truepath_analytics.runs.model import Kind

Mode = Literal["block", "record"]

MOST_PAUSED = 1000
_CARRIER_BYTES = range(512, 200_001)  # A whole carrier may have 256 KiB.

log = logging.getLogger("truepath.guard")
_guards: WeakSet["Guard"] = WeakSet()


class _Shared(Ledger):
    _exchange: Exchange | None = None

    @property
    def exchange(self) -> Exchange:
        self._exchange = self._exchange or Exchange(self)
        return self._exchange


class Guard(hooks.Hook):
    """Made by `install`. As a context manager, it removes itself at the end."""

    def __init__(
        self, templates: Sequence[Template], mode: Mode, on_decision: Callable[[Decision], object] | None, limit: int
    ) -> None:
        # An advisory rule stops nothing, so only a listener can have a use for it.
        self._plans = {template.name: Plan(template, advisory=bool(on_decision)) for template in templates}
        self._blocking, self._on_decision, self._limit = mode == "block", on_decision, limit
        self._lock = RLock()
        # Only the blocks, tasks and threads of a run hold its ledger, so it goes when they do.
        self._ledgers: WeakValueDictionary[tuple[str, str], _Shared] = WeakValueDictionary()
        self._paused: OrderedDict[tuple[str, str], str] = OrderedDict()
        self._said: set[tuple[str, str]] = set()
        self._previous: hooks.Hook | None = None
        _guards.add(self)

    @property
    def runs(self) -> int:
        """How many runs it is following just now."""
        return len(self._ledgers)

    def remove(self) -> None:
        if hooks.installed is self:
            hooks.set_hook(self._previous)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def before_step(self, call: StepCall) -> None:
        run = call.run
        if (plan := run.state.plan if run.state else self._plan(run)) is None:
            self._say_once(run.workflow, "", f"no template is named {run.workflow!r}, so it is not guarded.")
            return
        duty = plan.step_duty(call.name)
        if not (duty.checks or duty.remembered):
            return
        try:
            ledger = run.state or self._ledger(run, plan)
            with ledger.lock:
                call.state, objections = ledger.begin(call.name, call.agent, call.arguments, duty, self._blocking)
        except Exception as error:
            objections = _after_fault(duty, error)
        if objections:
            self._decide(call, run.workflow, objections)

    def after_step(self, call: StepCall) -> None:
        if call.state:
            call.run.state.ended.append((call.state, call.ok, call.paused, call.result, time_ns()))

    def outside_run(self, call: StepCall) -> None:
        """A lost carrier must not be a way round the rules that matter most."""
        for name, plan in self._plans.items():
            duty = plan.duty(Kind.STEP, call.name)
            duty = replace(duty, checks=tuple(each for each in duty.checks if each[0].severity == "critical"))
            if not duty.checks:
                continue
            try:
                ledger = _Shared(plan, {CUT: CUT})
                ledger.exchange.hear(ledger, None, fresh=True)
                _, objections = ledger.begin(call.name, call.agent, call.arguments, duty, self._blocking)
                objections = list(map(_outside, objections))
            except Exception as error:
                objections = _after_fault(duty, error)
            if objections:
                self._decide(call, name, objections)

    def message(self, run: RunInfo, agent: str, role: str, text: str) -> None:
        if (plan := run.state.plan if run.state else self._plan(run)) and plan.reads_messages:
            ledger = run.state or self._ledger(run, plan)
            with ledger.lock:
                ledger.said(role, agent, text, plan.message_duty(role))

    def carry(self, run: RunInfo, handoff: bool) -> str:
        if (plan := self._plan(run)) is None:
            return ""
        ledger = run.state or self._ledger(run, plan)
        with ledger.lock:
            return ledger.exchange.tell(ledger, self._limit, handoff=handoff)

    def receive(self, run: RunInfo, carried: str) -> None:
        if plan := self._plan(run):
            ledger = run.state or self._ledgers.get((run.workflow, run.id))
            brief = unpack(carried, reader=ledger.id if ledger else "")
            # Another thread must not find a new ledger before it has heard.
            with self._lock:
                fresh = run.resumed and not run.state and (run.workflow, run.id) not in self._ledgers
                ledger = run.state or self._ledger(run, plan)
                with ledger.lock:
                    ledger.exchange.hear(ledger, brief, fresh=fresh)

    def ended(self, run: RunInfo, paused: bool) -> None:
        if not (ledger := run.state):
            return
        ledger.finished |= not paused and not run.resumed
        if paused:
            # A framework may go on with a new run of the same id, and no carrier.
            brief = self.carry(run, handoff=False)
            with self._lock:
                self._paused[run.workflow, run.id] = brief
                if len(self._paused) > MOST_PAUSED:
                    self._paused.popitem(last=False)

    def _plan(self, run: RunInfo) -> Plan | None:
        """A run that began under an earlier guard keeps its template."""
        return run.state.plan if run.state else self._plans.get(run.workflow)

    def _ledger(self, run: RunInfo, plan: Plan) -> _Shared:
        key = run.workflow, run.id
        with self._lock:
            if run.state:
                return run.state  # type: ignore[no-any-return]
            ledger, paused = self._ledgers.get(key), self._paused.pop(key, None)
            if ledger is None or (ledger.finished and not run.resumed and paused is None):
                ledger = self._ledgers[key] = _Shared(plan, _facts(run) if plan.run_fields else {})
                if paused is not None:
                    ledger.exchange.hear(ledger, unpack(paused), fresh=True)
            run.state = ledger
            return ledger

    def _decide(self, call: StepCall, workflow: str, objections: list[Objection]) -> None:
        stopping = [each for each in objections if each.stops]
        decision = Decision(
            run_id=call.run.id,
            workflow=workflow,
            agent=call.agent,
            step=call.name,
            objections=tuple(objections),
            blocked=self._blocking and bool(stopping),
        )
        if stopping:
            verb, rules = "blocked" if decision.blocked else "would block", ", ".join(each.rule for each in stopping)
            log.warning("Truepath: the guard %s %r in run %r: %s", verb, call.name, call.run.id, rules)
        for each in objections:
            if not each.decided and each.severity == "required" and not stopping:
                self._say_once(workflow, each.rule, f"{each.message}. It is not critical, so such calls go ahead.")
        if self._on_decision:
            try:
                self._on_decision(decision)
            except Exception:  # The user's code: its fault must not lift a block.
                log.exception("Truepath: on_decision failed")
        if decision.blocked:
            raise blocked(decision.message, [(each.rule, each.message) for each in stopping])

    def _say_once(self, workflow: str, topic: str, message: str) -> None:
        if (workflow, topic) not in self._said and len(self._said) < 1000:
            self._said.add((workflow, topic))
            log.warning("Truepath: %s", message)

    def _forked(self) -> None:
        self._lock = RLock()
        for ledger in list(self._ledgers.values()):
            ledger.lock = RLock()
            if ledger._exchange:
                ledger._exchange.forked(ledger)


def install(
    *templates: Source,
    mode: Mode = "block",
    on_decision: Callable[[Decision], object] | None = None,
    max_carrier_bytes: int = 4096,
) -> Guard:
    """Guards this process's runs of those templates: files, folders of them, or loaded ones. See docs/guard.md."""
    if mode not in ("block", "record"):
        raise ValueError(f"mode must be 'block' or 'record', not {mode!r}")
    if max_carrier_bytes not in _CARRIER_BYTES:
        raise ValueError(f"max_carrier_bytes must be from 512 to 200,000, not {max_carrier_bytes!r}")
    if not (loaded := load_templates(*templates)):
        raise ValueError("the guard needs at least one template")
    guard = Guard(loaded, mode, on_decision, max_carrier_bytes)
    guard._previous = hooks.set_hook(guard)
    return guard


def _facts(run: RunInfo) -> dict[str, object]:
    """The model and other attributes are known only once the run has ended. The cut mark makes them unknown."""
    facts: dict[str, object] = {"id": run.id, "workflow": run.workflow, CUT: CUT}
    if not run.resumed:
        facts |= {"task_id": run.task_id, "version": run.version or NOT_CAPTURED, "input": parse(run.input)}
    return facts


def _outside(found: Objection) -> Objection:
    message = f"{found.rule} cannot be checked: the call is outside any run"
    return found if found.decided else Objection(found.rule, found.severity, False, message)


def _after_fault(duty: Duty, error: Exception) -> list[Objection]:
    log.debug("Truepath: the guard failed", exc_info=error)
    cause = f"cannot be checked: the guard failed with {type(error).__name__}"
    return [Objection(rule.id, rule.severity, False, f"{rule.id} {cause}") for rule, _ in duty.checks]


def _forked() -> None:
    for guard in list(_guards):
        guard._forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked)
