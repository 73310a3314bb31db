"""Whatever a person does in the page happens once, and to what they meant."""

from playwright.sync_api import expect

from tests.runtime.web.inspector.desk import (
    EFFECTS,
    PHONE,
    button,
    centre,
    charged_twice,
    click,
    keep_picture,
    lane_in,
    method_of,
    say,
    visit,
)
from tests.runtime.web.serving import TOKEN


def lose_answers(page, method, *, times):
    """The server carries out these calls, and the browser never hears of it."""
    lost = []

    def handle(route):
        if method_of(route.request) != method or len(lost) == times:
            return route.fallback()
        lost.append(route.request)
        route.fetch()
        route.abort()

    page.route("**/rpc", handle)
    return lost


def test_a_double_click_acts_once(page, runtime):
    lane = lane_in(runtime)
    lane.prompt("Refund both.")
    for text in ("One.", "Two.", "Three."):
        lane.follow_up(text)
    visit(page, "session=s")
    # The dock grows upwards, so it is the card above that comes down under the pointer.
    for name, left in [("Remove", 2), ("Approve", 1)]:
        page.mouse.move(*centre(button(page, name).last))
        page.mouse.down()
        page.mouse.up()
        expect(button(page, name)).to_have_count(left)
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        expect(button(page, name).last).to_be_enabled()
    page.mouse.dblclick(*centre(button(page, "New")))
    expect(page.locator("#title")).to_contain_text("session_")
    expect(button(page, "New")).to_be_enabled()
    assert EFFECTS == [("refund", 2, 100)]
    assert [item.message.text for item in lane.lifecycle().queued] == ["One.", "Two."]
    assert len(runtime.sessions()) == 2


def test_a_click_does_not_land_on_what_someone_elses_decision_moved_there(page, runtime):
    lane = lane_in(runtime)
    first, second = lane.prompt("Refund both.").pending
    page.clock.install()
    visit(page, "session=s")
    aim = centre(button(page, "Approve").last)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 10)
    lane.deny(second.id)
    expect(button(page, "Approve")).to_have_count(1)
    page.mouse.click(*aim)
    expect(page.locator("#hint")).to_contain_text("nothing was done")
    page.clock.resume()
    assert centre(button(page, "Approve")) == aim
    assert (EFFECTS, [each.id for each in lane.pending()]) == ([], [first.id])
    page.mouse.click(*aim)
    expect(page.locator("#status")).to_have_text("idle")
    assert EFFECTS == [("refund", 1, 100)]


def test_a_lost_answer_repeats_nothing(page, runtime):
    visit(page)
    lose_answers(page, "session.open", times=1)
    click(page, "New")
    lost = lose_answers(page, "lane.submit", times=3)
    say(page, "I was charged twice for order 1187.")
    expect(page.locator("#problem")).to_contain_text("it will not be taken twice")
    page.reload()
    expect(page.locator("#text")).to_have_value("I was charged twice for order 1187.")
    page.locator("#text").press("Enter")
    expect(page.locator("#text")).to_have_value("")
    lost_decisions = lose_answers(page, "lane.approve", times=1)
    click(page, "Approve")
    expect(page.locator("#status")).to_have_text("idle")
    assert (len(lost), len(lost_decisions)) == (3, 1)
    assert EFFECTS == [("order", 1187), ("refund", 1187, 4200)]
    [session] = runtime.sessions()
    assert [line.kind for line in runtime.session(session.id).outline()].count("user") == 1

    # The same words a second time are a new message.
    for count in (1, 2):
        say(page, "Thanks.")
        expect(page.get_by_text("Noted: Thanks.").and_(page.locator("article *"))).to_have_count(count)
        expect(page.locator("#text")).to_have_value("")


def test_a_draft_stays_with_its_lane_and_a_deleted_session_stays_deleted(page, runtime):
    lane_in(runtime, "first").prompt("Hello.")
    runtime.session("second")
    visit(page, "session=first")
    page.locator("#text").fill("For the first.")
    page.get_by_role("link", name="second").click()
    expect(page.locator("#status")).to_have_text("idle")
    expect(page.locator("#text")).to_have_value("")
    assert runtime.session("second").info().lanes == ()
    page.get_by_role("link", name="first").click()
    expect(page.locator("#text")).to_have_value("For the first.")

    def delete_just_ahead(route):
        if method_of(route.request) == "lane.submit":
            runtime.delete_session("first")
        route.fallback()

    page.route("**/rpc", delete_just_ahead)
    page.locator("#text").press("Enter")
    expect(page.locator("#missing")).to_contain_text('There is no session "first"')
    expect(page.locator("#composer")).to_be_hidden()
    page.locator("#problem").click()
    assert [each.id for each in runtime.sessions()] == ["second"]

    for place, words in [
        ("session=nowhere", 'no session "nowhere"'),
        ("session=second&lane=side", 'no lane "side"'),
        ("session=second&entry=1-1", "no such entry"),
    ]:
        visit(page, place)
        expect(page.locator("#missing")).to_contain_text(words)
        expect(page.locator("#status")).to_have_text("not found")


def test_always_allow_is_shown_and_can_be_withdrawn(page, runtime):
    lane_in(runtime).prompt("Refund it.")
    visit(page, "session=s")
    click(page, "Always allow")
    expect(page.locator("#allowed")).to_contain_text("Always allowed: refund")
    expect(page.locator("#status")).to_have_text("idle")
    keep_picture(page, "allowed")
    click(page, "Withdraw")
    expect(page.locator("#allowed")).to_be_empty()
    say(page, "Refund it.")
    expect(page.locator("#pending")).to_contain_text("needs approval")
    assert EFFECTS == [("refund", 1, 100)]


def test_the_answer_that_shows_is_the_one_that_is_sent(page, runtime):
    lane = lane_in(runtime)
    lane.prompt("Ask me.")
    visit(page, "session=s")
    page.get_by_label("By card").check()
    page.get_by_label("Your answer").fill("In cash")
    expect(page.get_by_label("By card")).not_to_be_checked()
    page.get_by_label("Neither").check()
    expect(page.get_by_label("Your answer")).to_have_value("")
    click(page, "Answer")
    expect(page.locator("#transcript")).to_contain_text("Noted: Neither")

    say(page, "Ask me for several.")
    click(page, "Answer")
    expect(page.locator("#pending")).to_contain_text("Tick at least one option")
    assert len(lane.pending()) == 1
    page.get_by_label("By card").check()
    page.get_by_label("Your answer").fill("In cash")
    page.keyboard.press("Enter")
    expect(page.locator("#transcript")).to_contain_text("Noted: ['By card', 'In cash']")


def test_arguments_read_as_they_will_run(page, runtime):
    lane = lane_in(runtime)
    lane.prompt("Write to me.")
    visit(page, "session=s")
    assert page.locator("#pending .lines").inner_text() == "Hello,\nyour lamp \\u{202e}is here."
    lane.abort()
    lane.prompt("Refund the long one.")
    expect(page.locator("#pending")).to_contain_text("9007199254740993")


def test_on_a_phone_an_approval_arrives_in_view_above_a_tall_draft(page, runtime):
    charged_twice(runtime)
    lane = lane_in(runtime, "ticket-42")
    lane.abort()
    page.set_viewport_size(PHONE)
    visit(page)
    expect(page.locator("#sessions .item")).to_have_count(3)
    keep_picture(page, "phone-sessions")
    page.get_by_role("link", name="Charged twice").click()
    page.locator("#text").fill("A long draft.\n" * 40)
    lane.prompt("Write to me.")
    for shown in (button(page, "Approve"), button(page, "Steer"), page.locator("#transcript footer").last):
        expect(shown).to_be_in_viewport(ratio=0.9)
    keep_picture(page, "phone")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    lane.abort()
    expect(page.locator("#transcript .card").last).to_contain_text("Not run")
    expect(page.locator("#transcript footer").last).to_be_in_viewport(ratio=0.9)
    click(page, "Details")
    keep_picture(page, "phone-details")
    page.get_by_role("link", name="Glad to hear it.").click()
    expect(page.locator(".found")).to_be_in_viewport()
    click(page, "Continue")
    expect(page.locator("#outcome")).to_have_text("")
    page.get_by_label("All sessions").click()
    expect(page.locator("#sessions")).to_be_visible()


def test_the_keyboard_alone_finds_a_session_and_decides(page, runtime):
    lane_in(runtime, "lamp").prompt("Refund both.")
    lane_in(runtime, "other")
    visit(page)
    expect(page.locator("#sessions .item")).to_have_count(2)
    page.keyboard.type("/lamp")
    expect(page.locator("#sessions .item")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#pending .pending")).to_have_count(2)
    for key in ("j", "Tab"):
        page.keyboard.press(key)
    page.keyboard.down("Enter")
    expect(page.locator("#pending .pending")).to_have_count(1)
    # The key is still down, and repeats.
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    page.keyboard.type("mNever mind.\n")
    expect(page.locator("#queue")).to_contain_text("Never mind.")
    assert EFFECTS == [("refund", 1, 100)]
    for key in ("Escape", "?"):
        page.keyboard.press(key)
    expect(page.locator("#sheet")).to_contain_text("Write a message")


def test_signing_in_to_a_read_only_server(page, runtime):
    charged_twice(runtime)
    page.goto(f"{page.address}/viewer/#session=ticket-42")
    for wrong, words in [("guess", "not this server's token"), (f"{page.address}/", "holds no token")]:
        page.get_by_label("Token").fill(wrong)
        click(page, "Open")
        expect(page.locator("#sign-in")).to_contain_text(words)
    page.get_by_label("Token").fill(f" {page.address}/#token={TOKEN} ")
    click(page, "Open")
    expect(page.locator("#pending")).to_contain_text("needs approval")
    expect(page.locator("#read-only")).to_be_visible()
    expect(page.locator("#composer")).to_be_hidden()
    expect(page.locator("#pending button, #queue button")).to_have_count(0)
