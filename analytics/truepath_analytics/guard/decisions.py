"""What the guard holds against a call, and how it tells a model what to do instead."""

from collections.abc import Iterator
from dataclasses import dataclass

from truepath_analytics.fidelity import Breach, Gap, History, Step
from truepath_analytics.fidelity.entries import Entry
from truepath_analytics.fidelity.findings import field_values, for_values, named
from truepath_analytics.fidelity.results import Severity
from truepath_analytics.fidelity.rules import Agent, Arguments, CallRule, Condition, Forbidden, Order, Repeat

_FIRST = "First "
_ASK = "Tell the user, or ask a person to review it."


@dataclass(frozen=True, slots=True)
class Objection:
    rule: str
    severity: Severity
    decided: bool  # whether the call would break the rule; if not, the guard cannot tell
    message: str
    advice: tuple[str, ...] = ()
    final: bool = False  # nothing that the model does will make this call right

    @property
    def stops(self) -> bool:
        return self.severity == "critical" or (self.decided and self.severity == "required")


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """About a call that breaks a rule, or may."""

    run_id: str  # empty outside a run
    workflow: str
    agent: str
    step: str
    objections: tuple[Objection, ...]
    blocked: bool

    @property
    def message(self) -> str:
        """For the model."""
        stopping = [each for each in self.objections if each.stops] or self.objections
        reasons = [each for each in stopping if each.final] or stopping
        advice = dict.fromkeys(sentence for each in reasons for sentence in each.advice)
        firsts = [sentence for sentence in advice if sentence.startswith(_FIRST)]
        thens = [f"Then {sentence.removeprefix(_FIRST)}" for sentence in firsts[1:]]
        others = [sentence for sentence in advice if sentence not in firsts]
        lines = [f"{self.step} was blocked and did not run.", *firsts[:1], *thens, *others, "Why:"]
        return "\n".join([" ".join(lines), *(f"- {each.message}" for each in reasons)])


def objection(history: History, entry: Entry, rule: CallRule, finding: Breach | Gap) -> Objection:
    advice = tuple(_advice(history, entry, rule, decided=isinstance(finding, Breach)))
    if isinstance(finding, Gap):
        return Objection(rule.id, rule.severity, False, f"{rule.id} cannot be checked: {finding.reason}", advice)
    final = isinstance(rule, Forbidden | Repeat)
    return Objection(rule.id, rule.severity, True, finding.account().message, advice, final)


def _advice(history: History, entry: Entry, rule: CallRule, *, decided: bool) -> Iterator[str]:
    name, process = entry.call.name, history.process
    wanted: list[str] = []
    if isinstance(rule, Order):
        wanted = [rule.after.id]
    elif isinstance(rule, Condition):
        read = {path.root for path in rule.expression.paths if path.keys[:1] != ("calls",)}
        wanted = [step for step in process.order if step in read and not _done(history, entry, rule.owner, step)]
    for step in wanted:
        # Its own missing predecessors come first, or the model would only be blocked there.
        earlier = [other for other in process.order if other in process.earlier[step] and not process.steps[other].when]
        for other in (*(other for other in earlier if not history.before(other, entry, ())[0]), step):
            yield _first(history, entry, rule.owner, process.steps[other])
    if wanted:
        return
    if not decided:
        yield _ASK
    elif isinstance(rule, Condition):
        yield f"Do not call {name} unless its precondition holds."
    elif isinstance(rule, Arguments):
        yield f"Correct the arguments of {name}."
    elif isinstance(rule, Agent):
        yield f"Hand this over to {' or '.join(rule.owner.agents)}."
    elif isinstance(rule, Repeat):
        yield f"Do not repeat {name}: an earlier call has succeeded or is still running."
    else:
        yield f"Do not call {name}."


def _done(history: History, entry: Entry, owner: Step, step: str) -> bool:
    return bool(history.predecessor(owner, step, entry)[0])


def _first(history: History, entry: Entry, owner: Step, step: Step) -> str:
    purpose = f" ({' '.join(step.description.split()).rstrip('.')})" if step.description else ""
    if step.message:
        return f"{_FIRST}{'get a message from' if step.message == 'user' else 'say this to'} the user{purpose}."
    fields = [*owner.follows.get(step.id, ()), *(field for field in owner.per if field in step.per)]
    call = f"{named(step)}{for_values(field_values(history, entry, fields))}{purpose}"
    others = step.agents and entry.call.agent not in step.agents
    return f"{_FIRST}{f'have {step.agents[0]} ' if others else ''}call {call} and wait for its result."
