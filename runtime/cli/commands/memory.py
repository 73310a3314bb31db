"""Looking after what agents remember."""

import json
import sys
from typing import BinaryIO

import anyio
import click

from lanework.providers import to_json
from lanework.runtime import MemoryPage, RequestConflict, Runtime, UsageError
from lanework.runtime.cli.errors import COMPLETED, FAILED, CommandError
from lanework.runtime.cli.inputs import login_name, text_or_stdin
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option, shared_options
from lanework.runtime.cli.stdin_lines import read_line
from lanework.runtime.cli.tables import table
from lanework.runtime.cli.text import counted, one_line
from lanework.runtime.cli.waiting import local_time

_PREVIEW = 60
_scope_argument = click.argument("scope")
_path_argument = click.argument("path")


@command()
@click.argument("scope", required=False)
@json_option
async def list_(call: Invocation, scope: str | None, as_json: bool) -> None:
    """List the scopes, or the pages of SCOPE."""
    async with call.open() as runtime:
        if scope is not None:
            _show_pages(call, await runtime.memory(scope).pages(), as_json, "No pages.")
            return
        scopes = await _all_scopes(runtime)
    if as_json:
        call.out.json(scopes)
    elif scopes:
        call.out.say(*map(one_line, scopes))
    else:
        call.out.note("No memory.")


@command()
@_scope_argument
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@json_option
async def search(call: Invocation, scope: str, words: tuple[str, ...], as_json: bool) -> None:
    """List the 20 pages that match TEXT best."""
    async with call.open() as runtime:
        _show_pages(call, await runtime.memory(scope).search(" ".join(words)), as_json, "No matches.")


@command()
@_scope_argument
@_path_argument
@json_option
async def history(call: Invocation, scope: str, path: str, as_json: bool) -> None:
    """List a page's revisions, oldest first. --json has their whole texts."""
    async with call.open() as runtime:
        _show_pages(call, await runtime.memory(scope).history(path), as_json, "No revisions.")


@command()
@_scope_argument
@_path_argument
async def read(call: Invocation, scope: str, path: str) -> None:
    """Print a page."""
    async with call.open() as runtime:
        text = await runtime.memory(scope).read(path)
    if text is None:
        raise _no_such_page(call, scope, path)
    call.out.document(text)


@command()
@_scope_argument
@_path_argument
@click.argument("text", required=False, callback=text_or_stdin)
async def write(call: Invocation, scope: str, path: str, text: str) -> None:
    """Make a page or replace its text. With - or no TEXT, it is read from standard input."""
    if not text:
        raise click.UsageError("The text is empty. Give it as an argument, or pipe it in.")
    async with call.open(create=True) as runtime:
        revision = await runtime.memory(scope).write(path, text, by=_author())
    call.out.say(one_line(f"{path} is at revision {revision}."))


@command()
@_scope_argument
@_path_argument
async def edit(call: Invocation, scope: str, path: str) -> None:
    """Open a page in your editor. It is not saved over a change that was made meanwhile."""
    async with call.open() as runtime:
        memory = runtime.memory(scope)
        revisions = await memory.history(path)
        text, revision = (revisions[-1].text or "", revisions[-1].revision) if revisions else ("", 0)
        edited = await anyio.to_thread.run_sync(lambda: click.edit(text, extension=".md", require_save=False))
        if edited is None or edited.rstrip("\n") == text.rstrip("\n"):
            call.out.note("Nothing was changed.")
            return
        try:
            revision = await memory.write(path, edited, by=_author(), revision=revision)
        except (RequestConflict, UsageError) as error:
            # The editor's file is gone, so this is the only copy of what was typed.
            call.out.document(edited)
            raise CommandError(str(error), "Your text was not saved, and is printed above.") from None
    call.out.say(one_line(f"{path} is at revision {revision}."))


@command()
@_scope_argument
@_path_argument
async def delete(call: Invocation, scope: str, path: str) -> None:
    """Delete a page or a folder, keeping its history."""
    async with call.open() as runtime:
        if not await runtime.memory(scope).delete(path, by=_author()):
            raise _no_such_page(call, scope, path)
    call.out.say(one_line(f"Deleted {path}."))


@command()
@_scope_argument
@click.argument("path", required=False)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Only a terminal is ever asked.")
async def erase(call: Invocation, scope: str, path: str | None, yes: bool) -> int:
    """Remove a page, a folder or all of SCOPE for good, history included."""
    async with call.open() as runtime:
        if not yes and sys.stdin and sys.stdin.isatty():
            call.out.note(one_line(f"Erase {path or 'everything'} in {scope} for good? [y/N]"))
            if (await read_line() or "").strip().lower() not in ("y", "yes"):
                call.out.note("Nothing was erased.")
                return FAILED
        count = await runtime.memory(scope).erase(path)
        # Even if there was none, since an earlier command may have been killed before it came to this.
        await runtime.vacuum()
    call.out.say(f"Erased {counted(count, 'page')}.")
    if count:
        call.out.note("Sessions keep what they were shown. Remove those with: lanework delete")
    return COMPLETED


@command()
@click.argument("scopes", metavar="[SCOPE]...", nargs=-1)
async def export(call: Invocation, scopes: tuple[str, ...]) -> None:
    """Print the pages of some scopes, by default all, as JSON for `import`. History is left out."""
    exported = {}
    async with call.open() as runtime:
        for scope in scopes or await _all_scopes(runtime):
            if pages := await runtime.memory(scope).pages():
                exported[scope] = {page.path: page.text for page in pages}
            elif scopes:
                raise CommandError(f"The scope {scope!r} has no pages.", _hint(call))
    call.out.document(json.dumps(exported, indent=2, ensure_ascii=False) + "\n")


@command()
@click.argument("source", metavar="FILE", type=click.File("rb"))
async def import_(call: Invocation, source: BinaryIO) -> None:
    """Write the pages that `export` printed, each scope whole or not at all. FILE may be -.

    A page of the same path gets a new revision, and other pages stay.
    """
    try:
        scopes = json.loads(source.read())
    except (ValueError, RecursionError) as error:
        raise CommandError(f"The file is not JSON: {error}.") from None
    if not (isinstance(scopes, dict) and all(isinstance(texts, dict) for texts in scopes.values())):
        raise CommandError('The file must have the form {"SCOPE": {"PATH": "TEXT"}}.')
    async with call.open(create=True) as runtime:
        for scope, texts in scopes.items():
            try:
                await runtime.memory(scope).write_all(texts, by=_author())
            except UsageError as error:
                hint = "The scopes ahead of it were imported. It is safe to import the whole file again."
                raise CommandError(f"In the scope {scope!r:.80}: {error}", hint) from None
    pages = sum(map(len, scopes.values()))
    call.out.say(f"Imported {counted(pages, 'page')} in {counted(len(scopes), 'scope')}.")


memory = click.Group(
    "memory",
    [list_, read, search, history, write, edit, delete, erase, export, import_],
    params=shared_options(show_agent=False, show_loop=False),
    help="Read, edit, move or erase what agents remember. A SCOPE is whose memory it is, such as user/7.",
)


async def _all_scopes(runtime: Runtime) -> list[str]:
    scopes: list[str] = []
    while page := await runtime.memory_scopes(limit=1000, after=scopes[-1] if scopes else None):
        scopes += page
    return scopes


def _show_pages(call: Invocation, pages: list[MemoryPage], as_json: bool, if_none: str) -> None:
    if as_json:
        call.out.json([to_json(page) for page in pages])
    elif pages:
        call.out.say(*table(["PATH", "REVISION", "TIME", "AUTHOR", "TEXT"], [_row(page) for page in pages]))
    else:
        call.out.note(if_none)


def _row(page: MemoryPage) -> list[str]:
    text = "(deleted)" if page.text is None else one_line(page.text, _PREVIEW)
    return [page.path, str(page.revision), local_time(page.time), page.author or "", text]


def _author() -> str:
    return login_name() or "host"


def _no_such_page(call: Invocation, scope: str, path: str) -> CommandError:
    return CommandError(f"The scope {scope!r} has no page {path!r}.", _hint(call, scope))


def _hint(call: Invocation, *scope: str) -> str:
    return f"List them with: {call.hint('memory list', *scope)}"
