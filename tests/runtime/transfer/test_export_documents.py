import base64
import hashlib
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from lanework.runtime import open_runtime
from lanework.runtime.transfer import export_session
from tests.runtime.transfer.pi_files import (
    HEADER,
    PNG,
    TRIP,
    call,
    imported,
    line,
    reply,
    result,
    text,
    user,
)

MARKUP = '`` </title></pre>"><script>x()</script>\r```\n````\n# Big ![p](//x.invalid/p) &lt; \x1b[2J `'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


async def document(folder, lines, format, id="trip"):
    async with open_runtime(":memory:") as runtime:
        _, session = await imported(runtime, folder, lines, id)
        return await export_session(session, format=format)


async def page(folder, lines, format, id="trip"):
    source = await document(folder, lines, format, id)
    return Page(source if format == "html" else MarkdownIt().render(source))


def everywhere(words):
    images = [{"type": "image", "data": f"{words}!", "mimeType": "image/png"}]
    images.append({"type": "image", "data": PNG, "mimeType": words})
    thinking = {"type": "thinking", "thinking": words}
    return [
        HEADER,
        user("a", None, [text(words), *images]),
        reply("b", "a", thinking, text(words), call("1", words, **{words: words}), model=words),
        result("c", "b", "1", words),
        result("d", "c", "unasked", words),
        reply("e", "d", call("2", "cut") | {"partialJson": words}, stop="error", errorMessage=words),
        line("compaction", "f", "e", summary=words, firstKeptEntryId="f", details={"readFiles": [words]}),
        line("custom", "g", "f", customType=words, data=words),
        line("label", "h", "g", targetId="a", label=words),
        line("session_info", "i", "h", name=words),
    ]


@pytest.mark.parametrize("format", ["markdown", "html"])
async def test_a_document_tells_the_whole_branch_in_order(tmp_path, format):
    shown = " ".join((await page(tmp_path, TRIP, format)).texts)
    story = [
        "Spring trip",
        "675 tokens, $1.25",
        "2025-03-01 10:00:00 UTC",
        "Plan a trip.",
        "start",
        "Where to?",
    ]
    story += [
        "Zürich\nor 東京 🚆",
        "Look it up.",
        "weather",
        '"city": "Zürich"',
        "Rain.",
        "fares",
        "no result",
    ]
    story += ["Oslo was too cold.", "A trip.", "plan.md", "budget", "ls tickets", "Aborted", "Overloaded"]
    position = 0
    for words in story:
        position = shown.index(words, position)
    assert "Oslo is cold." not in shown and "SIGNED-FOR-PI" not in shown and "cat pin" not in shown


@pytest.mark.parametrize("format", ["markdown", "html"])
async def test_markup_in_any_field_adds_no_element_and_stays_readable(tmp_path, format):
    plain = await page(tmp_path, everywhere("plain"), format)
    marked = await page(tmp_path, everywhere(MARKUP), format, MARKUP)
    assert marked.elements == plain.elements
    visible = MARKUP.replace("\r", "␍").replace("\x1b", "␛")
    assert sum(visible in each for each in marked.texts) >= 9
    assert not any("\x1b" in each for each in marked.texts)


async def test_the_page_is_self_contained_and_folds_its_tool_calls(tmp_path):
    source = await document(tmp_path, TRIP, "html")
    elements = Page(source).elements
    style = source.partition("<style>")[2].partition("</style>")[0]
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    (policy,) = [attributes["content"] for _, attributes in elements if "http-equiv" in attributes]
    assert policy.startswith(f"default-src 'none'; img-src data:; style-src 'sha256-{digest}';")
    links = [value for _, each in elements for name, value in each.items() if name in ("src", "href")]
    assert links == [f"data:image/png;base64,{PNG}"]
    assert "<script" not in source and "url(" not in style
    (fold,) = [part.partition("</details>")[0] for part in source.split("<details>") if ">weather<" in part]
    assert "Rain." in fold
