"""What the runtime does beside the conversation: summaries, sub-agents, undos and waits for no person."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from lanework.lanes import CompactionPolicy
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, Quota, ToolContext, tool
from tests.runtime.web.inspector.desk import AGENT, EFFECTS, click, keep_picture, lane_in, visit


def test_background_summaries_are_counted_and_are_no_branches(page, runtime):
    model = ScriptedModel(lambda request: "word " * 100, summary="All that was said.", context_window=4000)
    runtime.set_agent(Agent(model=model, compaction=CompactionPolicy(background_at=0.5, keep_tokens=300)))
    session = runtime.session("s")
    # Its name comes after those of the summaries' lanes.
    lane = session.lane("talk")
    for number in range(15):
        lane.prompt(f"Question {number}.")
        lane.wait()
    [aside] = [each for each in session.lanes() if each.parent]
    visit(page, "session=s")
    expect(page.locator("#lanes option")).to_have_text(["talk"])
    expect(page.locator("#tree .tip")).to_have_text(["talk"])
    expect(page.locator("#tree [data-kind=compaction]")).to_have_count(1)
    expect(page.locator("#turns").get_by_text("summary")).to_have_count(1)
    keep_picture(page, "summaries")

    visit(page, f"session=s&entry={aside.tip}")
    expect(page.locator(".found")).to_contain_text("All that was said.")
    expect(page.locator("#tree .tip")).to_have_text(["talk", aside.name])


def test_a_sub_agents_request_says_whose_it_is(page, runtime):
    clerk = AGENT.replace(name="clerk").as_tool("Deals with refunds.")
    script = [ToolCall("clerk", {"prompt": "Refund it."}), "It is done."]
    runtime.set_agent(Agent(model=ScriptedModel(script), tools=[clerk]))
    runtime.session("s").lane("talk").prompt("Ask the clerk.")
    visit(page, "session=s")
    expect(page.get_by_label("Lane")).to_have_value("talk")
    expect(page.locator("#pending")).to_contain_text("From the sub-agent on clerk/")
    expect(page.locator("#tree li", has_text="Ask the clerk.")).to_have_css("--depth", "0")
    expect(page.locator("#tree li", has_text="Refund it.")).to_have_css("--depth", "1")
    keep_picture(page, "sub-agent")
    click(page, "Approve")
    expect(page.locator("#transcript")).to_contain_text("It is done.")
    assert EFFECTS == [("refund", 1, 100)]


def test_a_lane_that_ends_with_a_change_is_marked_on_its_last_message(page, runtime):
    lane = lane_in(runtime)
    lane.prompt("Add a lamp.")
    [change] = [entry for entry in lane.entries() if entry.type == "custom"]
    lane.navigate(change.id)
    visit(page, "session=s")
    expect(page.locator("#tree .tip")).to_have_text("main")
    expect(page.locator("#tree")).not_to_contain_text("lanework.")


def test_an_undo_does_not_read_as_a_second_call(page, runtime):
    async def take_back(context: ToolContext):
        await context.ask("Take it back?", options=["Yes"])

    @tool(undo=take_back)
    async def pay() -> str:
        return "Paid."

    runtime.set_agent(Agent(model=ScriptedModel([ToolCall("pay"), "Done."]), tools=[pay]))
    lane = lane_in(runtime)
    run = lane.prompt("Pay.").run_id
    visit(page, "session=s")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lane.undo, run)
        try:
            expect(page.locator("#tasks strong")).to_have_text("Undo of pay")
            page.get_by_label("Yes", exact=True).check()
            click(page, "Answer")
            expect(page.locator("article.automatic h3")).to_have_text("From an undo")
        finally:
            lane.abort()


@pytest.mark.parametrize("quotas", [[Quota("at once", per=None, concurrent=1)]])
def test_a_lane_says_what_it_waits_for_if_that_is_no_person(page, runtime):
    lane_in(runtime, "sleeper").prompt("Remind me.")
    visit(page, "session=sleeper")
    expect(page.locator("#status")).to_have_text("timer")

    lane_in(runtime, "first").submit("Count.")
    lane_in(runtime, "second").submit("Hello.")
    visit(page, "session=second")
    expect(page.locator("#status")).to_have_text("in line")
    expect(page.locator("#outcome")).to_contain_text("waits for its turn")
    lane_in(runtime, "first").abort()
    expect(page.locator("#transcript")).to_contain_text("Noted: Hello.")
