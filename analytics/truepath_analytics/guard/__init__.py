"""Checks a template's rules before each decorated step runs. See docs/guard.md."""

from truepath.hooks import Blocked
from truepath_analytics.guard.decisions import Decision, Objection
from truepath_analytics.guard.hook import Guard, install

__all__ = ["Blocked", "Decision", "Guard", "Objection", "install"]
