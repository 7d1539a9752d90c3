"""Trace agent code for Truepath. See docs/decorators.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from truepath._bridge import span_processor as span_processor
    from truepath._bridge import tracer_provider as tracer_provider
    from truepath._incidents import Incidents as Incidents
    from truepath._notes import handoff as handoff
    from truepath._notes import join as join
    from truepath._notes import message as message
    from truepath._notes import read as read
    from truepath._notes import reason as reason
    from truepath._notes import reply as reply
    from truepath._notes import write as write
    from truepath._problems import dropped as dropped
    from truepath._runs import Run as Run
    from truepath._runs import flush as flush
    from truepath._runs import resume as resume
    from truepath._runs import run as run
    from truepath._runs import workflow as workflow
    from truepath._runtime import configure as configure
    from truepath._steps import Step as Step
    from truepath._steps import agent as agent
    from truepath._steps import step as step
    from truepath.hooks import Blocked as Blocked
else:
    # Names load on first use, so that the server can import `wire` and `masking` without OpenTelemetry.
    _MODULES = {
        "_bridge": ("span_processor", "tracer_provider"),
        "_incidents": ("Incidents",),
        "_notes": ("handoff", "join", "message", "read", "reason", "reply", "write"),
        "_problems": ("dropped",),
        "_runs": ("Run", "flush", "resume", "run", "workflow"),
        "_runtime": ("configure",),
        "_steps": ("Step", "agent", "step"),
        "hooks": ("Blocked",),
    }
    __all__ = [name for names in _MODULES.values() for name in names]

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"truepath.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'truepath' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
