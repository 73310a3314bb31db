"""Named choices of what goes into the prompt."""

import pytest

from lanework.lanes import Resources
from lanework.runtime import ContextProfile, Memory, RunFailed, UsageError, open_runtime
from tests.lanes.blocks.test_memory import obeying
from tests.support import both_loops, open_lane

PROFILES = {
    "default": ContextProfile(rules=["RULE-kind"]),
    "terse": ContextProfile(rules=["RULE-short"], blocks=["blocks/*"], skills=["ship"]),
    "named": ContextProfile(blocks=["a.md"], skills=[]),
}
MARKS = ["RULE-kind", "RULE-short", "BLOCK-me", "BLOCK-team", "BLOCK-other", "SKILL-ship", "SKILL-test"]


@both_loops
async def test_what_is_rendered_is_what_is_sent_and_runs_are_listed_by_profile(db, tmp_path):
    for name in ("ship", "test"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "SKILL.md").write_text(
            f"---\nname: {name}\ndescription: SKILL-{name}\n---\nDo it."
        )
    requests, memory = [], Memory(scope={"me": "user", "blocks": "team"})
    agent = obeying(memory, requests, profiles=PROFILES, resources=Resources(skills=tmp_path))
    expected = {
        None: [mark for mark in MARKS if mark != "RULE-short"],
        "terse": ["RULE-short", "BLOCK-team", "BLOCK-other", "SKILL-ship"],
        "named": ["BLOCK-me", "BLOCK-team"],
    }
    async with open_runtime(db, agent) as runtime:
        await runtime.memory("user").write("blocks/a.md", "BLOCK-me")
        await runtime.memory("team").write_all({"blocks/a.md": "BLOCK-team", "blocks/b.md": "BLOCK-other"})
        lane = await (await runtime.session("s")).lane()
        for name, marks in expected.items():
            rendered = await lane.render_prompt(name)
            await lane.configure(profile=name)
            result = await lane.prompt("Hello.")
            assert rendered == requests[-1].system_prompt
            assert [mark for mark in MARKS if mark in repr(requests[-1])] == marks
            assert [run.id for run in await runtime.runs(profile=name or "default")] == [result.run_id]


async def test_an_unknown_profile_is_refused_and_one_that_a_deploy_removed_is_named(db):
    async with open_lane(db, obeying(None, profiles=PROFILES)) as lane:
        for verb in (lane.configure, lane.render_prompt):
            with pytest.raises(UsageError, match="It has: default, terse, named"):
                await verb(profile="trese")
        await lane.configure(profile="terse")
    async with open_lane(db, obeying(None)) as lane:
        with pytest.raises(RunFailed, match=r"'terse'.*configure"):
            await lane.prompt("Hello.")
        await lane.configure(profile=None)
        assert (await lane.prompt("Hello.")).text == "Ok."
