from lanework.runtime.cli.errors import COMPLETED, FAILED
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option
from lanework.runtime.cli.text import counted, one_line

_SHOWN = 100


@command()
@json_option
async def check(call: Invocation, as_json: bool) -> int:
    """Verify the database, and each session's tree, queues, calls, runs and events.

    It repairs nothing, and runs in other processes go on meanwhile. The status is 1 if anything is wrong.
    """
    async with call.open() as runtime:
        problems = await runtime.check()
    if as_json:
        call.out.json({"problems": problems})
    elif not problems:
        call.out.say(f"No problems in {call.db}.")
    else:
        call.out.say(*map(one_line, problems[:_SHOWN]))
        if len(problems) > _SHOWN:
            call.out.say(f"And {len(problems) - _SHOWN:,} more, which --json lists.")
        call.out.note(
            f"{call.db} has {counted(len(problems), 'problem')}. Keep a copy, and restore a backup."
        )
    return FAILED if problems else COMPLETED
