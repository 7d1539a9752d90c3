"""Random agents under random templates: what the guard said before each call, against the stored run's scorer."""

import json
import os
import random
from collections import Counter
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

import truepath
from tests.guard.support import elsewhere
from truepath_analytics import guard
from truepath_analytics.fidelity import Breach, Gap, Scorer, parse_template
from truepath_analytics.runs.model import Kind
from truepath_console.pytest_plugin.workbench import Workbench

SEED = int(os.environ.get("SEED", 0))
STEPS = ("a", "b", "c", "d")
CARD = "4111 1111 1111 1111"
CONDITIONS = (
    "P.result == 'pass'",
    "P.result.score < 5",
    "P.result.items[1] == 2",
    "has(P.result.score)",
    "P.args.amount >= args.amount",
    "P.agent == 'ann'",
    "args.amount < 70",
    "size(P.calls) < 2",
    "P.calls.all(x, x.args.amount < 90)",
    "P.calls.exists(x, x.result == 'pass') || args.amount < 30",
    "!P.calls.exists(x, x.result == 'deny')",
    "P.calls[1].args.amount < 80",
    "P.calls.reverse().slice(0, math.least(2, size(P.calls))).exists(x, x.agent == 'ann')",
    "user.text.matches('^yes')",
    "args.amount <= run.input.limit",
    "run.task_id == 't1'",
)
WHENS = (
    "args.amount > 40",
    "size(P.calls) > 2",
    "P.args.amount > 40",
    "P.result == 'deny'",
    "P.args.amount > 40 && Q.result == 'pass'",
)
RESULTS = (
    "pass",
    "pass",
    "pass",
    "deny",
    {"score": 1, "id": "x"},
    {"score": 9, "items": [1, 2], "pad": "p" * 600},
    CARD,
)


class ApprovalRequired(Exception):
    """Pauses a step, by its name."""


def random_template(rng, name):
    def filled(source):
        return source.replace("P", rng.choice(STEPS)).replace("Q", rng.choice(STEPS))

    steps, usual = [{"id": "user", "message": "user"}], rng.choice([[], ["id"], ["id"], ["id", "shop"]])
    for position, step in enumerate(STEPS):
        earlier = rng.sample(["user", *STEPS[:position]], rng.randint(0, min(position, 2)))
        follows = [{"step": s, "same": ["id"]} if s != "user" and rng.random() < 0.3 else s for s in earlier]
        optional = {
            "per": (0.8, usual),
            "match": (0.15, [step, rng.choice(STEPS)]),
            "max_count": (0.4, rng.randint(1, 2)),
            "precondition": (0.6, filled(rng.choice(CONDITIONS))),
            "when": (0.25, filled(rng.choice(WHENS))),
            "agent": (0.15, "ann"),
            "arguments": (0.15, {"required": ["id"], "properties": {"amount": {"maximum": 80}}}),
            "forbidden": (0.08, True),
            "severity": (0.4, rng.choice(["critical", "advisory"])),
        }
        chosen = {key: value for key, (chance, value) in optional.items() if rng.random() < chance}
        steps.append({"id": step, "must_follow": follows} | chosen)
    return parse_template(json.dumps({"workflow_template": {"name": name, "steps": steps}}))


@dataclass
class Made:
    name: str
    objections: dict
    beside: list  # the positions of the calls that were running when it began


@dataclass
class Actor:
    rng: random.Random
    template: object
    options: dict
    calls: list = field(default_factory=list)
    decisions: list = field(default_factory=list)
    running: list = field(default_factory=list)

    def act(self, moves, depth=0):
        rng, mine = self.rng, []
        for _ in range(moves):
            move = rng.random()
            if move < 0.1:
                truepath.message("user", rng.choice(["yes please", "no", f"yes, {CARD}"]))
            elif move < 0.16 and depth < 2:
                self.hand_off(depth)
            elif begun := self.begin():
                mine.append(begun)
                if rng.random() < 0.04:
                    self.calls.pop()
                    self.end(*mine.pop(), ApprovalRequired())
            while mine and rng.random() < 0.75:
                self.end(*mine.pop(rng.randrange(len(mine))), KeyError() if rng.random() < 0.12 else None)
        for each in mine:
            self.end(*each, None)

    def hand_off(self, depth):
        headers = truepath.handoff(to="bob")
        there = elsewhere(headers, self.template, on_decision=self.decisions.append, **self.options)
        with there if self.rng.random() < 0.7 else truepath.resume(headers) as run:
            self.act(self.rng.randint(0, 5), depth + 1)
        truepath.join(run.reply())

    def begin(self):
        rng, context = self.rng, copy_context()
        name, id = rng.choice(STEPS), rng.choice(["x"] * 8 + ["y"] * 4 + [1, 1.0, None, CARD])
        arguments = {"id": id, "shop": rng.choice("sssst"), "amount": rng.randrange(100)}
        arguments = {key: value for key, value in arguments.items() if rng.random() < 0.93}
        arguments = {} if rng.random() < 0.05 else arguments
        scopes = truepath.agent(rng.choice(["ann", "ann", "bob"])), truepath.step(name, arguments=arguments)
        self.decisions.clear()
        context.run(scopes[0].__enter__)
        try:
            handle = context.run(scopes[1].__enter__)
        except truepath.Blocked:
            context.run(scopes[0].__exit__, None, None, None)
            return None
        beside = [position for position, made in enumerate(self.calls) if any(made is each for each in self.running)]
        made = Made(name, {each.rule: each for d in self.decisions for each in d.objections}, beside)
        self.calls.append(made)
        self.running.append(made)
        return made, context, scopes, handle

    def end(self, made, context, scopes, handle, error):
        self.running[:] = [each for each in self.running if each is not made]
        if error is None:
            handle.set_result(self.rng.choice(RESULTS))
        context.run(scopes[1].__exit__, None, error, None)
        context.run(scopes[0].__exit__, None, None, None)


def in_words(finding):
    return "broken" if isinstance(finding, Breach) else "unknown" if isinstance(finding, Gap) else "kept"


def at_the_time(scorer, run, running, rule):
    """What the scorer finds if the run stops at the last of these calls, and they all succeed."""
    calls = run.calls[: running[-1].position + 1]
    for entry in running:
        calls[entry.position] = replace(entry.call, ok=True)
    history = scorer.history(replace(run, calls=calls))
    return rule.check(history, history.entries[-1])


@pytest.mark.parametrize("mode", ["record", "block"])
def test_the_guard_and_the_scorer_agree_on_every_rule_that_the_guard_decides(sent, mode, caplog):
    caplog.set_level("ERROR", "truepath.guard")
    rng, templates, actors = random.Random(f"{mode}{SEED}"), [], {}
    for number in range(40):
        templates.append(template := random_template(rng, f"w{number}"))
        decisions, options = [], {"mode": mode, "max_carrier_bytes": rng.choice([512, 4096])}
        with guard.install(template, on_decision=decisions.append, **options):
            for _ in range(6):
                actor = Actor(rng, template, options, decisions=decisions)
                with truepath.run(
                    template.name, input={"limit": rng.choice([20, 90])}, task_id=rng.choice(["t1", "t2"])
                ) as run:
                    actor.act(rng.choice([6, 12, 30]))
                actors[run.id] = actor
    with Workbench(Path(), ()) as workbench:
        stored = workbench.read(sent.requests, templates)

    seen = Counter()
    for each in stored:
        actor = actors[each.id]
        scorer = Scorer(actor.template)
        history = scorer.history(each.run)
        entries = [entry for entry in history.entries if entry.call.kind is Kind.STEP]
        assert [entry.call.name for entry in entries] == [made.name for made in actor.calls]
        for entry, made in zip(entries, actor.calls, strict=True):
            for rule, finding in scorer.check(history, entry, guardable=True):
                objection = made.objections.get(rule.id)
                said = "kept" if not objection else "broken" if objection.decided else "undecided"
                if said not in (in_words(finding), "undecided"):
                    # Only a `when` that a later call made true, or a count of running calls that then failed.
                    assert rule.id.startswith("repeat:") or (said == "kept" and rule.owner.when)
                    running = [entries[position] for position in made.beside] + [entry]
                    assert said == in_words(at_the_time(scorer, each.run, running, rule)), actor.template.text
                    said = "changed later"
                assert mode == "record" or not (objection and objection.stops)
                seen[said] += 1
                seen[rule.id.partition(":")[0], said] += 1
    print(*(f"{seen[said]} {said}" for said in ("kept", "broken", "undecided", "changed later")), sep=", ")

    assert len(stored) == 240
    assert seen["undecided"] + seen["changed later"] < 0.25 * (seen["kept"] + seen["broken"])
    for kind in ("order", "precondition", "arguments", "agent", "repeat", "forbidden"):
        assert mode == "block" or seen[kind, "broken"], kind
