import json

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import truepath
from tests.instrumentation.support import adds_up, comes_after, execute, one, run_ids
from truepath import _parts, wire

# The global provider can be set only once in a process.
APPLICATION = """
    import json, sys
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    truepath.configure()
    with truepath.run("before the provider"):
        pass
    provider, vendor = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(vendor))
    trace.set_tracer_provider(provider)
    assert trace.get_tracer_provider() is provider
    span = trace.get_tracer("app").start_as_current_span

    @truepath.workflow("payment")
    @truepath.agent("risk")
    @truepath.step
    def screen(amount):
        with span("chat"), truepath.step("tool"), span("query"):
            pass

    for _ in range(int(sys.argv[1])):
        with span("request") if sys.argv[2] == "served" else open(__file__):
            screen(987654)
    print(json.dumps([json.loads(each.to_json()) for each in vendor.get_finished_spans()]))
"""


def test_the_application_s_trace_stays_whole_and_ours_gets_only_the_run(sink, tmp_path):
    output, _ = execute(APPLICATION, sink.url, tmp_path, 1, "served")
    query, chat, request = json.loads(output)
    assert (query["parent_id"], chat["parent_id"]) == (chat["context"]["span_id"], request["context"]["span_id"])
    assert "amount" not in output and not request["attributes"]

    ours = [one(sink.spans, name) for name in ("payment", "risk", "screen", "chat", "tool", "query")]
    assert [span.parent_id for span in ours] == [request["context"]["span_id"][2:]] + [s.span_id for s in ours[:-1]]
    assert run_ids(ours) == {chat["attributes"][wire.RUN_ID]} and chat["attributes"][wire.AGENT] == "risk"
    assert chat["attributes"] == ours[3].attributes and ours[3].scope == "app"
    assert len(sink.spans) == 7 and adds_up(sink.spans)


def test_neither_side_inherits_the_other_s_sampling(sink, tmp_path):
    sampler = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.1"}
    for how in ("served", "alone"):
        sink.bodies.clear()
        output, _ = execute(APPLICATION, sink.url, tmp_path, 300, how, **sampler)
        assert 5 <= sum(span["name"] == "chat" for span in json.loads(output)) <= 70
        steps = {span.span_id: span for span in sink.spans if span.name.startswith("execute_tool")}
        assert len(steps) == 600 and adds_up(sink.spans)
        known = {span.span_id for span in sink.spans}
        assert all(span.parent_id in known for span in steps.values())


def _provider():
    provider, vendor = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(vendor))
    return provider, vendor


def test_a_provider_that_we_cannot_see_nests_under_our_spans_and_we_under_its(sent):
    provider, vendor = _provider()
    with truepath.run("payment"), provider.get_tracer("app").start_as_current_span("chat"), truepath.step("tool"):
        pass
    (chat,) = vendor.get_finished_spans()
    root, tool = one(sent.spans, "payment"), one(sent.spans, "tool")
    assert (chat.parent.span_id, chat.context.trace_id) == (int(root.span_id, 16), int(root.trace_id, 16))
    assert int(tool.parent_id, 16) == chat.context.span_id and adds_up(sent.spans)


def test_an_added_processor_takes_spans_into_runs_once(sent):
    provider, _ = _provider()
    for _ in range(2):
        provider.add_span_processor(truepath.span_processor())
    tracer = provider.get_tracer("app")
    tracer.start_span("unrelated").end()
    with truepath.run("payment"):
        tracer.start_span("chat", attributes={"tokens": 3, "stop": ["a"]}).end()
        with truepath.step("debit"):
            streaming = tracer.start_span("streaming")
    assert not adds_up(sent.spans)
    streaming.end()
    assert [span.name.split()[-1] for span in sent.spans] == ["chat", "debit", "payment", "streaming", wire.CLOSE]
    assert adds_up(sent.spans) and comes_after(one(sent.spans, "debit"), one(sent.spans, "chat"))
    assert one(sent.spans, "chat").attributes["stop"] == ["a"]


def test_a_span_that_never_ends_holds_the_run_only_so_long(sent, monkeypatch):
    monkeypatch.setattr(_parts, "PATIENCE_SECONDS", 0)
    with truepath.run("payment"):
        stuck = truepath.tracer_provider().get_tracer("app").start_span("stuck")
    assert adds_up(sent.spans)
    stuck.end()
    assert wire.PARTS not in one(sent.spans, "stuck").attributes and len(run_ids(sent.spans)) == 1


def test_other_spans_can_be_tagged_without_being_sent(sent):
    truepath.configure(other_spans=False)
    provider, vendor = _provider()
    provider.add_span_processor(truepath.span_processor())
    with truepath.run("payment", id="r"):
        provider.get_tracer("app").start_span("chat").end()
    assert vendor.get_finished_spans()[0].attributes == {wire.RUN_ID: "r", wire.WORKFLOW: "payment"}
    assert len(sent.spans) == 1 and adds_up(sent.spans)


def test_a_run_that_we_drop_leaves_the_application_s_spans_as_they_were(sent):
    truepath.configure(sample_rate=0)
    provider, vendor = _provider()
    provider.add_span_processor(truepath.span_processor())
    with truepath.run("payment"):
        provider.get_tracer("app").start_span("chat").end()
        truepath.tracer_provider().get_tracer("framework").start_span("chat").end()
    (chat,) = vendor.get_finished_spans()
    assert not chat.attributes and chat.parent is None and not sent.spans
