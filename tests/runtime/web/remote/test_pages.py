"""Pairing and approving in real Chromium, through a stand-in tunnel that carries no server-sent events."""

import contextlib
import json
import os

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from tests.runtime.web.inspector.desk import browser_for_a_suite
from tests.runtime.web.remote.publishing import direct, published, quick, stand_in
from tests.runtime.web.remote.shop import ORDER
from tests.runtime.web.serving import TOKEN
from tests.support.servers import free_port

expect.set_options(timeout=30_000)

NAME = "<b>Phone</b>"
SIGN = """async (options) => JSON.stringify(
  await navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) }))"""
AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}


@pytest.fixture(scope="module")
def browser():
    with browser_for_a_suite() as browser:
        yield browser


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def keep_picture(page, name):
    if folder := os.environ.get("LANEWORK_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/remote-{name}.png")


class Desk:
    """A machine's page and a phone's, with the means to call the server past both."""

    def __init__(self, portal, site, machine, phone):
        self.portal, self.site, self.machine, self.phone = portal, site, machine, phone

    def call(self, method, **params):
        return self.portal.call(lambda: self.site.machine.call(method, session="s", **params))

    def post_as_phone(self, path, body, **headers):
        [cookie] = self.phone.context.cookies()
        headers = {
            "cookie": f"{cookie['name']}={cookie['value']}",
            "content-type": "application/json",
        } | headers
        return self.portal.call(lambda: self.site.phone.post(path, content=body, headers=headers))

    def pair(self):
        machine, phone = self.machine, self.phone
        machine.goto(f"{self.site.address}/remote/#token={TOKEN}")
        press(machine, "Pair a device")
        expect(machine.locator("#qr")).to_be_visible()
        keep_picture(machine, "code")
        phone.goto(machine.locator("#link").inner_text())
        phone.get_by_role("textbox").fill(NAME)
        press(phone, "Pair")
        expect(phone.locator("#number")).to_be_visible()
        expect(machine.locator("#applicant")).to_contain_text(f"{NAME} asks to pair")
        machine.get_by_role("textbox").fill(phone.locator("#number").inner_text())
        keep_picture(machine, "confirming")
        keep_picture(phone, "waiting")
        press(machine, "Confirm")
        expect(phone.get_by_role("heading", name="This device is paired")).to_be_visible()
        assert "#" not in phone.url + machine.url

    def deciders(self):
        return [
            event["by"] for event in self.call("session.past_events") if event["type"] == "approval_resolved"
        ]


@contextlib.contextmanager
def paired_desk(browser, folder, settings):
    errors = []
    with (
        start_blocking_portal("trio") as portal,
        portal.wrap_async_context_manager(published(":memory:", folder, settings)) as site,
        browser.new_context(viewport={"width": 900, "height": 760}) as machine,
        browser.new_context(viewport={"width": 390, "height": 760}) as phone,
    ):
        for context in (machine, phone):
            context.on("weberror", lambda error: errors.append(error.error))
        desk = Desk(portal, site, machine.new_page(), phone.new_page())
        desk.pair()
        yield desk
    assert errors == []


def test_a_phone_follows_a_run_and_approves_until_it_is_revoked(browser, tmp_path):
    with paired_desk(browser, tmp_path, quick(tmp_path)) as desk:
        phone = desk.phone
        expect(phone.get_by_role("button", name="Add a passkey")).to_be_hidden()
        desk.call("lane.prompt", content="Hello")
        phone.goto(f"{desk.site.origin}/#session=s")
        expect(phone.locator("#transcript")).to_contain_text("Noted: Hello")
        desk.call("lane.prompt", content="refund")
        expect(phone.locator("#pending")).to_contain_text(str(ORDER))
        keep_picture(phone, "approving")
        press(phone, "Approve")
        expect(phone.locator("#transcript")).to_contain_text("Noted: Refunded 4200 cents.")
        assert [by.partition(" (device_")[0] for by in desk.deciders()] == [NAME]
        desk.call("lane.submit", content="slowly")
        expect(phone.locator("body")).to_contain_text("Working on it")
        keep_picture(desk.machine, "devices")
        press(desk.machine, f"Revoke {NAME}")
        expect(phone.get_by_role("heading", name="This device is not paired")).to_be_visible()
        expect(desk.machine.get_by_text("None is paired.")).to_be_visible()
        desk.call("lane.abort")


def test_approving_needs_the_passkey_and_a_signature_is_good_for_one_request(browser, tmp_path):
    port = free_port()
    tunnel = {"tunnel_name": "desk", "program": stand_in(tmp_path, port=port)}
    settings = direct(origin=f"http://localhost:{port}", require_passkey=True, **tunnel)
    with paired_desk(browser, tmp_path, settings) as desk:
        phone = desk.phone
        devtools = phone.context.new_cdp_session(phone)
        devtools.send("WebAuthn.enable")
        authenticator = devtools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})
        keep_picture(phone, "paired")
        press(phone, "Add a passkey")
        expect(phone.get_by_text("It has a passkey.")).to_be_visible()
        assert desk.post_as_phone("remote/passkey/options", "{}").status_code == 403

        desk.call("lane.prompt", content="refund")
        phone.goto(f"{desk.site.origin}/#session=s")
        devtools.send("WebAuthn.setUserVerified", authenticator | {"isUserVerified": False})
        press(phone, "Approve")
        expect(phone.get_by_text("the passkey was not given")).to_be_visible()
        assert desk.deciders() == []

        devtools.send("WebAuthn.setUserVerified", authenticator | {"isUserVerified": True})
        with phone.expect_request(lambda request: "lanework-passkey" in request.headers) as signed:
            press(phone, "Approve")
        expect(phone.locator("#transcript")).to_contain_text("Noted: Refunded 4200 cents.")
        again = {"lanework-passkey": signed.value.headers["lanework-passkey"]}
        assert "challenge is used" in desk.post_as_phone("rpc", signed.value.post_data, **again).text

        [pending] = desk.call("lane.prompt", content="refund")["pending"]
        approval = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "lane.approve",
            "params": {"session": "s", "id": pending["id"]},
        }
        once = json.dumps(approval)
        always = json.dumps(approval | {"params": approval["params"] | {"always": True}})
        challenge = desk.post_as_phone("rpc", once).json()["error"]["data"]["passkey"]
        desk.post_as_phone("rpc", always)
        signature = {"lanework-passkey": phone.evaluate(SIGN, challenge)}
        statuses = [desk.post_as_phone("rpc", always, **signature).status_code for _ in range(5)]
        assert statuses == [403] * 4 + [429]
        assert len(desk.deciders()) == 1
        desk.site.now += 60
        assert "result" in desk.post_as_phone("rpc", once, **signature).json()
        assert len(desk.deciders()) == 2
