"""What outlives a session."""

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, Memory, open_runtime
from tests.support import both_loops, say_hello, tool_results


@both_loops
async def test_blocks_are_in_the_prompt_and_a_change_is_appended(db):
    requests = []

    def reply(request):
        requests.append(request)
        if request.turn == 0:
            return ToolCall(
                "memory", {"command": "create", "path": "/memories/pets.md", "file_text": "A cat."}
            )
        return "Ok."

    agent = Agent(model=ScriptedModel(reply), memory=Memory(scope=lambda run: f"user/{run.session}"))
    async with open_runtime(db, agent) as runtime:
        memory = runtime.memory("user/s")
        await memory.write("blocks/name.md", "Called Kim.")
        lane = await (await runtime.session("s")).lane()
        await lane.prompt("Hello.")
        assert [each.text for each in await tool_results(lane)] == ["Done."]
        assert [page.path for page in await memory.search("CAT")] == ["pets.md"]
        await memory.write("blocks/name.md", "Called Kai.")
        await lane.prompt("Again.")
        assert {request.system_prompt for request in requests} == {requests[0].system_prompt}
        assert ("Kim" in requests[0].system_prompt, "Kai" in requests[-1].messages[-1].text) == (True, True)
        await memory.erase()
        await lane.prompt("And now?")
        assert "Called" not in repr(requests[-1])
    await say_hello(db, agent)
