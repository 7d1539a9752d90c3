"""The one hook through which a guard watches steps, and may stop them. Content reaches it masked, as it is sent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class RunInfo:
    """A run as one `run` or `resume` block knows it. Steps in its tasks and threads share this object."""

    id: str
    workflow: str
    input: str = ""  # JSON text; empty if it was not captured, and after `resume`
    task_id: str = ""  # this and the next are empty after `resume`
    version: str = ""
    resumed: bool = False
    state: Any = None  # the hook's own


@dataclass(eq=False, slots=True)
class StepCall:
    """One call of a step. `before_step` and `after_step` get the same object."""

    run: RunInfo
    agent: str
    name: str
    arguments: str  # JSON text; empty if not captured
    ok: bool = False  # this and the next two are set when the step has ended
    paused: bool = False  # it will run again, and counts as no call
    result: str = ""
    state: Any = None  # the hook's own


class Blocked(Exception):
    """A step was stopped before it ran. `violations` holds (rule, message) pairs."""

    def __init__(self, message: str, violations: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(message)
        self.violations = tuple(violations)


class Hook:
    """Override what you need. Methods run on the caller's thread, also in runs that are not sampled or not sent.

    Only `Blocked`, raised before a step, reaches the application. Any other exception is logged and the step goes on.
    """

    def before_step(self, call: StepCall) -> None:
        """Raise `Blocked` to stop the step; `after_step` is then not called."""

    def after_step(self, call: StepCall) -> None:
        """The step has ended."""

    def outside_run(self, call: StepCall) -> None:
        """Instead of those two, before a step that belongs to no run. Raise `Blocked` to stop it."""

    def message(self, run: RunInfo, agent: str, role: str, text: str) -> None:
        """`truepath.message` was called."""

    def carry(self, run: RunInfo, handoff: bool) -> str:
        """Text for the carrier of a hand-off, or else of a reply or a pause. Keep it short: it travels in a header."""
        return ""

    def receive(self, run: RunInfo, carried: str) -> None:
        """At `resume` and `join`: what `carry` gave at the other end, or nothing if that end had no hook."""

    def ended(self, run: RunInfo, paused: bool) -> None:
        """A `run` or `resume` block has ended. Tasks and threads that it started may still make steps."""


installed: Hook | None = None


def set_hook(hook: Hook | None) -> Hook | None:
    """Installs the process's hook, or removes it, and returns the one before."""
    global installed
    previous, installed = installed, hook
    return previous
