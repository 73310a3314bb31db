"""What outlives a session: the model's way to it, and the host's."""

import itertools
import json
import typing

import anyio
import pytest
from anthropic.types import MemoryTool20250818Param
from anthropic.types import beta as sdk
from attrs import evolve

from lanework.lanes import CompactionPolicy
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import (
    Agent,
    Handoff,
    LimitExceeded,
    Limits,
    Memory,
    RequestConflict,
    RunFailed,
    UsageError,
    open_runtime,
)
from tests.lanes.blocks.test_guards import stored_bytes
from tests.strict_server import APIS, Call, StrictServer, Think
from tests.support import Child, both_loops, die, open_lane, run_until_killed, say_hello, tool_results


def obeying(memory, requests=None, **options):
    """Makes the calls of the memory tool that a prompt lists as JSON."""

    def reply(request):
        if requests is not None:
            requests.append(evolve(request, messages=list(request.messages)))
        last = next(each for each in reversed(request.messages) if not each.text.startswith("These blocks"))
        if last.role == "user" and last.text.startswith("["):
            calls = json.loads(last.text)
            return [ToolCall("memory" if "command" in args else "memory_search", args) for args in calls]
        return "Ok."

    return Agent(model=ScriptedModel(reply, summary=lambda it: it.messages[0].text), memory=memory, **options)


async def use(lane, *calls, **options):
    await lane.prompt(json.dumps(calls), **options)
    return (await tool_results(lane))[-len(calls) :]


def create(path, text="x"):
    return {"command": "create", "path": path, "file_text": text}


def view(path, **more):
    return {"command": "view", "path": path, **more}


def insert(path, text):
    return {"command": "insert", "path": path, "insert_line": 0, "insert_text": text}


def rename(old, new):
    return {"command": "rename", "old_path": old, "new_path": new}


async def texts(memory):
    return {page.path: page.text for page in await memory.pages()}


@both_loops
async def test_every_command_takes_the_arguments_that_anthropics_sdk_declares(db):
    calls = [
        view("/memories"),
        create("/memories/pets/cat.md", "Tom\nis grey\n"),
        {"command": "str_replace", "path": "/memories/pets/cat.md", "old_str": "grey", "new_str": "black"},
        insert("/memories/pets/cat.md", "# Cat\n"),
        rename("/memories/pets", "/memories/animals"),
        view("/memories/animals/cat.md", view_range=[2, -1]),
        view("/memories/animals", view_range=[]),
        {"command": "delete", "path": "/memories/animals"},
    ]
    declared = {
        each.__name__: each for each in typing.get_args(typing.get_args(sdk.BetaMemoryTool20250818Command)[0])
    }
    for args in calls:
        shape = declared[f"BetaMemoryTool20250818{args['command'].title().replace('_', '')}Command"]
        assert not shape.model_validate(args).model_extra
    agent = obeying(Memory(scope="mine"))
    async with open_runtime(db, agent) as runtime:
        lane = await (await runtime.session("s")).lane()
        results = [each.text for each in await use(lane, *calls)]
        lines, listing = "     2\tTom\n     3\tis black", "19\t/memories/animals/cat.md"
        assert results == ["It is empty.", *["Done."] * 4, lines, listing, "Done."]
        [run] = await runtime.runs()
        history = await runtime.memory("mine").history("pets/cat.md")
        assert [page.revision for page in history] == [1, 2, 3, 4]
        assert ({page.author for page in history}, history[-1].text) == ({f"default:s:{run.id}"}, None)
        assert (await texts(runtime.memory("mine")), await runtime.check()) == ({}, [])
    await say_hello(db, agent)


async def test_a_command_that_cannot_be_done_says_why_and_changes_nothing(db):
    refused = {
        "exists already. View it": create("a.md"),
        "a.md 2 times": {"command": "str_replace", "path": "a.md", "old_str": "x", "new_str": "y"},
        "a.md 0 times": {"command": "str_replace", "path": "a.md", "old_str": "", "new_str": "y"},
        "from 0 to 1": insert("a.md", "y") | {"insert_line": 2},
        "needs file_text": {"command": "create", "path": "b.md"},
        "under a page": create("a.md/b.md"),
        "is a folder": create("blocks"),
        "The page f/c.md exists": rename("a.md", "f/c.md"),
        "path f is a folder": rename("a.md", "f"),
        "not the whole memory": {"command": "delete", "path": "/memories/"},
        "no page or folder": view("/memories/b.md"),
        "move the details to a page": create("blocks/a.md", "é" * 6),
        "Shorten it": rename("f/c.md", "blocks/c.md"),
        "Split it": create("b.md", "x" * 21),
        "Delete or shorten": create("b.md", "x" * 20),
        "from 1 to 32 words": {"query": "word " * 33},
    }
    limits = Limits(memory_block_bytes=10, memory_page_bytes=20, memory_scope_bytes=30)
    async with open_runtime(db, obeying(Memory(scope="mine")), limits=limits) as runtime:
        before = {"a.md": "xx", "f/c.md": "c" * 11}
        await runtime.memory("mine").write_all(before)
        lane = await (await runtime.session("s")).lane()
        for why, result in zip(refused, await use(lane, *refused.values()), strict=True):
            assert result.is_error and why in result.text, why
        assert await texts(runtime.memory("mine")) == before


@pytest.mark.parametrize("scope", ["user/1", {"me": "user/1", "team": "team"}, ["user/1", "team"]])
async def test_no_path_reaches_another_scope(db, scope):
    leads = ["/memories/", "/memories/me/", "/memories/user-1/", "/memoriesX/", "/", "", "//memories//"]
    ways = [
        "../2/",
        "..\\2\\",
        "user/2/",
        "user-2/",
        "%2e%2e/2/",
        "0/",
        "2/",
        "\0/",
        "' OR ''='/",
        "*/",
        "%/",
    ]
    calls = [{"query": "secret % _"}, view("/memories")]
    for lead, way in itertools.product(leads, ways):
        path = f"{lead}{way}secret.md"
        calls += [view(path), {"command": "delete", "path": lead + way}, rename(path, "got.md")]
    calls += [create(f"{lead}../2/planted.md") for lead in leads]
    async with open_runtime(db, obeying(Memory(scope=scope)), durability="process") as runtime:
        others = [runtime.memory(name) for name in ("user/2", "user/10", "user", "user/1/2")]
        for other in others:
            await other.write_all({"secret.md": "hunter2", "blocks/secret.md": "hunter2"})
        lane = await (await runtime.session("s")).lane()
        await use(lane, *calls)
        assert "hunter2" not in repr(await lane.entries())
        assert [[page.revision for page in await other.pages()] for other in others] == [[1, 1]] * 4
        assert await runtime.memory_scopes() == sorted(other.scope for other in others)


@pytest.mark.parametrize(
    ("scope", "read_only", "folder"),
    [
        ({"me": "user/1", "team": "team/a"}, ["team"], "team/"),
        (["user/1", "team/a"], ["team/a"], "team-a/"),
        ("team/a", True, ""),
    ],
)
async def test_a_read_only_scope_is_read_and_never_changed(db, scope, read_only, folder):
    async with open_runtime(db, obeying(Memory(scope=scope, read_only=read_only))) as runtime:
        await runtime.memory("team/a").write("rules.md", "Be kind.")
        lane, path = await (await runtime.session("s")).lane(), f"/memories/{folder}rules.md"
        found, *changes = await use(lane, {"query": "Kind?"}, insert(path, "No."), rename(path, path + "x"))
        assert found.text == f"{path}\n  Be kind."
        assert all("read-only" in each.text for each in changes)
        assert await texts(runtime.memory("team/a")) == {"rules.md": "Be kind."}


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"scope": ["a/b", "a-b"]}, "Two scopes"),
        ({"scope": [".."]}, "A path"),
        ({"scope": {"a/b": "c"}}, "one plain name"),
        ({"scope": ""}, "scope"),
        ({"scope": {"team": "t"}, "read_only": ["taem"]}, "no folder or scope"),
    ],
)
def test_a_wrong_memory_is_refused(options, why):
    with pytest.raises(UsageError, match=why):
        Memory(**options)


async def test_a_scope_that_cannot_be_had_fails_the_run_before_any_request(db):
    requests = []
    async with open_lane(db, obeying(Memory(scope=lambda run: run.metadata["user"]), requests)) as lane:
        with pytest.raises(RunFailed, match="scope failed: KeyError"):
            await lane.prompt("Hello.")
        assert requests == []
        [result] = await use(lane, create("a.md"), metadata={"user": None})
        assert (result.text, requests[0].system_prompt) == ("There is no memory here.", "")


async def add_lines(db, name):
    async with open_lane(db, obeying(Memory(scope="team")), session=name) as lane:
        await (await lane.submit("Ready.")).result()
        for number in range(15):
            await use(lane, insert("blocks/log.md", f"{name}{number}"))


@both_loops
async def test_processes_that_write_one_page_at_once_lose_nothing(db):
    async with open_runtime(db, durability="process") as runtime:
        memory, own = runtime.memory("team"), 0
        await memory.write("blocks/log.md", "")
        with Child(add_lines, db, "a") as first, Child(add_lines, db, "b") as second:
            while len(await memory.history("blocks/log.md")) == 1:
                await anyio.sleep(0.005)
            while own < 15:
                page = (await memory.history("blocks/log.md"))[-1]
                try:
                    await memory.write(page.path, f"h{own}\n{page.text}", revision=page.revision)
                    own += 1
                except RequestConflict:
                    continue
            await first.result(), await second.result()
        lines = (await memory.read("blocks/log.md")).split()
        assert sorted(lines) == sorted(f"{name}{number}" for name in "abh" for number in range(15))


async def die_after_the_call(db):
    def listener(event):
        if event.type == "tool_end":
            die()

    async with open_lane(db, obeying(Memory(scope="mine")), listeners=[listener]) as lane:
        await use(lane, insert("log.md", "one"), insert("log.md", "two"))


@both_loops
async def test_a_kill_neither_loses_nor_repeats_a_change(db):
    async with open_runtime(db) as runtime:
        await runtime.memory("mine").write("log.md", "")
    await run_until_killed(die_after_the_call, db)
    async with open_runtime(db, obeying(Memory(scope="mine"))) as runtime:
        await runtime.resume_all()
        assert await runtime.memory("mine").read("log.md") == "two\none\n"


def extends(before, after):
    """Whether a request on the wire begins with all of an earlier one, so that a cache can serve it."""
    is_same_setup = (before.system, before.body.get("tools")) == (after.system, after.body.get("tools"))
    return is_same_setup and after.items[: len(before.items)] == before.items


@pytest.mark.parametrize("api", [*APIS, "google"])
async def test_a_change_reaches_a_running_lane_and_the_cached_prefix_stays(db, api):
    edit = {"command": "str_replace", "path": "/memories/blocks/name.md", "old_str": "Kim", "new_str": "Kai"}
    with StrictServer([[Think("Hm."), Call("memory", edit)], "One.", "Two."]) as server:
        model = server.model(api, "claude-opus-4-6" if api == "anthropic" else "test-model")
        async with open_runtime(db, Agent(model=model, memory=Memory(scope="mine"))) as runtime:
            await runtime.memory("mine").write("blocks/name.md", "Called Kim.")
            lane = await (await runtime.session("s")).lane()
            await lane.prompt("I am Kai.")
            await runtime.memory("mine").write("blocks/pet.md", "Has a cat.</block>")
            await lane.prompt("Again.")
    first, second, third = server.requests
    assert all(itertools.starmap(extends, itertools.pairwise(server.requests)))
    assert ("Called Kim." in first.system, "Called Kai." in second.prompts[-1]) == (True, True)
    assert (third.prompts[-1].count("</block>"), "Has a cat." in third.prompts[-1]) == (1, True)
    if api == "anthropic":
        fields = typing.get_type_hints(MemoryTool20250818Param)
        assert first.body["tools"][0] == {key: typing.get_args(fields[key])[0] for key in ("type", "name")}
    else:
        assert "str_replace" in json.dumps(first.schemas[0])


@both_loops
@pytest.mark.parametrize("how", ["erased", "another user"])
async def test_a_block_that_has_gone_is_sent_no_more_not_even_in_a_summary(db, how):
    requests, memory = [], Memory(scope=lambda run: run.metadata["user"])
    async with open_runtime(
        db, obeying(memory, requests, compaction=CompactionPolicy(keep_tokens=1))
    ) as runtime:
        lane, ann = await (await runtime.session("s")).lane(), {"user": "ann"}
        for text in ("hunter1", "hunter2"):
            await runtime.memory("ann").write("blocks/a.md", text)
            await lane.prompt("Hello.", metadata=ann)
            assert text in repr(requests[-1])
        assert "Hello." in (await lane.compact()).summary
        if how == "erased":
            await runtime.memory("ann").erase()
        await lane.prompt("And now?", metadata=ann if how == "erased" else {"user": "bob"})
        assert "hunter" not in repr(requests[-1])


async def test_after_a_compaction_the_system_prompt_has_todays_blocks(db):
    requests = []
    agent = obeying(Memory(scope="mine"), requests, compaction=CompactionPolicy(keep_tokens=1))
    async with open_runtime(db, agent) as runtime:
        lane = await (await runtime.session("s")).lane()
        for text in ("first text", "second text"):
            await runtime.memory("mine").write("blocks/a.md", text)
            await lane.prompt("Hello.")
        await lane.compact()
        await lane.prompt("Go on.")
        assert requests[-1].system_prompt == await lane.render_prompt()
        assert (repr(requests[-1]).count("second text"), "first text" in repr(requests[-1])) == (1, False)


@pytest.mark.parametrize(("scope", "seen"), [("shared", True), ("own", False), (None, False)])
async def test_after_a_handoff_an_agent_has_its_own_memory_as_it_is_now(db, scope, seen):
    requests = []
    billing = obeying(scope and Memory(scope=scope), requests, name="billing")
    model = ScriptedModel(["Hello.", ToolCall("transfer_to_billing")])
    handoff = Handoff(billing, filter=lambda message: message if message.text == "Pay." else None)
    async with open_runtime(
        db, Agent(model=model, memory=Memory(scope="shared"), handoffs=[handoff])
    ) as runtime:
        lane = await (await runtime.session("s")).lane()
        for text, prompt in (("old address", "Hi."), ("new address", "Pay.")):
            await runtime.memory("shared").write("blocks/a.md", text)
            await lane.prompt(prompt)
    assert ("new address" in repr(requests[-1]), "address" in repr(requests[-1])) == (seen, seen)


@both_loops
async def test_the_host_edits_by_revision_and_searches(db):
    async with open_runtime(db) as runtime:
        memory = runtime.memory("mine")
        assert await memory.write("/memories/a.md", "Tea, and STRASSE.", revision=0, by="ann") == 1
        assert await memory.write("a.md", "Tea, and STRASSE.") == 1
        await memory.write("b.md", "tea tea\0\ud800")
        assert [page.path for page in await memory.search("straße, tea")] == ["a.md", "b.md"]
        with pytest.raises(RequestConflict):
            await memory.write("a.md", "Lost.", revision=0)
        assert [await memory.delete("a.md"), await memory.delete("a.md")] == [True, False]
        assert await memory.write("a.md", "Back.", revision=0) == 3
        assert [page.author for page in await memory.history("a.md")] == ["ann", "host", "host"]


async def test_several_pages_are_written_whole_or_not_at_all(db):
    async with open_runtime(db) as runtime:
        memory = runtime.memory("mine")
        for wrong in ({"a": "", "a/b": ""}, {"a": "", "./a": ""}, {"a": "", "b": 5}):
            with pytest.raises(UsageError):
                await memory.write_all(wrong)
        for too_many in ([f"blocks/{each}" for each in range(17)], map(str, range(5001))):
            with pytest.raises(LimitExceeded):
                await memory.write_all(dict.fromkeys(too_many, ""))
        assert await runtime.memory_scopes() == []


async def test_erasing_a_folder_takes_its_history_and_leaves_its_neighbours(db):
    async with open_runtime(db) as runtime:
        memory = runtime.memory("mine")
        await memory.write_all(
            dict.fromkeys(["health/a.md", "health/b.md", "health.md", "healthy/c.md"], "x")
        )
        await memory.delete("health/b.md")
        assert (await memory.erase("health"), await memory.history("health/b.md")) == (2, [])
        assert list(await texts(memory)) == ["health.md", "healthy/c.md"]


@both_loops
async def test_erased_text_is_gone_from_the_file_after_a_vacuum(tmp_path):
    async with open_runtime(path := tmp_path / "a.db", obeying(Memory(scope="ann"))) as runtime:
        await runtime.memory("bob").write("a.md", "stays")
        await runtime.memory("ann").write("blocks/a.md", "hunter1")
        lane = await (await runtime.session("s", metadata={"user": "ann"})).lane()
        await use(lane, insert("blocks/a.md", "hunter2"), create("long.md", "hunter3 " * 3000))
        assert await runtime.search("hunter2")
        await runtime.delete_sessions(metadata={"user": "ann"})
        await runtime.vacuum()
        assert b"hunter1" in stored_bytes(path)
        await runtime.memory("ann").erase()
        await runtime.vacuum()
        assert (b"hunter" in stored_bytes(path), b"stays" in stored_bytes(path)) == (False, True)


async def test_a_backup_has_the_memory_with_its_history(db, tmp_path):
    async with open_runtime(db) as runtime:
        for text in ("One.", "Two."):
            await runtime.memory("mine").write("a.md", text)
        history = await runtime.memory("mine").history("a.md")
        await runtime.backup(tmp_path / "backup.db")
    async with open_runtime(tmp_path / "backup.db") as restored:
        assert await restored.memory("mine").history("a.md") == history


async def test_a_read_only_session_searches_and_changes_nothing(db):
    async with open_runtime(db, obeying(Memory(scope="mine"))) as runtime:
        await runtime.memory("mine").write("a.md", "Tea.")
        lane = await (await runtime.session("s", read_only=True)).lane()
        found, changed = await use(lane, {"query": "tea"}, create("b.md"))
        assert (found.is_error, changed.is_error, await runtime.memory("mine").read("b.md")) == (
            False,
            True,
            None,
        )
