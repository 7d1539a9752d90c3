"""Which spans make a run, and what its calls are."""

import random

import pytest

from tests.support import Trace
from truepath_analytics.runs import reading
from truepath_analytics.runs.assembly import assemble
from truepath_analytics.runs.model import Kind
from truepath_analytics.runs.table import Selection

PAYMENT = ["auth", "risk_check", "debit"]
AGENT = {"gen_ai.operation.name": "invoke_agent"}


def test_a_run_crosses_traces_and_requests(pipeline):
    flow, intake, risk = pipeline(), Trace("r"), Trace("r")
    flow.send(risk.step("risk_check", 2, result="pass", agent="risk"))
    flow.send(intake.step("debit", 3, agent="ledger"), intake.workflow())
    (run,) = flow.send(intake.step("auth", 1, agent="intake")).values()

    assert (run.steps, run.step_agents, run.fidelity) == (PAYMENT, ["intake", "risk", "ledger"], 1)


def test_spans_that_reuse_an_id_in_another_trace_are_distinct(pipeline):
    first, second = Trace("r").step("auth", 1), Trace("r").step("debit", 2)

    assert pipeline().send(first, second | {"span_id": first["span_id"]})["r"].steps == ["auth", "debit"]


@pytest.mark.parametrize("key", ["workflow_instance_id", "gen_ai.conversation.id", "session.id"])
def test_children_that_came_first_move_to_the_run_that_their_root_names(pipeline, key):
    flow, trace = pipeline(), Trace()
    assert list(flow.send(trace.step("auth", 1))) == [trace.trace_id.hex()]

    runs = flow.send(trace.workflow(attributes={key: "named"}))

    assert {run_id: run.steps for run_id, run in runs.items()} == {"named": ["auth"]}
    assert flow.send(trace.step("debit", 2))["named"].steps == ["auth", "debit"]
    assert flow.full("named").spans == flow.spans() == 3


def test_a_conversation_joins_its_traces_and_yields_to_an_instance_id(pipeline):
    flow, turns, chat = pipeline(), [Trace(), Trace(), Trace()], {"gen_ai.conversation.id": "chat"}
    for number, turn in enumerate(turns):
        runs = flow.send(
            turn.span("helper", number, number + 1, AGENT | chat, parent=None), turn.step(f"s{number}", number)
        )
    assert runs["chat"].steps == ["s0", "s1", "s2"]

    runs = flow.send(turns[2].span("tagged", 2, 3, {"workflow_instance_id": "own"}))

    assert {run_id: run.steps for run_id, run in runs.items()} == {"chat": ["s0", "s1"], "own": ["s2"]}


def test_runs_that_share_a_trace_stay_apart(pipeline):
    flow, trace = pipeline(), Trace()
    marks = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": "batch"}
    heads = {name: trace.span(name, 0, 9, marks | {"workflow_instance_id": name}) for name in "ab"}
    middle = trace.span("http", 1, 3, parent=heads["b"])
    flow.send(trace.step("for_a", 1, parent=heads["a"]), trace.step("for_b", 2, parent=middle))

    runs = flow.send(*heads.values(), middle, trace.span("cron", 0, 10, parent=None))

    assert {run_id: run.steps for run_id, run in runs.items()} == {"a": ["for_a"], "b": ["for_b"]}


def test_a_missing_root_or_middle_span_neither_hides_nor_splits_a_run(pipeline):
    trace = Trace()
    agent = trace.span("helper", 0, 9, AGENT | {"gen_ai.agent.name": "helper"})
    never_sent = trace.span("middle", 1, 8, parent=agent)

    (run,) = (
        pipeline().send(trace.step("deep", 3, parent=never_sent), trace.step("near", 2, parent=agent), agent).values()
    )

    assert (run.steps, run.step_agents, run.outcome) == (["near", "deep"], ["helper", ""], "unknown")


def test_a_repeated_span_counts_once_at_once(pipeline):
    flow, spans = pipeline(), Trace("r").payment()
    flow.store(*spans, *spans)
    assert flow.spans() == 4
    before = flow.runs()
    flow.store(*spans)

    assert flow.spans() == 4
    assert flow.runs() == before
    assert before["r"].steps == PAYMENT


def test_equal_timestamps_and_children_outside_their_parents_keep_their_order(pipeline):
    trace = Trace("r")
    instant = [trace.step("auth", 1, 1), trace.step("risk_check", 1, 1, result="pass")]
    late_child = trace.step("debit", 50)

    run = pipeline().send(late_child, *instant, trace.workflow(start=2, end=3))["r"]

    assert (run.steps[-1], run.verdict) == ("debit", "pass")


@pytest.mark.parametrize(
    ("host", "behind", "verdict"),
    [("other", 3, "unknown"), ("other", 9, "fail"), ("one", 3, "fail"), (None, 3, "fail")],
)
def test_only_another_hosts_clock_excuses_a_contradiction(pipeline, host, behind, verdict):
    trace = Trace("r", resource={"host.name": "one"} if host else {})
    debit = trace.step("debit", 21 - behind, resource={"host.name": host} if host else {})

    run = pipeline().send(trace.step("auth", 1), trace.step("risk_check", 20, result="pass"), debit, trace.workflow())[
        "r"
    ]

    assert run.verdict == verdict


def test_tokens_count_once(pipeline):
    flow, trace = pipeline(), Trace("r")

    def usage(tokens, operation="chat"):
        return {"gen_ai.operation.name": operation, "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": tokens}

    agent = trace.span("agent", 0, 9, usage(30, "invoke_agent"))
    wrapper = trace.span("outer", 1, 2, usage(10), parent=agent)
    inner, second = trace.span("inner", 1, 2, usage(10), parent=wrapper), trace.span("b", 3, 4, usage(20), parent=agent)
    flow.send(agent, wrapper, inner, second)

    assert [call.input_tokens for call in flow.full("r").calls if call.kind is Kind.MODEL] == [10, 20]


def test_one_call_traced_twice_is_one_step_but_recursion_is_two(pipeline):
    trace = Trace("r")
    outer, recursive = trace.step("debit", 1, 4, scope="framework"), trace.step("search", 5, 8)

    inner = [trace.step("debit", 2, parent=outer, scope="truepath"), trace.step("search", 6, parent=recursive)]

    assert pipeline().send(outer, recursive, *inner)["r"].steps == ["debit", "search", "search"]


def test_a_cycle_of_parents_and_a_deep_chain_do_no_harm(pipeline):
    trace = Trace("r")
    chain = [trace.step("link", 0, agent="first")]
    for number in range(3000):
        chain.append(trace.span("plumbing", number, number + 1, parent=chain[-1]))
    chain[0]["parent_span_id"] = chain[5]["span_id"]

    assert pipeline().send(*chain, trace.step("last", 4000, parent=chain[-1]))["r"].steps == ["link", "last"]


def test_plumbing_is_stored_but_is_no_run_to_score(pipeline):
    flow, trace = pipeline(), Trace()

    assert flow.send(trace.span("GET /health", 0, 1, parent=None)) == {}
    assert [run.spans for run in flow.table.summaries(Selection(plumbing=True))] == [1]


def test_a_run_past_the_limit_is_marked_and_the_job_goes_on(pipeline, monkeypatch):
    monkeypatch.setattr(reading, "MAX_SPANS", 50)
    huge = Trace("huge")

    runs = pipeline().send(huge.workflow(), *(huge.step("again", n) for n in range(50)), *Trace("r").payment())

    assert (runs["huge"].state, runs["huge"].spans, runs["huge"].workflow) == ("too_large", 51, "standard_payment")
    assert runs["r"].fidelity == 1


def test_any_text_is_a_run_id_or_a_name(pipeline):
    flow, texts = pipeline(), ["'); DROP TABLE runs; --", "a\\", "%s {x:String} $a$", "\0\n\t", "工作流/🙂"]
    for text in texts:
        flow.send(Trace(text, workflow=text).step(text, 1, agent=text))
        flow.send(Trace(text, workflow=text).workflow())

    assert [(run.workflow, run.steps[0].name) for run in map(flow.full, texts)] == [(text, text) for text in texts]


RICH_TEMPLATE = """
workflow_template:
  name: standard_payment
  consistent: [currency]
  steps:
    - {id: auth, mandatory: true, agent: intake}
    - {id: risk_check, mandatory: true, must_follow: [auth], on_error: auth}
    - id: debit
      mandatory: true
      max_count: 1
      must_follow: [{step: risk_check, same: [order]}]
      precondition: risk_check.result == 'pass' && args.amount < 3
"""


def tangled_run(number):
    """Runs with one `number % 40` differ only in content, ids and a few times, so many share a shape."""
    form, rng = random.Random(number % 40), random.Random(number)
    trace = Trace(f"run-{number}")
    spans = [trace.workflow()]
    for position in range(form.randrange(1, 6)):
        start = form.choice([position * 2, position * 2, 0]) + rng.choice([0, 0, 0, 4])
        span = trace.step(
            form.choice([*PAYMENT, PAYMENT[position % 3]]),
            start,
            start + form.choice([0, 1, 3]),
            agent=form.choice([None, "intake", "risk"]),
            arguments={"order": rng.randrange(2), "amount": rng.randrange(4), "currency": rng.choice("EEEU")},
            result=rng.choice(["pass", "pass", "deny", "[truepath:masked]"]),
            failed=form.random() < 0.2,
            parent=form.choice(spans),
            resource={"host.name": form.choice("aab")},
            scope=form.choice(["one", "two"]),
        )
        spans.append(span)
    return spans


def test_scoring_by_shape_agrees_with_scoring_each_run_however_its_spans_arrive(pipeline):
    flow, rng = pipeline(RICH_TEMPLATE), random.Random(7)
    spans = [span for number in range(1500) for span in tangled_run(number)]
    deliveries = spans + rng.sample(spans, 300)
    rng.shuffle(deliveries)
    for start in range(0, len(deliveries), 2500):
        stored = flow.send(*deliveries[start : start + 2500])

    scorer = flow.library.scorers["standard_payment"]
    for run in flow.table.runs(list(stored.values())):
        score, summary = scorer.score(run), stored[run.id]
        assert (summary.fidelity, summary.verdict) == (score.fidelity, score.verdict), run.id
        assert summary.broken == [(each.rule, each.agent, each.loss) for each in score.violations], run.id
        assert summary.steps == [step.name for step in run.steps], run.id
    assert (len(stored), flow.spans()) == (1500, len(spans))
    assert len({run.fidelity for run in stored.values()}) > 20


def test_of_two_copies_of_a_span_the_later_stands(pipeline):
    flow, spans = pipeline(), {name: Trace(name, workflow=first).workflow() for name, first in ("ax", "by")}
    flow.send(*spans.values())
    for name, second in ("ay", "bx"):
        runs = flow.send(spans[name] | {"attributes": spans[name]["attributes"] | {"gen_ai.workflow.name": second}})

    assert {name: (run.workflow, run.spans) for name, run in runs.items()} == {"a": ("y", 1), "b": ("x", 1)}


def test_a_run_that_trips_a_fault_holds_up_no_other(pipeline, monkeypatch, caplog):
    def assemble_all_but_one(run_id, spans):
        return assemble(run_id, [] if run_id == "poison" else spans)

    monkeypatch.setattr("truepath_analytics.runs.shapes.assemble", assemble_all_but_one)

    runs = pipeline().send(Trace("poison").workflow(), *Trace("r").payment())

    assert (runs["poison"].verdict, runs["r"].verdict) == ("", "pass")
    assert "'poison' could not be scored" in caplog.text
