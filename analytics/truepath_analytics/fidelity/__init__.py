"""How closely a run followed its template. Pure: values in, frozen results out."""

from truepath_analytics.fidelity.alignment import Aligned, Alignment, transitions
from truepath_analytics.fidelity.content import Gap
from truepath_analytics.fidelity.discovery import discover
from truepath_analytics.fidelity.findings import Breach
from truepath_analytics.fidelity.grader import Grader
from truepath_analytics.fidelity.history import History
from truepath_analytics.fidelity.loading import load_template, parse_template
from truepath_analytics.fidelity.python_rules import load_python_rules, python_rule
from truepath_analytics.fidelity.results import (
    DIMENSIONS,
    Broken,
    Excused,
    Grade,
    Judgement,
    Judgements,
    Prevented,
    Score,
    Unknown,
    Violation,
)
from truepath_analytics.fidelity.rules import Rule
from truepath_analytics.fidelity.scorer import Question, Scorer
from truepath_analytics.fidelity.spec import json_schema
from truepath_analytics.fidelity.steps import Step
from truepath_analytics.fidelity.template import Template

__all__ = [
    "DIMENSIONS",
    "Aligned",
    "Alignment",
    "Breach",
    "Broken",
    "Excused",
    "Gap",
    "Grade",
    "Grader",
    "History",
    "Judgement",
    "Judgements",
    "Prevented",
    "Question",
    "Rule",
    "Score",
    "Scorer",
    "Step",
    "Template",
    "Unknown",
    "Violation",
    "discover",
    "json_schema",
    "load_python_rules",
    "load_template",
    "parse_template",
    "python_rule",
    "transitions",
]
