"""From a template's text to its rules, or to one message that says where and what is wrong."""

import hashlib
from collections.abc import Iterator
from graphlib import CycleError
from os import PathLike
from pathlib import Path
from typing import Any

import orjson
from pydantic import ValidationError

from truepath_analytics.fidelity import rules
from truepath_analytics.fidelity.completeness import Missing
from truepath_analytics.fidelity.content import show
from truepath_analytics.fidelity.document import MAX_BYTES, Document, Place
from truepath_analytics.fidelity.expression import Expression
from truepath_analytics.fidelity.language import suggest
from truepath_analytics.fidelity.python_rules import available
from truepath_analytics.fidelity.results import DIMENSIONS
from truepath_analytics.fidelity.schemas import Schema
from truepath_analytics.fidelity.sources import RUN
from truepath_analytics.fidelity.spec import FileSpec, StepSpec, TemplateSpec, Weighted, json_schema
from truepath_analytics.fidelity.state import Consistent, Contract
from truepath_analytics.fidelity.steps import Process, Step
from truepath_analytics.fidelity.template import Template
from truepath_collector.errors import InputError

_TOP = "workflow_template"
_MODEL_UNDER = {
    _TOP: "TemplateSpec",
    "steps": "StepSpec",
    "must_follow": "FollowSpec",
    "judge": "JudgeSpec",
    "examples": "ExampleSpec",
    "contracts": "ContractSpec",
    "consistent": "ConsistentSpec",
    "weights": "WeightsSpec",
    "applies_to": "AppliesToSpec",
    "alerts": "AlertsSpec",
}


def load_template(path: str | PathLike[str]) -> Template:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(path, None, "a template may be at most 1 MiB")
        return parse_template(data.decode("utf-8-sig"), str(path))
    except OSError as error:
        raise InputError(path, None, error.strerror or str(error)) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(path, line, "it is not UTF-8 text; save it as UTF-8") from None


def parse_template(text: str, source: str = "template") -> Template:
    document = Document(text, source)
    if not isinstance(document.data, dict) or _TOP not in document.data:
        raise document.error((), f"a template starts with '{_TOP}:', which holds its name and steps")
    try:
        spec = FileSpec.model_validate(document.data).workflow_template
    except ValidationError as error:
        # A misspelt key also makes the right one missing: name the misspelling.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise document.error(first["loc"], _describe(first)) from None
    return _Builder(document, spec).template(text)


def _describe(error: Any) -> str:
    *around, key = ["", *(part for part in error["loc"] if isinstance(part, str) and part not in ("", "[key]"))]
    if error["type"] == "extra_forbidden":
        model = _MODEL_UNDER.get(around[-1])
        return f"unknown key '{key}'{suggest(key, json_schema()['$defs'][model]['properties'] if model else [_TOP])}"
    if error["type"] == "missing":
        return f"'{key}' is missing"
    if error["input"] is None:
        return f"'{key}' has no value"
    if error["type"] == "too_long":
        return f"'{key}' may have at most {error['ctx']['max_length']:,} entries"
    wanted = "should be a mapping of keys" if error["type"] == "model_type" else error["msg"]
    wanted = wanted.removeprefix("Value error, ").removeprefix("Input ").split(", unable")[0]
    return f"'{key}' {wanted[0].lower()}{wanted[1:]}, not {show(error['input'], 40)}"


class _Builder:
    def __init__(self, document: Document, spec: TemplateSpec) -> None:
        self.document, self.spec = document, spec
        self.places: dict[str, Place] = {}
        for index, step in enumerate(spec.steps):
            place = ("steps", index)
            if step.id in self.places:
                raise self.error(place, f"two steps have the id '{step.id}'")
            if step.id in ("args", "result", RUN):
                raise self.error(place, f"expressions use '{step.id}'; take another id, with 'match: {step.id}'")
            self.places[step.id] = place

    def error(self, place: Place, cause: str) -> InputError:
        return self.document.error((_TOP, *place), cause)

    def template(self, text: str) -> Template:
        spec = self.spec
        try:
            process = Process(map(self.step, spec.steps))
        except CycleError as error:
            cycle = error.args[1][::-1]
            place: Place = (*self.places[cycle[0]], "must_follow")
            raise self.error(place, f"steps must follow each other in a circle: {' follows '.join(cycle)}") from None
        found: dict[str, rules.Rule] = {}
        placed = [(self.places[step.id], rule) for step in spec.steps for rule in self.step_rules(step, process)]
        for place, rule in (*placed, *self.run_rules()):
            if found.setdefault(rule.id, rule) is not rule:
                raise self.error(place, f"the rule '{rule.id}' is given twice")
        if not (spec.steps or found):
            raise self.error((), "it has no steps")
        weights = {dimension: getattr(spec.weights, dimension) for dimension in DIMENSIONS}
        if not any(weights.values()):
            raise self.error(("weights",), "at least one weight must be above 0")
        return Template(
            name=spec.name,
            version=self.version(),
            description=spec.description,
            text=text,
            objective=spec.objective,
            timeout=spec.timeout,
            applies_to=spec.applies_to,
            alerts=spec.alerts,
            weights=weights,
            rules=tuple(found.values()),
            process=process,
        )

    def version(self) -> str:
        words = {"__all__": {"description"}}
        unscored: Any = dict.fromkeys(("steps", "contracts", "consistent"), words)
        unscored |= dict.fromkeys(("description", "objective", "version", "alerts"), True)
        content = self.spec.model_dump_json(exclude=unscored, exclude_defaults=True)
        code = [available()[name].digest for step in self.spec.steps for name in step.python]
        digest = hashlib.sha256(orjson.dumps([orjson.loads(content), code], option=orjson.OPT_SORT_KEYS)).hexdigest()
        return f"{self.spec.version}+{digest[:8]}" if self.spec.version else digest[:8]

    def step(self, spec: StepSpec) -> Step:
        place = self.places[spec.id]
        for key in ("match", "arguments", "per", "on_error") if spec.message else ():
            if getattr(spec, key):
                raise self.error((*place, key), f"a step with 'message' cannot have '{key}'")
        if spec.mandatory and spec.forbidden:
            raise self.error((*place, "forbidden"), f"'{spec.id}' cannot be both mandatory and forbidden")
        for index, follow in enumerate(spec.must_follow):
            self.known_step(follow.step, (*place, "must_follow", index))
            if follow.same and (spec.message or any(s.message for s in self.spec.steps if s.id == follow.step)):
                raise self.error((*place, "must_follow", index), "a message has no fields for 'same' to compare")
        if spec.on_error:
            self.known_step(spec.on_error, (*place, "on_error"))
        return Step(
            id=spec.id,
            description=spec.description,
            match=() if spec.message else tuple(spec.match or [spec.id]),
            message=spec.message,
            mandatory=spec.mandatory,
            agents=tuple(spec.agent),
            follows={follow.step: tuple(follow.same) for follow in spec.must_follow},
            per=tuple(spec.per),
            when=self.expression(spec, spec.when, "when") if spec.when else None,
            preconditions=tuple(self.expression(spec, cel, "precondition", n) for n, cel in spec.precondition.items()),
        )

    def known_step(self, name: str, place: Place) -> None:
        if name not in self.places:
            raise self.error(place, f"there is no step '{name}'{suggest(name, self.places)}")

    def expression(self, step: StepSpec, source: str, key: str, name: str = "") -> Expression:
        own = ["text"] if step.message else ["args", "result"] if key == "postcondition" else ["args"]
        try:
            return Expression(source, self.places, own)
        except ValueError as error:
            raise self.error((*self.places[step.id], key, name), f"in the {key} of '{step.id}': {error}") from None

    def schema(self, schema: dict[str, Any], place: Place) -> Schema:
        try:
            return Schema(schema)
        except ValueError as error:
            raise self.error(place, str(error)) from None

    def step_rules(self, spec: StepSpec, process: Process) -> Iterator[rules.Rule]:
        id, step, place = spec.id, process.steps[spec.id], self.places[spec.id]
        common = {"step": id, "owner": step, **_weighting(spec)}
        if spec.mandatory:
            yield Missing(id=f"missing:{id}", **common)
        if spec.forbidden:
            yield rules.Forbidden(id=f"forbidden:{id}", **common)
        for follow in spec.must_follow:
            yield rules.Order(id=f"order:{id}:{follow.step}", after=process.steps[follow.step], **common)
        if spec.max_count:
            yield rules.Repeat(id=f"repeat:{id}", limit=spec.max_count, **common)
        if spec.agent:
            yield rules.Agent(id=f"agent:{id}", **common)
        if spec.arguments is not None:
            schema = self.schema(spec.arguments, (*place, "arguments"))
            yield rules.Arguments(id=f"arguments:{id}", schema=schema, **common)
        for name, expression in zip(spec.precondition, step.preconditions, strict=True):
            yield rules.Precondition(id=f"precondition:{id}{name and ':'}{name}", expression=expression, **common)
        for name, source in spec.postcondition.items():
            expression = self.expression(spec, source, "postcondition", name)
            yield rules.Postcondition(id=f"postcondition:{id}{name and ':'}{name}", expression=expression, **common)
        for name in spec.python:
            if name not in (registered := available()):
                hint = suggest(name, registered) or "; name its file or module in TRUEPATH_RULES"
                raise self.error((*place, "python"), f"no Python rule '{name}' is registered{hint}")
            yield rules.Python(id=f"python:{id}:{name}", function=registered[name], **common)
        if judge := spec.judge:
            examples = [(example.case, example.rating, example.reason) for example in judge.examples]
            asked: dict[str, Any]
            asked = {"rubric": judge.rubric, "pass_mark": judge.pass_mark, "scale": judge.scale, "examples": examples}
            yield rules.Judged(id=f"judge:{id}", **(asked | common))
        if spec.on_error:
            yield rules.Recovery(id=f"recovery:{id}", handler=process.steps[spec.on_error], **common)

    def run_rules(self) -> Iterator[tuple[Place, rules.Rule]]:
        for index, contract in enumerate(self.spec.contracts):
            place, sender, to = ("contracts", index), contract.sender, contract.to
            common = {"step": None, "schema": self.schema(contract.message, (*place, "schema")), **_weighting(contract)}
            yield place, Contract(id=f"contract:{sender}:{to}", sender=sender, receiver=to, **common)
        for index, each in enumerate(self.spec.consistent):
            common = {"step": None, "per": tuple(each.per), **_weighting(each)}
            yield ("consistent", index), Consistent(id=f"consistent:{each.field}", field=each.field, **common)


def _weighting(spec: Weighted) -> dict[str, Any]:
    return {"severity": spec.severity, "weight": spec.weight, "description": " ".join(spec.description.split())}
