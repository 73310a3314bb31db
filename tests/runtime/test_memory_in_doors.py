"""Memory, profiles, accounts and early compaction over RPC and HTTP, in replays, experiments and traces."""

import pytest

from lanework.lanes import CompactionPolicy
from lanework.providers import ScriptedModel
from lanework.runtime import Account, Agent, ContextProfile, Memory, open_runtime
from lanework.runtime.experiments.fingerprint import fingerprint
from lanework.runtime.replay import recording, replay_session, replaying
from lanework.runtime.transfer import export_session
from tests.lanes.blocks.test_guards import stored_bytes
from tests.lanes.blocks.test_memory import create, insert, obeying, use
from tests.lanes.context.test_ahead_of_need import talk, talker
from tests.lanes.engine.test_accounts import accounts, refusing, used
from tests.runtime.otel.test_tracing import Recorder
from tests.runtime.rpc.host import Refused, connect
from tests.runtime.web.serving import open_door
from tests.strict_server import Failure
from tests.support import both_loops, open_lane

READS = {
    "scopes": None,
    "pages": {},
    "read": {"path": "a"},
    "history": {"path": "a"},
    "search": {"text": "a"},
}
WRITES = {
    "write": {"path": "a", "text": "b"},
    "write_all": {"texts": {"a": "b"}},
    "delete": {"path": "a"},
    "erase": {},
}


@both_loops
async def test_a_host_defines_memory_and_profiles_and_says_whose_a_run_is(db):
    async with connect(db) as host:
        await host.call(
            "agent.define",
            model={"script": [{"type": "tool_call", "name": "memory", "args": create("team/a.md")}, "Ok."]},
            memory={"read_only": ["team"]},
            profiles={"terse": {"rules": ["Be short."], "blocks": ["me/*"]}},
            compaction={"prune_tokens": 1000},
        )
        await host.call("memory.write", scope="user/7", path="blocks/a.md", text="Likes tea.")
        await host.call("session.open", session="s", metadata={"user": 7}, settings={"profile": "terse"})
        prompt = await host.start("lane.prompt", session="s", content="Hi.")
        for _ in range(3):
            asked = await host.answer("scope.get", result={"me": "user/7", "team": "team"})
            assert asked["run"]["metadata"] == {"user": 7}
        await host.finish(prompt)
        *_, result, reply = await host.call("lane.entries", session="s")
        sent = await host.call("lane.request_for", session="s", entry_id=reply["id"])
        assert sent["system_prompt"].startswith("Be short.") and "Likes tea." in sent["system_prompt"]
        assert "read-only" in result["message"]["content"][0]["text"]
        assert [len(await host.call("runtime.runs", profile=name)) for name in ("terse", "default")] == [1, 0]


@both_loops
async def test_a_host_supplies_the_keys_of_its_accounts(tmp_path):
    with refusing(a=Failure("quota")) as server:
        async with connect(path := tmp_path / "a.db", Agent(model=server.model("anthropic"))) as host:
            await host.call("agent.define", accounts=[{"name": "a"}, {"name": "b"}])
            prompt = await host.start("lane.prompt", session="s", content="Hi.")
            for name in "ab":
                asked = await host.answer("key.get", result=f"sk-secret-{name}")
                assert (asked["account"], asked["model"]) == (name, "anthropic/test-model")
            assert (await host.finish(prompt))["text"] == "Ok."
            assert list(await host.call("runtime.limited_accounts")) == ["a"]
            assert (used(server), b"sk-secret" in stored_bytes(path)) == (["a", "b"], False)


@pytest.mark.parametrize(
    ("options", "refusal", "refused"),
    [
        ({"read_only": True}, "read_only", [*WRITES]),
        ({"authorize": lambda request, access: True}, "forbidden", [*READS, *WRITES]),
    ],
)
async def test_what_a_web_client_may_not_do_with_memory(db, options, refusal, refused):
    async with open_door(db, obeying(Memory(scope="mine")), **options) as (runtime, client):
        await runtime.memory("mine").write("a", "kept")
        refusals = {}
        for name, params in (READS | WRITES).items():
            try:
                await client.call(f"memory.{name}", **({} if params is None else {"scope": "mine", **params}))
            except Refused as error:
                refusals[name] = error.type
        assert refusals == dict.fromkeys(refused, refusal)
        assert await runtime.memory("mine").read("a") == "kept"


@pytest.mark.parametrize(("scope", "folder"), [("mine", ""), ({"me": "mine"}, "me/")])
async def test_a_stored_session_replays_with_the_blocks_and_the_profile_that_it_had(db, scope, folder):
    profiles, policy = {"terse": ContextProfile(rules=["Be short."])}, CompactionPolicy(keep_tokens=1)
    agent = obeying(Memory(scope=scope), profiles=profiles, compaction=policy, accounts=accounts("a"))
    async with open_runtime(db, agent) as runtime:
        await runtime.memory("mine").write("blocks/a.md", "hunter1")
        session = await runtime.session("s")
        lane = await session.lane(settings={"profile": "terse"})
        await use(lane, insert(f"{folder}blocks/a.md", "tea"), create(f"{folder}blocks/b.md"))
        await runtime.memory("mine").write("blocks/a.md", "hunter2")
        await lane.prompt("Again.")
        await lane.compact()
        await lane.prompt("And again.")
        await runtime.memory("mine").erase()
        await lane.prompt("Last.")
        today = agent.replace(accounts=[Account("a", env="UNSET_KEY")])
        report = await replay_session(runtime, "s", today)
        assert (report.differences, report.replayed, await runtime.memory_scopes()) == ((), 5, [])
        for change, words in (({"memory": None}, "system prompt"), ({"profiles": {}}, "profile is gone")):
            assert words in str(await replay_session(runtime, "s", today.replace(**change)))
        assert "hunter" not in await export_session(session, format="markdown")


async def test_a_recording_with_a_change_of_account_replays_without_any_key(tmp_path):
    with refusing(a=Failure("quota")) as server:
        agent = Agent(model=server.model("openai"), accounts=accounts("a", "b"), memory=Memory(scope="mine"))
        async with open_lane(":memory:", recording(agent, path := tmp_path / "tape.jsonl")) as lane:
            await lane.prompt("Go.")
    keyless = agent.replace(accounts=[Account(name, env="UNSET_KEY") for name in "ab"])
    async with open_lane(":memory:", replaying(keyless, path)) as lane:
        assert (await lane.prompt("Go.")).text == "Ok."
    assert "sk-secret" not in path.read_text()


async def test_a_recording_does_not_depend_on_when_a_summary_arrives(tmp_path):
    for wrap in (recording, replaying):
        async with open_runtime(":memory:", wrap(talker("Short."), tmp_path / "tape.jsonl")) as runtime:
            lane = await talk(runtime, 13)
            assert [entry.type for entry in await lane.entries()].count("compaction") == 1
            assert len(await (await runtime.session("s")).lanes()) == 1


def test_what_changes_the_prompt_changes_an_experiments_cells_and_an_account_does_not():
    plain = Agent(model=ScriptedModel(["Ok."]))
    changes = [
        {},
        *[
            {"memory": each}
            for each in (Memory(scope="a"), Memory(scope="b"), Memory(scope="a", read_only=True))
        ],
        *[{"profiles": {"default": ContextProfile(rules=[rule])}} for rule in "ab"],
        *[
            {"compaction": each}
            for each in (CompactionPolicy(prune_tokens=9), CompactionPolicy(background_at=0.5))
        ],
    ]
    assert len({fingerprint(plain.replace(**each)) for each in changes}) == len(changes)
    assert fingerprint(plain.replace(accounts=accounts("a"))) == fingerprint(plain)


async def test_a_summary_ahead_of_need_is_a_span_of_its_own_that_ends():
    seen = Recorder()
    async with open_runtime(":memory:", talker("Short."), listeners=[seen.tracing]) as runtime:
        await (await talk(runtime, 7)).wait()
    assert {"compaction": ["chat scripted"]} in seen.tree()
    seen.require_all_ended()
