import pytest

from lanework.lanes import NotFound
from lanework.providers import AssistantMessage, ScriptedModel, Thinking, ToolCall
from lanework.runtime import Agent, UsageError, open_runtime, tool
from lanework.runtime.transfer import export_session
from tests.runtime.transfer.pi_files import HEADER, TRIP, imported, line, parsed, round_trip, text, user


@tool
async def weather(city: str) -> str:
    """Return the weather."""
    return f"Rain in {city}."


def script(request):
    if request.purpose != "turn":
        return "In short."
    return ToolCall("weather", {"city": "Bern"}) if request.turn == 0 else f"Reply {request.turn}."


AGENT = Agent(model=ScriptedModel(script), tools=[weather], projectors={"fact": lambda entry: entry.data})


async def exported(session, **options):
    return parsed(await export_session(session, format="pi", **options))


async def reimported(runtime, folder, session, **options):
    content = (await export_session(session, format="pi", **options)).encode()
    report, copy = await imported(runtime, folder, content, f"copy {len(await runtime.sessions())}")
    assert report.warnings == ()
    return copy


async def context(session, lane="main"):
    return [(each.role, each.text) for each in await (await session.lane(lane)).context_messages()]


async def test_an_imported_file_comes_back_line_for_line(tmp_path):
    assert (await round_trip(tmp_path, TRIP))[1] == TRIP


async def test_a_summary_of_a_branch_that_is_not_in_the_file_comes_back(tmp_path):
    lines = [HEADER, line("branch_summary", "a", None, fromId="elsewhere", summary="Tried.")]
    assert (await round_trip(tmp_path, lines))[1] == lines


async def test_new_turns_labels_and_names_follow_the_imported_lines(tmp_path):
    async with open_runtime(":memory:", AGENT) as runtime:
        _, session = await imported(runtime, tmp_path, TRIP)
        await (await session.lane()).prompt("Go on.")
        (start,) = await session.labels()
        await session.set_label(start, None)
        await session.set_label((await session.entries())[0].id, "first")
        await session.set_name(None)
        lines = await exported(session)
        copy = await reimported(runtime, tmp_path, session)
        assert await copy.labels() == {(await copy.entries())[0].id: "first"}
        assert (await copy.info()).name is None
        assert await context(copy) == await context(session)
        assert await exported(copy) == lines
    assert lines[: len(TRIP)] == TRIP
    assert (lines[len(TRIP)]["parentId"], lines[len(TRIP)]["message"]["content"]) == (
        "named",
        [text("Go on.")],
    )


async def test_a_native_tree_has_the_same_context_on_each_lane(tmp_path):
    async with open_runtime(":memory:", AGENT) as runtime:
        session = await runtime.session("a/b c")
        lane = await session.lane()
        await lane.prompt("Weather?")
        answer = (await lane.state()).tip
        await lane.prompt("A detour.")
        await session.lane("detour", at=(await lane.state()).tip)
        await session.lane("earlier", at=answer)
        await session.lane("empty")
        await lane.navigate(answer, summarize=True)
        await lane.prompt("Back again. " * 50)
        assert await lane.compact()
        await lane.append_custom("fact", "Bern is a city.")
        await lane.append_custom("private", {"n": 1})
        await lane.prompt("And now?")
        for name in ("main", "detour", "earlier", "empty"):
            copy = await reimported(runtime, tmp_path, session, lane=name)
            assert await context(copy) == await context(session, name)
        assert ("user", "Bern is a city.") in await context(session)
        header, *lines = await exported(session, lane="detour")
        assert {each["id"] for each in lines} == {entry.id for entry in await session.entries()}
        assert lines[-1]["id"] == (await (await session.lane("detour")).state()).tip
    assert header["version"] == 3 and header["id"].replace("-", "").isalnum()
    asked, answered = lines[1]["message"], lines[2]["message"]
    assert asked["stopReason"] == "toolUse"
    call = {
        "type": "toolCall",
        "id": answered["toolCallId"],
        "name": "weather",
        "arguments": {"city": "Bern"},
    }
    assert (asked["content"], answered["content"]) == ([call], [text("Rain in Bern.")])


async def test_a_round_is_written_in_the_order_that_the_model_is_sent_it():
    @tool
    async def slow() -> str:
        """Finish last."""
        async with session.events(after=0) as events:
            async for event in events:
                if event.type == "tool_end":
                    break
        await lane.append_custom("fact", "Meanwhile.")
        return "Slow."

    model = ScriptedModel([[ToolCall("slow"), ToolCall("weather", {"city": "Bern"})], "Done."])
    agent = Agent(model=model, tools=[slow, weather], projectors=AGENT.projectors)
    async with open_runtime(":memory:", agent) as runtime:
        session = await runtime.session()
        lane = await session.lane()
        await lane.prompt("Go.")
        first = (await session.entries())[2]
        assert first.message.text == "Rain in Bern."
        lines = (await exported(session))[2:]
        await session.lane("midway", at=first.id)
        midway = await exported(session, lane="midway")
    contents = [each.get("message", each)["content"] for each in lines[1:]]
    assert contents == [[text(words)] for words in ("Slow.", "Rain in Bern.", "Meanwhile.", "Done.")]
    assert [each["parentId"] for each in lines[1:]] == [each["id"] for each in lines[:-1]]
    assert (midway[-1]["parentId"], midway[3]["message"]["toolName"]) == (midway[3]["id"], "weather")


async def test_our_signatures_stay_here():
    signed = Thinking("Hm.", opaque={"signature": "SIGNED-FOR-US"})
    async with open_runtime(":memory:", AGENT) as runtime:
        session = await runtime.session()
        await (await session.lane()).append_message(AssistantMessage([signed, "Yes."], model="openai/a/b"))
        reply = (await exported(session))[1]["message"]
    assert reply["content"] == [{"type": "thinking", "thinking": "Hm."}, text("Yes.")]
    assert (reply["api"], reply["provider"], reply["model"]) == ("openai-responses", "openai", "a/b")


async def test_a_fork_gives_back_the_imported_lines_that_it_shares(tmp_path):
    async with open_runtime(":memory:") as runtime:
        _, session = await imported(runtime, tmp_path, TRIP)
        fork = await session.fork()
        lines = {each["id"]: each for each in await exported(fork)}
        assert await context(await reimported(runtime, tmp_path, fork)) == await context(session)
    shared = [each for each in TRIP[1:] if each["id"] not in ("oslo", "left", "back", "mark2", "unmark")]
    assert [lines.get(each["id"]) for each in shared] == shared
    assert "left" not in lines and HEADER["id"] not in lines


async def test_odd_characters_survive_and_break_no_line(tmp_path):
    content = b'{"type":"session","version":3}\n{"type":"message","id":"a","parentId":null,'
    content += b'"message":{"role":"user","content":"\\ud83d \\u0000 \\u2028 \\u0085"}}'
    _, (_, entry) = await round_trip(tmp_path, content)
    assert entry["message"]["content"] == "\ud83d \0 \u2028 \x85"


async def test_an_export_writes_nothing_and_names_a_wrong_lane_or_format(tmp_path):
    async with open_runtime(":memory:") as runtime:
        new = await runtime.session()
        assert [each["type"] for each in await exported(new)] == ["session"]
        assert await new.lanes() == []
        _, session = await imported(runtime, tmp_path, [HEADER, user("a", None, "Hi.")])
        with pytest.raises(NotFound, match="no lane 'side'"):
            await exported(session, lane="side")
        with pytest.raises(UsageError, match="pi, markdown, html"):
            await export_session(session, format="pdf")
