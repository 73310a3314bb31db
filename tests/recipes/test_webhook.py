import contextlib
import hmac
import json
import runpy
import shutil

import anyio
import pytest

from lanework.runtime import open_runtime
from tests.recipes.reader import Recipe, edit
from tests.runtime.web.serving import Client, serving
from tests.support import both_loops, stored_event

EVENT = {"id": "event-1", "order": "order-7", "method": "card"}
PAID = {"status": "completed", "text": "Paid by card."}


@pytest.fixture(autouse=True)
def recipe(in_an_empty_folder, monkeypatch):
    monkeypatch.setenv("WEBHOOK_SECRET", "demo")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return Recipe("webhook")


@contextlib.asynccontextmanager
async def server(**replacements):
    program = runpy.run_path("orders.py")
    program["webhook"].__globals__.update(replacements)
    async with serving(program["app"]) as address, Client(address, {}) as client:
        yield client


async def deliver(client, event=EVENT, secret=b"demo"):
    content = json.dumps(event).encode()
    signature = hmac.new(secret, content, "sha256").hexdigest()
    return await client.post("webhook", content=content, headers={"signature": signature})


async def order(client):
    return (await client.put("orders/order-7")).json()


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("openssl")), reason="needs curl and openssl")
async def test_the_commands_print_what_the_page_shows(recipe):
    commands, shown = zip(*recipe.commands, strict=True)
    async with server() as client:
        script = "\n".join(commands).replace("localhost:8000", client.base_url.netloc.decode())
        shell = await anyio.run_process(["bash", "-ec", script])
    assert shell.stdout.decode() == "".join(shown)


@both_loops
async def test_two_deliveries_after_a_restart_wake_the_run_once(capsys):
    async with server() as client:
        assert (await order(client))["status"] == "waiting"
    async with server() as client, open_runtime("lanework.db") as onlooker:
        assert [(await deliver(client)).json() for _ in range(2)] == [{"woken": 1}] * 2
        await stored_event(await onlooker.session("order-7"), "run_end", status="completed")
        assert await order(client) == PAID
    assert capsys.readouterr().out == "Invoice sent for order-7.\n"


async def test_a_delivery_before_the_tool_waits_is_kept():
    answers = []

    async def paid_at_once(order, key):
        answers.append((await deliver(client)).json())

    async with server(send_invoice=paid_at_once) as client:
        assert await order(client) == PAID
    assert answers == [{"woken": 0}]


async def test_a_wrong_signature_or_order_wakes_nothing():
    async with server() as client:
        await order(client)
        assert (await deliver(client, secret=b"other")).status_code == 401
        assert (await client.post("webhook", json=EVENT)).status_code == 401
        assert (await deliver(client, EVENT | {"order": "order-8"})).status_code == 404
        assert (await order(client))["status"] == "waiting"


async def test_an_invoice_that_is_not_paid_in_time_ends_the_wait():
    edit("orders.py", "7 * 24 * 3600", "0.01")
    async with server() as client, open_runtime("lanework.db") as onlooker:
        await order(client)
        await stored_event(await onlooker.session("order-7"), "run_end")
        assert (await order(client))["text"] == "Not paid within a week."
