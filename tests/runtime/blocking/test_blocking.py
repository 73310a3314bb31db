"""The blocking facade, from the kinds of program that it is for."""

import inspect
import os
import queue
import re
import runpy
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import apsw
import attrs
import pytest

from lanework import lanes
from lanework import runtime as aio
from lanework.hooks import before_request
from lanework.lanes import LaneBusy, OperationAborted, Resources, RuntimeClosed, fold_frame
from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import Agent, RunFailed, StorageError, UsageError, blocking, tool
from tests.support import both_loops

EXAMPLE = Path(__file__).parents[3] / "examples" / "blocking_script.py"
ECHO = Agent(model=ScriptedModel(lambda request: f"Heard {request.messages[-1].text}"))


def using(function, **options):
    return Agent(
        model=ScriptedModel([ToolCall("work"), "Done."]), tools=[tool(function, name="work")], **options
    )


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def loops():
    return [thread for thread in threading.enumerate() if thread.name == "lanework-loop"]


@pytest.fixture(autouse=True)
def no_loop_is_left():
    yield
    for thread in loops():
        thread.join(30)
    assert not loops()


@pytest.fixture
def runtime():
    with blocking.open_runtime(":memory:", ECHO) as runtime:
        yield runtime


@pytest.fixture
def lane(runtime):
    return runtime.session("s").lane()


def test_every_async_name_has_a_blocking_twin_with_its_parameters(runtime, lane):
    for handle in (runtime, runtime.session("s"), lane, lane.submit("a")):
        original = runtime.call(_identity, handle)
        assert type(original) is getattr(aio, type(handle).__name__)
        assert public(handle) - ({"call"} if handle is runtime else set()) == public(original)
        for name in public(original):
            theirs, ours = getattr(original, name), getattr(handle, name)
            if not callable(theirs):
                assert ours == theirs
                continue
            assert not inspect.iscoroutinefunction(ours), name
            assert inspect.signature(ours).parameters == inspect.signature(theirs).parameters, name
    assert attrs.fields_dict(blocking.Dispatched).keys() == attrs.fields_dict(lanes.Dispatched).keys()
    for opener in (blocking.open_runtime, blocking.start_runtime):
        assert inspect.signature(opener).parameters == inspect.signature(aio.open_runtime).parameters


def test_the_twins_have_the_docstrings_of_the_async_verbs():
    for kind in (aio.Runtime, aio.Session, aio.Lane, aio.Submission):
        twin = getattr(blocking, kind.__name__)
        # A blocking `close` raises nothing, so it has words of its own.
        for name in public(kind) - {"close"}:
            assert inspect.getdoc(getattr(twin, name)) == inspect.getdoc(getattr(kind, name)), name
    arguments = inspect.getdoc(aio.open_runtime).split("Args:")[1]
    for opener in (blocking.open_runtime, blocking.start_runtime):
        assert inspect.getdoc(opener).endswith(arguments)


async def _identity(value):
    return value


def test_no_twin_hands_out_an_async_handle():
    source = inspect.getsource(sys.modules[blocking.Lane.__module__])
    plain = re.findall(r"= twin\(aio\.(\w+)\.(\w+)\)", source)
    assert len(plain) > 40
    for owner, name in plain:
        returns = str(inspect.signature(getattr(getattr(aio, owner), name)).return_annotation)
        assert not re.search(r"\b(Session|Lane|Submission|Dispatched)\b", returns), name


def test_handles_lead_to_blocking_handles(runtime, lane, tmp_path):
    submission = lane.submit("one")
    assert submission.result().text == lane.submission(submission.id).result().text == "Heard one"
    assert runtime.session("s").fork().lane().follow_up("two").result().text == "Heard two"
    runtime.set_agent(ECHO.replace(resources=Resources(templates={"greet": "Hello $1"})))
    assert lane.dispatch("/greet you").submission.result().text == "Heard Hello you"
    assert lane.dispatch("no command") is None


def test_errors_come_out_as_themselves(runtime, lane, tmp_path):
    runtime.set_agent(Agent(model=ScriptedModel([ModelError("quota", "No credit.")])))
    with pytest.raises(RunFailed, match="No credit"):
        lane.prompt("a")
    with pytest.raises(UsageError, match="window"), lane.frames(window=-1):
        pass
    with pytest.raises(StorageError):
        blocking.start_runtime(tmp_path)
    with pytest.raises(TypeError, match="durable"):
        blocking.start_runtime(":memory:", durable=True)
    with pytest.raises(KeyError), blocking.open_runtime(":memory:") as other:
        raise KeyError
    with pytest.raises(RuntimeClosed):
        other.sessions()


def test_events_and_frames_are_plain_iterators(runtime, lane):
    with runtime.session("s").events() as events, lane.frames() as frames:
        view = fold_frame(None, next(frames))
        lane.prompt("two words")
        seen = list(iter(lambda: next(events).type, "run_end"))
        view = fold_frame(view, next(frames))
    assert (seen[0], seen.count("message_update")) == ("run_start", 3)
    assert (view["status"], len(view["entries"])) == ("idle", 2)
    assert list(events) == []


def test_a_reader_gets_the_last_events_and_ends_when_the_runtime_closes(runtime, lane):
    with runtime.session("s").events() as events, lane.frames() as frames:
        next(frames)
        lane.prompt("a")
        runtime.close()
        assert "run_end" in [event.type for event in events]
        assert list(frames) == []


def test_a_hold_keeps_the_lane_and_refuses_to_wait_for_itself(lane):
    with lane.exclusive(), ThreadPoolExecutor(1) as other:
        with pytest.raises(LaneBusy):
            other.submit(lane.compact).result()
        with pytest.raises(UsageError, match="own lane"):
            lane.wait()
        queued = lane.next_run("later")
    assert queued.result().text == "Heard later"


def test_an_aborted_hold_raises_when_its_block_ends(lane):
    with pytest.raises(OperationAborted), lane.exclusive(), ThreadPoolExecutor(1) as other:
        verdict = other.submit(lane.abort).result()
    assert verdict == "aborted"


def test_many_threads_share_one_runtime(runtime):
    def talk(number):
        lane = runtime.session(f"s{number}").lane()
        return [lane.prompt(f"{number}.{turn}").text for turn in range(3)]

    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(talk, range(16)))
    assert answers == [[f"Heard {number}.{turn}" for turn in range(3)] for number in range(16)]


@both_loops
async def test_it_works_where_a_loop_is_already_running():
    async def work() -> str:
        await anyio.sleep(0)
        return "worked"

    with blocking.open_runtime(":memory:", using(work)) as runtime:
        lane = runtime.session().lane()
        with lane.exclusive():
            await anyio.sleep(0)
        assert lane.prompt("a").text == "Done."
        assert lane.context_messages()[2].text == "worked"


def test_a_plain_tool_may_call_in_but_not_wait_for_itself():
    def work() -> str:
        with pytest.raises(UsageError, match="own lane"):
            lane.wait()
        with pytest.raises(UsageError, match="own runtime"):
            runtime.close()
        return runtime.session("other").lane(agent="echo").prompt("the tool").text

    with blocking.open_runtime(":memory:", using(work), ECHO.replace(name="echo")) as runtime:
        lane = runtime.session("s").lane()
        lane.prompt("a")
        assert lane.context_messages()[2].text == "Heard the tool"


def test_a_call_from_the_loop_is_refused_instead_of_hanging(runtime, lane):
    runtime.set_agent(ECHO.replace(hooks=[before_request(lambda request: lane.stats())]))
    with pytest.raises(RunFailed, match="plain def tool"):
        lane.prompt("a")


def test_ctrl_c_ends_the_wait_and_leaves_the_run_going():
    release = threading.Event()

    def work() -> str:
        signal.raise_signal(signal.SIGINT)  # The hard case: it lands on a thread other than the main one.
        release.wait()
        return "worked"

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with blocking.open_runtime(":memory:", using(work)) as runtime:
            lane = runtime.session().lane()
            with pytest.raises(KeyboardInterrupt):
                lane.prompt("a", request_id="1")
            release.set()
            assert lane.prompt("a", request_id="1").text == "Done."
    finally:
        signal.signal(signal.SIGINT, before)


def test_closing_wakes_waiting_threads_and_later_calls_say_why(db):
    started = queue.Queue()

    async def work() -> None:
        started.put(True)
        await anyio.sleep_forever()

    runtime = blocking.start_runtime(db, using(work), grace=0, durability="process")
    lane = runtime.session("s").lane()
    with ThreadPoolExecutor(2) as threads:
        waiting, watching = threads.submit(lane.prompt, "a"), threads.submit(runtime.wait_closed)
        started.get()
        runtime.close()
        assert isinstance(waiting.exception(), RuntimeClosed)
        assert watching.result() is None
    for thread in loops():
        thread.join()
    for late in (lane.state, runtime.sessions, lane.exclusive().__enter__):
        with pytest.raises(RuntimeClosed, match="closed"):
            late()
    runtime.close()
    runtime.wait_closed()


def test_a_storage_fault_is_still_named_after_the_loop_has_ended(db):
    with blocking.open_runtime(db, ECHO, durability="process") as runtime:
        lane = runtime.session("s").lane()
        other = apsw.Connection(str(db))
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        other.close()
        with db.open("r+b") as file:
            file.write(b"\xff" * db.stat().st_size)
        with pytest.raises(StorageError):
            lane.prompt("a")
        for thread in loops():
            thread.join(30)
        for late in (runtime.wait_closed, lane.state):
            with pytest.raises(StorageError, match="quarantined"):
                late()
        assert runtime.quarantined


LIFELONG = """
import os, sys, threading, warnings
import anyio
from lanework.lanes import RuntimeClosed
from lanework.providers import ScriptedModel
from lanework.runtime import Agent
from lanework.runtime.blocking import open_runtime, start_runtime

warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
asked = threading.Event()

async def never(request):
    asked.set()
    await anyio.sleep_forever()

runtime = start_runtime(sys.argv[1], Agent(model=ScriptedModel(never)), durability="process")
lane = runtime.session("s").lane()
lane.submit("a")
asked.wait()
with open_runtime(":memory:"), lane.frames():
    if os.fork() == 0:
        try:
            lane.state()
        except RuntimeClosed as error:
            print(error)
        print(start_runtime(sys.argv[1]).session("s").lane().lifecycle().operation.interrupted)
        sys.exit()
print(os.wait()[1])
"""


def test_a_lifelong_runtime_refuses_a_forked_child_and_suspends_its_runs_at_exit(db):
    done = subprocess.run([sys.executable, "-c", LIFELONG, db], capture_output=True, text=True, timeout=90)
    assert (done.stderr, done.returncode) == ("", 0)
    refusal = "This runtime belongs to the parent process. Open a new one after fork."
    assert done.stdout.splitlines() == [refusal, "False", "0"]
    with blocking.open_runtime(db) as runtime:
        last = runtime.session("s").past_events()[-1]
    assert (last.type, last.reason) == ("run_suspend", "close")


def test_the_example_cancels_once(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ending = ["completed Order 1187 is cancelled.", "run_start", "run_suspend", "run_resume", "run_end"]
    for beginning in (["Approving cancel_order {'number': 1187}", "Cancelling order 1187."], []):
        runpy.run_path(os.fspath(EXAMPLE), run_name="__main__")
        assert capsys.readouterr().out.splitlines() == beginning + ending
