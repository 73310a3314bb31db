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
    changes nothing, runs in other processes go on meanwhile, and the status is 1 if anything is found.
    """
    # The runtime gets no agents, so that it cannot set any work going.
    agents, call.agents = call.agents if call.specs else (), ()
    async with call.open() as runtime:
        problems = await (runtime.preflight(*agents) if agents else runtime.check())
    if as_json:
        call.out.json({"problems": problems})
    elif not problems:
        call.out.say(f"This code breaks no work in {call.db}." if agents else f"No problems in {call.db}.")
    else:
        call.out.say(*map(one_line, problems[:_SHOWN]))
        if len(problems) > _SHOWN:
            call.out.say(f"And {len(problems) - _SHOWN:,} more, which --json lists.")
        found = counted(len(problems), "problem")
        if agents:
            call.out.note(f"This code has {found} with the work in {call.db}. Mend it, or let that work end.")
        else:
            call.out.note(f"{call.db} has {found}. Keep a copy, and restore a backup.")
    return FAILED if problems else COMPLETED
