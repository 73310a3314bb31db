"""What remote access adds to the local listener: the page at which devices are paired and revoked."""

from collections.abc import Callable
from typing import Any

import segno
from attrs import evolve
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from lanework.runtime.web.gate import Gate, Refusal
from lanework.runtime.web.remote.bodies import read_small, text_in
from lanework.runtime.web.remote.publishing import RemoteAccess
from lanework.runtime.web.routing import file_sender, route
from lanework.runtime.web.visit import Visit

Json = dict[str, Any]


def with_machine_routes(
    app: ASGIApp, remote: RemoteAccess, *, token: str, allowed_hosts: list[str]
) -> ASGIApp:
    """Return `app` with the routes under /remote/, which need the local token."""
    hosts = frozenset(host.lower().strip("[]") for host in allowed_hosts)
    gate = evolve(remote.gate, token=token, allowed_hosts=hosts)

    def status(_: Any) -> Json:
        described: Json = {"state": remote.state, "reason": remote.reason, "message": remote.message}
        if remote.state != "open":
            return described
        applicant = remote.pairing.applicant
        return described | {
            "origin": remote.site.origin,
            "closes": remote.closes,
            "invites": remote.pairing.invites,
            "applicant": applicant and applicant.name,
            "devices": [device.listed() for device in remote.devices.at(remote.site)],
        }

    def invite(_: Any) -> Json:
        link = remote.pairing.invite()
        return {"link": link, "qr": segno.make_qr(link).svg_data_uri(scale=5, light="#fff")}

    def confirm(body: Any) -> Json:
        return remote.pairing.confirm(text_in(body, "number")).listed()

    def refuse(_: Any) -> Json:
        remote.pairing.withdraw()
        return {}

    def revoke(body: Any) -> Json:
        id = text_in(body, "id")
        if (device := remote.devices.revoke(id)) is None:
            raise Refusal(404, "not_found", f"There is no device {id!r:.80}.")
        return device.listed()

    def close(_: Any) -> Json:
        remote.close("closed", "Remote access was closed at the machine.")
        return {}

    def with_token(method: str, answer: Callable[[Any], Json]) -> Route:
        async def handle(gate: Gate, visit: Visit) -> None:
            gate.caller(visit.request)
            body = await read_small(gate, visit) if method == "POST" else None
            await visit.respond_json(answer(body))

        return route(gate, method, f"/remote/{answer.__name__}", handle)

    routes = [
        route(gate, "GET", "/remote/", file_sender(__package__, "machine.html")),
        route(gate, "GET", "/remote/static/{lanework_file}", file_sender(__package__)),
        with_token("GET", status),
        *(with_token("POST", answer) for answer in (invite, confirm, refuse, revoke, close)),
    ]
    return Router(routes, default=app)
