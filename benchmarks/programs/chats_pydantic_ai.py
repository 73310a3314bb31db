"""Streamed chats on Pydantic AI. It stores nothing: each conversation's history is a list in memory."""

import asyncio

from pydantic_ai import Agent, ModelMessage
from pydantic_ai.models import Model

from benchmarks.programs.chat_meter import API_KEY, PROMPT, SYSTEM_PROMPT, ChatMeter, Hear, lookup


def chat_model() -> Model:
    server = {"base_url": meter.url, "api_key": API_KEY}
    if meter.protocol == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(meter.model, provider=AnthropicProvider(**server))
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model_class = OpenAIResponsesModel if meter.protocol == "openai" else OpenAIChatModel
    return model_class(meter.model, provider=OpenAIProvider(**server))


async def main() -> None:
    agent = Agent(chat_model(), instructions=SYSTEM_PROMPT, tools=[lookup])
    histories: dict[str, list[ModelMessage]] = {}
    # By default, it joins the text of 100 ms, the first word included.
    debounce = {} if meter.job.get("debounce") else {"debounce_by": None}

    async def chat(name: str, hear: Hear) -> None:
        async with agent.run_stream(PROMPT, message_history=histories.get(name)) as run:
            async for text in run.stream_text(delta=True, **debounce):
                hear(text)
        histories[name] = run.all_messages()

    await meter.measure(chat)


meter = ChatMeter()
asyncio.run(main())
