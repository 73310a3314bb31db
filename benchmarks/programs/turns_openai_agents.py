"""Tool turns on the OpenAI Agents SDK, with a SQLiteSession for each conversation."""

import asyncio
import json
from typing import Any

import agents
from openai.types import responses

from benchmarks.programs.meter import Meter


@agents.function_tool
async def work(key: str) -> str:
    """Return 200 bytes."""
    return meter.work(key)


class Script(agents.Model):
    async def get_response(self, system_instructions: Any, input: Any, *_: Any, **__: Any) -> Any:
        key = meter.reply(input[-1].get("output") or input[-1]["content"], len(input))
        if key is None:
            text = responses.ResponseOutputText(type="output_text", text="done", annotations=[])
            item = responses.ResponseOutputMessage(
                type="message", id="answer", role="assistant", status="completed", content=[text]
            )
        else:
            item = responses.ResponseFunctionToolCall(
                type="function_call", call_id=f"call{key}", name="work", arguments=json.dumps({"key": key})
            )
        return agents.ModelResponse(output=[item], usage=agents.Usage(), response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("Runner.run does not stream.")


async def main() -> None:
    agents.set_tracing_disabled(True)
    agent = agents.Agent(name="bench", model=Script(), tools=[work])
    opened: list[agents.SQLiteSession] = []

    async def converse(session: str) -> None:
        opened.append(agents.SQLiteSession(session, meter.path))
        await agents.Runner.run(agent, meter.prompt, session=opened[-1], max_turns=10**6)

    meter.start(lambda: opened[0]._get_connection().execute("PRAGMA synchronous").fetchone()[0])
    await asyncio.gather(*map(converse, meter.sessions))
    meter.stop()
    for session in opened:
        session.close()


meter = Meter()
asyncio.run(main())
