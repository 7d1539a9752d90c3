"""What `analyse_reliability` returns. Every curve lists R(1), R(2), …"""

from dataclasses import dataclass
from typing import Literal

from truepath_analytics.reliability.audit import Audit, Verdict
from truepath_analytics.reliability.edits import Fix, WhatIf
from truepath_analytics.reliability.graph import Graph
from truepath_analytics.reliability.intervals import Estimate, IntervalMethod
from truepath_analytics.reliability.repeats import Repeats

Method = Literal["corrected", "paper"]
CurveSource = Literal["chain", "phased", "observed"]


@dataclass(frozen=True)
class Band:
    curve: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]


@dataclass(frozen=True)
class FirstOrder:
    """The first-order chain's own answers, whatever the audit made of them."""

    band: Band
    eventual: Estimate  # R∞
    mean_steps: Estimate
    intervals: IntervalMethod
    draws: int
    approximate: bool  # too few runs for the intervals to be exact


@dataclass(frozen=True)
class Within:
    steps: int
    chance: Estimate


@dataclass(frozen=True)
class Budget:
    target: float
    steps: int | None  # None when no budget reaches the target
    words: str


@dataclass(frozen=True)
class Extrapolation:
    """Success if runs that were stopped at the step limit had been let go on."""

    step_limit: int
    stopped: int
    eventual: float
    curve: tuple[float, ...]
    words: str


@dataclass(frozen=True)
class GoelOkumoto:
    success_hazard: float
    failure_hazard: float
    gap: float  # between 1 − exp(−hazard × steps) and the report's curve
    applies: bool


@dataclass(frozen=True)
class Segment:
    name: str
    runs: int
    success_rate: float
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Reliability:
    method: Method
    runs: int  # those used: successes + failures + censored
    successes: int
    failures: int
    censored: int
    without_outcome: int  # left out
    success_rate: float
    success_interval: tuple[float, float]
    success_bounds: tuple[float, float]  # if every censored run fails, and if every one succeeds
    pass_hat_k: dict[int, float]
    pass_at_k: dict[int, float]
    repeats: Repeats
    curve: tuple[float, ...]  # the curve to rely on
    curve_low: tuple[float, ...]
    curve_high: tuple[float, ...]
    curve_source: CurveSource
    observed: Band
    model_curve: tuple[float, ...]  # the best model's, certified or not: phased when the audit added phases
    chain: FirstOrder
    within: Within
    budget: Budget
    audit: Audit
    segments: tuple[Segment, ...]  # audited apart, when the whole did not pass
    graph: Graph
    silhouette: float | None  # when states were clustered
    fixes: tuple[Fix, ...]
    what_if: WhatIf | None
    extrapolation: Extrapolation | None
    goel_okumoto: GoelOkumoto | None
    words: str
    notes: tuple[str, ...]
