"""A branch laid out for reading: what the Markdown and the HTML export both show."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from attrs import Factory, define, frozen

from lanework.lanes import BranchSummaryEntry, CompactionEntry, CustomEntry, Entry
from lanework.providers import (
    AssistantMessage,
    File,
    Image,
    ProviderToolCall,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
)
from lanework.runtime import SessionInfo
from lanework.runtime._support.documents import holds_state
from lanework.runtime.transfer.to_pi import is_verbatim, iso_time

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LINE_BREAK = re.compile("\r\n|[\u2028\u2029]")
_ENDINGS = {"aborted": "Aborted", "error": "Failed", "length": "Cut off at the output limit"}
_HINT_LENGTH = 100


@frozen
class Passage:
    """Text from a user, a model or a tool, under a `caption` of ours."""

    text: str
    caption: str = ""
    code: bool = False
    error: bool = False


@frozen
class Source:
    """A page that a reply cites. `link` is its URL in a form that is safe to follow, if it has one."""

    title: str
    url: str
    link: str | None


@frozen
class Sources:
    items: list[Source]


@define
class Aside:
    """What a reader may skip: thinking, a tool call with its result, or the host's data."""

    title: str
    name: str = ""
    hint: str = ""
    status: str = ""
    parts: list[Passage | Image | File] = Factory(list)


Part = Passage | Image | File | Sources | Aside


@define
class Section:
    """One entry. `kind` and `title` are our words; `detail` and `label` are not."""

    kind: str
    title: str
    parts: list[Part]
    detail: str = ""
    label: str = ""
    time: str = ""


@frozen
class Transcript:
    title: str
    session: str
    lane: str
    totals: str
    sections: list[Section]


def printable(text: str) -> str:
    """Show control characters as symbols, so that none acts on a terminal and all can be encoded."""
    return _CONTROL.sub(
        lambda found: chr(0x2400 + ord(found[0])) if found[0] < " " else "\ufffd", _LINE_BREAK.sub("\n", text)
    )


def transcript_of(info: SessionInfo, lane: str, entries: list[Entry], labels: dict[str, str]) -> Transcript:
    sections: list[Section] = []
    open_calls: list[tuple[str, Aside]] = []
    speaker = None
    for entry in entries:
        time = iso_time(entry.time)[:19].replace("T", " ") + " UTC"
        if agent := getattr(entry, "agent", None):
            if speaker not in (None, agent):
                sections.append(Section("custom", "Handoff", [], f"{speaker} to {agent}", time=time))
            speaker = agent
        if (section := _section(entry, open_calls)) is not None:
            section.time = time
            sections.append(section)
        # An entry without a section of its own passes its label to the one before.
        if sections and entry.id in labels:
            sections[-1].label = ", ".join(filter(None, [sections[-1].label, labels[entry.id]]))
    cost = "cost unknown" if info.usage.cost is None else f"${info.usage.cost:,.2f}"
    return Transcript(info.name or info.id, info.id, lane, f"{info.usage.total:,} tokens, {cost}", sections)


def _section(entry: Entry, open_calls: list[tuple[str, Aside]]) -> Section | None:
    if isinstance(entry, CompactionEntry | BranchSummaryEntry):
        title = "Compaction summary" if isinstance(entry, CompactionEntry) else "Summary of another branch"
        files = {"Files read": entry.files_read, "Files changed": entry.files_changed}
        lists = [Passage("\n".join(names), caption, code=True) for caption, names in files.items() if names]
        return Section("summary", title, [Passage(entry.summary), *lists])
    if isinstance(entry, CustomEntry):
        if is_verbatim(entry) or holds_state(entry):
            return None
        data = Aside("Data", parts=[Passage(_json(entry.data), code=True)])
        return Section("custom", "Custom entry", [] if entry.data is None else [data], entry.kind)
    if isinstance(message := entry.message, AssistantMessage):
        open_calls.clear()
        return _reply(message, open_calls)
    if isinstance(message, ToolResultMessage):
        return _result(message, open_calls)
    return Section("user", "User", [*_content(message.content, code=False)])


def _reply(reply: AssistantMessage, open_calls: list[tuple[str, Aside]]) -> Section:
    parts: list[Part] = []
    for block in reply.content:
        if isinstance(block, ToolCall):
            parts.append(aside := _call(block))
            open_calls.append((block.id, aside))
        elif isinstance(block, ProviderToolCall):
            parts.append(_provider_call(block))
        elif block.text.strip():
            text = Passage(block.text)
            parts.append(Aside("Thinking", parts=[text]) if isinstance(block, Thinking) else text)
    if sources := _sources(reply):
        parts.append(Sources(sources))
    if reply.stop in _ENDINGS:
        parts.append(Passage(reply.error or "", _ENDINGS[reply.stop], error=True))
    return Section("assistant", "Assistant", parts, reply.model)


def _call(call: ToolCall) -> Aside:
    if call.malformed is not None:
        arguments = Passage(call.malformed, "Incomplete arguments", code=True)
    else:
        arguments = Passage(_json(call.args), "Arguments", code=True)
    return Aside("Tool call", call.name, _hint(call.args), "no result", [arguments])


def _provider_call(call: ProviderToolCall) -> Aside:
    aside = Aside("Provider tool", call.name, _hint(call.args))
    aside.parts.append(Passage(_json(call.args), "Arguments", code=True))
    if call.result:
        aside.parts.append(Passage(call.result, "Result", code=True))
    return aside


def _hint(args: dict[str, Any]) -> str:
    hint = " ".join(next((value for value in args.values() if isinstance(value, str)), "").split())
    return hint if len(hint) <= _HINT_LENGTH else f"{hint[:_HINT_LENGTH]}…"


def _sources(reply: AssistantMessage) -> list[Source]:
    cited = [each for block in reply.content if isinstance(block, Text) for each in block.citations]
    return list(dict.fromkeys([Source(each.title, each.url, _link(each.url)) for each in cited]))


def _link(url: str) -> str | None:
    """The model chose the URL, so it is followed only over HTTP, and nothing in it may end the link."""
    if not url.lower().startswith(("http://", "https://")):
        return None
    return quote(url, safe="%/:?#[]@!$&'()*+,;=", errors="replace")


def _result(result: ToolResultMessage, open_calls: list[tuple[str, Aside]]) -> Section | None:
    """Put a result with its call. Only one that answers no call needs a section."""
    place = next((n for n, (id, _) in enumerate(open_calls) if id == result.call_id), None)
    aside = Aside("Tool call", result.name) if place is None else open_calls.pop(place)[1]
    aside.status = "failed" if result.is_error else ""
    aside.parts.append(Passage("", "Error" if result.is_error else "Result", error=result.is_error))
    aside.parts += _content(result.content, code=True)
    return Section("custom", "Result without a call", [aside]) if place is None else None


def _content(blocks: Iterable[Text | Image | File], *, code: bool) -> list[Passage | Image | File]:
    return [Passage(block.text, code=code) if isinstance(block, Text) else block for block in blocks]


def _json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, indent=2)
