"""Helpers for tests of the engine: real kills, countable effects, both event loops and a strict ending.

    def agent(effects, *, dying=False):
        return Agent(model=ScriptedModel([ToolCall("charge"), "Done."]), tools=[effects.charge(kill=dying)])

    async def first_life(db, effects):  # at module level, with arguments that pickle
        async with open_lane(db, agent(effects, dying=True)) as lane:
            await lane.prompt("Pay.")

    @both_loops
    async def test_a_charge_is_not_repeated(db, effects):
        await run_until_killed(first_life, db, effects)
        async with open_lane(db, agent(effects)) as lane:
            await lane.resume()
        assert effects.lines == ["charge"]
        await say_hello(db, agent(effects))

    db, effects                        fixtures: a database path, and an `Effects` file beside it
    both_loops                         runs an async test on trio and on asyncio; use anyio's primitives in it
    open_lane(db, *agents, **options)  a runtime, and in it the lane "main" of the session "s"
    tool_results(lane)                 the results on the lane's branch, in order
    next_event(events, type, **fields) the next such event of an open `session.events()`
    stored_event(session, type, ...)   the first such stored event, past or to come
    die()                              SIGKILLs the child process that calls it
    run_until_killed(function, *args)  runs it in a child process, and requires that SIGKILL ends it
    run_in_child(function, *args)      runs it in a child process, and returns its result
    with Child(function, *args) as c   the same beside the test: `await c.kill()`, `c.killed()`, `c.result()`
    say_hello(db, *agents)             reopens, sends "hello" through each real adapter, requires acceptance

Children are forks of one process that has imported everything, so only the first is slow. They run on
trio and do not see the test's environment: give them a model such as `server.model(api)`. Child processes
and servers live in real time, so do not use an auto-jumping mock clock with them.
"""

from tests.support.children import Child, die, run_in_child, run_until_killed
from tests.support.effects import Effects
from tests.support.loops import both_loops
from tests.support.sessions import next_event, open_lane, say_hello, stored_event, tool_results

__all__ = [
    "Child",
    "Effects",
    "both_loops",
    "die",
    "next_event",
    "open_lane",
    "run_in_child",
    "run_until_killed",
    "say_hello",
    "stored_event",
    "tool_results",
]
