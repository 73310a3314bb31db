import codecs
import json
import re
import subprocess
import sys

import anyio
import pytest

from lanework.hooks import before_payload, transform_context
from lanework.lanes import CompactionPolicy
from lanework.providers import (
    AssistantMessage,
    Exchange,
    Image,
    Model,
    ModelError,
    Request,
    RequestOptions,
    RetryPolicy,
    ScriptedModel,
    Thinking,
    ToolCall,
    UserMessage,
)
from lanework.runtime import Agent, RunFailed, open_runtime, tool
from lanework.runtime.replay import InvalidRecording, recording, replaying
from tests.strict_server import KEY, Call, Cut, Failure, StrictServer, Think
from tests.support import Child, both_loops, die, open_lane, run_until_killed, tool_results

AT_ONCE = RetryPolicy(attempts=2, initial_delay=0)


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tape.jsonl"


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def silent(name="scripted"):
    return ScriptedModel(lambda request: pytest.fail("The model was asked."), name=name)


def adder(model=None, **options):
    model = model or ScriptedModel([[Thinking("Hm."), ToolCall("add", {"a": 1, "b": 2})], "It is three."])
    return Agent(**{"model": model, "system_prompt": "Be brief.", "tools": [add], **options})


async def ask(agent, *prompts, session="s", listeners=()):
    async with open_lane(":memory:", agent, session=session, listeners=listeners) as lane:
        return [await lane.prompt(prompt) for prompt in prompts or ["Add."]][-1]


async def failure(agent, *prompts):
    with pytest.raises(RunFailed) as caught:
        await ask(agent, *prompts)
    return caught.value


def requests_in(tape):
    lines = [json.loads(line) for line in tape.read_bytes().splitlines()]
    return [line for line in lines if line["type"] == "request"]


@both_loops
async def test_a_replay_streams_the_same_run_without_the_model(tape):
    recorded = await ask(recording(adder(), tape))
    seen = []
    replayed = await ask(replaying(adder(silent()), tape), session="other", listeners=[seen.append])
    assert (replayed.text, replayed.usage) == ("It is three.", recorded.usage)
    deltas = [event.delta.text for event in seen if event.type == "message_update"]
    assert deltas == ["Hm.", '{"a":1,"b":2}', "It ", "is ", "three."]
    assert "It is three." in tape.read_text()


async def test_a_bare_model_keeps_its_info_and_its_failures(tape):
    script = [ModelError("rate_limit", "Slow down.", retry_after=7), "Zwölf \ud83d\u2028call_#1"]
    for wrap, inner in ((recording, ScriptedModel(script, context_window=900)), (replaying, silent())):
        model = wrap(inner, tape)
        with pytest.raises(ModelError, match="Slow down") as caught:
            await model.generate(Request(messages=[UserMessage("call_1-2_0")]), Exchange())
        assert (caught.value.kind, caught.value.retry_after) == ("rate_limit", 7)
        reply = await model.generate(Request(messages=[UserMessage("call_1-2_0")], attempt=2), Exchange())
        assert (reply.text, (await model.describe()).context_window) == (script[1], 900)


@pytest.mark.parametrize("reminds", [False, True])
async def test_a_recording_grows_linearly(tmp_path, reminds):
    remind = transform_context(lambda request: [*request.messages, UserMessage("Stay on task.")])
    sizes = []
    for turns in (20, 40):
        script = [ToolCall("add", {"a": turn, "b": 1}) for turn in range(turns)] + ["Done."]
        agent = adder(ScriptedModel(script), system_prompt="Rule. " * 50, hooks=[remind] * reminds)
        await ask(recording(agent, tmp_path / str(turns)))
        sizes.append((tmp_path / str(turns)).stat().st_size)
    assert sizes[1] < 2.02 * sizes[0]
    assert (tmp_path / "40").read_text().count("Rule. " * 50) == 1
    assert (await ask(replaying(agent.replace(model=silent()), tmp_path / "40"))).text == "Done."


async def test_call_ids_in_text_and_arguments_follow_the_session(tape):
    @tool
    async def dump() -> str:
        return "".join(map(str, range(30_000)))

    @tool
    async def page(call: str) -> str:
        asked.append(call)
        return f"More of {call}."

    def script(request):
        if request.turn == 1:
            return ToolCall("page", {"call": re.search(r"call_\S+", request.messages[-1].text)[0]})
        return request.messages[-1].text if request.turn else ToolCall("dump")

    asked, agent = [], Agent(model=ScriptedModel(script), tools=[dump, page])
    await ask(recording(agent, tape))
    async with open_runtime(":memory:", replaying(agent.replace(model=silent()), tape)) as runtime:
        sessions = [await runtime.session() for _ in range(20)]
        lane = await sessions[-1].lane()
        result = await lane.prompt("Add.")
        own = (await tool_results(lane))[0].call_id
    assert asked[1] == own != asked[0]
    assert result.text == f"More of {own}."


@tool(name="add")
async def wrong_add(a: int, b: int) -> int:
    """Add two numbers."""
    return 4


@pytest.mark.parametrize(
    ("changes", "prompt", "difference"),
    [
        ({}, "Add!", 'message 1 (user) was "Add.", now "Add!".'),
        ({"system_prompt": "Be terse."}, "Add.", 'the system prompt was "Be brief.", now "Be terse.".'),
        ({"tools": []}, "Add.", "the tool add is gone."),
        ({"tools": [tool(add.function, description="Sum.")]}, "Add.", 'was "Add two numbers.", now "Sum.".'),
        ({"tools": [wrong_add]}, "Add.", 'message 3 (result of add) was "3", now "4".'),
        ({"thinking": "high"}, "Add.", 'thinking was null, now "high".'),
        ({"model": silent("other")}, "Add.", 'the model was "scripted", now "other".'),
    ],
)
async def test_a_request_that_differs_fails_with_the_first_difference(tape, changes, prompt, difference):
    await ask(recording(adder(ScriptedModel(["Hello."])), tape), "Something else entirely")
    await ask(recording(adder(), tape))
    agent = adder(silent(), fallbacks=[silent("spare")]).replace(**changes)
    error = await failure(replaying(agent, tape), prompt)
    assert error.kind == "invalid_request"
    assert str(error).endswith(difference)
    assert re.search(r"tape\.jsonl, line \d+", str(error))


async def test_a_fallback_that_could_answer_does_not_hide_a_difference(tape):
    await ask(recording(adder(), tape))
    await ask(recording(adder(ScriptedModel(["Hidden."], name="spare")), tape), "Add!")
    error = await failure(replaying(adder(silent(), fallbacks=[silent("spare")]), tape), "Add!")
    assert "differs" in str(error)


async def test_an_image_is_matched_by_its_digest(tape):
    one, other = [["Look.", Image.from_bytes(b"\x89PNG" + bytes([n]) * 9000)] for n in (1, 2)]
    agent = Agent(model=ScriptedModel(["A dot."]))
    await ask(recording(agent, tape), one)
    assert tape.stat().st_size < 1000
    assert (await ask(replaying(agent, tape), one)).text == "A dot."
    assert "message 1 (user)" in str(await failure(replaying(agent, tape), other))


async def test_identical_requests_get_their_replies_in_order_and_once(tape):
    replies = iter("abc")
    agent = recording(Agent(model=ScriptedModel(lambda request: next(replies))), tape)
    assert [(await ask(agent)).text for _ in range(3)] == ["a", "b", "c"]
    agent = replaying(Agent(model=silent()), tape)
    assert [(await ask(agent, session="new")).text for _ in range(3)] == ["a", "b", "c"]
    assert "more often than it was recorded" in str(await failure(agent))


async def sweep(agent, names):
    async def one(name):
        answers[name] = (await (await (await runtime.session(name)).lane()).prompt("Add.")).text

    answers = {}
    async with open_runtime(":memory:", agent) as runtime, anyio.create_task_group() as tasks:
        for name in names:
            tasks.start_soon(one, name)
    return answers


async def record_sweep(tape, names):
    def script(request):
        return request.cache_key if request.turn else ToolCall("add", {"a": 1, "b": 2})

    return await sweep(recording(adder(ScriptedModel(script)), tape), names)


async def test_sessions_of_several_processes_share_a_file_and_each_gets_its_own_replies(tape):
    names = [f"s{number}" for number in range(45)]
    with Child(record_sweep, tape, names[:15]) as one, Child(record_sweep, tape, names[15:30]) as two:
        answers = await record_sweep(tape, names[30:]) | await one.result() | await two.result()
    assert len(set(answers.values())) == 45
    assert await sweep(replaying(adder(silent()), tape), names[::-1]) == answers
    assert tape.read_text().count("Be brief.") == 1


class DiesAfterItsReply(Model):
    def __init__(self, model):
        self.name, self._model = model.name, model

    async def generate(self, request, exchange):
        reply = await self._model.generate(request, exchange)
        return die() if request.turn == 1 else reply


def guesser(guess):
    return adder(ScriptedModel([ToolCall("add", {"a": n, "b": 0}) for n in (0, guess)] + [f"It is {guess}."]))


async def first_life(db, tape):
    agent = recording(guesser(1), tape)
    async with open_lane(db, agent.replace(model=DiesAfterItsReply(agent.model))) as lane:
        await lane.prompt("Add.")


async def test_a_reply_that_a_kill_kept_from_the_store_gives_way_to_its_repeat(db, tape):
    await run_until_killed(first_life, db, tape)
    with tape.open("ab") as file:
        file.write(b'{"type": "message", "id": "12')
    async with open_lane(db, recording(guesser(2), tape)) as lane:
        assert (await lane.resume()).text == "It is 2."
    assert len(requests_in(tape)) == 4
    assert (await ask(replaying(adder(silent()), tape))).text == "It is 2."


def team(model_for, task="Count."):
    helper = Agent(name="helper", model=model_for("small", ["Twelve."]), system_prompt=task)
    boss = Agent(
        model=model_for("main", [ModelError("overloaded", retry_after=0)]),
        fallbacks=[model_for("spare", [ToolCall("helper", {"prompt": "How many?"}), "Twelve, it says."])],
        models=[model_for("large", lambda request: "Large.")],
        tools=[helper.as_tool("Ask the helper.")],
        retry=AT_ONCE,
    )
    return [boss, helper]


async def test_fallbacks_other_models_and_subagents_are_covered(tape):
    async def play(agents, large):
        async with open_lane(":memory:", *agents) as lane:
            first = await lane.prompt("Go.")
            await lane.configure(model=large)
            return first.text, (await lane.prompt("And?")).text, (await lane.complete("Title?")).text

    live = team(lambda name, script: ScriptedModel(script, name=name))
    expected = await play(recording(live, tape), live[0].models[0])
    assert expected == ("Twelve, it says.", "Large.", "Large.")
    assert await play(replaying(team(lambda name, _: silent(name)), tape), "large") == expected
    changed = team(lambda name, _: silent(name), task="Guess.")[0]
    assert str(await failure(replaying(changed, tape), "Go.")).endswith('was "Count.", now "Guess.".')


async def test_summaries_replay_and_one_that_differs_is_not_passed_over(tape):
    model = ScriptedModel(lambda request: f"Reply {request.turn}. " * 30, context_window=600)
    prompts = [f"Question {number}. " * 20 for number in range(6)]
    recorded = await ask(recording(Agent(model=model), tape), *prompts)
    assert "summary" in [line["purpose"] for line in requests_in(tape)]
    assert (await ask(replaying(Agent(model=silent()), tape), *prompts)).text == recorded.text
    changed = Agent(model=silent(), compaction=CompactionPolicy(reserve_tokens=149))
    assert "max_output_tokens was 120, now 119" in str(await failure(replaying(changed, tape), *prompts))


@pytest.mark.parametrize("wrap", [recording, replaying])
async def test_a_lane_set_to_a_model_that_is_not_covered_sends_nothing(tape, wrap, monkeypatch):
    tape.touch()
    with StrictServer() as server:
        for name, value in server.variables().items():
            monkeypatch.setenv(name, value)
        async with open_lane(":memory:", wrap(adder(), tape)) as lane:
            await lane.configure(model=server.name("openai"))
            with pytest.raises(RunFailed, match=r"openai/test-model would not be re\w+\. Add it"):
                await lane.prompt("Add.")
    assert server.connections == 0


async def test_a_models_own_exception_is_recorded_without_secrets_and_a_hooks_is_not(tape):
    class Leaky(Model):
        name = "leaky"

        async def generate(self, request, exchange):
            raise OSError(f"Refused {exchange.api_key} and {request.options.headers}")

    options = RequestOptions(headers={"authorization": "Bearer header-secret"})
    agent = Agent(model=Leaky(), api_key=lambda *_: "key-secret", request_options=options)
    await failure(recording(agent, tape))
    assert "secret" not in tape.read_text()
    error = await failure(replaying(agent, tape))
    assert (error.kind, "OSError: Refused [hidden]" in str(error)) == ("unknown", True)
    assert (await failure(recording(adder(hooks=[before_payload(lambda _: 1 / 0)]), tape))).kind == "hook"
    assert len(requests_in(tape)) == 1


OFFLINE = """
import sys, trio
from lanework.providers import AnthropicModel
from lanework.runtime import Agent, open_runtime
from lanework.runtime.replay import replaying

async def add(a: int, b: int) -> int:
    "Add two numbers."
    return a + b

async def main(tape, url):
    model = AnthropicModel("test-model", base_url=url)
    agent = Agent(model=model, system_prompt="Be brief.", tools=[add], api_key=lambda *_: 1 / 0)
    seen = []
    async with open_runtime(":memory:", replaying(agent, tape), listeners=[seen.append]) as runtime:
        print((await (await (await runtime.session()).lane()).prompt("Add.")).text)
    print(*[(event.failure.kind, event.delay) for event in seen if event.type == "retry_start"])
    print("".join(event.delta.text for event in seen if event.type == "message_update")[:4])
    print(sorted({"anthropic", "openai", "httpx2", "genai_prices"} & set(sys.modules)))

trio.run(main, *sys.argv[1:])
"""


async def test_a_real_adapter_replays_with_no_network_key_or_sdk(tape):
    script = [["Void", Cut()], Failure("overloaded"), [Think("Hm."), Call("add", {"a": 1, "b": 2})], "Three."]
    options = RequestOptions(headers={"x-tenant": "tenant-twelve"})
    with StrictServer(script) as server:
        agent = adder(server.model("anthropic"), retry=RetryPolicy(initial_delay=0), request_options=options)
        await ask(recording(agent, tape))
        connections = server.connections
        command = [sys.executable, "-c", OFFLINE, str(tape), server.base_url("anthropic")]
        child = await anyio.run_process(command, stderr=subprocess.STDOUT, check=False)
        assert server.connections == connections
    assert child.stdout.decode().splitlines() == ["Three.", "('network', 0) ('overloaded', 0)", "Void", "[]"]
    assert not re.search(f"{KEY}|tenant|127.0.0.1", tape.read_text())


RESAVED = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "BOM": lambda data: codecs.BOM_UTF8 + data,
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "no last newline": lambda data: data.rstrip(),
    "torn": lambda data: data + '{"type": "message", "id": "ä'.encode()[:-1],
    "torn early": lambda data: data + b'{"ty',
    "joined": lambda data: data + data,
    "sorted keys": lambda data: "".join(
        json.dumps(json.loads(line), sort_keys=True) + "\n" for line in data.splitlines()
    ).encode(),
}


@pytest.mark.parametrize("how", RESAVED)
async def test_a_file_as_people_save_it_replays_and_can_be_added_to(tape, how):
    await ask(recording(adder(), tape))
    tape.write_bytes(RESAVED[how](tape.read_bytes()))
    assert (await ask(replaying(adder(silent()), tape))).text == "It is three."
    await ask(recording(adder(), tape), "Again.")
    agent = replaying(adder(silent()), tape)
    assert [(await ask(agent, prompt)).text for prompt in ("Again.", "Add.")] == ["It is three."] * 2


async def test_a_recording_may_be_edited_or_deleted_while_in_use(tape):
    agent = recording(adder(), tape)
    await ask(agent)
    await ask(agent)
    tape.unlink()
    await ask(agent)
    tape.write_text(tape.read_text().replace("Be brief.", "Be kind.").replace("three", "3"))
    assert (await ask(replaying(adder(silent(), system_prompt="Be kind."), tape))).text == "It is 3."


@pytest.mark.parametrize(
    ("number", "line", "problem"),
    [
        (1, b'{"type": "session"}', "not the first line of a Lanework recording"),
        (1, b'{"type": "lanework_recording", "version": 2}', "of format 2"),
        (3, b'{"type": "mess', "not JSON"),
        (3, b"\xff\xfe", "not UTF-8"),
        (3, b"[1]", "where an object"),
        (3, b'{"type": "model"}', "lacks 'name'"),
        (3, b'{"type": "note"}', "no line of type 'note'"),
        (4, b'{"type": "message", "id": "a", "same_as": "b"}', "which no earlier line has"),
        (
            4,
            b'{"type": "request", "reply": {"content": [{"type": "text", "text": 5}]}}',
            "'text' cannot be 5",
        ),
    ],
)
async def test_anything_else_is_refused_with_its_line_and_left_as_it_is(tape, number, line, problem):
    await ask(recording(adder(), tape))
    lines = tape.read_bytes().splitlines()
    lines.insert(number - 1, line)
    (damaged := tape.with_name("damaged")).write_bytes(data := b"\n".join(lines))
    for wrap in (replaying, recording):
        with pytest.raises(InvalidRecording, match=f"damaged, line {number}: .*{problem}") as caught:
            wrap(adder(), damaged)
        assert caught.value.line == number
    assert damaged.read_bytes() == data


def test_a_file_that_cannot_be_used_is_refused_at_once(tape):
    with pytest.raises(InvalidRecording, match="cannot be read: No such file"):
        replaying(adder(), tape)
    with pytest.raises(InvalidRecording, match="cannot be written: No such file"):
        recording(adder(), tape / "below")
    tape.write_text('{"type": "my notes, with no newline')
    with pytest.raises(InvalidRecording, match="line 1"):
        recording(adder(), tape)


async def test_a_reply_that_cannot_be_written_fails_the_run_and_is_accounted_for(tape):
    agent = recording(adder(ScriptedModel([AssistantMessage("Hello.")]), fallbacks=[silent("spare")]), tape)
    tape.unlink()
    tape.mkdir()
    error = await failure(agent)
    assert "was not recorded" in str(error)
    assert error.result.usage.output > 0
