"""The views that span sessions."""

import threading
import time

import anyio
import pytest
from playwright.sync_api import expect

from lanework.providers import ScriptedModel, ToolCall, Usage
from lanework.runtime import Agent, Quota, RunFailed, tool
from lanework.runtime.toolkit import file_tools
from tests.runtime.web.inspector.desk import (
    EFFECTS,
    MARKUP,
    PHONE,
    button,
    click,
    keep_picture,
    lane_in,
    refund,
    say,
    visit,
)
from tests.strict_server import Call, Hold, StrictServer, Think


def test_the_inbox_deals_with_each_kind_on_the_spot(page, runtime):
    texts = ["Refund the long one.", "Ask me.", "Where am I?", "Remind me.", "Hello."]
    for number, text in enumerate(texts):
        lane_in(runtime, f"ticket-{number}", tenant="acme" if number % 2 else "globex").prompt(text)
    with pytest.raises(RunFailed):
        lane_in(runtime, "broken", tenant="acme").prompt("fail")
    visit(page)
    errands = page.locator(".errand")
    expect(errands.locator("h3")).to_contain_text(["approval", "question", "client", "Failed (quota)"])
    expect(page.get_by_role("link", name="Inbox")).to_have_text("Inbox2")
    expect(page.locator("#sessions .badge")).to_have_text(["timer", "client", "needs you", "needs you"])
    keep_picture(page, "inbox")

    page.get_by_label("Status").select_option("Waits for a timer")
    expect(page.locator("#sessions strong")).to_have_text(["ticket-3"])
    page.get_by_label("Status").select_option("Needs a person")
    button(page, "tenant=globex").first.click()
    expect(page.locator("#sessions strong")).to_have_text(["ticket-0"])
    expect(errands.locator("strong")).to_have_text(["ticket-0", "ticket-2"])
    page.get_by_title("Remove this filter").click()
    expect(errands).to_have_count(4)

    page.set_viewport_size(PHONE)
    page.get_by_role("link", name="Inbox").click()
    click(page, "Edit")
    for cents, words in [("a lot", "cents must be JSON"), ('"a lot"', "integer")]:
        page.get_by_label("cents").fill(cents)
        click(page, "Approve as edited")
        expect(errands.first.get_by_role("alert")).to_contain_text(words)
    keep_picture(page, "phone-inbox")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.get_by_label("cents").fill("60")
    click(page, "Approve as edited")
    page.get_by_label("The result").fill("In Oslo.")
    click(page, "Give result")
    page.get_by_label("By card").check()
    click(page, "Answer")
    expect(errands).to_have_count(1)
    click(page, "Try again")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    assert len(runtime.runs(session="broken")) == 2
    for session, answer in [("ticket-1", "By card"), ("ticket-2", "In Oslo."), ("ticket-0", "Refunded 60")]:
        lane = lane_in(runtime, session)
        lane.wait()
        assert answer in lane.entries()[-1].message.text
    assert EFFECTS == [("refund", 2**53 + 1, 60)]


def test_a_person_settles_calls_whose_outcome_is_unknown(page, runtime):
    @tool(timeout=0.2, recover="ask")
    async def pay(cents: int) -> str:
        EFFECTS.append(cents)
        if EFFECTS.count(cents) == 1:
            await anyio.sleep_forever()
        return "Paid now."

    script = [[ToolCall("pay", {"cents": cents}) for cents in (1, 2, 3)], "Done."]
    runtime.set_agent(Agent(model=ScriptedModel(script), tools=[pay]))
    lane = lane_in(runtime)
    lane.prompt("Pay.")
    visit(page)
    cards = [page.locator(".pending", has=page.locator(f"pre:text-is('{cents}')")) for cents in (1, 2, 3)]
    cards[0].get_by_label("What happened").fill("The bank has it.")
    keep_picture(page, "outcomes")
    for card, verdict in zip(cards, ["It took effect", "It did not: run it", "Cannot tell"], strict=True):
        click(card, verdict)
        expect(card).to_have_count(0)
    lane.wait()
    results = [message.text for message in lane.context_messages() if message.role == "tool_result"]
    assert (results[:2], sorted(EFFECTS)) == (["The bank has it.", "Paid now."], [1, 2, 2, 3])


def test_an_edit_is_shown_as_a_diff_that_follows_the_persons_changes(page, runtime, tmp_path):
    (tmp_path / "prices.py").write_text("LAMP = 42\nDESK = 120\n")
    edit = ToolCall("edit", {"path": "prices.py", "old_text": "LAMP = 42", "new_text": "LAMP = 4"})
    runtime.set_agent(Agent(model=ScriptedModel([[edit], "Done."]), tools=file_tools(tmp_path)))
    lane_in(runtime).prompt("Lower the price.")
    visit(page, "session=s")
    expect(page.locator("#pending :is(del, ins)")).to_have_text(["-LAMP = 42", "+LAMP = 4"])
    keep_picture(page, "diff")
    click(page, "Edit")
    page.get_by_label("new_text").fill("LAMP = 40")
    expect(page.locator("#pending ins")).to_have_text("+LAMP = 40")
    keep_picture(page, "editing")
    click(page, "Approve as edited")
    expect(page.locator("#transcript ins")).to_have_text("+LAMP = 40")
    assert (tmp_path / "prices.py").read_text() == "LAMP = 40\nDESK = 120\n"


@pytest.mark.parametrize(
    "quotas", [[Quota("monthly", per="tenant", where={"tenant": "acme"}, cost=50, period="month")]]
)
def test_a_quota_is_shown_beside_the_spend(page, runtime):
    lane_in(runtime, tenant="acme").record_usage(Usage(input=1000, cost=12.5))
    visit(page, "view=spend")
    expect(page.locator("#quotas tbody td")).to_have_text(
        ["monthly · acme · tenant=acme · this month", "$12.50 of $50.00"]
    )


def test_spend_by_day_and_tenant(page, runtime, monkeypatch):
    now = time.time()
    for age in (20, 5, 4, 2, 1, 0):
        with monkeypatch.context() as clock:
            clock.setattr(time, "time", lambda age=age: now - age * 86_400)
            for share, tenant in enumerate(["acme", MARKUP, "globex"], 1):
                lane_in(runtime, tenant, tenant=tenant).record_usage(
                    Usage(input=1000, cost=share * (age + 1))
                )
    lane_in(runtime, "local").record_usage(Usage(input=5, cost=None))
    visit(page, "view=spend")
    expect(page.locator(".figures dd")).to_have_text(["≥ $102.00", "15,005", "0"])
    rows = page.locator("#spend table").first.locator("tbody tr")
    expect(rows.locator("td:first-child")).to_have_text(["globex", MARKUP, "acme", "No tenant"])
    expect(rows.locator("td:last-child")).to_have_text(["$51.00", "$34.00", "$17.00", "≥ $0.00"])
    expect(page.locator("#spend table").last.locator("tbody tr")).to_have_count(5)
    keep_picture(page, "spend")
    page.get_by_label("Span").select_option("30 days")
    page.get_by_label("Metadata filter").fill("tenant=acme")
    expect(page.locator(".figures dd").first).to_have_text("$38.00")
    page.set_viewport_size(PHONE)
    keep_picture(page, "phone-spend")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_document_and_a_tasks_outcome_are_shown_for_what_they_are(page, runtime):
    lane = lane_in(runtime, tenant="acme")
    lane.prompt("Add a lamp.")
    visit(page, "session=s")
    expect(page.locator("#documents")).to_have_text('Document: cartitems["lamp"]')
    lane.prompt("Add a lamp.")
    expect(page.locator("#documents")).to_contain_text('["lamp","lamp"]')
    expect(page.locator("#metadata")).to_contain_text("acme")
    expect(page.locator("#tree li")).to_have_count(8)
    keep_picture(page, "documents")

    lane.prompt("Pack it.")
    expect(page.locator("article.automatic h3")).to_have_text("From a background task")
    expect(page.locator("#tree [data-kind=custom]")).to_have_count(1)


def test_schedules_are_listed_and_can_be_removed(page, runtime):
    lane = lane_in(runtime)
    lane.schedule("digest", "Sum up yesterday.", cron="0 9 29 2 *", timezone="Europe/Oslo")
    lane_in(runtime, "other").schedule(MARKUP, "Any news?", every=60)
    visit(page, "view=schedules")
    rows = page.locator("#schedules .schedule")
    expect(rows).to_contain_text(["Any news?Every minute · next at", "0 9 29 2 * (Europe/Oslo)"])
    expect(rows.first.locator("strong")).to_have_text(MARKUP)
    keep_picture(page, "schedules")
    rows.last.get_by_role("link").click()
    click(page.locator("aside"), "Remove")
    click(page, "Remove for good")
    expect(page.locator("#lane-schedules")).to_be_hidden()
    assert [each.session for each in runtime.schedules()] == ["other"]


def test_memory_is_shown_with_its_history_and_an_edit_overwrites_nobody(page, runtime):
    memory = runtime.memory("user/7")
    for text in ("Prefers letters.", f"Prefers email. {MARKUP}"):
        memory.write("blocks/profile.md", text)
    for scope in ("user/6", "user/70"):
        runtime.memory(scope).write("orders.md", "A lamp.")
    visit(page, "view=memory")
    page.get_by_label("Find a scope").fill("user/7")
    expect(page.locator("#memory .item")).to_have_text(["user/7", "user/70"])
    page.locator("#memory .item").first.click()
    expect(page.locator("#memory pre")).to_have_text(f"Prefers email. {MARKUP}")
    keep_picture(page, "memory")
    click(page, "History")
    expect(page.locator("#sheet pre").last).to_have_text("Prefers letters.")
    click(page, "Close")

    click(page, "Edit")
    page.locator("#memory textarea").fill("Prefers calls.")
    memory.write("blocks/profile.md", "Has moved.")
    click(page, "Save")
    expect(page.locator("#memory")).to_contain_text("has been changed since revision 2")
    expect(page.locator("#memory textarea")).to_have_value("Prefers calls.")
    click(page, "Cancel")
    expect(page.locator("#memory pre")).to_have_text("Has moved.")
    click(page, "Edit")
    page.locator("#memory textarea").fill("Prefers calls.")
    click(page, "Save")
    expect(page.locator("#memory")).to_contain_text("Revision 4 · inspector")
    assert memory.read("blocks/profile.md") == "Prefers calls."


class TestOnPostgresWithARealAdapter:
    pytestmark = pytest.mark.servers

    @pytest.fixture
    def database(self, postgres_url):
        return postgres_url

    def test_a_streamed_reply_is_approved_from_the_inbox_and_found_again(self, page, runtime):
        go_on = threading.Event()
        first = [Think("Twice?"), "I see **two** charges.\n\nOne mo", Hold(go_on)]
        with StrictServer([[*first, Call("refund", {"order": 1, "cents": 5})], "It is *paid*."]) as server:
            runtime.set_agent(Agent(model=server.model("anthropic"), tools=[refund]))
            visit(page)
            click(page, "New")
            say(page, "I was charged twice.")
            expect(page.locator("#partial strong")).to_have_text("two")
            expect(page.locator("#partial")).to_contain_text("One mo")
            go_on.set()
            page.get_by_role("link", name="Inbox").click()
            click(page.locator("#inbox"), "Approve")
            expect(page.locator("#inbox")).to_have_text("Nothing needs you.")
            runtime.session(runtime.sessions()[0].id).lane().wait()
            page.get_by_label("Search").fill("paid")
            page.locator(".hit").click()
            expect(page.locator(".found em")).to_have_text("paid")
            page.get_by_role("link", name="Spend").click()
            expect(page.locator(".figures dd").last).to_have_text("2")
        assert EFFECTS == [("refund", 1, 5)]
