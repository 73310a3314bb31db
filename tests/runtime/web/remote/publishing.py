"""Remote access in this process, on a clock that the test moves."""

import contextlib
import json
import shlex
import sys
import time
from pathlib import Path

import anyio
from attrs import evolve

from lanework.runtime import open_runtime
from lanework.runtime.web import create_app
from lanework.runtime.web.remote.device_app import COOKIE
from lanework.runtime.web.remote.devices import Expiry, open_devices
from lanework.runtime.web.remote.machine_app import with_machine_routes
from lanework.runtime.web.remote.publishing import RemoteAccess
from lanework.runtime.web.remote.settings import Settings
from tests.runtime.web.remote.shop import agent
from tests.runtime.web.serving import TOKEN, Client, serving
from tests.support.servers import free_port

DAY = 86400


def stand_in(folder, behaviour="works", port=0):
    """Return a program to run in the place of cloudflared."""
    words = [
        sys.executable,
        "-IS",
        str(Path(__file__).with_name("stand_in.py")),
        str(folder),
        behaviour,
        str(port),
    ]
    program = folder / "stand-in"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    program.chmod(0o700)
    return str(program)


def started(folder):
    return json.loads((folder / "started.json").read_text())


def direct(port=None, **changes):
    """As for the user's own proxy, but with the listener itself as the public address."""
    port = port or free_port()
    settings = Settings(
        origin=f"http://localhost:{port}",
        tunnel_name=None,
        token_file=None,
        program="unused",
        port=port,
        start_seconds=60,
        open_seconds=None,
        expiry=Expiry(idle=7 * DAY, lifetime=30 * DAY),
        require_passkey=False,
    )
    return evolve(settings, **changes)


def quick(folder, behaviour="works", **changes):
    return evolve(direct(**changes), origin=None, port=0, program=stand_in(folder, behaviour))


class Site:
    """`machine` is a client of the local listener, and `phone` of the published one."""

    def __init__(self):
        self.now = time.time()
        self.settled = anyio.Event()
        self.ended = anyio.Event()

    async def at_machine(self, action, **body):
        return await self.machine.post(f"remote/{action}", json=body)

    async def status(self):
        return (await self.machine.get("remote/status")).json()

    async def invite(self):
        return (await self.at_machine("invite")).json()["link"].partition("#code=")[2]

    async def pair(self, name="Phone"):
        """Pair `phone`, and return the device's id."""
        number = (await apply(self.phone, await self.invite(), name)).json()["number"]
        return (await self.at_machine("confirm", number=number)).json()["id"]


async def apply(phone, code, name="Phone"):
    response = await phone.post("remote/pair", json={"code": code, "name": name})
    # Unlike a browser, this client would not send a Secure cookie to localhost.
    if response.is_success:
        phone.headers["cookie"] = f"{COOKIE}={response.cookies[COOKIE]}"
    return response


@contextlib.asynccontextmanager
async def published(db, folder, settings, *, read_only=False):
    """Yield a `Site` once remote access is open or has failed."""
    site = Site()

    async def run():
        await remote.run(site.settled.set)
        site.settled.set()
        site.ended.set()

    with open_devices(folder / "devices.db", lambda: site.now) as site.devices:
        async with open_runtime(db, agent, durability="process", grace=0) as site.runtime:
            remote = RemoteAccess(
                site.runtime, site.devices, settings, read_only=read_only, max_body_bytes=2**20
            )
            local = create_app(site.runtime, token=TOKEN)
            app = with_machine_routes(local, remote, token=TOKEN, allowed_hosts=["127.0.0.1"])
            async with serving(app) as site.address, anyio.create_task_group() as tasks:
                tasks.start_soon(run)
                await site.settled.wait()
                site.origin = remote.site.origin
                async with Client(site.address) as site.machine, Client(site.origin, {}) as site.phone:
                    yield site
                tasks.cancel_scope.cancel()
