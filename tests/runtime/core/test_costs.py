"""What a turn costs, in things that can be counted. Times are the business of `make bench`."""

import sys
import threading

import trio
import trio.testing

from benchmarks.programs.meter import result_for
from benchmarks.programs.scripted_agent import converse, scripted_agent
from lanework.runtime import open_runtime


async def commits_of_a_run(db, turns):
    moments = []
    async with open_runtime(db, scripted_agent(), durability="process") as runtime:
        runtime._store.probe_commits(moments.append)
        await converse(runtime, f"{turns} turns", str(turns))
    return moments.count("after")


async def test_a_turn_takes_two_commits(db, autojump_clock):
    # Under the mock clock no two commits share a batch, so the count is exact.
    assert await commits_of_a_run(db, 25) - await commits_of_a_run(db, 5) == 2 * 20


async def test_sessions_that_run_together_share_commits(db):
    sessions, moments, all_queued = 20, [], threading.Event()

    def hold_the_writer(moment):
        moments.append(moment)
        all_queued.wait()

    async with open_runtime(db, scripted_agent(), durability="process") as runtime:
        lanes = [await (await runtime.session()).lane() for _ in range(sessions)]
        runtime._store.probe_commits(hold_the_writer)
        async with trio.open_nursery() as nursery:
            for lane in lanes:
                nursery.start_soon(lane.append_custom, "note")
            await trio.testing.wait_all_tasks_blocked()
            all_queued.set()
        assert 1 <= moments.count("after") <= 2


async def test_a_turn_takes_at_most_1500_bytes(db, autojump_clock):
    sizes = []
    for turns in ("1", "1001"):
        async with open_runtime(db, scripted_agent(), durability="process") as runtime:
            await converse(runtime, f"s{turns}", turns)
        sizes.append(sum(file.stat().st_size for file in db.parent.glob(f"{db.name}*") if file.is_file()))
    assert 200 < (sizes[1] - sizes[0]) / 1000 <= 1500


async def test_python_calls_a_turn_do_not_grow_with_history(db, autojump_clock):
    calls, counts, counting, outer = 0, [], False, sys.getprofile()

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    def work(key):
        """Count the calls between two uses of the tool, in the first and the last turns of a run."""
        nonlocal calls, counting
        if counting:
            counts.append(calls)
        calls, counting = 0, len(counts) < 10 or 0 < int(key) <= 10
        sys.setprofile(count if counting else outer)
        return result_for(key)

    try:
        async with open_runtime(db, scripted_agent(result=work), durability="process") as runtime:
            await converse(runtime, "s0", "300")
    finally:
        sys.setprofile(outer)
    # Medians, since a turn now and then also saves a partial reply or collects garbage.
    early, late = sorted(counts[:10])[5], sorted(counts[-10:])[5]
    assert len(counts) == 20
    assert 100 < late <= early * 1.02
