"""The FastAPI example under real uvicorn, with four workers on one file."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from lanework.lanes import fold_frame
from lanework.runtime.blocking import open_runtime
from tests.runtime.web.inspector.desk import CHROMIUM, FLAGS, MARKUP

EXAMPLES = Path(__file__).parents[2] / "examples"


def eventually(look):
    while not (found := look()):
        time.sleep(0.02)
    return found


class Shop:
    def __init__(self, folder, process, clients):
        self.folder, self._process, self._clients = folder, process, clients
        eventually(lambda: self._log().count("Application startup complete") >= 4)
        self.url = re.search(r"http://127\.0\.0\.1:\d+", self._log())[0]

    def _log(self):
        text = (self.folder / "log.txt").read_text()
        assert self._process.poll() is None and "Traceback" not in text, text
        return text

    def client(self, login="demo-1"):
        client = httpx2.Client(base_url=self.url, cookies={"login": login}, timeout=60, trust_env=False)
        self._clients.callback(client.close)
        return client

    def worker(self, *, other_than=None):
        """Return a worker's pid, and a client whose one connection stays with it."""
        while True:
            client = self.client()
            if (pid := client.get("/me").json()["worker"]) != other_than:
                return pid, client
            client.close()

    def view(self, chat, until=lambda view: view["status"] == "idle", login="demo-1"):
        view = None
        with self.client(login).stream("GET", f"/chats/{chat}/frames") as response:
            for line in response.iter_lines():
                if line.startswith("data:") and until(view := fold_frame(view, json.loads(line[5:]))):
                    return view
        raise AssertionError(f"The stream ended at {view}")

    def orders(self):
        path = self.folder / "orders.txt"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def send(client, chat, text):
    response = client.post(f"/chats/{chat}/messages", json={"text": text, "request_id": text})
    return response.raise_for_status().json()["input"]


def approve(shop, client, chat):
    [request] = shop.view(chat, lambda view: view["pending"])["pending"]
    client.post(f"/chats/{chat}/approvals/{request['id']}", json={"approve": True}).raise_for_status()


def answer(view):
    return view["entries"][-1]["message"]["content"][0]["text"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    # Work from before the start: stored, and driven by nobody.
    with open_runtime(folder / "shop.db") as runtime:
        runtime.session("user-1/earlier", metadata={"user": "user-1"}).lane().submit("left over")
    options = "--host 127.0.0.1 --port 0 --workers 4 --no-access-log --timeout-graceful-shutdown 1"
    patience = "--timeout-keep-alive 120 --timeout-worker-healthcheck 120"
    command = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, "fastapi_app:app"]
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(
            command + f"{options} {patience}".split(),
            env=os.environ | {"LANEWORK_DB": str(folder / "shop.db")},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        with contextlib.ExitStack() as clients:
            yield Shop(folder, process, clients)
        process.terminate()
        process.wait(60)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert (folder / "log.txt").read_text().count("Application shutdown complete") >= 3
    with open_runtime(folder / "shop.db") as runtime:
        assert runtime.check() == []


def test_the_shop(server):
    """One test, so that the server starts once however the suite is spread over processes."""
    for check in (
        work_resumes_at_start,
        users_are_apart,
        any_worker_approves_and_stops,
        a_kill_repeats_nothing,
    ):
        (server.folder / "orders.txt").unlink(missing_ok=True)
        check(server)
    if CHROMIUM is not None:
        the_page_works(server)


def work_resumes_at_start(shop):
    assert answer(shop.view("earlier")) == "You said: left over"


def users_are_apart(shop):
    first, second = shop.client(), shop.client("demo-2")
    assert send(first, "a", "a lamp") == send(first, "a", "a lamp")
    waiting = shop.view("a", lambda view: view["pending"])
    decision = f"/chats/a/approvals/{waiting['pending'][0]['id']}"
    assert shop.view("a", login="demo-2")["entries"] == []
    assert second.post(decision, json={"approve": True}).status_code == 404
    assert second.post("/chats/a/stop", json={"run": waiting["run"]["id"]}).json() != {"verdict": "aborted"}
    assert shop.client("nobody").get("/chats/a/frames").status_code == 401
    assert first.post("/chats/a/messages", json={"text": "other", "request_id": "a lamp"}).status_code == 409
    assert shop.orders() == []

    send(second, "a", "a lamp")
    first.post(decision, json={"approve": True}).raise_for_status()
    assert answer(shop.view("a")) == "A lamp is on its way to user-1."
    assert shop.view("a", lambda view: view["pending"], login="demo-2")["status"] == "waiting"
    assert [line[:2] for line in shop.orders()] == [["user-1", "lamp"]]


def any_worker_approves_and_stops(shop):
    owner, at_owner = shop.worker()
    other, elsewhere = shop.worker(other_than=owner)
    send(at_owner, "b", "search, and order a piano")  # The search keeps the owner busy.
    approve(shop, elsewhere, "b")
    assert eventually(shop.orders) == [["user-1", "piano", str(owner)]]
    run = shop.view("b", lambda view: view["run"])["run"]["id"]
    assert elsewhere.post("/chats/b/stop", json={"run": run}).json() == {"verdict": "aborted"}
    assert elsewhere.get("/me").json()["worker"] == other
    view = shop.view("b", lambda view: True)
    assert (view["status"], view["run"]["status"], view["tools"]) == ("idle", "aborted", [])


def a_kill_repeats_nothing(shop):
    client = shop.client()
    send(client, "c", "a piano")
    approve(shop, client, "c")
    [[_, _, pid]] = eventually(shop.orders)
    os.kill(int(pid), signal.SIGKILL)
    # Only read the file, so that it is the other workers that take the run up, unasked.
    with (
        open_runtime(shop.folder / "shop.db") as runtime,
        runtime.session("user-1/c").events(after=0) as events,
    ):
        assert any(event.type == "run_resume" and event.after == "crash" for event in events)
    view = shop.view("c")
    assert view["run"]["status"] == "completed"
    assert answer(view).startswith("Interrupted, outcome unknown")
    assert shop.orders() == [["user-1", "piano", pid]]


def the_page_works(shop):
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS) as browser,
    ):
        context = browser.new_context(viewport={"width": 800, "height": 620})
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(shop.url)

        def say(text):
            page.get_by_label("Message").fill(text)
            page.get_by_role("button", name="Send").click()

        def see(selector, text):
            expect(page.locator(selector)).to_contain_text(text, timeout=60_000)

        say(MARKUP)
        see("#transcript", f"You said: {MARKUP}")
        assert page.locator("#transcript img, #transcript b").count() == 0
        say("order a lamp")
        page.get_by_role("button", name="Approve").click()
        see("#transcript", "A lamp is on its way to user-1.")
        expect(page.locator("#status")).to_have_text("completed", timeout=60_000)
        assert page.get_by_text("A lamp is on its way").count() == 1
        say("search, and order a piano")
        see("#transcript", "search: running")
        see("#pending", "piano")
        if folder := os.environ.get("LANEWORK_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / "shop.png")
        page.get_by_role("button", name="Stop").click()
        see("#status", "aborted")
        page.get_by_label("Signed in as").select_option("user-2")
        expect(page.locator("#transcript")).to_be_empty(timeout=60_000)
        page.reload()
        expect(page.get_by_label("Signed in as")).to_have_value("demo-2")
        say("I am the second.")
        see("#transcript", "You said: I am the second.")
        assert "lamp" not in page.locator("#transcript").inner_text()

        # A second tab is the same user, and the first follows when it signs in as another.
        other = context.new_page()
        other.goto(shop.url)
        expect(other.locator("#transcript")).to_contain_text("I am the second.", timeout=60_000)
        other.get_by_label("Signed in as").select_option("user-1")
        see("#transcript", "A lamp is on its way to user-1.")
        expect(page.get_by_label("Signed in as")).to_have_value("demo-1")

        page.route("**/messages", lambda route: route.continue_(post_data={"text": "", "request_id": "x"}))
        say("Lost on the way.")
        expect(page.locator("#error")).to_have_text("String should have at least 1 character")
        assert problems == []
