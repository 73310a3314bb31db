"""Past each limit comes a refusal that names it. Each is tried in a child with little memory and CPU time."""

import resource
import sys
from pathlib import Path

import pytest

from lanework.lanes import LimitExceeded
from lanework.providers import Image, ScriptedModel, ToolCall, ToolResultMessage
from lanework.runtime import Agent, Limits, RunFailed, ToolContext, ToolResult, UsageError, open_runtime, tool
from lanework.runtime.transfer import InvalidSessionFile, import_pi
from tests.durability.sweeping import LONG
from tests.support import open_lane, run_in_child, tool_results

MIB = 2**20
MEMORY, CPU_SECONDS = 512 * MIB, 60 if LONG else 15
CASES = {}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs /proc")


def capped(case):
    CASES[case.__name__] = case
    return case


async def under_caps(name, db):
    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + MEMORY, in_use + MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    await CASES[name](db)


def plain():
    return Agent(model=ScriptedModel(lambda request: "Done."))


def nested(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"in": value}
    return value


async def refused_everywhere(db, value, error, limit):
    """Every call that stores the host's JSON refuses `value`, stores nothing, and leaves the lane usable."""
    async with open_runtime(db, plain(), durability="process") as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        for call in (
            lambda: lane.submit("Hello.", metadata=value),
            lambda: lane.append_custom("note", value),
            lambda: session.signal("paid", value),
            lambda: session.set_metadata(value),
            lambda: session.fork(metadata=value),
            lambda: runtime.session("new", metadata=value),
        ):
            with pytest.raises(error, match=limit):
                await call()
        assert await session.past_events() == [] and len(await runtime.sessions()) == 1
        assert (await lane.prompt("Hello.")).text == "Done."


@capped
async def an_input_over_32_mib_is_refused_by_every_verb(db):
    text = "x" * (32 * MIB + 1)
    image = Image(data="A" * (32 * MIB + 4), media_type="image/png")
    async with open_lane(db, plain()) as lane:
        for verb in (
            lane.prompt,
            lane.steer,
            lane.follow_up,
            lane.next_run,
            lane.append_message,
            lane.complete,
        ):
            with pytest.raises(LimitExceeded, match="33,554,433 bytes; the limit input_bytes is 33,554,432"):
                await verb(text)
        for content in (image, "é" * (16 * MIB + 1), ["x" * MIB] * 1024):
            with pytest.raises(LimitExceeded, match="input_bytes"):
                await lane.submit(content)
        assert await lane.entries() == []


@capped
async def an_input_of_just_32_mib_is_stored(db):
    async with open_lane(":memory:") as lane:
        await lane.append_message("x" * (32 * MIB))
        assert len((await lane.entries())[0].message.text) == 32 * MIB


@capped
async def json_over_32_mib_is_refused(db):
    await refused_everywhere(db, {"text": "x" * (32 * MIB)}, LimitExceeded, "input_bytes")


@capped
async def json_that_repeats_one_large_string_is_refused_before_it_is_written_out(db):
    await refused_everywhere(db, {"pages": ["x" * MIB] * 4096}, LimitExceeded, "input_bytes")


@capped
async def json_that_doubles_at_each_level_is_refused_before_it_is_written_out(db):
    # What a few lines of YAML with anchors load as.
    value = ["x" * 1000]
    for _ in range(60):
        value = [value, value]
    await refused_everywhere(db, {"loaded": value}, LimitExceeded, "input_bytes")


@capped
async def json_nested_over_200_levels_is_refused(db):
    circle = {}
    circle["in"] = circle
    for number, value in enumerate((nested(201), nested(100_000), circle)):
        await refused_everywhere(f"{db}{number}", value, UsageError, "limit of 200 levels")


@capped
async def json_nested_just_200_levels_is_stored_and_read_back(db):
    value = nested(200)

    @tool
    async def deep(context: ToolContext) -> ToolResult:
        """Return something deep."""
        return ToolResult("Deep.", details=await context.memo("deep", lambda: value))

    agent = Agent(model=ScriptedModel([ToolCall("deep"), "Done."]), tools=[deep])
    async with open_runtime(db, agent, durability="process") as runtime:
        session = await runtime.session("s", metadata=value)
        lane = await session.lane()
        await lane.append_custom("note", value)
        await lane.prompt("Hello.", metadata=value)
        assert (await lane.entries())[0].data == (await runtime.runs())[0].metadata == value
        assert (await tool_results(lane))[0].details == (await session.info()).metadata == value
        assert await runtime.check() == []


@capped
async def a_tool_that_returns_too_deep_a_value_fails_alone(db):
    @tool
    async def deep() -> dict:
        """Return something too deep."""
        return nested(100_000)

    async with open_lane(db, Agent(model=ScriptedModel([ToolCall("deep"), "Done."]), tools=[deep])) as lane:
        assert (await lane.prompt("Hello.")).text == "Done."
        [result] = await tool_results(lane)
        assert result.is_error and "limit of 200 levels" in result.text


@capped
async def a_queue_takes_its_length_and_no_more(db):
    assert Limits().queue_length == 10_000
    length = 10_000 if LONG else 200
    async with open_lane(":memory:", plain(), limits=Limits(queue_length=length)) as lane:
        for number in range(length):
            last = await lane.next_run(f"Note {number}.", hold=True)
        with pytest.raises(LimitExceeded, match=f"limit of {length:,} inputs"):
            await lane.next_run("One more.", hold=True)
        await lane.remove_queued(last.id)
        await lane.next_run("One more.", hold=True)


@capped
async def unclaimed_signals_count_against_the_queue_limit(db):
    async with open_runtime(":memory:", limits=Limits(queue_length=3)) as runtime:
        session = await runtime.session("s")
        for _ in range(3):
            await session.signal("paid")
        with pytest.raises(LimitExceeded, match="queue limit of 3"):
            await session.signal("paid")


@capped
async def a_run_ends_after_1000_turns(db):
    @tool
    async def again() -> None:
        """Go round again."""

    agent = Agent(model=ScriptedModel(lambda request: ToolCall("again")), tools=[again])
    async with open_lane(":memory:", agent) as lane:
        with pytest.raises(RunFailed, match="limit of 1,000 turns") as caught:
            await lane.prompt("Go.")
        assert caught.value.kind == "turn_limit" and (await lane.stats()).replies == 1000


@capped
async def results_reach_the_model_cut_and_stay_whole_in_the_store(db):
    sizes = []

    @tool
    async def dump(size: int) -> str:
        """Return one long line."""
        return "x" * size

    def reply(request):
        results = [each.text for each in request.messages if isinstance(each, ToolResultMessage)]
        sizes[:] = [len(text.encode()) for text in results]
        rounds = [ToolCall("dump", {"size": 20_000_000}), [ToolCall("dump", {"size": 50_000})] * 20, "Done."]
        return rounds[request.turn]

    async with open_lane(":memory:", Agent(model=ScriptedModel(reply), tools=[dump])) as lane:
        await lane.prompt("Go.")
        assert [len(result.text) for result in await tool_results(lane)] == [20_000_000] + [50_000] * 20
    assert len(sizes) == 21 and sizes[0] <= 50 * 1024 and sum(sizes[1:]) <= 200 * 1024


@capped
async def sub_agents_nest_8_deep(db):
    @tool(replay="safe")
    async def deeper(context: ToolContext) -> str:
        """Ask another of your kind."""
        return (await context.delegate("default", "Go deeper.")).text

    model = ScriptedModel(lambda request: request.messages[-1].text if request.turn else ToolCall("deeper"))
    async with open_runtime(":memory:", Agent(model=model, tools=[deeper])) as runtime:
        session = await runtime.session("s")
        assert "the limit agent_depth, 8" in (await (await session.lane()).prompt("Go.")).text
        assert len(await session.lanes()) == 9


@capped
async def a_name_has_at_most_512_characters(db):
    async with open_runtime(":memory:", plain()) as runtime:
        session = await runtime.session("s" * 512)
        lane = await session.lane("l" * 512)
        for call in (
            runtime.session,
            session.lane,
            session.signal,
            lambda id: lane.submit("Hi.", request_id=id),
        ):
            with pytest.raises(LimitExceeded, match="513 characters; the limit is 512"):
                await call("x" * 513)


@capped
async def a_line_of_an_imported_file_has_at_most_64_mib(db):
    source = db.with_suffix(".jsonl")
    with source.open("wb") as file:
        file.write(
            b'{"type": "session", "version": 3, "id": "a", "timestamp": "2025-01-01T00:00:00Z"}\n{"a": "'
        )
        # A hole, which takes no room on the disk and would not fit under the cap if it were read whole.
        file.truncate(2 * MEMORY)
    async with open_runtime(":memory:") as runtime:
        with pytest.raises(InvalidSessionFile, match="limit of 64 MiB"):
            await import_pi(runtime, source, session="s")
        assert await runtime.sessions() == []
    source.unlink()


@capped
async def limits_can_be_adjusted(db):
    async with open_lane(":memory:", limits=Limits(input_bytes=10, queue_length=1)) as lane:
        with pytest.raises(LimitExceeded, match="input_bytes is 10"):
            await lane.next_run("x" * 11, hold=True)
        await lane.next_run("x" * 10, hold=True)
        with pytest.raises(LimitExceeded, match="limit of 1 input"):
            await lane.next_run("x", hold=True)
    with pytest.raises(UsageError, match="queue_length must be a whole number of 1 or more"):
        Limits(queue_length=0)


@capped
async def the_cap_on_memory_is_real(db):
    with pytest.raises(MemoryError):
        bytearray(2 * MEMORY)


@pytest.mark.parametrize("name", CASES)
async def test_under_caps(name, db):
    await run_in_child(under_caps, name, db)
