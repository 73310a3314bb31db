"""The input line and its keys. All of this runs on the screen's thread."""

import asyncio
import concurrent.futures
import enum
from collections.abc import AsyncGenerator, Callable, Iterable

from attrs import Factory, frozen
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import has_completions, has_focus
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from lanework.runtime.cli.chat.completion import Offer
from lanework.runtime.cli.text import one_line

# These are the two ways in which terminals report Shift-Enter, if they tell it from Enter at all.
for _shift_enter in ("\x1b[13;2u", "\x1b[27;2;13~"):
    ANSI_SEQUENCES[_shift_enter] = (Keys.Escape, Keys.ControlM)


class KeyPress(enum.Enum):
    INTERRUPT = enum.auto()
    # Ctrl-C was pressed on a line with text, and has cleared that line.
    CLEAR = enum.auto()
    ESCAPE = enum.auto()
    EXPAND = enum.auto()
    LEAVE = enum.auto()


@frozen
class Completing:
    """Asks the command's loop, which alone can read the lane, what the text `before` could become."""

    before: str
    offer: concurrent.futures.Future[Offer] = Factory(concurrent.futures.Future)


Typed = str | KeyPress | Completing


class _Completer(Completer):
    def __init__(self, send: Callable[[Typed], None]) -> None:
        self._send = send

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        return ()

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        before = document.text_before_cursor
        if not before.startswith("/") and "@" not in before:
            return
        self._send(question := Completing(before))
        offer = await asyncio.wrap_future(question.offer)
        for choice in offer.choices:
            yield Completion(choice.text, -offer.length, one_line(choice.text), one_line(choice.about))


def make_buffer(send: Callable[[Typed], None], history: list[str]) -> Buffer:
    def accept(buffer: Buffer) -> bool:
        send(buffer.text)
        return False

    return Buffer(
        multiline=True,
        accept_handler=accept,
        history=InMemoryHistory(history),
        completer=_Completer(send),
        complete_while_typing=True,
    )


def make_keys(
    buffer: Buffer, send: Callable[[Typed], None], open_editor: Callable[[], object]
) -> KeyBindings:
    keys = KeyBindings()
    # While Ctrl-R searches, the keys are the search's.
    typing = has_focus(buffer)

    @keys.add("enter", filter=typing)
    def enter(event: KeyPressEvent) -> None:
        chosen = buffer.complete_state and buffer.complete_state.current_completion
        buffer.complete_state = None
        if chosen and chosen.text.startswith("@"):
            buffer.start_completion()
        elif buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter", filter=typing)
    def new_line(event: KeyPressEvent) -> None:
        buffer.insert_text("\n")

    @keys.add("tab", filter=typing)
    def complete(event: KeyPressEvent) -> None:
        if state := buffer.complete_state:
            buffer.apply_completion(state.current_completion or state.completions[0])
        else:
            buffer.start_completion(select_first=True)

    @keys.add("backspace", filter=typing & has_completions)
    def widen(event: KeyPressEvent) -> None:
        buffer.delete_before_cursor()
        buffer.start_completion()

    @keys.add("c-c", filter=typing)
    def interrupt(event: KeyPressEvent) -> None:
        # What is drawn lags behind the lane, so it must not decide what a key does.
        send(KeyPress.CLEAR if buffer.text else KeyPress.INTERRUPT)
        buffer.reset(append_to_history=True)

    @keys.add("escape", filter=typing)
    def escape(event: KeyPressEvent) -> None:
        if buffer.complete_state:
            buffer.cancel_completion()
        else:
            send(KeyPress.ESCAPE)

    @keys.add("escape", Keys.Any, filter=typing)
    def unbound_alt_key(event: KeyPressEvent) -> None:
        """Alt with a key arrives as Esc and that key, and must not stop the run."""

    @keys.add("c-d", filter=typing)
    def leave(event: KeyPressEvent) -> None:
        if buffer.text:
            buffer.delete()
        else:
            send(KeyPress.LEAVE)

    @keys.add("c-o", filter=typing)
    def expand(event: KeyPressEvent) -> None:
        send(KeyPress.EXPAND)

    @keys.add("c-g", filter=typing)
    def edit(event: KeyPressEvent) -> None:
        open_editor()

    return keys
