"""What the page shows of a conversation."""

import json
import re

from playwright.sync_api import expect

from lanework.providers import AssistantMessage, File
from lanework.runtime.transfer import import_pi
from tests.runtime.transfer import pi_files
from tests.runtime.web.inspector.desk import (
    MARKUP,
    button,
    charged_twice,
    click,
    keep_picture,
    lane_in,
    say,
    visit,
)
from tests.runtime.web.serving import TOKEN
from tests.support.content import NOTES, PDF, PDF_BYTES, SEARCH

MARKDOWN = f"""# Returns
You have **30 days**, or *60* with `PLUS`. See [the rules](https://shop.example/rules).

3. Pack it
4. Post it
   - with ~~tape~~ string

| Item | Fee |
|---|--:|
| Lamp | $4 |

```html
<script>alert(1)</script>
```
> {MARKUP}

[https://bank.example](https://elsewhere.example/) [run](javascript:alert(1)) [mail](mailto:a@b.example)
![chart](https://elsewhere.example/chart.png?secret=1)
"""


def test_reading_a_session_and_deciding(page, runtime):
    charged_twice(runtime)
    visit(page)
    page.get_by_role("link", name="Charged twice").click()
    assert TOKEN not in page.url
    expect(page.locator("#status")).to_have_text("waiting")
    expect(page.locator("#transcript .card").first).to_contain_text("Desk lamp")
    expect(page.locator("#queue")).to_contain_text("Please email me the receipt.")
    expect(page.locator("#tree .tip")).to_have_text(["store-credit", "main"])
    expect(page.locator("#tree [data-kind=compaction]")).to_have_count(1)
    expect(page.locator("#turns tbody tr").first).to_contain_text("43,0102,70051$0.0033")
    expect(page.locator("#transcript footer").last).to_contain_text("3,010 in, 51 out · $0.0033 · ")
    keep_picture(page, "inspector")

    click(page, "Request")
    expect(page.locator("#sheet")).to_contain_text("You are a support clerk.")
    expect(page.locator("#sheet")).to_contain_text("The lamp was delivered and found.")
    expect(page.locator("#sheet")).not_to_contain_text("Where is my lamp?")
    keep_picture(page, "request")
    click(page, "Close")
    click(page, "Approve")
    expect(page.locator("#transcript")).to_contain_text("Noted: Refunded 4200 cents.")
    expect(page.locator("#transcript")).to_contain_text("Noted: Please email me the receipt.")
    expect(page.locator("#turns tbody tr")).to_have_count(7)

    say(page, "I was charged twice for order 1187.")
    page.get_by_label("Reason, if you deny").fill("Already paid back.")
    click(page, "Deny")
    expect(page.locator("#transcript .card").last).to_contain_text("Already paid back.")

    page.locator("#tree .tip").first.click()
    expect(page.locator("#transcript")).to_contain_text("Store credit arrives at once.")
    expect(page.locator("#transcript")).not_to_contain_text("charged twice")

    click(page, "Request")
    expect(page.locator("#sheet")).to_contain_text("System prompt")
    page.go_back()
    expect(page.locator("#sheet")).to_be_hidden()


def test_streaming_steering_aborting_and_text_that_looks_like_markup(page):
    page.emulate_media(color_scheme="dark")
    visit(page)
    click(page, "New")
    say(page, "Take your time.")
    expect(page.locator("#partial")).to_have_text("Working on it")
    say(page, MARKUP)
    expect(page.locator("#queue")).to_contain_text(f"steer{MARKUP}")
    page.reload()
    expect(page.locator("#partial")).to_have_text("Working on it")
    click(page, "Abort")
    expect(page.locator("#outcome")).to_contain_text("Aborted (inspector).")
    click(page, "Resume queue")
    page.get_by_label(MARKUP).check()
    keep_picture(page, "question")
    assert page.locator("main img, main b").count() == 0
    click(page, "Answer")
    expect(page.locator("#transcript")).to_contain_text(f"Noted: {MARKUP}")
    say(page, "fail")
    expect(page.locator("#outcome")).to_contain_text(f"Failed (quota): {MARKUP}")
    page.get_by_label("Search").fill("onerror")
    page.locator(".hit").first.click()
    expect(page.locator("#transcript .found")).to_contain_text(MARKUP)
    assert page.locator("img:not(nav > header img), b").count() == 0


def test_markdown_is_shown_and_loads_and_runs_nothing(page, runtime):
    lane = lane_in(runtime)
    lane.append_message("**As I typed it**")
    lane.append_message(AssistantMessage(MARKDOWN))
    lane.append_message(AssistantMessage(f"[a]: https://shop.example/{'x' * 500}\n\n" + "[a] " * 500))
    lane.append_message(AssistantMessage(">" * 500 + " The bottom."))
    visit(page, "session=s")
    shown = page.locator("#transcript .markdown")
    expect(shown.locator("h4")).to_have_text("Returns")
    assert shown.locator("strong, em, s").all_inner_texts() == ["30 days", "60", "tape"]
    assert shown.locator("ol").get_attribute("start") == "3"
    expect(shown.locator("td").last).to_have_css("text-align", "right")
    expect(shown.locator("pre")).to_have_text("<script>alert(1)</script>")
    expect(shown.locator("blockquote")).to_have_text(MARKUP)
    expect(shown).to_contain_text("https://bank.example (elsewhere.example)")
    assert [link.get_attribute("href") for link in shown.locator("a").all()] == [
        "https://shop.example/rules",
        "https://elsewhere.example/",
        "https://elsewhere.example/chart.png?secret=1",
    ]
    assert shown.locator("img, script, b").count() == 0
    expect(page.locator("article.user")).to_contain_text("**As I typed it**")
    expect(shown).to_have_count(1)
    expect(page.locator("article").last).to_contain_text("> The bottom.")
    keep_picture(page, "markdown")


def test_files_are_named_and_their_bytes_come_only_when_asked_for(page, runtime):
    lane, answers = lane_in(runtime), []
    lane.append_message(["Keep this.", File.from_bytes(PDF_BYTES, name="old.pdf")])
    for number in range(100):
        lane.append_custom("note", number)
    lane.prompt("Hello.")
    page.route(
        "**/rpc", lambda route: (answers.append(reply := route.fetch()), route.fulfill(response=reply))
    )
    visit(page, "session=s")
    expect(page.locator("#turns tbody tr")).to_have_count(1)
    lane.prompt(["How long do I have?", PDF, NOTES])
    click(page, "Show earlier")
    transcript = page.locator("#transcript")
    expect(transcript.locator(".file strong")).to_have_text(["old.pdf", PDF.name, NOTES.name])
    expect(transcript.locator(".card")).to_contain_text(SEARCH.result)
    expect(transcript.locator(".sources li")).to_contain_text(["Refunds", "javascript:alert(1)", "[odd](x)"])
    links = [link.get_attribute("href") for link in transcript.locator(".sources a").all()]
    assert links == ["https://shop.example/refunds?a=1&b=2", "https://shop.example/a%20b%3E%22%3Cc"]
    expect(transcript.locator("img, b, i")).to_have_count(0)
    expect(page.locator("#tree")).to_contain_text("How long do I have?")
    expect(page.locator("#turns tbody tr")).to_have_count(2)
    keep_picture(page, "sources")
    click(page, "Request")
    expect(page.locator("#sheet")).to_contain_text("How long do I have?")
    click(page, "Close")
    assert not [answer for answer in answers if PDF.data in answer.text()]

    with page.expect_download() as download:
        button(page, "Download").first.click()
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == ("old.pdf", PDF_BYTES)


def test_an_imported_session_claims_no_prompt_and_keeps_its_settings_out_of_the_way(page, runtime, tmp_path):
    lines = [pi_files.HEADER, pi_files.user("0", None, "Plan a trip.")]
    for number in range(1, 9):
        lines.append(
            pi_files.line("thinking_level_change", str(number), str(number - 1), thinkingLevel="low")
        )
    lines.append(pi_files.reply("plan", "8", pi_files.text("Where to?")))
    (tmp_path / "trip.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    runtime.call(import_pi, runtime, tmp_path / "trip.jsonl", session="trip")
    visit(page, "session=trip")
    expect(page.locator("#tree .node")).to_have_text(["Plan a trip.", "Where to?"])
    expect(page.locator("#transcript > .marker > summary")).to_have_text(["8 changes"])
    click(page, "Request")
    expect(page.locator("#sheet")).to_contain_text("were not recorded")
    expect(page.locator("#sheet")).not_to_contain_text("(none)")


def test_a_running_call_stays_open_and_a_retry_says_why_and_when(page, runtime):
    lane_in(runtime).submit("Count.")
    visit(page, "session=s")
    card = page.locator("#transcript .card")
    card.locator("summary").click()
    seen = card.locator(".output").inner_text()
    expect(card.locator(".output")).not_to_have_text(seen)
    expect(card.locator("details")).to_have_attribute("open", "")
    expect(card.locator("summary")).to_be_focused()
    click(page, "Abort")
    expect(card.locator(".badge")).to_have_text("error")
    expect(card.locator("details")).to_have_attribute("open", "")

    say(page, "Be busy.")
    expect(page.locator("#status")).to_have_text("retrying")
    cause = r"Try 1 failed \(overloaded\): Too many requests\..* next is at .*\d:\d\d:\d\d"
    expect(page.locator("#outcome")).to_have_text(re.compile(cause))


def test_badges_keep_up_during_a_search(page, runtime):
    lane = lane_in(runtime, "lamp-1")
    lane.prompt("Where is my lamp?")
    visit(page)
    page.get_by_label("Search").fill("lamp")
    expect(page.locator(".hit")).to_have_count(1)
    lane.submit("Take your time.")
    expect(page.locator("#sessions .badge")).to_have_text("running")
