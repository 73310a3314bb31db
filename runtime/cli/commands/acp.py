import os

import click

from lanework.runtime.acp.serving.connection import EditorConnection
from lanework.runtime.cli.data_folder import data_folder
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.stdio_doors import serve_until_unheard
from lanework.runtime.rpc.stdio import Stdio
from lanework.runtime.toolkit import coding_agent


@command(agent="required", ends_on_sigterm=True)
@click.option("--model", metavar="PROVIDER/ID", help="The coding agent's model, or one for your --agent.")
@click.option(
    "--db", metavar="FILE|URL", help="The database. [default: LANEWORK_DB, or one in your data folder]"
)
async def acp(call: Invocation) -> None:
    """Serve an agent to an editor, over the Agent Client Protocol on standard input and output.

    With --model alone, that is the coding agent. Each session works in the folder that the editor names.
    """
    if not call.specs and "model" in call.given and "tools" not in call.given:
        call.use_agents((coding_agent(".", call.given["model"]),))
    if "db" not in call.given and not os.environ.get("LANEWORK_DB"):
        call.given["db"] = str(data_folder("editors") / "acp.db")
    stdio = Stdio(call.out.stdout.fileno())
    async with call.open(create=True) as runtime:
        call.farewell = "Stopped. An unfinished run goes on when its session is next prompted."
        await serve_until_unheard(EditorConnection(runtime, stdio, call.use_model), stdio, runtime)
