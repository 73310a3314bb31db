"""Run by the release: serves the database in `argv[1]`, and prints its port."""

import sys

import anyio

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, open_runtime, tool
from lanework.runtime.web import create_app, server


@tool(approval=True)
async def refund(cents: int) -> str:
    return f"refunded {cents}"


async def main():
    agent = Agent(model=ScriptedModel(["Hello.", ToolCall("refund", {"cents": 5})]), tools=[refund])
    async with open_runtime(sys.argv[1], agent, durability="process") as runtime:
        listener = server.listen("127.0.0.1", 0)
        print(listener.getsockname()[1], flush=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, create_app(runtime, token=sys.argv[2]), listener)
            await anyio.to_thread.run_sync(sys.stdin.readline)
            tasks.cancel_scope.cancel()


if __name__ == "__main__":
    anyio.run(main, backend="trio")
