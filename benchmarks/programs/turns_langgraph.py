"""Tool turns on LangGraph: messages in a delta channel, and each step saved before the next begins."""

import asyncio
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.prebuilt import ToolNode, tools_condition

from benchmarks.programs.meter import Meter


class State(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


@tool
async def work(key: str) -> str:
    """Return 200 bytes."""
    return meter.work(key)


async def model(state: State) -> dict[str, Any]:
    key = meter.reply(state["messages"][-1].content, len(state["messages"]))
    if key is None:
        return {"messages": [AIMessage("done")]}
    call = {"id": f"call{key}", "name": "work", "args": {"key": key}}
    return {"messages": [AIMessage("", tool_calls=[call])]}


async def route(state: State) -> str:
    # As a plain function, the condition would cost a trip to a thread.
    return tools_condition(state)


async def main() -> None:
    builder = StateGraph(State)
    builder.add_node("model", model)
    builder.add_node("tools", ToolNode([work]))
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", route)
    builder.add_edge("tools", "model")
    async with AsyncSqliteSaver.from_conn_string(meter.path) as saver:
        await saver.setup()
        graph = builder.compile(checkpointer=saver)
        [(synchronous,)] = await saver.conn.execute_fetchall("PRAGMA synchronous")

        async def converse(session: str) -> None:
            config = {"configurable": {"thread_id": session}, "recursion_limit": 10**6}
            await graph.ainvoke({"messages": [HumanMessage(meter.prompt)]}, config, durability="sync")

        meter.start(lambda: synchronous)
        await asyncio.gather(*map(converse, meter.sessions))
        meter.stop()


meter = Meter()
asyncio.run(main())
