import ast
import itertools
import os
from typing import Annotated, Any, Literal

import anyio
import attrs
import pytest
from pydantic import Field

from lanework.hooks import tool_policy
from lanework.providers import Image, Text, ToolCall
from lanework.runtime import Done, ToolResult, UsageError, open_runtime, tool
from lanework.runtime.testing import assert_crash_safe
from lanework.runtime.toolkit import McpServer, bash_tool, code_tool, file_tools, pending_diff
from tests.durability.sweeping import QUICK, SEED
from tests.runtime.toolkit.calls import agent_calling, call, resume
from tests.support import both_loops, die, next_event, open_lane, run_until_killed, tool_results


@attrs.frozen
class Person:
    name: str
    reports: "list[Person]" = attrs.Factory(list)


def staff(team: Literal["sales", "support"], limit: Annotated[int, Field(ge=1)] = 10) -> list[Person]:
    """List a team.

    Args:
        team: Which one.
    """
    return [Person("Ann", [Person("Bo")]), Person("Cy")][:limit]


def zip_code() -> str:
    return "1234"


def mailer(effects, dying=None, **options):
    async def mail(to: int) -> int:
        effects.add(f"mail {to}")
        if to == dying:
            die()
        return to * 10

    return tool(mail, **options)


def scripting(tools, code, **options):
    return agent_calling([code_tool(tools)], ToolCall("run_code", {"code": code}), **options)


async def run(code, *tools, **limits):
    return await call([code_tool(tools, **limits)], "run_code", code=code)


@both_loops
async def test_a_script_gets_values_and_the_model_gets_what_it_prints_and_ends_with():
    code = """people = await staff('sales')
print(people[0]['reports'][0]['name'])
passed_around = zip_code
[len(people), await passed_around()]"""
    assert (await run(code, staff, zip_code)).text == 'Bo\n[2, "1234"]'


@pytest.mark.parametrize(
    ("annotation", "returned", "stub", "seen"),
    [
        (ToolResult, ToolResult("[1]"), "str", "'[1]'"),
        (ToolResult | str | list[str], "3", "str | list[str]", "'3'"),
        (str | list[str], ["3"], "str | list[str]", "['3']"),
        (list[Text | Image], [Text("3")], "str", "'3'"),
        (int | None, None, "int | None", "None"),
        (Any, {"a": 1.5}, "Any", "{'a': 1.5}"),
    ],
)
async def test_a_result_has_the_type_that_its_stub_says(annotation, returned, stub, seen):
    def get() -> annotation:
        return returned

    assert f"async def get() -> {stub}:" in code_tool([get]).description
    assert (await run("repr(await get())", get)).text == seen


def test_the_model_sees_typed_stubs():
    schema = {"type": "object", "properties": {"from": {"type": ["string", "null"]}}}
    odd = tool(lambda **args: args, name="odd-one", parameters=schema)
    stubs = code_tool([staff, odd, tool(zip_code, name="zip")]).description.split("```python\n")[1][:-3]
    ast.parse(stubs)
    assert "class Person(TypedDict):\n    name: str\n    reports: NotRequired[list[Person]]" in stubs
    assert "async def staff(team: Literal['sales', 'support'], limit: int = 10) -> list[Person]:" in stubs
    assert "List a team.\n    team: Which one.\n    limit: minimum=1" in stubs
    assert "async def odd_one(**kwargs: Any) -> Any:" in stubs and "from: str | None" in stubs
    assert "async def zip_() -> str:" in stubs


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("def f(:", "SyntaxError"),
        ("await other()", "NameError: name 'other' is not defined"),
        ("await staff(team='legal')", "RuntimeError: staff: Invalid arguments"),
        ("await staff('sales', 1, 2)", "too many positional"),
        ("await staff(team=b'x')", "are not JSON"),
        (f"open({__file__!r}).read()", "PermissionError"),
        ("import socket", "ModuleNotFoundError"),
        ("import os; os.getenv('HOME')", "not supported"),
        ("import time; time.sleep(99)", "not supported"),
        ("'a' * 10**9", "MemoryError"),
        ("while True: await staff('sales')", "its limit of 3 calls"),
    ],
)
async def test_an_error_comes_back_with_its_line(line, error):
    result = await run(f"# Café\n\n{line}", staff, calls=3)
    assert result.is_error and error in result.text and "line 3" in result.text


async def test_a_failed_script_says_what_it_had_done(effects):
    result = await run("print('Begun.')\nawait mail(1)\nawait mail(2)\n[][0]", mailer(effects))
    assert result.text.startswith("Begun.\nTraceback")
    assert result.text.endswith("[Calls made before it stopped, whose effects remain: 2 of mail.]")


async def test_a_call_without_an_await_is_not_made_and_that_is_said(effects):
    result = await run("mail(to=1)\n'Sent.'", mailer(effects))
    assert result.text == "Sent.\n[These calls were not made, since they lack an await: mail at line 1.]"
    assert effects.lines == []


async def test_time_and_output_are_bounded():
    assert "time limit" in (await run("while True: pass", seconds=0.1)).text
    assert len((await run("for _ in range(500): print('a' * 10_000)")).text) < 1_100_000
    vast = "a = 'a' * 1000\nfor _ in range(60): a = [a, a]\na"
    assert "longer than the limit" in (await run(vast)).text


@both_loops
async def test_an_abort_ends_a_script_that_computes():
    script = ToolCall("run_code", {"code": "await ready()\nwhile True: pass"})
    agent = agent_calling([code_tool([tool(zip_code, name="ready")], seconds=600)], script)
    async with open_runtime(":memory:", agent) as runtime:
        session = await runtime.session()
        async with session.events() as events:
            lane = await session.lane()
            submission = await lane.submit("Go.")
            await next_event(events, "tool_end")
        await anyio.sleep(0.1)  # Nothing outside the interpreter shows that the loop has begun.
        with anyio.fail_after(30):
            await lane.abort()
            assert (await submission.result()).status == "aborted"


@both_loops
async def test_gathered_calls_run_together():
    arrived, all_here = [], anyio.Event()

    async def meet(who: int) -> int:
        arrived.append(who)
        if len(arrived) == 3:
            all_here.set()
        await all_here.wait()
        return who

    code = "import asyncio\nawait asyncio.gather(*[meet(n) for n in range(3)])"
    assert (await run(code, meet)).text == "[0, 1, 2]"


@both_loops
async def test_a_script_waits_for_approval_and_a_later_runtime_goes_on_with_the_same_values(db, effects):
    numbers = itertools.count()

    async def ticket() -> int:
        return next(numbers)

    code = """import asyncio, random, time
await charge(what=f"{random.random()} {time.time()} {await asyncio.gather(*[ticket() for _ in range(12)])}")
for to in (1, 2):
    try:
        print(await mail(to))
    except RuntimeError as error:
        print(error)"""
    agent = scripting([effects.charge(), ticket, mailer(effects, approval=True)], code)
    async with open_lane(db, agent) as lane:
        [request] = (await lane.prompt("Go.")).pending
    assert (request.tool, request.args) == ("mail", {"to": 1})
    async with open_lane(db, agent) as lane:
        [request] = (await (await lane.approve(request.id)).result()).pending
        assert (await (await lane.deny(request.id, reason="Not Bo.")).result()).text == "Done."
        [result] = await tool_results(lane)
    assert result.text.startswith("10\nmail: Denied") and "Not Bo." in result.text
    assert effects.lines[1:] == ["mail 1"] and next(numbers) == 12


RETRYING = """total = 0
for to in (1, 2, 3):
    for attempt in range(3):
        try:
            total += await mail(to=to)
            break
        except Exception:
            pass
total"""


async def die_at_the_second_mail(db, effects):
    async with open_lane(db, scripting([mailer(effects, dying=2)], RETRYING)) as lane:
        await lane.prompt("Go.")


async def test_after_a_kill_a_script_goes_on_if_the_call_can_be_settled(db, effects):
    await run_until_killed(die_at_the_second_mail, db, effects)
    [result] = await resume(db, scripting([mailer(effects, recover=lambda to: Done(to * 10))], RETRYING))
    assert (result.text, effects.lines) == ("60", ["mail 1", "mail 2", "mail 3"])


async def test_after_a_kill_a_script_cannot_retry_a_call_whose_outcome_is_unknown(db, effects):
    await run_until_killed(die_at_the_second_mail, db, effects)
    [result] = await resume(db, scripting([mailer(effects)], RETRYING))
    assert result.is_error and 'line 5, at mail {"to": 2}' in result.text and "outcome unknown" in result.text
    assert effects.lines == ["mail 1", "mail 2"]


async def test_no_crash_repeats_a_call(effects):
    agent = scripting(
        [mailer(effects)], "import asyncio\nawait mail(1)\nawait asyncio.gather(mail(2), mail(3))"
    )
    watching = {"effects": lambda: effects.lines, "reset": lambda: effects.path.unlink(missing_ok=True)}
    await assert_crash_safe(agent, "Go.", sample=12 if QUICK else None, seed=SEED, **watching)


async def test_hooks_guard_a_scripts_calls(effects):
    agent = scripting([mailer(effects)], "await mail(1)", hooks=[tool_policy(deny=["mail"])])
    async with open_lane(":memory:", agent) as lane:
        await lane.prompt("Go.")
        assert [result.is_error for result in await tool_results(lane)] == [True]
    assert effects.lines == []


async def test_a_scripts_changes_to_files_have_diffs_keep_their_order_and_can_be_undone(tmp_path):
    code = """import asyncio
await asyncio.gather(write('a', '0'), *[edit('a', str(n), str(n + 1)) for n in range(5)])"""
    run_code = code_tool(file_tools(tmp_path, approval=lambda args: "content" in args))
    agent = agent_calling(lambda run: [run_code], ToolCall("run_code", {"code": code}))
    async with open_runtime(":memory:", agent) as runtime:
        lane = await (await runtime.session("s")).lane()
        [request] = (await lane.prompt("Go.")).pending
        assert (await pending_diff(runtime, "s", request)).new_text == "0"
        await (await lane.approve(request.id)).result()
        assert (tmp_path / "a").read_text() == "5"
        assert len((await lane.undo()).undone) == 6
    assert os.listdir(tmp_path) == []


def test_a_shell_inside_is_marked_and_bad_options_are_refused(tmp_path):
    assert code_tool([bash_tool(tmp_path)]).function.unsandboxed
    assert not code_tool([staff]).function.unsandboxed
    with pytest.raises(UsageError, match="Two tools would be named 'a_b'"):
        code_tool([tool(staff, name="a-b"), tool(staff, name="a_b")])
    with pytest.raises(UsageError, match="from mcp_tools"):
        code_tool([McpServer("stock", command=["stock"])])
    with pytest.raises(UsageError, match="calls must be"):
        code_tool([staff], calls=0)
    with pytest.raises(UsageError, match="a list of tools"):
        code_tool(tool(staff))
