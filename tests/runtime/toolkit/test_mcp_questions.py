"""What a server asks becomes a question, in both generations of the protocol."""

import json
import shutil
from pathlib import Path

import pytest

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, open_runtime
from lanework.runtime.toolkit import McpServer
from tests.runtime.toolkit.calls import agent_calling
from tests.runtime.toolkit.servers import KEY, SDK_SERVER, odd, quiet
from tests.support import both_loops, open_lane, tool_results
from tests.support.servers import unavailable

pytestmark = quiet

EVERYTHING = Path(__file__).parents[2] / "node/node_modules/.bin/mcp-server-everything"
BOOK = ToolCall("sdk__book", {"flight": "LW1"})
NAME = {"name": {"type": "string"}}


def ask(properties, required=()):
    form = {"type": "object", "properties": properties, "required": list(required)}
    return ToolCall("odd__ask", {"message": "Who?", "requestedSchema": form})


async def answer(lane, *answers):
    """Answer one question after another, and return them."""
    questions = []
    for each in answers:
        questions += await lane.pending()
        await (await lane.answer(questions[-1].id, each)).result()
    return questions


async def reply(lane):
    [result] = await tool_results(lane)
    return result.text


@both_loops
async def test_a_form_is_filled_in_across_a_restart(db, url):
    agent = agent_calling([McpServer("sdk", url=url, headers=KEY, start_timeout=90)], BOOK)
    async with open_lane(db, agent) as lane:
        assert (await lane.prompt("Go.")).status == "waiting"
        [side] = await answer(lane, "aisle")
    async with open_lane(db, agent) as lane:
        row, again, once_more, meal = await answer(lane, "first", "31", "7", "(skip)")
        assert await reply(lane) == "LW1 side='aisle' row=7 meal=True"
    assert side.text == "The MCP server 'sdk' asks: Where on LW1?\nSide"
    assert (side.options, side.free_text) == (("window", "aisle", "(decline)"), False)
    assert row.text.endswith("Row: From the front") and row.free_text
    assert "integer" in again.text and "30" in once_more.text
    assert meal.options == ("yes", "no", "(skip)", "(decline)") and "(default: true)" in meal.text


async def test_a_safe_call_that_its_new_server_does_not_know_begins_again_with_the_same_answers(db):
    agent = agent_calling([McpServer("sdk", command=SDK_SERVER, replay_safe=True, start_timeout=90)], BOOK)
    async with open_lane(db, agent) as lane:
        await lane.prompt("Go.")
    async with open_lane(db, agent) as lane:
        await answer(lane, "window", "2", "no")
        assert await reply(lane) == "LW1 side='window' row=2 meal=False"


@both_loops
async def test_an_older_server_waits_while_the_call_is_parked(tmp_path, log):
    pets = {"type": "array", "items": {"anyOf": [{"const": "c", "title": "Cat"}, {"const": "d"}]}}
    call = ask({**NAME, "pets": pets, "age": {"type": "number"}, "note": {"type": "string"}}, ["name"])
    async with open_lane(":memory:", agent_calling([odd(tmp_path, "live")], call)) as lane:
        await lane.prompt("Go.")
        await answer(lane, "Zoë", ["Cat", "d"], "1.5", "(skip)")
        content = {"name": "Zoë", "pets": ["c", "d"], "age": 1.5}
        assert json.loads(await reply(lane)) == {"action": "accept", "content": content}
    assert log.lines == ["ask", "ended"]


@pytest.mark.parametrize(
    ("call", "given", "expected"),
    [
        (ask(NAME), "(decline)", {"action": "decline"}),
        (ask({}), "(accept)", {"action": "accept", "content": {}}),
        (
            ToolCall("odd__ask", {"mode": "url", "message": "Pay.", "url": "app:pay", "elicitationId": "1"}),
            "(accept)",
            {"action": "accept"},
        ),
    ],
)
async def test_declining_confirming_and_visiting_a_page(tmp_path, call, given, expected):
    async with open_lane(":memory:", agent_calling([odd(tmp_path, "live")], call)) as lane:
        await lane.prompt("Go.")
        [question] = await answer(lane, given)
        assert json.loads(await reply(lane)) == expected
    assert call.args.get("url", "Who?") in question.text


@pytest.mark.parametrize(("safe", "seen"), [(False, "may or may not have taken effect"), (True, "Ann")])
async def test_after_a_restart_an_older_server_is_called_again_only_if_safe(db, tmp_path, log, safe, seen):
    agent = agent_calling([odd(tmp_path, "live", replay_safe=safe)], ask(NAME))
    async with open_lane(db, agent) as lane:
        await lane.prompt("Go.")
    async with open_lane(db, agent) as lane:
        await answer(lane, "Ann")
        assert seen in await reply(lane)
    assert log.lines.count("ask") == 1 + safe


async def test_a_question_never_goes_to_another_session(tmp_path, log, caplog):
    def script(request):
        if request.turn:
            return "Done."
        return ToolCall("odd__ignore") if request.messages[0].text == "Hang." else ask(NAME)

    agent = Agent(model=ScriptedModel(script), tools=[odd(tmp_path, "live")])
    async with open_runtime(":memory:", agent, grace=0) as runtime:
        ann, bob, hanging, unlucky = [await (await runtime.session()).lane() for _ in range(4)]
        await ann.prompt("Go.")
        await bob.prompt("Go.")
        await answer(bob, "Bob")
        await answer(ann, "Ann")
        assert "Ann" in await reply(ann) and "Bob" in await reply(bob)
        await hanging.submit("Hang.")
        await log.wait_for("ignore")
        await unlucky.prompt("Go.")
        assert json.loads(await reply(unlucky)) == {"action": "cancel"}
        assert not await hanging.pending() and "belongs to no one session" in caplog.text


async def test_the_wait_for_a_person_is_not_timed_but_an_abandoned_request_ends(tmp_path, log, mock_clock):
    agent = agent_calling([odd(tmp_path, "live", timeout=60)], ask(NAME))
    mock_clock.rate = 1
    async with open_runtime(":memory:", agent) as runtime:
        slow, aborted = [await (await runtime.session()).lane() for _ in range(2)]
        await slow.prompt("Go.")
        await aborted.prompt("Go.")
        await aborted.abort()
        mock_clock.jump(3000)
        await answer(slow, "Ann")
        assert "Ann" in await reply(slow) and "cancelled" not in log.lines
        mock_clock.jump(1000)
        await log.wait_for("cancelled")


async def test_the_reference_server_from_npm():
    if not (shutil.which("node") and EVERYTHING.exists()):
        unavailable("the MCP reference server is missing: npm install --prefix tests/node")
    calls = ToolCall("all__get-sum", {"a": 2, "b": 3}), ToolCall("all__trigger-elicitation-request")
    agent = agent_calling([McpServer("all", command=[EVERYTHING], start_timeout=90)], *calls)
    async with open_lane(":memory:", agent) as lane:
        await lane.prompt("Go.")
        await answer(lane, "Ada Lovelace")
        while waiting := await lane.pending():
            first = waiting[0].options[0]
            await answer(lane, [first] if waiting[0].multiple else first)
        total, form = await tool_results(lane)
    assert "5" in total.text and not form.is_error
    assert "Ada Lovelace" in form.text and '"check": true' in form.text
