"""The chat's terminal: an input line, with the work under way drawn above it and a footer below.

prompt_toolkit needs asyncio, while the command may be on trio, and a tool may block either loop. So the
screen has a thread and an asyncio loop of its own.
"""

import asyncio
import contextlib
import functools
import math
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from copy import copy
from pathlib import Path

import anyio
from prompt_toolkit import ANSI, Application
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from lanework.runtime.cli.chat.editor import Typed, make_buffer, make_keys
from lanework.runtime.cli.event_loops import threadsafe_caller
from lanework.runtime.cli.output import Line, Printer
from lanework.runtime.cli.text import encodable, one_line
from lanework.runtime.cli.transcript import Narrator

_MENU_ROWS = 8
_STYLE = Style.from_dict(
    {
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:default reverse",
        "completion-menu.meta.completion": "bg:default fg:ansibrightblack",
        "completion-menu.meta.completion.current": "bg:default fg:default",
    }
)


class Screen:
    """`typed` yields each line and each key that the chat acts on. It ends if the terminal hangs up."""

    def __init__(self, out: Printer, history: list[str]) -> None:
        self._out = out
        self._sender, self.typed = anyio.create_memory_object_stream[Typed](math.inf)
        self._on_command_loop = threadsafe_caller()
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._transcript, self._prompt, self._footer = Narrator(), "> ", ""
        self._busy_since: float | None = None
        # The rows are laid out once for each frame and size, however often a key has them drawn.
        self._rows = functools.lru_cache(1)(_live_rows)
        self._buffer = make_buffer(self._send, history)
        output = Vt100_Output.from_pty(out.stdout)
        # Nothing here needs the cursor's position, and a terminal's late reply would land in the shell.
        output.enable_cpr = False
        self._app = Application[None](
            self._layout(),
            key_bindings=make_keys(self._buffer, self._send, lambda: run_in_terminal(self._edit)),
            style=_STYLE,
            color_depth=ColorDepth.from_env(),
            erase_when_done=True,
            output=output,
        )
        # This is how long Esc waits to see whether it begins another key.
        self._app.ttimeoutlen = self._app.timeoutlen = 0.1

    def size(self) -> tuple[int, int]:
        """The width and the height that there is for the work under way."""
        size = self._app.output.get_size()
        return size.columns, max(1, size.rows - 4)

    def update(self, transcript: Narrator, prompt: str, final: list[Line]) -> None:
        """Print `final` and change what is drawn in one step, so that no text is seen twice or not at all."""
        self._on_own_thread(functools.partial(self._update, copy(transcript), prompt, final))

    def set_footer(self, text: str) -> None:
        self._footer = text
        self._app.invalidate()

    def offer_input(self, text: str) -> None:
        """Put `text` on the input line, ahead of anything that is being typed."""
        self._on_own_thread(lambda: self._set_input(text + self._buffer.text))

    def print_above(self, lines: list[Line]) -> None:
        if lines:
            self._on_own_thread(functools.partial(self._print, lines))

    def run(self) -> None:
        try:
            self._loop.run_until_complete(self._serve())
        finally:
            self._loop.close()
            self._on_command_loop(self._sender.close)

    def close(self) -> None:
        self._on_own_thread(self._closing.set)

    def _on_own_thread(self, function: Callable[[], object]) -> None:
        # The loop is gone if the terminal has hung up.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function)

    async def _serve(self) -> None:
        async def exit_when_closing() -> None:
            await self._closing.wait()
            self._app.exit()

        async def tick() -> None:
            while True:
                await asyncio.sleep(1)
                if self._busy_since is not None:
                    self._app.invalidate()

        def start() -> None:
            self._app.create_background_task(exit_when_closing())
            self._app.create_background_task(tick())

        with contextlib.suppress(EOFError):
            await self._app.run_async(pre_run=start, handle_sigint=False)

    def _layout(self) -> Layout:
        def rows() -> list[str]:
            width, height = self.size()
            taken = self._input_rows() - 1 + self._menu_rows()
            return self._rows(self._transcript, width, height)[-max(1, height - taken) :]

        def prefix(line: int, wraps: int) -> StyleAndTextTuples:
            return [] if wraps else [("bold", "  " if line else self._prompt)]

        search = SearchToolbar(backward_search_prompt="Search earlier input: ", ignore_case=True)
        entry = BufferControl(self._buffer, search_buffer_control=search.control, preview_search=True)
        under_way = Window(FormattedTextControl(lambda: ANSI("\n".join(rows()))), dont_extend_height=True)
        windows: list[AnyContainer] = [
            ConditionalContainer(under_way, Condition(lambda: bool(rows()))),
            Window(
                entry,
                wrap_lines=True,
                dont_extend_height=True,
                get_line_prefix=prefix,
                height=lambda: Dimension(min=1, max=self._most_input_rows()),
            ),
            search,
            HSplit([CompletionsMenu(max_height=_MENU_ROWS)], height=self._menu_rows),
            Window(FormattedTextControl(self._footer_text), height=1),
        ]
        return Layout(HSplit(windows), focused_element=entry)

    def _menu_rows(self) -> int:
        state = self._buffer.complete_state
        return min(len(state.completions), _MENU_ROWS, self._most_input_rows()) if state else 0

    def _most_input_rows(self) -> int:
        return max(1, self.size()[1] // 2)

    def _input_rows(self) -> int:
        text = self._buffer.text
        return min(1 + text.count("\n") + len(text) // self.size()[0], self._most_input_rows())

    def _footer_text(self) -> ANSI:
        text = self._footer
        if self._busy_since is not None:
            text = f"{time.monotonic() - self._busy_since:.0f} s, Esc stops · {text}"
        return ANSI(Line(one_line(text, max(2, self.size()[0] - 1)), "faint").rendered())

    def _update(self, transcript: Narrator, prompt: str, final: list[Line]) -> None:
        self._transcript, self._prompt = transcript, prompt
        if transcript.view["status"] in ("idle", "waiting"):
            self._busy_since = None
        elif self._busy_since is None:
            self._busy_since = time.monotonic()
        if final:
            # The rows are laid out before the old ones are erased, or the screen would flicker meanwhile.
            self._rows(transcript, *self.size())
            self._print(final)
        self._app.invalidate()

    def _print(self, lines: list[Line]) -> None:
        # Unlike `run_in_terminal`, this stays in raw mode, so no key is echoed or becomes a signal meanwhile.
        self._app.renderer.erase()
        self._app.output.write_raw("".join([line.rendered() + "\n" for line in lines]))
        self._app.output.flush()
        self._app.invalidate()

    def _edit(self) -> None:
        """This blocks the screen's loop on purpose: nothing may be printed into the editor."""
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, "message.md")
            draft.write_text(encodable(self._buffer.text), "utf-8")
            # Descriptors 1 and 2 lead to a pipe while the screen is up, so the editor is given the terminal.
            command = f"{editor} {shlex.quote(str(draft))}"
            ended = subprocess.run(command, shell=True, stdout=self._out.stdout, stderr=self._out.stdout)
            if ended.returncode == 0 and draft.exists():
                self._set_input(draft.read_text("utf-8-sig", "replace").rstrip("\n"))

    def _set_input(self, text: str) -> None:
        self._buffer.document = Document(text)
        self._app.invalidate()

    def _send(self, item: Typed) -> None:
        def send() -> None:
            with contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                self._sender.send_nowait(item)

        self._on_command_loop(send)


def _live_rows(transcript: Narrator, width: int, height: int) -> list[str]:
    return [row.rendered() for row in transcript.live(width, height)]


@contextlib.asynccontextmanager
async def open_screen(out: Printer, history: list[str]) -> AsyncIterator[Screen]:
    screen = Screen(out, history)

    async def serve() -> None:
        # The thread must run even if the block ends at once: it is what closes its loop.
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(screen.run, limiter=anyio.CapacityLimiter(1))

    with screen.typed:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve)
            try:
                with out.through(screen.print_above):
                    yield screen
            finally:
                screen.close()
