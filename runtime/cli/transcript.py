"""Entries and frames as lines for a person. Both come as the library's plain JSON."""

import json
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rich.cells import cell_len, chop_cells

from lanework.lanes import Event, events, fold_frame
from lanework.runtime._support.documents import ENGINE_PREFIX
from lanework.runtime.cli.output import Line, Painted
from lanework.runtime.cli.text import counted, one_line

Json = dict[str, Any]
# Gives the lines that go under a call, by its id.
_Below = Callable[[str], Iterator[Line]]

_RESULT_LINES = 4
_PREVIEW = 160
_QUEUE_LINES = 5
_INNER_CALLS = 20
# Any other omission is a sampling option, which goes by its own name.
_OMISSIONS = {
    "images": "some images",
    "files": "some files (it gets their text)",
    "reasoning": "earlier reasoning",
    "roles": "two messages of one role in a row",
    "schema": "the tools' schemas",
    "thinking": "the thinking level",
    "provider_tools": "the provider's tools",
    "output_schema": "an enforced output schema",
    "late_tools": "the form of loaded tools that keeps the cache",
}


def call_text(name: str, args: Json) -> str:
    shown = [
        f"{key if key.isidentifier() else json.dumps(key)}={json.dumps(value, ensure_ascii=False)}"
        for key, value in args.items()
    ]
    return f"{name}({', '.join(shown)})"


def entry_lines(entry: Json, *, full: bool = False, below: _Below | None = None) -> list[Line]:
    """Without `full`, thinking is left out, and arguments, results and summaries are cut short."""
    if entry.get("source") == "undo":
        return [Line(_content_text(entry["message"]), "notice")]
    if entry.get("source") == "schedule":
        prompt = _indented(_content_text(entry["message"]), full)
        return [Line("[From a schedule]", "notice"), Line(prompt, "faint")]
    if entry.get("source"):
        # No person wrote it. The rest is indented, so that a command's output cannot pass for a line of ours.
        heading, _, rest = _content_text(entry["message"]).partition("\n")
        return [Line(heading, "notice"), *([Line(_indented(rest, full), "faint")] if rest.strip() else [])]
    if entry["type"] == "message":
        return list(_message_lines(entry["message"], full, below))
    if entry["type"] == "custom":
        if entry["kind"].startswith(ENGINE_PREFIX) and not full:
            return []
        data = f"[{entry['kind']}] {json.dumps(entry['data'], ensure_ascii=False)}"
        return [Line(data if full else one_line(data, _PREVIEW), "faint")]
    title = "The conversation so far" if entry["type"] == "compaction" else "A branch that was left"
    return [Line(f"[{title} was summarised]", "notice"), Line(_indented(entry["summary"], full), "faint")]


def handoff_lines(speaker: str | None, entry: Json) -> list[Line]:
    """`speaker` is the agent that gave the branch's last reply before `entry`."""
    agent = entry.get("agent")
    if not agent or speaker in (None, agent):
        return []
    return [Line(one_line(f"[{agent} takes over from {speaker}]"), "notice")]


def call_line(name: str, args: Json, full: bool) -> Line:
    text = f"* {call_text(name, args)}"
    return Line(text if full else one_line(text, _PREVIEW), "tool")


def result_line(result: Json, full: bool) -> Line:
    label = f"{result['name']} failed" if result["is_error"] else result["name"]
    return Line(
        _indented(f"{label}: {_content_text(result)}", full), "error" if result["is_error"] else "faint"
    )


def _message_lines(message: Json, full: bool, below: _Below | None = None) -> Iterator[Line]:
    if message["role"] == "user":
        yield Line("> " + _content_text(message).replace("\n", "\n> "), "strong")
    elif message["role"] == "tool_result":
        yield result_line(message, full)
    else:
        for block in message["content"]:
            if block["type"] == "tool_call":
                yield call_line(block["name"], block["args"], full)
                yield from below(block["id"]) if below else ()
            elif block["type"] == "provider_tool_call":
                text = f"* {call_text(block['name'], block['args'])} [run by the provider]"
                yield Line(text if full else one_line(text, _PREVIEW), "tool")
                if block["result"].strip():
                    yield Line(_indented(block["result"], full), "faint")
            elif block["text"].strip() and (full or block["type"] == "text"):
                yield Line(block["text"].strip("\n"), "plain" if block["type"] == "text" else "faint")
        yield from source_lines([message])
        if message["stop"] in ("aborted", "error", "length"):
            yield Line(f"[This reply was cut short: {message['stop']}]", "notice")


def source_lines(replies: list[Json]) -> list[Line]:
    cited = [each for reply in replies for block in reply["content"] for each in block.get("citations", ())]
    sources = dict.fromkeys([one_line(f"{each['title']} {each['url']}") for each in cited])
    lines = [Line(f"  {number}. {source}", "faint") for number, source in enumerate(sources, 1)]
    return [Line("Sources:", "faint"), *lines] if lines else []


def _content_text(message: Json) -> str:
    return "\n".join(map(_block_text, message["content"]))


def _block_text(block: Json) -> str:
    if block["type"] == "text":
        return str(block["text"])
    if block.get("name"):
        return one_line(f"[{block['name']}, {block['media_type']}]")
    return f"[{block['media_type']}]"


def _indented(text: str, full: bool) -> str:
    lines = text.rstrip().split("\n")
    if not full:
        hidden = len(lines) - _RESULT_LINES
        lines = [line if len(line) <= _PREVIEW else line[:_PREVIEW] + "…" for line in lines[:_RESULT_LINES]]
        lines += [f"… {counted(hidden, 'more line')}"] if hidden > 0 else []
    return "  " + "\n  ".join(lines)


def entry_summary(entry: Json) -> str:
    """Who said what, in one short line."""
    if entry["type"] != "message":
        return one_line(f"{entry['type']}: {entry.get('kind') or entry['summary']}", 80)
    message = entry["message"]
    if message["role"] != "assistant":
        speaker = entry.get("source") or message.get("name", "user")
        return one_line(f"{speaker}: {_content_text(message)[:1000]}", 80)
    # The faint lines are sources and the results of a provider's tools, which would crowd out the answer.
    said = [line.text[:1000] for line in _message_lines(message, False) if line.style != "faint"]
    return one_line("assistant: " + " ".join(said), 80)


def ending_line(run: Json) -> Line | None:
    """How a frame's run ended, unless it went well or goes on."""
    if run["status"] == "failed":
        return Line(one_line(f"The run failed ({run['reason']}): {run['error']}"), "error")
    return Line(f"The run was aborted ({run['reason']}).", "notice") if run["status"] == "aborted" else None


def healing_line(event: events.RequestHealed) -> Line:
    left_out = ", ".join(map(_omission_in_words, event.left_out))
    cause = one_line(event.failure.message, _PREVIEW)
    return Line(
        one_line(f"[{event.model} refused the request, so it goes without {left_out}: {cause}]"), "notice"
    )


def _omission_in_words(omission: str) -> str:
    what, _, tool = omission.partition(":")
    return f"the schema of the tool {tool}" if tool else _OMISSIONS.get(what, what)


def retry_line(event: Event) -> Line | None:
    if isinstance(event, events.RequestHealed):
        return healing_line(event)
    if isinstance(event, events.ModelFallback):
        cause = f"({event.failure.kind}): {one_line(event.failure.message, _PREVIEW)}"
        return Line(one_line(f"[{event.model} takes over from {event.failed} {cause}]"), "notice")
    if not isinstance(event, events.RetryStart):
        return None
    cause = one_line(event.failure.message, _PREVIEW)
    return Line(f"[Trying again in {event.delay:.1f} s ({event.failure.kind}): {cause}]", "notice")


def streamed_lines(block: Json) -> Iterator[Line]:
    if block["type"] == "tool_call":
        yield Line(one_line(f"* {block['name']} {block['text'][:_PREVIEW]}"), "tool")
    elif block["text"].strip():
        yield Line(block["text"][-20_000:], "plain" if block["type"] == "text" else "faint")


class InnerCall(NamedTuple):
    args: Json
    result: Json


class Narrator:
    """Folds frames into lines that are final, and lines that are redrawn while the lane works.

    Streamed text stays among the second until it is committed, so that of a failed try just goes away.
    """

    # How many of the last lines of a running call's progress are shown.
    _PROGRESS_LINES = 1

    def __init__(self, *, after: int = 0, echo: bool = True) -> None:
        """`after` is the `seq` of the last entry to leave out. Without `echo`, the first prompt is too."""
        self.view: Json = {}
        # By the id of a model's call, the calls that its tool made. They are shown ahead of its result.
        self.inner_calls: dict[str, list[InnerCall]] = {}
        self._seq = after
        self._echo = echo
        self._speaker: str | None = None

    def fold(self, frame: Json) -> list[Line]:
        """Return the lines that became final."""
        self.view = fold_frame(self.view or None, frame)
        lines = []
        for entry in self.view["entries"]:
            if entry["seq"] > self._seq:
                self._seq = entry["seq"]
                if self._echo or entry.get("source") or entry.get("message", {}).get("role") != "user":
                    lines += handoff_lines(self._speaker, entry)
                    lines += self._inner_lines(entry) + self._entry_lines(entry)
                self._echo = True
            self._speaker = entry.get("agent") or self._speaker
        return lines

    def live(self, width: int, height: int) -> list[Line]:
        """The last rows of what is under way, each at most `width` cells wide."""
        rows: list[Line] = []
        for line in self._under_way(width, height):
            if isinstance(line, Painted) and cell_len(line.text) <= width:
                rows.append(line)
                continue
            for text in line.text.expandtabs().split("\n")[-height:]:
                rows += [Line(row, line.style) for row in chop_cells(text, max(width, 2)) or [""]]
        return rows[-height:]

    def _inner_lines(self, entry: Json) -> list[Line]:
        calls = self.inner_calls.pop(entry.get("message", {}).get("call_id"), [])
        hidden = len(calls) - _INNER_CALLS
        lines = [Line(f"… {counted(hidden, 'earlier call')}", "faint")] if hidden > 0 else []
        for args, result in calls[-_INNER_CALLS:]:
            lines.append(Line(one_line(f"* {call_text(result['name'], args)}", _PREVIEW), "tool"))
            lines += self._entry_lines({"type": "message", "message": result})
        return [Line(textwrap.indent(line.text, "  "), line.style) for line in lines]

    def _entry_lines(self, entry: Json) -> list[Line]:
        return entry_lines(entry)

    def _partial_lines(self, width: int, height: int) -> Iterator[Line]:
        for block in self.view["partial"]:
            yield from streamed_lines(block)

    def _under_way(self, width: int, height: int) -> Iterator[Line]:
        if not self.view:
            return
        yield from self._partial_lines(width, height)
        cards = [card for card in self.view["tools"] if card["status"] != "waiting"]
        status = self.view["status"]
        for card in cards:
            state = "cut off" if (status, card["status"]) == ("interrupted", "running") else card["status"]
            doing = f"… {'undo of ' * bool(card['undoes'])}{card['label']} {state}"
            progress = card["progress"]
            if not isinstance(progress, str):
                progress = "" if progress is None else json.dumps(progress, ensure_ascii=False)
            *earlier, latest = progress.strip().rsplit("\n", self._PROGRESS_LINES)[-self._PROGRESS_LINES :]
            if earlier:
                yield Line(one_line(doing, _PREVIEW), "notice")
                yield Line(_indented("\n".join([*earlier, latest]), False), "faint")
            else:
                yield Line(one_line(f"{doing} {latest}", _PREVIEW), "notice")
        if status not in ("idle", "waiting") and not (
            status == "running" and (cards or self.view["partial"])
        ):
            yield Line(f"… {status}", "faint")
        for item in self.view["queue"][:_QUEUE_LINES]:
            yield Line(one_line(f"[{item['status']}] {item['text']}", _PREVIEW), "faint")
