"""The one step that makes any history legal for the model it goes to, by the rules in its profile.

The output depends only on the messages added, never on when it was asked for, so a restart rebuilds
the same request. It has two parts: the `Settled` messages, and a provisional tail (a round that still
lacks results, or a closing "Continue."). Any reply, even one that is left out, shows that a request was
sent, and so settles the tail that this request ended with.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, overload

from attrs import evolve

from lanework.providers.documents import as_text, legal_file, weight_of
from lanework.providers.encoding import clean_json, utf8_size, without_surrogates
from lanework.providers.images import image_note, legal_image
from lanework.providers.legal_replies import LegalCalls, legal_reply_content
from lanework.providers.loaded_tools import DETAILS_KEY, names_loaded_by, without_loaded
from lanework.providers.messages import (
    AssistantMessage,
    File,
    Image,
    InputBlock,
    Message,
    ProviderToolCall,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from lanework.providers.model import ModelInfo, Request, ToolSpec
from lanework.providers.profiles import Profile
from lanework.providers.result_bounds import bounded_round
from lanework.providers.schema_subset import schema_subset
from lanework.providers.settled import Settled
from lanework.providers.token_estimates import (
    BYTES_PER_TOKEN,
    estimate_overhead,
    estimate_tokens,
    room_for_files,
)

_CONTINUE = UserMessage("Continue.")
_NO_RESULT = "No result was recorded for this call. Its outcome is unknown."

_Head = tuple[str, tuple[ToolSpec, ...], int]  # the system prompt, the tools and their estimate


class History:
    """Takes a branch's messages in stored order and gives the messages of the next request."""

    def __init__(
        self,
        info: ModelInfo,
        system_prompt: str,
        tools: tuple[ToolSpec, ...],
        *,
        result_bytes: int = 50 * 1024,
        round_bytes: int = 200 * 1024,
    ) -> None:
        self.system_prompt = without_surrogates(system_prompt)
        self.tools = tuple([_legal_tool(spec, info.profile) for spec in tools])
        self.overhead = estimate_overhead(self.system_prompt, self.tools)
        self.cache: dict[object, Any] = {}
        self._info = info
        if info.context_window is not None:
            round_bytes = min(round_bytes, info.context_window * BYTES_PER_TOKEN // 3)
        self._limits = min(result_bytes, round_bytes), round_bytes
        # A tool that is sent within the conversation changes nothing that came before it.
        at_the_start = tuple(without_loaded(self.tools)) if info.profile.late_tools else self.tools
        self._settled = Settled(info, self.system_prompt, at_the_start, self._limits)
        self._calls = LegalCalls(info.profile)
        self._signed_replies: dict[str, list[AssistantMessage]] = {}  # by their prefix
        self._round: _Round | None = None
        self._needs_user = True
        self._has_unsettled_attachments = False
        self._view: _View | None = None
        # What the view was made from: the settled messages, or a copy of them that has taken the tail in.
        self._viewed = self._settled

    def add(self, message: Message) -> None:
        if isinstance(message, AssistantMessage):
            self._add_reply(message)
        elif isinstance(message, ToolResultMessage):
            self._add_result(message)
        else:
            self._add_input(message)

    def messages(self) -> Sequence[Message]:
        """Return the messages of a legal request. Later additions do not change what was returned."""
        return self._current()

    @property
    def tokens(self) -> int:
        return self.overhead + self._current().tokens

    def prefix(self) -> str:
        """Return a digest of all that the model would be sent now."""
        tail = self._current().tail
        return self._viewed.digest(tail)

    def _current(self) -> "_View":
        if self._view is None:
            settled, tail = self._settled, self._tail()
            if self._round and (self._has_unsettled_attachments or self._info.profile.alternating_roles):
                # The rules for a whole request apply to the tail too, but must leave no trace of it.
                settled = settled.copy()
                settled.extend(tail, has_attachments=self._has_unsettled_attachments)
                tail = ()
            tokens = settled.tokens + sum(map(estimate_tokens, tail))
            head = self.system_prompt, self.tools, self.overhead
            self._view, self._viewed = _View(settled.messages, tail, tokens, head), settled
        return self._view

    def _tail(self) -> tuple[Message, ...]:
        if self._round is not None:
            return (*self._round.results(*self._limits), *self._round.inputs)
        return (_CONTINUE,) if self._needs_user else ()

    def _settle_tail(self) -> None:
        # The objects of the last request are kept, since adapters know them again by their identity.
        if self._view is None:
            self._settle(*self._tail())
        else:
            self._settled, self._has_unsettled_attachments = self._viewed, False
            self._settle(*self._view.tail)

    def _settle(self, *messages: Message) -> None:
        self._settled.extend(messages, has_attachments=self._has_unsettled_attachments)
        self._round, self._needs_user, self._view = None, False, None
        self._has_unsettled_attachments = False

    def _add_input(self, message: UserMessage) -> None:
        content = self._legal_content(message)
        if not content:
            return
        if not _same(content, message.content):
            message = UserMessage(content)
        if self._round is None:
            self._settle(message)
        else:
            self._round.inputs.append(message)
            self._view = None

    def _add_result(self, message: ToolResultMessage) -> None:
        if self._round is None or (index := self._round.claim(message)) is None:
            return
        call = self._round.calls[index]
        content = self._legal_content(message, is_error=message.is_error)
        content = content or [Text("(failed with no output)" if message.is_error else "(no output)")]
        renamed = (message.call_id, message.name) != (call.id, call.name)
        if renamed or message.details is not None or not _same(content, message.content):
            # Of all details, an adapter needs only to know where tools were loaded.
            details = {DETAILS_KEY: loaded} if (loaded := names_loaded_by(message)) else None
            message = evolve(message, call_id=call.id, name=call.name, content=content, details=details)
        self._round.answers[index] = message, utf8_size(message.text)
        self._view = None
        if len(self._round.answers) == len(self._round.calls):
            self._settle_tail()

    def _add_reply(self, message: AssistantMessage) -> None:
        if self._round is not None or self._needs_user:
            self._settle_tail()
        if message.is_fragment:
            return
        own = message.model == self._info.name and not self._is_repeated(message)
        replay = own and self._signatures_hold(message)
        content = legal_reply_content(message, self._calls, self._limits, own=own, replay=replay)
        if not content:
            return
        legal = message if _same(content, message.content) else evolve(message, content=content)
        self._settle(legal)
        if calls := legal.tool_calls:
            self._round = _Round(message.tool_calls, calls)
        else:
            self._needs_user = not (own and message.stop == "pause" and self._can_resume(message, legal))

    def _is_repeated(self, message: AssistantMessage) -> bool:
        """A hook may give a reply twice, and a server refuses to see the ids of its items twice."""
        if message.prefix is None:
            return False
        earlier = self._signed_replies.setdefault(message.prefix, [])
        opaques = [block.opaque for block in message.content if block.opaque]
        if any(block.opaque in opaques for reply in earlier for block in reply.content):
            return True
        earlier.append(message)
        return False

    def _can_resume(self, paused: AssistantMessage, legal: AssistantMessage) -> bool:
        """A server takes up a paused reply at its own tool blocks, so these must not have become text."""
        before, after = [
            sum(isinstance(b, ProviderToolCall) for b in each.content) for each in (paused, legal)
        ]
        return before == after and not self._info.profile.alternating_roles

    def _signatures_hold(self, message: AssistantMessage) -> bool:
        signed = [block for block in message.content if getattr(block, "opaque", None)]
        if not signed:
            return True
        # What is signed has to go back unchanged, so it cannot go back at all if it needs cleaning.
        sealed = [[block.opaque, block.text if isinstance(block, Thinking) else ""] for block in signed]
        if self._info.profile.reasoning_bound_to_prefix and message.prefix != self._settled.digest(()):
            return False
        return clean_json(sealed) is sealed

    def _legal_content(
        self, message: UserMessage | ToolResultMessage, *, is_error: bool = False
    ) -> list[InputBlock]:
        content: list[InputBlock] = []
        files: list[tuple[int, File]] = []
        for block in message.content:
            if isinstance(block, Text):
                if block.text and not block.text.isspace():
                    text = without_surrogates(block.text)
                    content.append(block if text is block.text and block.opaque is None else Text(text))
            elif isinstance(block, Image):
                content.append(self._legal_image(block, is_error))
            elif isinstance(block, File):
                files.append((len(content), block))
                content.append(block)
        if files:
            for position, block in self._legal_files(files, message, is_error):
                content[position] = block
        return content

    def _legal_image(self, image: Image, is_error: bool) -> Text | Image:
        if is_error:
            return image_note("an error result cannot hold images")
        if not self._info.images:
            return image_note("this model reads only text")
        self._has_unsettled_attachments = True
        return legal_image(image, self._info.profile, self._info.profile.max_image_side)

    def _legal_files(
        self, files: list[tuple[int, File]], message: Message, is_error: bool
    ) -> Iterator[tuple[int, InputBlock]]:
        """Share the room for files, smallest first, so that what one leaves over goes to the larger."""
        room = room_for_files(self._info.context_window)
        round = self._round if isinstance(message, ToolResultMessage) else None
        used = round.files_weight if round else 0
        for served, (position, file) in enumerate(sorted(files, key=lambda found: len(found[1].data))):
            share = None if room is None else max(0, room - used) // (len(files) - served)
            block = as_text(file) if is_error else legal_file(file, self._info, share)
            if isinstance(block, File):
                self._has_unsettled_attachments = True
                used += weight_of(block)
            # In a result, a file's text is cut later, with the rest of the round's.
            elif round is None:
                used += utf8_size(block.text)
            yield position, block
        if round:
            round.files_weight = used


class _Round:
    """The calls of one reply, their results so far, and the inputs that wait for the last of those."""

    def __init__(self, stored_calls: list[ToolCall], calls: list[ToolCall]) -> None:
        self.calls = calls
        self._stored_calls = stored_calls
        self.files_weight = 0
        self.answers: dict[int, tuple[ToolResultMessage, int]] = {}  # with the size of the text
        self.inputs: list[UserMessage] = []
        self._unclaimed: dict[str, list[tuple[int, str]]] = {}
        for index, call in enumerate(stored_calls):
            self._unclaimed.setdefault(call.id, []).append((index, call.name))

    def claim(self, result: ToolResultMessage) -> int | None:
        """Return which call a result answers. Among calls that share an id, the tool's name decides."""
        candidates = self._unclaimed.get(result.call_id)
        if not candidates:
            return None
        position = next((n for n, (_, name) in enumerate(candidates) if name == result.name), 0)
        return candidates.pop(position)[0]

    def results(self, result_bytes: int, round_bytes: int) -> list[ToolResultMessage]:
        answers = [self.answers.get(index) or _missing(call) for index, call in enumerate(self.calls)]
        pairs = zip(self.calls, self._stored_calls, strict=True)
        stored_ids = {sent.id: without_surrogates(stored.id) for sent, stored in pairs}
        return bounded_round(answers, result_bytes, round_bytes, stored_ids)


class _View(Sequence[Message]):
    """The messages that a growing list holds now, and then `tail`."""

    __slots__ = ("head", "length", "settled", "tail", "tokens")

    def __init__(self, settled: list[Message], tail: tuple[Message, ...], tokens: int, head: _Head) -> None:
        self.settled = settled
        self.length = len(settled)
        self.tail = tail
        self.tokens = tokens
        self.head = head

    def __len__(self) -> int:
        return self.length + len(self.tail)

    def __iter__(self) -> Iterator[Message]:
        return chain(islice(self.settled, self.length), self.tail)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        size = self.length + len(self.tail)
        if isinstance(index, slice):
            return [self[position] for position in range(size)[index]]
        if not -size <= index < size:
            raise IndexError("message index out of range")
        index %= size
        return self.settled[index] if index < self.length else self.tail[index - self.length]

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, list | tuple | _View) else NotImplemented

    def __add__(self, other: Iterable[Message]) -> list[Message]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Message]) -> list[Message]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(list(self))


def estimate_request(request: Request) -> int:
    messages = request.messages
    if not isinstance(messages, _View):
        return estimate_overhead(request.system_prompt, request.tools) + sum(map(estimate_tokens, messages))
    system_prompt, tools, overhead = messages.head
    if (request.system_prompt, request.tools) != (system_prompt, tools):
        overhead = estimate_overhead(request.system_prompt, request.tools)
    return overhead + messages.tokens


def in_call_order(messages: Iterable[Message]) -> list[Message]:
    """Return the same messages, with each round's results straight after their reply, in call order."""
    groups: list[list[Message]] = [[]]
    for message in messages:
        if isinstance(message, AssistantMessage):
            groups.append([])
        groups[-1].append(message)
    ordered: list[Message] = []
    for group in groups:
        if len(group) > 2 and isinstance(group[0], AssistantMessage):
            group = [group[0], *_results_first(group[0].tool_calls, group[1:])]
        ordered += group
    return ordered


def _results_first(calls: list[ToolCall], messages: list[Message]) -> list[Message]:
    """Return the results of `calls` in call order, and then the other messages as they came."""
    claim = _Round(calls, calls).claim

    def rank(message: Message) -> int:
        place = claim(message) if isinstance(message, ToolResultMessage) else None
        return len(calls) if place is None else place

    return sorted(messages, key=rank)


def _same(blocks: Sequence[object], others: Sequence[object]) -> bool:
    return len(blocks) == len(others) and all(map(operator.is_, blocks, others))


def _legal_tool(spec: ToolSpec, profile: Profile) -> ToolSpec:
    parameters = schema_subset(clean_json(spec.parameters), profile)
    legal = ToolSpec(without_surrogates(spec.name), without_surrogates(spec.description), parameters)
    return spec if legal == spec else legal


def _missing(call: ToolCall) -> tuple[ToolResultMessage, int]:
    result = ToolResultMessage(call_id=call.id, name=call.name, content=_NO_RESULT, is_error=True)
    return result, len(_NO_RESULT)
