"""Streamed chats on Lanework, with its default options."""

from benchmarks.programs.chat_meter import API_KEY, PROMPT, SYSTEM_PROMPT, ChatMeter, Hear, lookup
from benchmarks.programs.scripted_agent import run_on
from lanework import providers
from lanework.runtime import Agent, open_runtime, tool

_MODELS = {"openai-chat": "OpenAIChatModel", "openai": "OpenAIResponsesModel", "anthropic": "AnthropicModel"}


async def main() -> None:
    model = getattr(providers, _MODELS[meter.protocol])(meter.model, base_url=meter.url, api_key=API_KEY)
    agent = Agent(model=model, system_prompt=SYSTEM_PROMPT, tools=[tool(lookup)])
    async with open_runtime(meter.job["path"], agent) as runtime:

        async def chat(name: str, hear: Hear) -> None:
            session = await runtime.session(name)
            lane = await session.lane()
            async with session.events() as events:
                await lane.submit(PROMPT)
                async for event in events:
                    if event.type == "message_update" and event.delta.kind == "text":
                        hear(event.delta.text)
                    elif event.type == "run_end":
                        return

        await meter.measure(chat)


meter = ChatMeter()
run_on(meter.job["loop"], main)
