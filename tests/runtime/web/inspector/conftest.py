import contextlib
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from lanework.runtime.blocking import open_runtime
from lanework.runtime.web import create_app, server
from tests.runtime.web.inspector.desk import AGENT, EFFECTS, browser_for_a_suite
from tests.runtime.web.serving import TOKEN


@pytest.fixture(scope="package")
def browser():
    with browser_for_a_suite() as browser:
        yield browser


@pytest.fixture
def database():
    return ":memory:"


@pytest.fixture
def quotas():
    return []


@pytest.fixture
def runtime(database, quotas):
    """A blocking runtime, which the test uses as the host's other code would."""
    EFFECTS.clear()
    with open_runtime(database, AGENT, quotas=quotas, grace=0, durability="process") as opened:
        yield opened


async def serve_until_closed(runtime, listener):
    routes = [
        Mount("/agents", create_app(runtime, token=TOKEN)),
        Mount("/viewer", create_app(runtime, token=TOKEN, read_only=True)),
    ]
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.serve, Starlette(routes=routes), listener)
        await runtime.wait_closed()
        tasks.cancel_scope.cancel()


@pytest.fixture
def address(runtime):
    with server.listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as thread:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.submit(runtime.call, serve_until_closed, runtime, listener)
        yield address
        runtime.close()


@pytest.fixture(scope="package")
def tab(browser):
    """Tests share a tab, which is slow to start. Each has a port, and so storage, of its own."""
    return browser.new_page()


@pytest.fixture
def page(tab, address):
    """It fails the test on a script error, a breach of the content policy, or a request to anywhere else."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "dialog": lambda dialog: problems.append(dialog),
        "request": lambda request: request.url.startswith(address) or problems.append(request),
        "console": lambda message: "Failed to load resource" in message.text or problems.append(message.text),
    }
    tab.set_viewport_size({"width": 1280, "height": 760})
    tab.emulate_media(color_scheme="light")
    tab.address = address
    with contextlib.ExitStack() as stack:
        for event, listener in listeners.items():
            tab.on(event, listener)
            stack.callback(tab.remove_listener, event, listener)
        stack.callback(tab.goto, "about:blank")
        stack.callback(tab.unroute_all, behavior="ignoreErrors")
        yield tab
        expect(tab.locator("#problem")).to_be_hidden(timeout=1000)
    assert not problems
