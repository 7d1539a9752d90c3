"""The template language as a file has it. The published JSON Schema is made from these models."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator
from pydantic.json_schema import GenerateJsonSchema

MAX_STEPS = 1000
MAX_FIELDS = 4  # a lookup tries up to three cases of each field
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = r"^(\d+(?:\.\d+)?) ?([smhd])$"


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if duration := re.match(_DURATION, value):
        return float(duration[1]) * _SECONDS[duration[2]]
    raise ValueError("must be seconds, or a duration such as 90s, 15m, 2h or 1d")


def _short_for(key: str, model: Any) -> BeforeValidator:
    """Lets plain text stand for a mapping with that one key."""
    return BeforeValidator(lambda v: v if isinstance(v, dict) else {key: v}, json_schema_input_type=str | model)


_DURATION_TEXT = BeforeValidator(_seconds, json_schema_input_type=float | str)
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Fields = Annotated[Names, Field(max_length=MAX_FIELDS)]
Conditions = Annotated[dict[str, Name], _short_for("", dict[str, str])]
Rating = Annotated[int, Field(ge=1, le=5)]
Share = Annotated[float, Field(ge=0)]


class Spec(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Weighted(Spec):
    description: str = ""
    """Shown beside its violations."""
    weight: float = Field(default=1, gt=0)
    """How much each of its rules counts within its dimension."""
    severity: Literal["critical", "required", "advisory"] = "required"
    """Every critical violation alerts. An advisory one changes neither score nor verdict."""


class FollowSpec(Spec):
    step: Name
    same: Fields = []
    """Fields that the two calls must share."""


class ExampleSpec(Spec):
    case: Name
    rating: Rating
    reason: str = ""


class JudgeSpec(Spec):
    rubric: Name
    """What a good decision looks like."""
    pass_mark: Rating = 4
    scale: dict[Rating, str] = {}
    """What each rating from 1 to 5 means."""
    examples: list[ExampleSpec] = []


Follow = Annotated[FollowSpec, _short_for("step", FollowSpec)]


class StepSpec(Weighted):
    id: Name
    match: Names = []
    """Names or globs of the calls that count as this step. The default is its id."""
    message: Literal["user", "assistant"] | None = None
    """Match what this role said, instead of a call."""
    mandatory: bool = False
    """A successful call must exist, unless the run was right to stop."""
    must_follow: Annotated[list[Follow], BeforeValidator(_listed, json_schema_input_type=Follow | list[Follow])] = []
    """Steps that must have succeeded before each call."""
    max_count: int | None = Field(default=None, ge=1)
    """The most successful calls allowed."""
    forbidden: bool = False
    """No call is allowed."""
    precondition: Conditions = {}
    """A CEL expression, or several by name, that must be true at each call."""
    postcondition: Conditions = {}
    """The same, after each successful call. It also sees `result`."""
    arguments: dict[str, Any] | None = None
    """A JSON Schema for each call's arguments."""
    agent: Names = []
    """The only agent, or agents, that may call it."""
    judge: Annotated[JudgeSpec, _short_for("rubric", JudgeSpec)] | None = None
    """A rubric by which an evaluator model rates each call."""
    python: Names = []
    """Registered Python rules that each call must keep."""
    on_error: Name | None = None
    """The step that must follow a failed call, unless a retry succeeds."""
    when: Name | None = None
    """A CEL expression. The step's rules apply only if it is true."""
    per: Fields = []
    """Judge the step separately for each value of these fields."""

    @field_validator("*", mode="before")
    @classmethod
    def _has_a_value(cls, value: Any, info: ValidationInfo) -> Any:
        if info.field_name == "description":
            return value or ""
        if info.field_name == "max_count" and isinstance(value, bool):
            raise ValueError("should be a whole number")
        if value is None:  # a rule left blank would silently check nothing
            raise ValueError("has no value")
        return value


class ContractSpec(Weighted):
    sender: Name = Field(alias="from")
    to: Name
    message: dict[str, Any] = Field(alias="schema")
    """A JSON Schema for each hand-off message between the two."""


class ConsistentSpec(Weighted):
    field: Name
    per: Fields = []
    """Allow one value for each value of these fields."""


class WeightsSpec(Spec):
    completeness: Share = 0.4
    order: Share = 0.3
    decisions: Share = 0.3
    state: Share = 0.2


class AppliesToSpec(Spec):
    service: Names = []
    """Globs on `service.name`."""
    agent: Names = []
    """Globs on the name of any agent in the run."""

    def __bool__(self) -> bool:
        return bool(self.service or self.agent)


class AlertsSpec(Spec):
    reliability: float | None = Field(default=None, gt=0, le=1)
    """Alert when the share of successful runs falls below this."""
    unknown: float | None = Field(default=None, ge=0, le=1)
    """Alert when the share of unknown verdicts rises above this."""
    silence: Annotated[float, Field(ge=0), _DURATION_TEXT] | None = None
    """Alert after this long with no run. The default is learnt from traffic, and 0 is never."""


class TemplateSpec(Spec):
    name: Name
    """The workflow that it scores."""
    description: str = ""
    version: Annotated[str, BeforeValidator(str, json_schema_input_type=str | float)] = ""
    steps: list[StepSpec] = Field(default=[], max_length=MAX_STEPS)
    contracts: list[ContractSpec] = []
    consistent: list[Annotated[ConsistentSpec, _short_for("field", ConsistentSpec)]] = []
    """Fields that must keep one value through a run."""
    weights: WeightsSpec = WeightsSpec()
    objective: float | None = Field(default=None, ge=0, le=1)
    """Alert when mean fidelity falls below this."""
    timeout: Annotated[float, Field(gt=0), _DURATION_TEXT] | None = None
    """How long a run may stay pending: seconds, or such as 15m, 2h or 1d."""
    applies_to: AppliesToSpec = AppliesToSpec()
    """Claims runs whose spans name no workflow."""
    alerts: AlertsSpec = AlertsSpec()


class FileSpec(Spec):
    model_config = ConfigDict(title="Truepath workflow template")

    workflow_template: TemplateSpec


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a template file, for editors."""
    return {"$schema": GenerateJsonSchema.schema_dialect, **FileSpec.model_json_schema()}
