import re

import pytest

from lanework.hooks import after_tool
from lanework.lanes import CompactionPolicy
from lanework.providers import Image, ScriptedModel, ToolCall
from lanework.runtime import Agent, tool
from lanework.runtime.toolkit import result_tool
from tests.runtime.toolkit.calls import call, resume
from tests.strict_server import Call, StrictServer
from tests.support import die, open_lane, run_until_killed, tool_results

LONG = "".join(f"{n} é😀\n" for n in range(12_000))
NOTE = re.compile(r"\n\[Bytes \d+ to \d+ of \d+\. (?:Continue with offset=(\d+)|That is the end)\.\]\Z")


def paging(effects, hooks=()):
    @tool
    def dump():
        effects.add("dump")
        return LONG

    def follow(request):
        if not request.turn:
            return ToolCall("dump")
        call_id = re.search(r"full result of call (\S+)", request.messages[2].text)[1]
        assert request.turn == 1 or "cut here" not in request.messages[-1].text
        offset = NOTE.search(request.messages[-1].text)[1] if request.turn > 1 else "0"
        return ToolCall("read_result", {"call_id": call_id, "offset": int(offset)}) if offset else "Done."

    return Agent(model=ScriptedModel(follow), tools=[dump, result_tool()], hooks=hooks)


async def die_on_the_first_page(db, effects):
    hook = after_tool(lambda call: die() if call.name == "read_result" else None)
    async with open_lane(db, paging(effects, [hook])) as lane:
        await lane.prompt("Go.")


async def test_the_pages_add_up_to_the_whole_result_across_a_kill(db, effects):
    await run_until_killed(die_on_the_first_page, db, effects)
    _, *pages = await resume(db, paging(effects))
    assert len(pages) == 4 and "".join(NOTE.sub("", each.text) for each in pages) == LONG
    assert effects.lines == ["dump"]


@pytest.mark.parametrize("api", ["anthropic", "openai", "google"])
async def test_the_note_on_a_cut_or_pruned_result_names_an_id_that_can_be_read(api):
    notes = []

    def follow(request):
        if len(notes) == 2:
            return "Done."
        if len(server.requests) == 1:
            return Call("dump", {})
        notes.append(
            re.search(r"full result of call (\S+) has|result of (\S+) is left out", request.raw.decode())
        )
        return Call("read_result", {"call_id": notes[-1][len(notes)], "limit": 2})

    with StrictServer(follow) as server:
        tools = [tool(lambda: LONG, name="dump"), result_tool()]
        policy = CompactionPolicy(keep_tokens=1, prune_tokens=1)
        async with open_lane(
            ":memory:", Agent(model=server.model(api), tools=tools, compaction=policy)
        ) as lane:
            await lane.prompt("Go.")
            _, *pages = await tool_results(lane)
    assert [NOTE.sub("", each.text) for each in pages] == ["0 ", "0 "]


async def test_images_and_positions():
    images = [Image("R0lGODlh", "image/gif"), Image("R0lGODdh", "image/gif")]
    asked = [{"image": 2}, {"offset": 1, "limit": 1}, {"image": 3}, {"offset": 99}]

    def script(request):
        if not 0 < request.turn <= len(asked):
            return "Done." if request.turn else ToolCall("shots")
        return ToolCall("read_result", {"call_id": request.messages[2].call_id, **asked[request.turn - 1]})

    tools = [tool(lambda: ["é😀x", *images], name="shots"), result_tool()]
    async with open_lane(":memory:", Agent(model=ScriptedModel(script), tools=tools)) as lane:
        await lane.prompt("Go.")
        _, image, character, no_image, too_far = await tool_results(lane)
    assert image.content == (images[1],)
    assert character.text == "😀\n[Bytes 2 to 6 of 7. Continue with offset=6.]"
    assert no_image.is_error and "the result has 2" in no_image.text
    assert too_far.is_error and "from 0 to 7" in too_far.text


async def test_an_unknown_call():
    result = await call([result_tool()], "read_result", call_id="call_x")
    assert result.is_error and "no result of a call 'call_x'" in result.text
