"""Spans and log lines for one run with a retry and a sub-agent. Nothing leaves the process.

It needs the extra `otel` and the package opentelemetry-sdk. In a real program, give the provider a
BatchSpanProcessor with your own exporter.
"""

import logging
from collections.abc import Sequence

import trio
from opentelemetry import propagate
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import Agent, open_runtime, tool
from lanework.runtime.logs import log_event
from lanework.runtime.otel import Tracing


@tool(replay="safe")
async def forecast(city: str) -> str:
    """Return tomorrow's weather."""
    return "rain"


scout = Agent(
    name="scout", model=ScriptedModel([ToolCall("forecast", {"city": "Bergen"}), "Rain."]), tools=[forecast]
)
script = ScriptedModel(
    [
        ModelError("overloaded", "Try again.", retry_after=0.01),
        ToolCall("scout", {"prompt": "How is Bergen tomorrow?"}),
        "Bring a coat.",
    ]
)
planner = Agent(name="planner", model=script, tools=[scout.as_tool("Look things up.")])


def show(spans: Sequence[ReadableSpan], parent: int | None = None, depth: int = 0) -> None:
    for span in spans:
        if (span.parent.span_id if span.parent else None) == parent:
            print("  " * depth + span.name + ("" if span.status.is_ok else f" ({span.status.description})"))
            show(spans, span.context.span_id, depth + 1)


async def main() -> None:
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with Tracing(tracer_provider=provider) as tracing:
        async with open_runtime(":memory:", planner, listeners=[tracing, log_event]) as runtime:
            lane = await (await runtime.session("trip-1")).lane()
            with provider.get_tracer("shop").start_as_current_span("POST /plan"):
                metadata: dict[str, str] = {}
                propagate.inject(metadata)  # The run joins this trace, in whichever process it goes on.
                await lane.prompt("What should I pack?", metadata=metadata)
    show(exporter.get_finished_spans())


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    trio.run(main)
