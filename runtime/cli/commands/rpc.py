import json

import click

from lanework.runtime._protocol.messages import MAX_BYTES
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.stdio_doors import serve_until_unheard
from lanework.runtime.rpc.connection import HostConnection
from lanework.runtime.rpc.schema import protocol_schema
from lanework.runtime.rpc.stdio import Stdio


@command(agent="optional", ends_on_sigterm=True)
@click.option("--schema", is_flag=True, help="Print the protocol's JSON Schema, and exit.")
@click.option(
    "--max-line-bytes",
    type=click.IntRange(1),
    default=MAX_BYTES,
    metavar="N",
    help="The longest message. [default: 64 MiB]",
)
async def rpc(call: Invocation, schema: bool, max_line_bytes: int) -> None:
    """Speak JSON-RPC 2.0 on standard input and output, one message a line.

    Without --agent or --model, the host defines the agent by calling agent.define.
    """
    if schema:
        call.out.document(json.dumps(protocol_schema(), indent=2) + "\n")
        return
    stdio = Stdio(call.out.stdout.fileno())
    # The host's own tools cannot finish once it is gone, so only tools in Python are worth waiting for.
    # Tools that a function gives for each run are not listed, and need their time too.
    has_tools = any(agent.tools or hasattr(agent.tools, "function") for agent in call.agents)
    grace = 5.0 if has_tools else 0.0
    async with call.open(create=True, grace=grace) as runtime:
        call.farewell = "Stopped. Unfinished runs can be resumed."
        connection = HostConnection(runtime, stdio, max_line_bytes=max_line_bytes)
        await serve_until_unheard(connection, stdio, runtime)
