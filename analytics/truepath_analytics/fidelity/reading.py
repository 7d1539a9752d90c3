"""Which content a template's rules read, so that a job fetches, and a guard carries, no more than that."""

from collections.abc import Iterator
from typing import NamedTuple

from truepath_analytics.fidelity.content import Keys
from truepath_analytics.fidelity.expression import Expression
from truepath_analytics.fidelity.rules import Arguments, Condition, Python
from truepath_analytics.fidelity.sources import RUN, parts_read
from truepath_analytics.fidelity.state import Consistent, Contract
from truepath_analytics.fidelity.steps import Step, fits
from truepath_analytics.fidelity.syntax import Use
from truepath_analytics.fidelity.template import Template
from truepath_analytics.runs.model import Kind


class Fields(NamedTuple):
    """Paths of keys into a call's content. The empty path is all of it."""

    arguments: frozenset[Keys]
    result: frozenset[Keys]


def expressions(template: Template) -> Iterator[tuple[Step, Expression]]:
    yield from ((step, step.when) for step in template.steps if step.when)
    yield from ((rule.owner, rule.expression) for rule in template.rules if isinstance(rule, Condition))


def fields_read(template: Template, kind: Kind, name: str) -> Fields:
    steps = template.process.matching(kind, name)
    found: dict[str | int, set[Keys]] = {"args": set(), "result": set(), "agent": set()}
    found["text"] = found["args"]
    compared = {field for step in template.steps for field in step.per}
    for rule in template.rules:
        if isinstance(rule, Consistent):
            compared.update((rule.field, *rule.per))
        elif isinstance(rule, Contract):
            if kind is Kind.HANDOFF and fits(name, [rule.receiver]):
                found["args"].add(())
        elif isinstance(rule, Python) or (isinstance(rule, Arguments) and rule.step in steps):
            found["args"].add(())
            found["result"].update([()] if isinstance(rule, Python) else [])
    for step in template.steps:
        for other, same in step.follows.items():
            compared.update(same if step.id in steps or other in steps else ())
    if kind is Kind.HANDOFF or (kind is Kind.STEP and steps):
        for side in ("args", "result") if kind is Kind.STEP else ("args",):
            found[side].update(keys for field in compared for keys in ((field,), tuple(field.split("."))))
    for step, expression in expressions(template):
        # A `when` is also tested against the calls that must follow its step.
        own = {step.id, *(s.id for s in template.steps if expression is step.when and step.id in s.follows)}
        for source in expression.sources:
            path = source.path
            if path.root in steps if path.root in expression.steps else path.root != RUN and own.intersection(steps):
                keys, use = source.keys, path.use
                if keys == ("calls",):
                    keys, use = (
                        (),
                        Use()
                        if path.mode != "value"
                        else Use(whole=True)
                        if use.whole or use.searched
                        else use.each or use,
                    )
                elif keys[:1] == ("calls",):
                    keys = keys[2:]
                for part in parts_read(keys, use):
                    inner = use.fields.get(str(part)) if not keys and not use.whole else None
                    narrow = inner and not (inner.whole or inner.each) and [(key,) for key in inner.fields]
                    found.get(part, set()).update(narrow or [keys[1:]])
    if kind in (Kind.READ, Kind.WRITE):
        found["args"].add(())
    return Fields(frozenset(found["args"]), frozenset(found["result"]))
