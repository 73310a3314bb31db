"""Streamed chats on the OpenAI Agents SDK, with a SQLiteSession for each conversation."""

import asyncio
import functools

import agents
from openai import AsyncOpenAI

from benchmarks.programs.chat_meter import API_KEY, PROMPT, SYSTEM_PROMPT, ChatMeter, Hear, lookup

_MODELS = {"openai-chat": agents.OpenAIChatCompletionsModel, "openai": agents.OpenAIResponsesModel}


@functools.cache
def session(name: str) -> agents.SQLiteSession:
    return agents.SQLiteSession(name, meter.job["path"])


async def main() -> None:
    agents.set_tracing_disabled(True)
    model = _MODELS[meter.protocol](meter.model, AsyncOpenAI(base_url=meter.url, api_key=API_KEY))
    tools = [agents.function_tool(lookup)]
    agent = agents.Agent(name="bench", model=model, instructions=SYSTEM_PROMPT, tools=tools)

    async def chat(name: str, hear: Hear) -> None:
        async for event in agents.Runner.run_streamed(agent, PROMPT, session=session(name)).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                hear(event.data.delta)

    await meter.measure(chat)


meter = ChatMeter()
asyncio.run(main())
