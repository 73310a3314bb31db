"""A coding agent that has a sub-agent find a bug, and edits the file once that is approved.

It needs no key: the models are scripted. For real ones, use model="anthropic/<id>".
"""

import tempfile
from pathlib import Path

import attrs
import trio

from lanework.hooks import budget
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, open_runtime
from lanework.runtime.toolkit import file_tools


@attrs.frozen
class Finding:
    path: str
    problem: str


def make_agent(project: Path) -> Agent:
    read, write, edit = file_tools(project)
    reviewer = Agent(
        name="reviewer",
        model=ScriptedModel(
            [
                ToolCall("read", {"path": "prices.py"}),
                '{"path": "prices.py", "problem": "total() adds the discount."}',
            ]
        ),
        system_prompt="Read the code and find the bug.",
        tools=[read],
        output=Finding,
    )
    return Agent(
        model=ScriptedModel(
            [
                ToolCall("reviewer", {"prompt": "Why does total() in prices.py come out too high?"}),
                ToolCall("edit", {"path": "prices.py", "old_text": "+ discount", "new_text": "- discount"}),
                "total() now subtracts the discount.",
            ]
        ),
        system_prompt="Fix bugs with the smallest edit. Leave the searching to the reviewer.",
        tools=[read, write, edit, reviewer.as_tool("Finds the cause of a bug, and changes nothing.")],
        hooks=[budget(tokens=200_000)],  # It covers the reviewer too.
    )


async def main(folder: Path) -> None:
    project = folder / "project"
    project.mkdir()
    (project / "prices.py").write_text("def total(price, discount):\n    return price + discount\n")

    async with open_runtime(folder / "coding.db", make_agent(project)) as runtime:
        session = await runtime.session("fix-totals")
        lane = await session.lane()
        result = await lane.prompt("Totals come out too high.")
        while result.status == "waiting":
            request = result.pending[0]
            print(f"Approving {request.tool} {request.args}.")
            result = await (await lane.approve(request.id, by="developer")).result()
        print(result.text)
        for run in await runtime.runs(session=session.id):
            if run.parent_id == result.run_id:
                print(f"The reviewer found {run.output}.")
                print(f"It used {run.usage.total} of the run's {result.usage.total} tokens.")

    print((project / "prices.py").read_text(), end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        trio.run(main, Path(temporary))
