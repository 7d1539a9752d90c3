"""What a change to the chain would do to success, and which single fix is worth most."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from truepath_analytics.reliability.chain import Chain, normalised
from truepath_analytics.reliability.corpus import FAILURE, SUCCESS, Floats, Mask, state_name, step_of
from truepath_collector.errors import UserError

# An edit returns the chain before and after it over the same states, so that the two can be subtracted.
_Pair = tuple[Chain, Chain]


@dataclass(frozen=True)
class SetTransition:
    """Give one transition a new chance. The state's other transitions keep their proportions."""

    state: str
    to: str
    chance: float

    def __str__(self) -> str:
        return f"Go from {self.state} to {self.to} with chance {self.chance:g}"

    def apply(self, before: Chain, chain: Chain) -> _Pair:
        rows, column = _rows(chain, self.state), _column(chain, self.to)
        others = chain.transitions[rows]
        others[:, column] = 0
        if _chance(self.chance) < 1 and not others.sum(1).all():
            raise UserError(f"{self.state} only ever leads to {self.to}: move some of that chance to another state")
        edited = normalised(others) * (1 - self.chance)
        edited[:, column] = self.chance
        return before, _with_rows(chain, rows, edited)


@dataclass(frozen=True)
class Move:
    """Move some of a state's chance from one destination to another."""

    state: str
    away_from: str
    to: str
    chance: float

    def __str__(self) -> str:
        return f"After {self.state}, move a chance of {self.chance:g} from {self.away_from} to {self.to}"

    def apply(self, before: Chain, chain: Chain) -> _Pair:
        rows, source = _rows(chain, self.state), _column(chain, self.away_from)
        edited = chain.transitions[rows]
        available = float(_mixed(chain, rows)[source])
        if _chance(self.chance) > available + 1e-9:
            raise UserError(f"{self.state} leads to {self.away_from} with chance {available:.4g}: no more can be moved")
        moved = edited[:, source] * (min(1.0, self.chance / available) if available else 0.0)
        edited[:, source] -= moved
        edited[:, _column(chain, self.to)] += moved
        return before, _with_rows(chain, rows, edited)


@dataclass(frozen=True)
class Fallback:
    """A run that would fail after a state takes one more step, which succeeds with some chance."""

    state: str
    chance: float

    def __str__(self) -> str:
        return f"Where {self.state} ends in failure, add a fallback that succeeds with chance {self.chance:g}"

    def apply(self, before: Chain, chain: Chain) -> _Pair:
        row = np.zeros(len(chain.start))
        row[-2:] = _chance(self.chance), 1 - self.chance
        return _divert_failures(before, chain, self.state, f"fallback for {self.state}", row)


@dataclass(frozen=True)
class Retry:
    """A run that would fail after a state tries that step once more, and fares as any call of the step does."""

    state: str

    def __str__(self) -> str:
        return f"Where {self.state} ends in failure, retry it once"

    def apply(self, before: Chain, chain: Chain) -> _Pair:
        calls = [_rows(chain, state) for state in chain.states if step_of(state) == step_of(self.state)]
        row = _mixed(chain, np.any(calls, axis=0) if calls else _rows(chain, self.state))
        return _divert_failures(before, chain, self.state, f"retry of {self.state}", row)


@dataclass(frozen=True)
class Avoid:
    """Runs never enter a state. They go to `instead`, or else wherever other runs go from the same place."""

    state: str
    instead: str | None = None

    def __str__(self) -> str:
        if self.instead is not None and self.state == state_name(self.instead, ok=False):
            return f"Stop the errors in {self.instead}"
        return f"Keep runs out of {self.state}" + (f", going to {self.instead} instead" if self.instead else "")

    def apply(self, before: Chain, chain: Chain) -> _Pair:
        _rows(chain, self.state)
        column, rows = _column(chain, self.state), np.vstack([chain.start, chain.transitions])
        entering, rows[:, column] = rows[:, column].copy(), 0
        if self.instead is not None:
            rows[:, _column(chain, self.instead)] += entering
        rows[rows.sum(1) == 0, column] = 1  # there is nowhere else to go from here
        rows = normalised(rows)
        return before, replace(chain, start=rows[0], transitions=rows[1:])


Edit = SetTransition | Move | Fallback | Retry | Avoid


@dataclass(frozen=True)
class WhatIf:
    change: str
    before: float
    after: float
    gain: float  # exact, for the chain
    first_order: float  # the linear estimate of the gain
    bound: float | None  # on the gain's size; None when the change is too large for the bound to hold
    mean_steps_before: float | None
    mean_steps_after: float | None
    curve: tuple[float, ...]  # R(1), R(2), … after the change
    words: str


@dataclass(frozen=True)
class Fix:
    state: str
    change: str
    gain: float
    after: float
    seen: int  # the failures or calls that it would remove


def what_if(chain: Chain, *edits: Edit, steps: int = 20) -> WhatIf:
    """Apply the edits in order and solve the edited chain."""
    before = after = chain
    for edit in edits:
        before, after = edit.apply(before, after)
    (pi, q), (new_pi, new_q) = before.system, after.system
    r, delta_r = before.transitions[:, -2], after.transitions[:, -2] - before.transitions[:, -2]
    from_start = float(after.start[-2] - before.start[-2] + (new_pi - pi) @ before.success_from)
    first_order = from_start + float(before.visits @ ((new_q - q) @ before.success_from + delta_r))
    norm = float(before.accumulate(np.ones(len(r))).max(initial=0))
    x = norm * float(abs(new_q - q).sum(1).max(initial=0))
    bound = None
    if x < 1 and before.mean_steps is not None:
        # With r and the start fixed, this is the published ‖N‖‖r‖x/(1 − x).
        bound = abs(from_start) + norm * float(r.max(initial=0) * x + abs(delta_r).max(initial=0)) / (1 - x)

    change, gain = "; ".join(map(str, edits)), after.eventual - before.eventual
    words = f"{change}: success goes from {before.eventual:.1%} to {after.eventual:.1%} ({gain * 100:+.1f} points)."
    if any(isinstance(edit, Retry) for edit in edits):
        words += " This is optimistic: a task that failed once is likelier than others to fail again."
    return WhatIf(
        change,
        before.eventual,
        after.eventual,
        gain,
        first_order,
        bound,
        before.mean_steps,
        after.mean_steps,
        after.curve(steps),
        words,
    )


def rank_fixes(chain: Chain, counts: Floats, most: int = 10) -> tuple[Fix, ...]:
    """The repairs to one state that would add most to success. `counts` are the transitions behind `chain`."""
    candidates: list[tuple[str, Edit, float]] = []
    for i, state in enumerate(chain.states):
        failures, exits, entries = counts[i, -1], counts[i].sum(), counts[:, i].sum()
        if state != step_of(state) and step_of(state) in chain.states:
            candidates.append((f"Stop the errors in {step_of(state)}", Avoid(state, step_of(state)), entries))
        elif failures and failures == exits:
            candidates.append((f"Keep runs out of {state}, after which they always fail", Avoid(state), entries))
        if 0 < failures < exits:
            candidates.append((f"Stop the failures that follow {state}", SetTransition(state, FAILURE, 0), failures))
    # A fix can rescue no more runs than it touches, so the rarest need not be solved.
    candidates.sort(key=lambda candidate: -candidate[2])
    fixes: list[Fix] = []
    for change, edit, seen in candidates[: 5 * most]:
        after = edit.apply(chain, chain)[1].eventual
        if after - chain.eventual > 1e-6:
            fixes.append(Fix(edit.state, change, after - chain.eventual, after, int(seen)))
    return tuple(sorted(fixes, key=lambda fix: -fix.gain)[:most])


def _chance(value: float) -> float:
    if not 0 <= value <= 1:
        raise UserError(f"a chance lies between 0 and 1, not at {value:g}")
    return value


def _find(name: str, names: Sequence[str]) -> int:
    if name not in names:
        listed = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
        raise UserError(f"the chain has no state {name!r}; it has {listed or 'none'}")
    return names.index(name)


def _column(chain: Chain, name: str) -> int:
    ending = name not in chain.states and name.upper() in (SUCCESS, FAILURE)
    return _find(name.upper() if ending else name, (*chain.states, SUCCESS, FAILURE))


def _rows(chain: Chain, state: str) -> Mask:
    return np.asarray(chain.state_of_row == _find(state, chain.states))


def _mixed(chain: Chain, rows: Mask) -> Floats:
    """The average of some rows, by how often runs pass through each."""
    return normalised(chain.visits[rows].clip(0) + 1e-300) @ chain.transitions[rows]


def _with_rows(chain: Chain, rows: Mask, edited: Floats) -> Chain:
    transitions = chain.transitions.copy()
    transitions[rows] = edited
    return replace(chain, transitions=transitions)


def _divert_failures(before: Chain, chain: Chain, state: str, name: str, row: Floats) -> _Pair:
    """Add a state with that row to both chains, and send the failures after `state` to it in the second."""
    m = len(chain.states)

    def widened(narrow: Chain) -> Chain:
        transitions = np.insert(np.insert(narrow.transitions, m, row, axis=0), m, 0, axis=1)
        return Chain((*narrow.states, name), np.insert(narrow.start, m, 0), transitions, narrow.contexts)

    _rows(chain, state)
    after = widened(chain)
    rows = _rows(after, state)
    edited = after.transitions[rows]
    edited[:, m], edited[:, -1] = edited[:, -1], 0
    return widened(before), _with_rows(after, rows, edited)
