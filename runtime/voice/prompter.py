"""Telling the model what has happened on the lane, and asking it to reply when the floor is free."""

import math

import anyio
from attrs import evolve

from lanework.lanes import Input
from lanework.providers import (
    AssistantMessage,
    Message,
    ModelError,
    Price,
    ToolResultMessage,
    UserMessage,
)
from lanework.providers.encoding import head_of, json_text
from lanework.runtime._core.voice_access import OperationFailed, Requests, Seat
from lanework.runtime.voice import reports
from lanework.runtime.voice.conversation import Conversation
from lanework.runtime.voice.model import VoiceModel
from lanework.runtime.voice.turns import Queued, Speech

# The metadata of an input that the caller typed.
TYPED = {"voice": "typed"}

# How long the provider gets to start a reply by itself, and one that it was asked for.
_AUTO_REPLY_SECONDS = 2.0
_ASKED_REPLY_SECONDS = 30.0
_PROGRESS_SECONDS = 2.0
_PROGRESS_BYTES = 400
# What quotas reserve: tokens for each second of the caller's speech, and time where that is what is billed.
_TOKENS_A_SECOND = 25
_RESERVED_SECONDS = 60


class Prompter:
    def __init__(self, seat: Seat, requests: Requests, conversation: Conversation, model: VoiceModel) -> None:
        self._seat = seat
        self._requests = requests
        self._conversation = conversation
        self._model = model
        self._abilities = model.abilities
        conversation.on_report = self._on_report
        self.auto_reply = True
        self.wants_reply = False
        # The last reply's calls have been answered, but for those that wait or go on in the background.
        self.has_all_results = True
        self.failure: ModelError | None = None
        # Whether this connection has given a whole reply.
        self.has_had_reply = False
        # By our id, the provider's id of each call of this connection that it has no answer to.
        self._unanswered: dict[str, str] = {}
        self._repeats: list[str] = []
        self._has_answered = False
        self._is_review_due = False
        # The calls whose results have been sent, and those that a reply has shown to have arrived.
        self._sent: list[str] = []
        self._arrived: list[str] = []
        self._reply_expected_until = self._not_before = self._progress_due = 0.0
        self._speech_began = 0.0
        self._failed_replies = self._replies_since_input = self._tokens_at_reply = 0
        self._has_time = False

    @property
    def is_waiting(self) -> bool:
        """Whether something will come due with no report or commit to say so."""
        return self.wants_reply or bool(self._seat.progress)

    def on_connect(self, owed: list[str], *, auto_reply: bool) -> None:
        self.auto_reply, self._sent, self.has_had_reply = auto_reply, owed, False
        self._unanswered.clear()
        self._reply_expected_until = 0.0
        self.wants_reply = self.wants_reply or bool(owed)
        if owed and self._abilities.manages_floor and self._abilities.takes_context:
            # Such a model cannot be asked, and would not speak of what is only in its history.
            note = UserMessage(
                "Work that was asked for earlier has ended. Its outcome is in the conversation."
            )
            self._conversation.send(lambda connection: connection.add(note, aloud=True))

    def on_loss(self) -> None:
        """The reply that was on its way is asked for again."""
        making, self._has_time = self._conversation.making.values(), False
        is_due = anyio.current_time() < self._reply_expected_until
        self.wants_reply = self.wants_reply or is_due or any(reply.cut_to is None for reply in making)

    def _on_report(self, report: reports.Report) -> None:
        now = anyio.current_time()
        match report:
            case reports.SpeechStarted():
                self._speech_began, self._replies_since_input = now, 0
            case reports.SpeechEnded():
                self._requests.tokens += math.ceil(now - self._speech_began + 1) * _TOKENS_A_SECOND
                if self.auto_reply:
                    self.wants_reply = self._has_answered = False
                    self._reply_expected_until = now + _AUTO_REPLY_SECONDS
                elif not self._requests.guards_input:
                    self.wants_reply = True
            case reports.ReplyStarted():
                self._reply_expected_until, self._tokens_at_reply = 0.0, self._requests.tokens
                self._arrived += self._sent
                self._sent = []
            case reports.ReplyEnded(error=None):
                self._failed_replies, self.has_had_reply = 0, True
                if report.usage is not None and report.usage.total:
                    # The provider's own count replaces the guesses at all that the reply was made from.
                    self._requests.tokens += report.usage.total - self._tokens_at_reply
            case reports.ReplyEnded(error=ModelError() as error):
                self._on_failed_reply(error)
            case reports.Problem(no_reply=True):
                self._reply_expected_until = 0.0
                self._on_failed_reply(report.error)
            case reports.Problem():
                self._conversation.tell_error(report.error)
            case reports.Spent():
                self._has_time = False

    def _on_failed_reply(self, error: ModelError) -> None:
        self._failed_replies += 1
        delay = self._requests.agent.retry.delay(self._failed_replies, error)
        if delay is not None:
            self.wants_reply, self._not_before = True, anyio.current_time() + delay
        elif error.retryable or error.kind in ("auth", "quota"):
            self.failure = error
        else:
            self._conversation.tell_error(error)

    def on_checked(self, speech_id: str, stored: UserMessage | None, *, is_as_spoken: bool = False) -> None:
        """Under a guard, the model gets to answer only what has been stored."""
        if not self._requests.guards_input or self._abilities.manages_floor:
            return
        if not is_as_spoken:
            self._conversation.send(lambda connection: connection.remove(speech_id))
            if stored is not None:
                self.add(stored, aloud=True)
        self.wants_reply = self.wants_reply or stored is not None

    def on_stored(self, reply: AssistantMessage, calls: dict[str, tuple[str, bool]]) -> None:
        self._is_review_due = self._is_review_due or bool(reply.content)
        for provider_id, (call_id, is_new) in calls.items():
            self._unanswered[call_id] = provider_id
            if not is_new:
                self._repeats.append(call_id)

    def expect_no_reply(self) -> None:
        """A tool has ended the call, so its result is not owed to the next."""
        self._arrived += self._sent

    async def note_arrivals(self) -> None:
        if self._arrived:
            arrived, self._arrived = self._arrived, []
            await self._seat.note_delivered(arrived)

    async def pass_on_news(self) -> None:
        # This is asked first, since a call that ends during the read below has no result in it.
        self.has_all_results = not self._seat.awaits_tools
        while self._repeats:
            if (result := await self._seat.result_of(self._repeats.pop())) is not None:
                await self._answer(result)
        news = await self._seat.news()
        for result in news.results:
            if not self._seat.is_stand_in(result):
                await self._answer(result)
        for note in news.notes:
            self.add(await self._requests.plain(note), aloud=False)
        given = {turn.id for turn in self._conversation.unstored if isinstance(turn, Queued)}
        for item, result in news.inputs:
            if item.id not in given:
                await self._pass_on(item, result)
        self._pass_on_progress()
        if self.has_all_results:
            self.wants_reply, self._has_answered = self.wants_reply or self._has_answered, False
            await self._review()

    async def _pass_on(self, item: Input, result: ToolResultMessage | None) -> None:
        if result is not None and result.call_id in self._unanswered:
            await self._answer(result)
        elif self._abilities.takes_context and isinstance(item.message, UserMessage | AssistantMessage):
            is_typed = TYPED.items() <= item.metadata.items()
            aloud = is_typed or item.kind != "append" or item.source == "task"
            message = await self._requests.plain(item.message)
            if is_typed:
                self._conversation.interrupt(cancels=True)
            if item.source != "task":
                self._replies_since_input = 0
            self.add(message, aloud=aloud)
            self.wants_reply = self.wants_reply or aloud
            self._sent += [result.call_id] if result else []
        self._conversation.unstored.append(Queued(item.id))
        self._seat.ring()

    async def _answer(self, result: ToolResultMessage) -> None:
        if (provider_id := self._unanswered.pop(result.call_id, None)) is None:
            return
        shown = evolve(await self._requests.plain(result), call_id=provider_id)
        self._requests.count(shown)
        self._conversation.send(lambda connection: connection.answer(shown))
        self._has_answered = True
        # A background task has only been accepted so far.
        if result.details != {"task_id": result.call_id}:
            self._sent.append(result.call_id)

    def add(self, message: Message, *, aloud: bool) -> None:
        if self._abilities.takes_context and not isinstance(message, ToolResultMessage):
            self._requests.count(message)
            self._conversation.send(lambda connection: connection.add(message, aloud=aloud))

    def _pass_on_progress(self) -> None:
        if not self._seat.progress or anyio.current_time() < self._progress_due:
            return
        self._progress_due = anyio.current_time() + _PROGRESS_SECONDS
        for task_id, (name, progress) in self._seat.take_progress().items():
            words = head_of(progress if isinstance(progress, str) else json_text(progress), _PROGRESS_BYTES)
            self.add(UserMessage(f"Background task {task_id} ({name}) is at work: {words}"), aloud=False)

    async def _review(self) -> None:
        if self._is_review_due and not self._seat.lane.state.round.total:
            self._is_review_due = False
            appended, keeps_going = await self._requests.review_turn()
            for message in appended:
                if not isinstance(message, ToolResultMessage):
                    await self._seat.store_message(message)
                    self.add(await self._requests.plain(message), aloud=False)
            self.wants_reply = self.wants_reply or keeps_going

    async def pay_for_time(self) -> None:
        """A model that speaks unasked passes the hooks and the quotas for a stretch of time."""
        if self._abilities.manages_floor and not (self._has_time or self._conversation.bills):
            self._has_time = True
            rate = await self._model.highest_price() if self._requests.checks_replies else None
            price = Price(input=0, output=rate * 1e6) if isinstance(rate, int | float) else None
            await self._requests.allow(price, 0, _RESERVED_SECONDS if price else 0)

    async def ask_if_due(self) -> None:
        if self._abilities.manages_floor:
            self.wants_reply = False
        if not self._may_ask():
            return
        setup = self._seat.lane.setup
        if self._replies_since_input >= setup.rules.max_turns:
            problem = f"The model replied {setup.rules.max_turns:,} times with no word from the caller."
            raise OperationFailed("turn_limit", problem)
        price = await self._model.highest_price() if self._requests.checks_replies else None
        most = await self._requests.allow(
            price if isinstance(price, Price) else None,
            self._requests.tokens,
            setup.options.max_output_tokens,
        )
        if self._may_ask():
            self.wants_reply = False
            self._replies_since_input += 1
            self._reply_expected_until = anyio.current_time() + _ASKED_REPLY_SECONDS
            self._conversation.send(lambda connection: connection.ask(most))

    def _may_ask(self) -> bool:
        conversation, now = self._conversation, anyio.current_time()
        if (
            not self.wants_reply
            or conversation.making
            or conversation.is_caller_speaking
            or conversation.bills
        ):
            return False
        if self._requests.guards_input and any(isinstance(each, Speech) for each in conversation.unstored):
            return False
        return now >= max(self._reply_expected_until, self._not_before)
