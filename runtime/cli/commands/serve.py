import contextlib
import os
import secrets
from typing import Any
from urllib.parse import quote

import anyio
import click

from lanework.runtime._protocol.messages import MAX_BYTES
from lanework.runtime.cli.errors import CommandError, needing_extra
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.polling import take_up_work
from lanework.runtime.cli.remote_options import refuse_given, remote_options


@command(agent="optional", ends_on_sigterm=True)
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where to listen. [default: 127.0.0.1]")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8765, metavar="N", help="0 picks one. [default: 8765]"
)
@click.option(
    "--token", metavar="TOKEN", help="What callers must send. [default: LANEWORK_TOKEN, or a new one]"
)
@click.option("--read-only", is_flag=True, help="Refuse every change, as without an agent.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another name to be reached under.")
@click.option("--allow-origin", multiple=True, metavar="URL", help="Another site whose pages may call it.")
@click.option(
    "--max-body-bytes",
    type=click.IntRange(1),
    default=MAX_BYTES,
    metavar="N",
    help="The longest request body. [default: 64 MiB]",
)
@click.option("--client-tools", is_flag=True, help="Offer the model the tools of an AG-UI client.")
@click.option("--client-context", is_flag=True, help="Show the model the context of an AG-UI client.")
@remote_options
async def serve(
    call: Invocation,
    host: str,
    port: int,
    token: str | None,
    read_only: bool,
    allow_host: tuple[str, ...],
    allow_origin: tuple[str, ...],
    max_body_bytes: int,
    client_tools: bool,
    client_context: bool,
    remote: bool,
    **options: Any,
) -> None:
    """Serve the inspector and the HTTP API, and print the address to open.

    With --agent or --model it also takes up work that no process is driving, as a worker does.
    Without, it is read-only. With --remote, a phone can pair with it by a QR code.
    """
    with needing_extra("serve", "web"):
        from lanework.runtime.web import create_app, server
        from lanework.runtime.web.app import LOOPBACK
    if remote:
        with needing_extra("serve --remote", "remote"):
            from lanework.runtime.cli import remote_access
            from lanework.runtime.web.remote.devices import open_devices
            from lanework.runtime.web.remote.machine_app import with_machine_routes
            from lanework.runtime.web.remote.publishing import RemoteAccess
        settings = remote_access.settings_from(options)
    else:
        refuse_given(options)
    if token is None:
        token = os.environ.get("LANEWORK_TOKEN") or secrets.token_urlsafe(24)
    drives = bool(call.agents) and not read_only
    shown = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
    hosts = [*LOOPBACK, shown, *allow_host]
    async with call.open(create=drives) as runtime, contextlib.AsyncExitStack() as stack:
        app = create_app(
            runtime,
            token=token,
            read_only=read_only,
            allowed_hosts=hosts,
            allowed_origins=allow_origin,
            max_body_bytes=max_body_bytes,
            client_tools=client_tools,
            client_context=client_context,
        )
        if remote:
            if drives and not options["allow_shell"]:
                remote_access.refuse_open_shells(runtime)
            devices = stack.enter_context(open_devices(options["devices_file"]))
            access = RemoteAccess(
                runtime, devices, settings, read_only=read_only, max_body_bytes=max_body_bytes
            )
            app = with_machine_routes(app, access, token=token, allowed_hosts=hosts)
        try:
            listener = server.listen(host, port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise CommandError(
                f"Cannot listen on {host}:{port}: {cause}.", "Choose another with --port or --host."
            ) from None
        address = f"[{shown}]" if ":" in shown else shown
        # The token is in the fragment, which a browser sends to no server.
        origin, fragment = f"http://{address}:{listener.getsockname()[1]}", f"#token={quote(token, safe='')}"
        call.out.say(f"{origin}/{fragment}")
        call.out.note(f"Serving {call.db}{'' if drives else ', read-only'}. Ctrl-C stops it.")
        if host not in LOOPBACK:
            call.out.note("Warning: this is plain HTTP beyond loopback. Put a proxy with TLS in front of it.")
        call.farewell = "Stopped."
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, app, listener)
            if remote:
                # Work is taken up only afterwards, so that a failure to publish interrupts none.
                await tasks.start(remote_access.publish, access, call.out, f"{origin}/remote/{fragment}")
            if drives:
                tasks.start_soon(take_up_work, runtime, call.out)
            await runtime.wait_closed()
            tasks.cancel_scope.cancel()
