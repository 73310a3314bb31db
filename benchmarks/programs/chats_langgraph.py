"""Streamed chats on LangGraph: LangChain's `create_agent`, with checkpoints in SQLite."""

import asyncio
from typing import Any

from langchain.agents import create_agent
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.programs.chat_meter import API_KEY, PROMPT, SYSTEM_PROMPT, ChatMeter, Hear, lookup


def chat_model() -> Any:
    server = {"model": meter.model, "base_url": meter.url, "api_key": API_KEY}
    if meter.protocol == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(**server)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(**server, use_responses_api=meter.protocol == "openai")


async def main() -> None:
    async with AsyncSqliteSaver.from_conn_string(meter.job["path"]) as saver:
        agent = create_agent(chat_model(), [lookup], system_prompt=SYSTEM_PROMPT, checkpointer=saver)

        async def chat(name: str, hear: Hear) -> None:
            prompt, config = {"messages": [("user", PROMPT)]}, {"configurable": {"thread_id": name}}
            async for message, _ in agent.astream(prompt, config, stream_mode="messages"):
                if message.type != "tool":
                    hear(message.text)

        await meter.measure(chat)


meter = ChatMeter()
asyncio.run(main())
