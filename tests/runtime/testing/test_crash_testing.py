import contextlib
import itertools
import re
import threading
from pathlib import Path

import anyio
import apsw
import pytest
import trio.testing

from lanework.hooks import after_tool, before_tool
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, ToolContext, UsageError, tool
from lanework.runtime.testing import assert_crash_safe, crash_point, crash_sweep
from lanework.runtime.testing.life import Life
from lanework.runtime.testing.sweep import stages_of
from lanework.runtime.testing.wrapping import with_crash_points
from tests.support import both_loops


@pytest.fixture
def sent():
    return []


@pytest.fixture
def watching(sent):
    return {"effects": sent.copy, "reset": sent.clear}


@pytest.fixture
def clock():
    """Under a mock clock the store needs no threads, so each change has a commit of its own."""
    return trio.testing.MockClock(rate=1)


def mailer(sent, *, hooks=(), **options):
    def send(to: str) -> str:
        """Send an email."""
        sent.append({"to": to})
        return "sent"

    model = ScriptedModel([ToolCall("send", {"to": "ann"}), "Done."])
    return Agent(model=model, tools=[tool(send, **options)], hooks=hooks)


def calling(function, **options):
    made = tool(function, description="A tool.", **options)
    return Agent(model=ScriptedModel([ToolCall(made.name), "Done."]), tools=[made])


async def test_the_report_names_the_effect_the_tool_and_the_points(sent, watching, clock):
    report = await crash_sweep(mailer(sent, replay="safe"), "Write to Ann.", **watching)
    ((problem, crashes),) = report.problems.items()
    assert problem.startswith("The effect {'to': 'ann'} happened 2 times instead of 1.\n")
    assert "ran a call of send again" in problem
    assert crashes[0] == ("after tool send #1",)
    assert [point.partition(" #")[0] for (point,) in crashes[1:]] == ["before commit"]
    assert not report.ok
    assert f"2 of {report.crashes} crashes went wrong." in str(report)
    assert "\n  Crash after tool send #1\n" in str(report)


async def test_an_unsafe_tool_passes_even_when_the_recovery_crashes(sent, watching, clock):
    once = await assert_crash_safe(mailer(sent), "Write to Ann.", **watching)
    assert str(once) == f"No problem in {once.crashes} crashes of a script that has 1 effect."
    twice = await assert_crash_safe(mailer(sent), "Write to Ann.", sample=3, twice=4, **watching)
    assert once.crashes > 12
    assert twice.crashes == 7


@both_loops
async def test_the_assertion_carries_the_report(sent, watching):
    with pytest.raises(AssertionError, match=r"happened 2 times(.|\n)*Crash after tool send #1"):
        await assert_crash_safe(mailer(sent, replay="safe"), "Write.", only="after tool send #1", **watching)


async def test_a_fault_that_takes_two_crashes_is_found(sent, watching, clock):
    tries = []

    async def send():
        tries.append(None)
        if len(tries) != 2:
            sent.append("email")

    agent, watching = (
        calling(send, replay="safe"),
        watching | {"reset": lambda: (sent.clear(), tries.clear())},
    )
    await assert_crash_safe(agent, "Go.", only="after tool send #1", **watching)
    report = await crash_sweep(agent, "Go.", only=["after tool send #1"] * 2, **watching)
    assert "Crash after tool send #1, then in the recovery after tool send #1" in str(report)


async def test_twice_tries_every_point_of_every_recovery(watching, clock):
    async def script(runtime):
        crash_point("a")
        crash_point("b")

    assert (await crash_sweep([], script, twice=True, **watching)).crashes == 2 + 2 * 2


async def test_a_sample_is_filled_up_where_its_points_are_not_reached_again(watching, clock):
    runs = itertools.count()

    async def script(runtime):
        for _ in range(50 if next(runs) == 0 else 3):
            crash_point("a")

    assert (await crash_sweep([], script, sample=3, **watching)).crashes == 3


async def test_a_point_inside_a_tool_finds_a_check_that_is_not_atomic(sent, clock):
    recorded = set()

    async def send(context: ToolContext):
        if context.call_id not in recorded:
            try:
                sent.append("email")
                crash_point("sent but not recorded")
            except Exception:
                sent.append("an error handler ran")
            recorded.add(context.call_id)

    async def effects():
        return sent

    report = await crash_sweep(calling(send, replay="safe"), "Go.", effects=effects, reset=sent.clear)
    assert list(report.problems.values()) == [[("at sent but not recorded #1",)]]
    assert crash_point("outside a sweep") is None


async def test_a_repeat_is_found_when_effects_are_numbered(sent, watching, clock):
    async def send():
        sent.append(len(sent))

    report = await crash_sweep(calling(send, replay="safe"), "Go.", only="after tool send #1", **watching)
    assert "The effect 1 happened on top of the usual ones." in str(report)


async def test_a_hook_with_an_effect_is_told_from_a_tool(sent, watching, clock):
    agent = mailer([], hooks=[before_tool(lambda call: sent.append("audit"))])
    assert "No call ran twice, so it comes from a hook" in str(await crash_sweep(agent, "Go.", **watching))


async def test_a_sub_agents_tools_are_swept(sent, watching, clock):
    clerk = mailer(sent, replay="safe").replace(name="clerk")
    model = ScriptedModel([ToolCall("clerk", {"prompt": "Write."}), "Done."])
    agent = Agent(model=model, tools=[clerk.as_tool("Writes.")])
    assert not (await crash_sweep(agent, "Go.", only="after tool send #1", **watching)).ok


async def test_a_script_can_decide_and_switch_models(sent, watching, clock):
    agent = mailer(sent, approval=True)

    async def script(runtime):
        lane = await (await runtime.session("s")).lane()
        await lane.configure(model=agent.model)
        for request in (await lane.prompt("Write.", request_id="1")).pending:
            await lane.approve(request.id)

    assert (await assert_crash_safe(agent, script, sample=6, **watching)).effects == 1


async def test_a_script_that_fails_after_a_crash_is_reported(watching, clock):
    async def script(runtime):
        lane = await (await runtime.session("s")).lane()
        await lane.prompt("There is no request_id.")

    report = await crash_sweep(
        Agent(model=ScriptedModel(["Hi."])), script, only="after request #1", **watching
    )
    assert "script raised RunFailed: The script ran out" in str(report)
    assert f"At {__file__}:" in str(report)


async def test_checks_see_the_database_before_and_after_the_recovery(sent, watching, clock, tmp_path):
    numbers, statuses = itertools.count(), []

    async def note(runtime):
        statuses.append((await runtime.sessions())[0].status)

    def check(runtime):
        assert sent, "nothing was sent"

    options = {"check": check, "after_crash": note, "database": lambda: tmp_path / f"{next(numbers)}.db"}
    report = await crash_sweep(mailer(sent), "Go.", only="before tool send #1", **options, **watching)
    assert "check raised AssertionError: nothing was sent" in str(report)
    assert statuses == ["interrupted"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.db", "1.db", "2.db"]


async def test_a_stuck_script_is_reported(watching, autojump_clock):
    with pytest.raises(UsageError, match=r"Even without a crash: The script did not finish within 0\.05 s"):
        await crash_sweep(calling(trio.sleep_forever), "Go.", timeout=0.05, **watching)


class WatchedLife(Life):
    """Notes what its file holds after each commit that began while it was alive."""

    def __init__(self, db, crash_at):
        super().__init__(crash_at)
        self.db, self.committed, self._may_commit = db, [[], [], [], []], False

    def stored(self):
        with contextlib.closing(apsw.Connection(str(self.db))) as file:
            tables = "sessions", "lanes", "entries", "events"
            return [file.execute(f"SELECT * FROM {table}").fetchall() for table in tables]

    def reach(self, kind):
        if kind == "after commit" and self._may_commit:
            self.committed = self.stored()
        if kind == "before commit":
            self._may_commit = False
        super().reach(kind)
        self._may_commit |= kind == "before commit"


@both_loops
async def test_nothing_is_written_or_begun_after_a_crash(tmp_path, caplog):
    """Each thing that the host's code does notes whether its process was already dead."""
    late = []

    def note(what):
        if life.dead:
            late.append(what)

    async def first():
        note("async tool")

    def second():
        note("sync tool")

    def reply(request):
        note("request")
        return "Done." if request.turn else [ToolCall("first"), ToolCall("second")]

    hooks = [before_tool(lambda call: note("before_tool")), after_tool(lambda call: note("after_tool"))]
    agent = Agent(model=ScriptedModel(reply), tools=[first, second], hooks=hooks, sequential_tools=True)
    stages, agents, numbers = stages_of("Go."), with_crash_points([agent]), itertools.count()

    async def live(point):
        nonlocal life
        life = WatchedLife(tmp_path / f"{next(numbers)}.db", point)
        await life.run(life.db, agents, stages, {"durability": "process"}, 30)
        assert life.stored() == life.committed

    life = None
    await live(None)
    assert all(life.committed) and not life.dead
    for point in life.points:
        await live(point)
        # Changes share a commit as the threads happen to fall, so a life may have fewer than the first had.
        assert life.dead or ("commit" in point and point not in life.points)
    assert late == []
    assert caplog.records == []


async def test_the_recovery_waits_for_a_thread_that_the_crash_left(sent, watching):
    began, crashed = threading.Event(), threading.Event()

    def slow():
        began.set()
        crashed.wait()
        threading.Event().wait(0.05)
        sent.append("slow")

    async def quick():
        await anyio.to_thread.run_sync(began.wait)
        try:
            crash_point("beside the thread")
        finally:
            crashed.set()

    def after_crash(runtime):
        assert sent == ["slow"]

    def reset():
        for undo in (began.clear, crashed.clear, sent.clear):
            undo()

    agent = Agent(model=ScriptedModel([[ToolCall("slow"), ToolCall("quick")], "Done."]), tools=[slow, quick])
    options = {"only": "at beside the thread #1", "after_crash": after_crash, "reset": reset}
    await assert_crash_safe(agent, "Go.", **watching | options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"reset": lambda: None}, "Make reset= undo everything"),
        ({"effects": []}, "must be functions"),
        ({"effects": lambda: 3}, "effects= must return a list"),
        ({"twice": -1}, "twice must be a whole number"),
        ({"sample": 0}, "sample must be a whole number"),
        ({"only": "nowhere"}, "Its points are: before commit #1, "),
        ({"database": lambda: ":memory:"}, "must return a new, empty database"),
        ({"script": 3}, "A script is a prompt"),
        ({"agent": "mailer"}, "Expected an Agent"),
        ({"agent": mailer([], approval=True)}, r"stopped to wait for send \(approval\)"),
    ],
)
async def test_a_sweep_that_could_not_tell_is_refused(sent, watching, clock, options, expected):
    with pytest.raises(UsageError, match=expected):
        await crash_sweep(**{"agent": mailer(sent), "script": "Go.", **watching, **options})


async def test_the_manuals_example_prints_the_manuals_report(clock):
    page = (Path(__file__).parents[3] / "docs" / "crash-testing.md").read_text()
    (code, *_), (shown, *_) = (
        re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "text")
    )
    exec(code, names := {})
    with pytest.raises(AssertionError) as caught:
        await names["test_a_crash_sends_no_second_email"]()
    assert re.sub(r"\d+", "N", str(caught.value)).split() == re.sub(r"\d+", "N", shown).split()
