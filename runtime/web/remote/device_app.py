"""The published listener's app. A device's cookie is the only thing that opens it."""

import secrets
from typing import Any

from attrs import evolve
from starlette.requests import Request
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from lanework.runtime._protocol import messages
from lanework.runtime.web import endpoints
from lanework.runtime.web.app import LOOPBACK
from lanework.runtime.web.gate import Gate, Refusal
from lanework.runtime.web.remote import calls, polling
from lanework.runtime.web.remote.bodies import read_small, text_in
from lanework.runtime.web.remote.devices import Device, Devices, Site, hash_of
from lanework.runtime.web.remote.pairing import Pairing
from lanework.runtime.web.remote.passkeys import Passkeys
from lanework.runtime.web.remote.revocation import WhilePaired, unpaired
from lanework.runtime.web.remote.settings import Settings, host_of
from lanework.runtime.web.routing import Endpoint, Handler, file_sender, route, static_files
from lanework.runtime.web.visit import Visit

# With this prefix, browsers let no other host under the same domain set the cookie, as another tunnel might.
COOKIE = "__Host-lanework-device"
PASSKEY_HEADER = "lanework-passkey"
# Browsers keep no cookie for longer than 400 days. The devices file decides when it stops working.
_COOKIE_RULES = f"Max-Age={400 * 86400}; Path=/; Secure; HttpOnly; SameSite=Strict"
_INSPECTOR = "lanework.runtime.web"
_TRANSPORT = b'<script type="module" src="remote/static/transport.js"></script>\n'


class DeviceApp:
    def __init__(
        self, gate: Gate, devices: Devices, pairing: Pairing, site: Site, settings: Settings
    ) -> None:
        # The self-test knows by this that it has reached this very listener. It is no secret.
        self.instance = secrets.token_hex(16)
        self._devices = devices
        self._pairing = pairing
        self._site = site
        self._settings = settings
        self._passkeys = Passkeys(devices, site.origin)
        # Some proxies send the listener's own address as the Host.
        hosts = frozenset([host_of(site.origin), *LOOPBACK])
        gate = evolve(gate, allowed_hosts=hosts, allowed_origins=frozenset([site.origin]))

        # The gate asks for no token, so each route that reaches a session must be made with this.
        def for_device(method: str, path: str, handle: Handler) -> Route:
            return Route(path, WhilePaired(Endpoint(gate, handle), devices, self._device), methods=[method])

        routes = [
            route(gate, "GET", "/", _send_inspector),
            route(gate, "GET", "/static/{lanework_file}", file_sender(_INSPECTOR)),
            route(gate, "GET", "/remote/static/{lanework_file}", file_sender(__package__)),
            route(gate, "GET", "/remote/self-test", self._send_instance),
            route(gate, "GET", "/remote/pair", file_sender(__package__, "pair.html")),
            route(gate, "POST", "/remote/pair", self._pair),
            route(gate, "GET", "/remote/device", self._describe_device),
            for_device("POST", "/remote/passkey/options", self._offer_passkey),
            for_device("POST", "/remote/passkey", self._register_passkey),
            for_device("GET", "/remote/frames", polling.poll_frames),
            for_device("GET", "/frames", endpoints.stream_frames),
            for_device("GET", "/events", endpoints.stream_events),
            # The chat protocols are left out, since they could carry a decision past `calls`.
            for_device("POST", "/rpc", self._call_methods),
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    def _find_device(self, request: Request) -> Device | None:
        return self._devices.recognise(request.cookies.get(COOKIE, ""), self._site)

    def _device(self, request: Request) -> Device:
        if (device := self._find_device(request)) is None:
            raise unpaired()
        return device

    async def _send_instance(self, gate: Gate, visit: Visit) -> None:
        await visit.respond_json({"instance": self.instance})

    async def _pair(self, gate: Gate, visit: Visit) -> None:
        body = await read_small(gate, visit)
        secret = self._pairing.apply(text_in(body, "code"), text_in(body, "name"))
        # The new cookie replaces the old one, which nobody should hold from now on.
        if (earlier := self._find_device(visit.request)) is not None:
            self._devices.revoke(earlier.id)
        cookie = {"set-cookie": f"{COOKIE}={secret}; {_COOKIE_RULES}"}
        await visit.respond(messages.encode(self._waiting(secret)), "application/json", headers=cookie)

    def _waiting(self, secret: str) -> dict[str, Any] | None:
        applicant = self._pairing.applicant
        if applicant is None or applicant.secret_hash != hash_of(secret):
            return None
        return {"status": "waiting", "number": applicant.number}

    async def _describe_device(self, gate: Gate, visit: Visit) -> None:
        if waiting := self._waiting(visit.request.cookies.get(COOKIE, "")):
            return await visit.respond_json(waiting)
        device = self._device(visit.request)
        await visit.respond_json(
            {
                "status": "paired",
                "id": device.id,
                "name": device.name,
                "passkey": device.public_key is not None,
                "may_register": self._settings.offers_passkeys and self._passkeys.may_register(device),
                "passkey_required": self._settings.require_passkey,
            }
        )

    async def _offer_passkey(self, gate: Gate, visit: Visit) -> None:
        await read_small(gate, visit)
        if not self._settings.offers_passkeys:
            problem = "Passkeys need a host name that stays, which a quick tunnel or an IP address is not."
            raise Refusal(403, "forbidden", problem)
        await visit.respond_json(self._passkeys.registration_options(self._device(visit.request)))

    async def _register_passkey(self, gate: Gate, visit: Visit) -> None:
        credential = await read_small(gate, visit)
        self._passkeys.register(self._device(visit.request), credential)
        await self._describe_device(gate, visit)

    async def _call_methods(self, gate: Gate, visit: Visit) -> None:
        request = visit.request
        message = await gate.read_json(request)
        # A body can be sent slowly, so the device may have been revoked since the request began.
        device = self._device(request)
        calls.record_device(message, device)
        if self._settings.require_passkey and calls.needs_passkey(message):
            if PASSKEY_HEADER not in request.headers:
                refusal = messages.failure(
                    None, Refusal(403, "forbidden", "This needs the device's passkey.")
                )
                refusal["error"]["data"]["passkey"] = self._passkeys.signing_options(device, message)
                return await visit.respond_json(refusal, 403)
            self._passkeys.verify(device, message, request.headers[PASSKEY_HEADER])
        await endpoints.answer_calls(gate.caller(request), message, visit)


async def _send_inspector(gate: Gate, visit: Visit) -> None:
    page = static_files(_INSPECTOR)["index.html"]
    # Modules run in order, so the transport is in place before the inspector makes its first call.
    await visit.respond(page.replace(b"<script", _TRANSPORT + b"<script", 1), "text/html")
