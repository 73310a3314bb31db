"""A run as the chunks of the AI SDK's UI message stream, in words that its versions 6 and 7 both know.

A page sends again by itself when the tool parts of the last step look answered. Three rules keep that from
happening too early, for ever, or never:

- A call that is not the client's to run is marked `providerExecuted`, and so is every output.
- Each answer that the client sends is acknowledged, which takes its part out of the answered state.
- A call that is behind others is not shown yet, since the page would wait for it to end.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lanework.lanes import MessageEntry, Pending, RunResult
from lanework.providers import Citation, File, Image, LaneworkError, ToolCall, ToolResultMessage, to_json
from lanework.runtime._protocol import messages
from lanework.runtime._protocol.messages import Json
from lanework.runtime.web.chat.ai_sdk_input import Answers, part_id
from lanework.runtime.web.chat.replies import Prose, Reply, opens_turn, reply_id
from lanework.runtime.web.chat.thread import Step

PROTOCOL = "ai-sdk"
QUESTION_TOOL = "lanework_question"


class AiSdkEncoder:
    """Only a stream that a page has reconnected to can hold several messages, and that one `splits`."""

    protocol = PROTOCOL

    def __init__(self, *, resets_steps: bool = False, splits: bool = False) -> None:
        self._resets_steps = resets_steps
        self._splits = splits
        # The id of the message that the next reply begins.
        self._next_message: str | None = None
        self._part_numbers = itertools.count(1)
        self._has_started = False
        self._has_step = False
        # Whether the reply that is being written has its step, and the type and id of its open part.
        self._is_replying = False
        self._open: tuple[str, str] | None = None
        # The last reply's calls that are not shown yet.
        self._unshown: dict[str, ToolCall] = {}
        # The parts that are shown and have no final output, and those of them that the client is working on.
        self._unfinished: set[str] = set()
        self._with_client: set[str] = set()
        # The calls whose output is the client's own, which it keeps unless the call fails after all.
        self._provided: set[str] = set()
        self._sources: set[tuple[str, str]] = set()
        self._agent: str | None = None

    def acknowledge(
        self, answers: Answers, taken: Mapping[str, Step], calls: list[ToolCall]
    ) -> Iterator[Json]:
        """Go on with a message that the client has, up to a reply that made `calls`."""
        # With no id, the client goes on with the message that it has.
        yield {"type": "start"}
        self._has_started = self._has_step = True
        self._unshown = {call.id: call for call in calls if call.id not in answers.parts}
        for id, part in answers.parts.items():
            state, method = part["state"], taken.get(id, ("", {}))[0]
            if method == "lane.deny":
                yield {"type": "tool-output-denied", "toolCallId": id}
                continue
            if state == "output-denied" or (state.startswith("output-") and part.get("providerExecuted")):
                continue
            self._unfinished.add(id)
            if method == "lane.provide":
                self._provided.add(id)
            if state == "approval-responded" and id in answers.last_step:
                yield _input(id, part["type"].removeprefix("tool-"), part.get("input", {}))
            elif state == "output-available":
                yield _output(id, part.get("output"))
            elif state == "output-error":
                yield _error(id, str(part.get("errorText")))
            elif state == "input-available" and not part.get("providerExecuted"):
                self._with_client.add(id)

    def begin(self, reply_id: str) -> Iterator[Json]:
        if not self._has_started:
            self._has_started = True
            yield {"type": "start", "messageId": reply_id}

    def prose(self, reply_id: str, kind: Prose, text: str) -> Iterator[Json]:
        yield from self._begin_reply()
        type = "text" if kind == "text" else "reasoning"
        if self._open is None or self._open[0] != type:
            yield from self._close()
            self._open = type, f"{reply_id}-{next(self._part_numbers)}"
            yield {"type": f"{type}-start", "id": self._open[1]}
        yield {"type": f"{type}-delta", "id": self._open[1], "delta": text}

    def void(self) -> Iterator[Json]:
        yield from self._close({"providerMetadata": {"lanework": {"void": True}}})
        if self._resets_steps:
            yield {"type": "reset-step"}

    def reply(self, reply: Reply) -> Iterator[Json]:
        yield from self._begin_reply()
        yield from self._close()
        self._is_replying = False
        for id, call in reply.provider_calls.items():
            yield _input(id, call.name, call.args)
            yield _output(id, call.result)
        for citation in reply.citations:
            if (citation.url, citation.title) not in self._sources:
                self._sources.add((citation.url, citation.title))
                yield _source(f"{reply.id}-source-{len(self._sources)}", citation)
        self._unshown = {call.id: call for call in reply.calls}
        if reply.agent not in (None, self._agent):
            self._agent = reply.agent
            yield {"type": "message-metadata", "messageMetadata": {"agent": reply.agent}}

    def call_began(self, call_id: str) -> Iterator[Json]:
        """The calls ahead of it are shown too, so that the parts keep the reply's order."""
        while call_id in self._unshown:
            call = self._unshown.pop(next(iter(self._unshown)))
            self._unfinished.add(call.id)
            yield _input(call.id, call.name, call.args)

    def result(self, entry_id: str | None, result: ToolResultMessage) -> Iterator[Json]:
        id = result.call_id
        yield from self.call_began(id)
        if id not in self._unfinished:
            return
        self._unfinished.remove(id)
        if result.is_error:
            yield _error(id, result.text)
        elif id not in self._provided:
            yield _output(id, _value(result.text))
        for block in result.content:
            if isinstance(block, Image | File):
                yield file_part(block)

    def missed(self, entry: MessageEntry) -> Iterable[Json]:
        if self._splits and opens_turn(entry):
            self._next_message = reply_id(entry)
        return ()

    def handoff(self, source: str, target: str) -> Iterator[Json]:
        yield {"type": "data-handoff", "data": {"source": source, "target": target}, "transient": True}

    def documents(self, values: dict[str, Any]) -> Iterator[Json]:
        yield {"type": "data-documents", "id": "documents", "data": values}

    def ask(self, pending: Iterable[Pending]) -> Iterator[Json]:
        requests = [each for each in pending if each.kind in ("approval", "tool", "question")]
        for request in requests:
            yield from self.call_began(request.call_id)
        requests = [each for each in requests if part_id(each) not in self._with_client]
        own = [each for each in requests if part_id(each) in self._unfinished]
        others = [each for each in requests if part_id(each) not in self._unfinished]
        for request in own:
            yield from _request(request)
        if others:
            # The call that these are inside cannot end before they do, so they need a step without it.
            yield from self._next_step()
        for request in others:
            yield from _request(request)

    def end(self, result: RunResult) -> Iterator[Json]:
        yield from self._close()
        if result.failure is not None:
            yield failure(result.failure.message, result.failure.kind)
            return
        yield from self.ask(result.pending)
        if self._has_step:
            yield {"type": "finish-step"}
        if result.status == "aborted":
            yield {"type": "abort"}
        yield {"type": "finish", "finishReason": _finish_reason(result), "messageMetadata": _metadata(result)}

    def _begin_reply(self) -> Iterator[Json]:
        if self._next_message is not None:
            yield {"type": "start", "messageId": self._next_message}
            self._next_message, self._has_step, self._agent = None, False, None
            self._sources.clear()
        if not self._is_replying:
            self._is_replying = True
            yield from self._next_step()

    def _next_step(self) -> Iterator[Json]:
        if self._has_step:
            yield {"type": "finish-step"}
        self._has_step = True
        yield {"type": "start-step"}

    def _close(self, extra: Json | None = None) -> Iterator[Json]:
        if self._open is not None:
            (type, id), self._open = self._open, None
            yield {"type": f"{type}-end", "id": id, **(extra or {})}


def failure(message: str, code: str) -> Json:
    return {"type": "error", "errorText": message, "code": code}


def file_part(block: Image | File) -> Json:
    part = {
        "type": "file",
        "mediaType": block.media_type,
        "url": f"data:{block.media_type};base64,{block.data}",
    }
    if isinstance(block, File) and block.name:
        part["filename"] = block.name
    return part


def _input(id: str, name: str, args: Any, *, for_client: bool = False) -> Json:
    named = {"toolCallId": id, "toolName": name}
    return {"type": "tool-input-available", **named, "input": args, "providerExecuted": not for_client}


def _output(id: str, output: Any) -> Json:
    return {"type": "tool-output-available", "toolCallId": id, "output": output, "providerExecuted": True}


def _error(id: str, text: str) -> Json:
    return {"type": "tool-output-error", "toolCallId": id, "errorText": text, "providerExecuted": True}


def _value(text: str) -> Any:
    """A tool's dict or list is stored as JSON text, and a page wants it as a value."""
    if text.startswith(("{", "[")):
        with contextlib.suppress(LaneworkError):
            return messages.decode(text.encode(errors="replace"))
    return text


def _source(id: str, citation: Citation) -> Json:
    """Pages link a source's url as it is, and the model chose it, so only web addresses are sent as one."""
    if citation.url.lower().startswith(("https://", "http://")):
        return {"type": "source-url", "sourceId": id, "url": citation.url, "title": citation.title}
    title = citation.title or citation.url
    return {"type": "source-document", "sourceId": id, "mediaType": "text/plain", "title": title}


def _request(request: Pending) -> Iterator[Json]:
    id = part_id(request)
    if request.kind == "question":
        choices = {
            "options": list(request.options),
            "multiple": request.multiple,
            "freeText": request.free_text,
        }
        yield _input(id, QUESTION_TOOL, {"question": request.text, **choices}, for_client=True)
        return
    # The input is sent again, since a hook may have changed the arguments that the model gave.
    yield _input(id, request.tool, request.args, for_client=request.kind == "tool")
    if request.kind == "approval":
        reason = {"reason": request.text} if request.text else {}
        yield {"type": "tool-approval-request", "toolCallId": id, "approvalId": request.id, **reason}


def _finish_reason(result: RunResult) -> str:
    if result.truncated:
        return "length"
    return {"completed": "stop", "waiting": "tool-calls"}.get(result.status, "other")


def _metadata(result: RunResult) -> Json:
    metadata: Json = {"status": result.status}
    if result.run_id is not None:
        metadata |= {"runId": result.run_id, "totalTokens": result.usage.total}
    if result.output is not None:
        metadata["output"] = to_json(result)["output"]
    return metadata
