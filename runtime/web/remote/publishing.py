"""Remote access from start to end: the listener, the tunnel, the self-test and the timer."""

import contextlib
import socket
from collections.abc import Callable
from typing import Literal

import anyio

from lanework.runtime import Runtime, UsageError
from lanework.runtime._support.error_groups import first_error
from lanework.runtime.web import server
from lanework.runtime.web.gate import Gate, Refusal
from lanework.runtime.web.remote.cloudflared import Tunnel, run_tunnel
from lanework.runtime.web.remote.device_app import DeviceApp
from lanework.runtime.web.remote.devices import Devices, Site
from lanework.runtime.web.remote.failures import RemoteFailed
from lanework.runtime.web.remote.pairing import Pairing
from lanework.runtime.web.remote.self_test import self_test
from lanework.runtime.web.remote.settings import Settings, checked_origin

_CONNECTING_SECONDS = 5


class RemoteAccess:
    """It opens once. When it closes or fails, `reason` is a word for why and `message` a sentence."""

    def __init__(
        self, runtime: Runtime, devices: Devices, settings: Settings, *, read_only: bool, max_body_bytes: int
    ) -> None:
        # Each listener's app starts from this gate, and adds its own hosts and its own check of the caller.
        self.gate = Gate(
            runtime=runtime,
            token=None,
            authorize=None,
            read_only=read_only,
            allowed_hosts=frozenset(),
            allowed_origins=frozenset(),
            max_body_bytes=max_body_bytes,
        )
        self.devices = devices
        self.settings = settings
        self.state: Literal["starting", "open", "closed", "failed"] = "starting"
        self.reason: str | None = None
        self.message: str | None = None
        self.closes: float | None = None
        self.site = Site(settings.origin or "", runtime.location)
        self._pairing: Pairing | None = None
        self._scope = anyio.CancelScope()

    @property
    def pairing(self) -> Pairing:
        if self._pairing is None or self.state != "open":
            raise Refusal(409, "forbidden", self.message or "Remote access is still starting.")
        return self._pairing

    def close(self, reason: str, message: str) -> None:
        if self.state in ("starting", "open"):
            self.state, self.reason, self.message = "closed", reason, message
        self._scope.cancel()

    async def run(self, on_open: Callable[[], None]) -> None:
        """Publish until it is closed or fails. Either way, the tunnel and the port are gone."""
        try:
            with self._scope, self._listen() as listener:
                await self._publish(listener, on_open)
        except* RemoteFailed as failures:
            failure = first_error(failures)
            assert isinstance(failure, RemoteFailed)
            self.state, self.reason, self.message = "failed", failure.reason, str(failure)
        finally:
            # Whoever gets a quick tunnel's name next would be sent its cookies.
            if self.settings.origin is None:
                for device in self.devices.at(self.site):
                    self.devices.revoke(device.id)

    def _listen(self) -> socket.socket:
        try:
            return server.listen("127.0.0.1", self.settings.port)
        except OSError as error:
            problem = f"cannot listen on 127.0.0.1:{self.settings.port}: {error.strerror}."
            raise RemoteFailed("did_not_start", f"{problem} Choose another with --remote-port.") from None

    async def _publish(self, listener: socket.socket, on_open: Callable[[], None]) -> None:
        port = listener.getsockname()[1]
        deadline = anyio.current_time() + self.settings.start_seconds
        running = run_tunnel(self.settings, port) if self.settings.uses_cloudflared else None
        async with running or contextlib.nullcontext() as tunnel, anyio.create_task_group() as tasks:
            if tunnel is not None:
                tasks.start_soon(self._watch, tunnel)
                if self.settings.origin is None:
                    self.site = Site(await self._quick_address(tunnel, deadline), self.site.database)
            app = self._make_app()
            tasks.start_soon(server.serve, app, listener)
            if problem := await self_test(self.site.origin, app.instance, deadline):
                raise self._not_reached(problem, tunnel, port)
            self.state = "open"
            seconds = self.settings.open_seconds
            self.closes = None if seconds is None else self.devices.clock() + seconds
            on_open()
            await self._wait_for_timer()
            self.close("timer", "Remote access has closed, since its time is up.")

    def _make_app(self) -> DeviceApp:
        self.devices.set_expiry(self.site, self.settings.expiry)
        self._pairing = Pairing(self.devices, self.site, self.settings)
        return DeviceApp(self.gate, self.devices, self._pairing, self.site, self.settings)

    async def _wait_for_timer(self) -> None:
        """The loop's clock stands still while a laptop sleeps, so the wall clock is read every second."""
        if self.closes is None:
            return await anyio.sleep_forever()
        while (left := self.closes - self.devices.clock()) > 0:
            await anyio.sleep(min(left, 1))

    async def _watch(self, tunnel: Tunnel) -> None:
        ending = await tunnel.ending()
        raise RemoteFailed("exited" if self.state == "open" else "did_not_start", ending)

    async def _quick_address(self, tunnel: Tunnel, deadline: float) -> str:
        with anyio.CancelScope(deadline=deadline):
            await tunnel.has_address.wait()
        if not tunnel.address:
            problem = f"cloudflared gave no address in {self.settings.start_seconds:g} seconds."
            raise RemoteFailed("timed_out", f"{problem} {tunnel.last_words}")
        # The name is printed before it exists, and a resolver that is asked too early remembers that.
        with anyio.move_on_after(min(_CONNECTING_SECONDS, (deadline - anyio.current_time()) / 2)):
            await tunnel.connected.wait()
        try:
            return checked_origin(tunnel.address)
        except UsageError as error:
            raise RemoteFailed("did_not_start", f"cloudflared's address {error}") from None

    def _not_reached(self, problem: str, tunnel: Tunnel | None, port: int) -> RemoteFailed:
        if tunnel is not None and not tunnel.connected.is_set():
            problem = f"cloudflared did not connect in {self.settings.start_seconds:g} seconds."
            return RemoteFailed("timed_out", f"{problem} {tunnel.last_words}")
        advice = f"It must lead to http://127.0.0.1:{port}."
        return RemoteFailed("self_test_failed", f"{self.site.origin} {problem}. {advice}")
