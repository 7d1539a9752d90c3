"""One traced agent, run in a fresh process: `python decorators_agent.py TOOL MODE RUNS URL`. It prints its costs.

Each tool's function imports it, sets it up, and gives a workflow decorator, a step decorator and a flush.
"""

import functools
import sys
import time

STEPS = 10


def with_truepath(url):
    import truepath

    truepath.configure(url)
    return truepath.workflow("payment"), truepath.step, lambda: truepath.flush(120)


def with_sdk(url):
    """What a team writes by hand to record the same facts, with the queue raised so that it loses nothing."""
    import contextvars
    import inspect
    import json
    import uuid

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces"), max_queue_size=1_000_000))
    tracer, run_id = provider.get_tracer("agent"), contextvars.ContextVar("run")

    def traced(operation, function):
        names = list(inspect.signature(function).parameters)

        def span(args):
            if operation == "invoke_workflow":
                run_id.set(uuid.uuid4().hex)
            attributes = {
                "workflow_instance_id": run_id.get(),
                "gen_ai.workflow.name": "payment",
                "gen_ai.operation.name": operation,
                "gen_ai.tool.name": function.__name__,
                "gen_ai.tool.call.arguments": json.dumps(dict(zip(names, args, strict=True))),
            }
            return tracer.start_as_current_span(f"{operation} {function.__name__}", attributes=attributes)

        def call(*args):
            with span(args) as current:
                result = function(*args)
                current.set_attribute("gen_ai.tool.call.result", json.dumps(result))
                return result

        async def call_async(*args):
            with span(args) as current:
                result = await function(*args)
                current.set_attribute("gen_ai.tool.call.result", json.dumps(result))
                return result

        return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)

    workflow, step = functools.partial(traced, "invoke_workflow"), functools.partial(traced, "execute_tool")
    return workflow, step, provider.force_flush


def with_traceloop(url):
    from opentelemetry import trace
    from traceloop.sdk import Traceloop
    from traceloop.sdk.decorators import tool, workflow

    Traceloop.init(app_name="agent", api_endpoint=url, telemetry_enabled=False, instruments=set())
    return workflow(name="payment"), tool(), trace.get_tracer_provider().force_flush


def agent(workflow, step, mode):
    """A function that makes that many runs."""
    if mode == "sync":

        @step
        def risk_check(order_id, amount, currency):
            return {"decision": "pass", "score": 0.12}

        @workflow
        def pay(order_id):
            for cents in range(STEPS):
                assert risk_check(order_id, 120.5 + cents, "EUR")["decision"] == "pass"

        return lambda runs: [pay(f"order-{number}") for number in range(runs)]

    import asyncio

    @step
    async def screen(order_id, amount, currency):
        return {"decision": "pass", "score": 0.12}

    @workflow
    async def pay_async(order_id):
        for cents in range(STEPS):
            assert (await screen(order_id, 120.5 + cents, "EUR"))["decision"] == "pass"

    async def pay_all(runs):
        for number in range(runs):
            await pay_async(f"order-{number}")

    return lambda runs: asyncio.run(pay_all(runs))


def main(tool, mode, runs, url):
    # Start-up runs to the end of a first run, so that no import escapes by being put off.
    began = time.process_time()
    workflow, step, flush = globals()[f"with_{tool}"](url)
    agent(workflow, step, "sync")(1)
    start = time.process_time() - began
    work = agent(workflow, step, mode)
    work(1)
    flush()
    process, caller = time.process_time(), time.thread_time()
    work(int(runs))
    caller = time.thread_time() - caller
    flush()
    print(start, caller, time.process_time() - process)


if __name__ == "__main__":
    main(*sys.argv[1:])
