"""Small runs and templates for tests."""

import json
import textwrap
from dataclasses import replace

from truepath_analytics.fidelity import Scorer, parse_template
from truepath_analytics.runs.model import Call, Kind, Run

PAYMENT = """
steps:
  - {id: auth, mandatory: true}
  - {id: risk_check, mandatory: true, must_follow: [auth]}
  - {id: debit, mandatory: true, must_follow: [risk_check], precondition: risk_check.result == 'pass'}
"""
UNCAPTURED = object()


def text(value):
    return "" if value is UNCAPTURED else json.dumps(value)


def call(name, result="ok", /, *, by="bot", ok=True, raw=None, **arguments):
    given = json.dumps(arguments) if raw is None else raw
    return Call(Kind.STEP, name, agent=by, ok=ok, arguments=given, result=text(result) if ok else "")


def said(role, words):
    return Call(Kind.MESSAGE, role, agent="bot", arguments=words)


def handoff(sender, receiver, message=UNCAPTURED, claimed=True):
    return Call(Kind.HANDOFF, receiver, agent=sender, arguments=text(message), ok=claimed)


def read(key, version, within, kind=Kind.READ):
    return Call(kind, key, arguments=version, within=within)


def run_of(*calls, **fields):
    """The calls one after another. A tuple of calls overlaps, and a name stands for a plain call."""
    flat = []
    for moment, group in enumerate(calls):
        for each in group if isinstance(group, tuple) else [group]:
            each = call(each) if isinstance(each, str) else each
            flat.append(replace(each, start=moment * 10, end=moment * 10 + 5, row=len(flat)))
    return Run("run", "test", flat, **fields)


def template_text(body):
    return "workflow_template:\n  name: test\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "  ") + "\n"


def scorer_of(body):
    return Scorer(parse_template(template_text(body), "test.yaml"))


def fetched(scorer, run):
    """A run's texts as the scoring job fetches them: only those that the scorer says it reads."""
    wanted = [scorer.reads(each.kind, each.name) for each in run.calls]
    return (
        [each.arguments if reads[0] else "" for each, reads in zip(run.calls, wanted, strict=True)],
        [each.result if reads[1] else "" for each, reads in zip(run.calls, wanted, strict=True)],
    )


def score(body, *calls, **fields):
    """Scores a run, and checks on the way that the grader and the alignment agree with the score."""
    scorer, run = scorer_of(body), run_of(*calls, **fields)
    result = scorer.score(run)
    if not scorer.needs_run:
        grade = scorer.grader(replace(run, calls=[replace(each, arguments="", result="") for each in run.calls]))
        assert grade(*fetched(scorer, run)) is grade(*fetched(scorer, run)) is result.grade
    assert result.verdict == "fail" or scorer.align(run, result).edit_distance == 0
    return result


def broken(result):
    return [violation.rule for violation in result.violations]


def blamed(result):
    return {violation.rule: violation.agent for violation in result.violations}
