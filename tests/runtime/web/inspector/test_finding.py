"""Finding one's place in a long conversation."""

import json

from playwright.sync_api import expect

from lanework.runtime.transfer import import_pi
from tests.runtime.transfer import pi_files
from tests.runtime.web.inspector.desk import button, charged_twice, click, keep_picture, lane_in, say, visit


def import_long_lane(runtime, folder, entries):
    lines, parent = [pi_files.HEADER], None
    for number in range(entries):
        if number % 2:
            text = pi_files.text(f"Reply **{number}**." + "\n\nAnd more." * (number % 7))
            lines.append(pi_files.reply(str(number), parent, text))
        else:
            lines.append(pi_files.user(str(number), parent, f"Question q{number}x."))
        parent = str(number)
    (folder / "long.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    runtime.call(import_pi, runtime, folder / "long.jsonl", session="long")


def test_a_long_lane_is_shown_a_stretch_at_a_time(page, runtime, tmp_path):
    import_long_lane(runtime, tmp_path, 600)
    visit(page, "session=long")
    articles = page.locator("#transcript article")
    expect(articles.last).to_contain_text("Reply 599.")
    expect(articles.last).to_be_in_viewport()
    expect(page.locator("#tree li")).to_have_count(10)

    button(page, "Show earlier").scroll_into_view_if_needed()
    reading = articles.filter(has_text="q500x")
    place = reading.bounding_box()["y"]
    click(page, "Show earlier")
    expect(articles).to_have_count(200)
    assert abs(reading.bounding_box()["y"] - place) < 2
    lane_in(runtime, "long").append_message("Meanwhile.")
    expect(articles).to_have_count(201)
    assert abs(reading.bounding_box()["y"] - place) < 2

    page.get_by_label("Search").fill("q300x")
    page.locator(".hit").click()
    found = page.locator("#transcript .found")
    for _ in ("the click", "the link, opened anew"):
        expect(found).to_contain_text("Question q300x.")
        expect(found).to_be_in_viewport()
        expect(page.locator("#tree [aria-current]")).to_have_text("Question q300x.")
        assert articles.count() == 101
        keep_picture(page, "found")
        page.reload()
    for count in (201, 351):
        click(page, "Show later")
        expect(articles).to_have_count(count)
    expect(button(page, "Show later")).to_be_hidden()
    assert articles.evaluate_all("(all) => new Set(all.map((each) => each.dataset.entry)).size") == 351

    page.locator("#tree .node").first.click()
    expect(found).to_contain_text("Question q0x.")
    say(page, "Hello.")
    expect(articles.last).to_contain_text("Noted: Hello.")
    expect(articles.last).to_be_in_viewport()


def test_an_entry_is_found_on_another_lane_on_a_branch_that_was_left_and_in_a_card(page, runtime):
    charged_twice(runtime)
    visit(page, "session=ticket-42")
    found = page.locator("#transcript .found")
    page.locator("#tree").get_by_text("Could I have store credit?").click()
    expect(found).to_contain_text("Could I have store credit?")
    expect(page.get_by_label("Lane")).to_have_value("store-credit")
    page.locator("#tree [data-kind=tool_result] a").click()
    expect(found.and_(page.locator(".card"))).to_contain_text("Desk lamp")
    expect(page.get_by_label("Lane")).to_have_value("main")

    runtime.session("ticket-42").lane("store-credit").navigate(None)
    expect(page.locator("#tree .tip")).to_have_text(["main"])
    page.locator("#tree").get_by_text("Could I have store credit?").click()
    expect(found).to_contain_text("Could I have store credit?")
    expect(page.locator("#branch-end")).to_be_visible()
    click(page, "Go to the latest")
    expect(page.locator("#transcript")).to_contain_text("I will refund one.")
    expect(page.locator("#transcript")).not_to_contain_text("store credit")
