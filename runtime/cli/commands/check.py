import tempfile

import anyio
import click
from attrs import evolve

from lanework.runtime._store.untouched import safe_to_open
from lanework.runtime.cli.errors import COMPLETED, FAILED
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option
from lanework.runtime.cli.text import counted, one_line

_SHOWN = 100


@command(agent="optional")
@json_option
async def check(call: Invocation, as_json: bool) -> int:
    """Verify the database, and each session's tree, queues, calls, runs and events.

    With --agent, list instead the unfinished work that deploying those agents would break. Either way it
    repairs nothing, runs in other processes go on meanwhile, and the status is 1 if anything is found.

    With --agent ahead of `check`, as in a shell alias, it does both.
    """
    agents = call.agents if call.specs else ()
    # A shell alias may put --agent ahead of every command, which must not end the verifying.
    verifies = not agents or bool(click.get_current_context().find_root().params.get("agent"))
    broken = await _broken_work(call) if agents else []
    damage = []
    if verifies:
        async with evolve(call, agents=()).open() as runtime:
            damage = await runtime.check()
    problems = damage + broken
    if as_json:
        call.out.json({"problems": problems})
    elif not problems:
        call.out.say(f"No problems in {call.db}." if verifies else f"This code breaks no work in {call.db}.")
    else:
        call.out.say(*map(one_line, problems[:_SHOWN]))
        if len(problems) > _SHOWN:
            call.out.say(f"And {len(problems) - _SHOWN:,} more, which --json lists.")
        found = counted(len(problems), "problem")
        if not damage:
            call.out.note(f"This code has {found} with the work in {call.db}. Mend it, or let that work end.")
        else:
            call.out.note(f"{call.db} has {found}. Keep a copy, and restore a backup.")
    return FAILED if problems else COMPLETED


async def _broken_work(call: Invocation) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="lanework-check-") as folder:
        location = await anyio.to_thread.run_sync(safe_to_open, call.database, folder)
        # The runtime gets no agents, so that it cannot set any work going.
        async with evolve(call, given=call.given | {"db": location}, agents=()).open() as runtime:
            return await runtime.preflight(*call.agents)
