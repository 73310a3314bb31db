"""What comes from the person: prompts, lines of standard input, images, files, and their name."""

import base64
import contextlib
import getpass
import sys
from pathlib import Path

import click

from lanework.providers import File, Image, UsageError
from lanework.providers.decoding import find_encoding
from lanework.runtime._support.images import image_type


def text_or_stdin(ctx: click.Context, parameter: click.Parameter | None, text: str | None) -> str:
    """A click callback. Beside a given text, standard input is left alone: it may never end."""
    if text not in (None, "-") or sys.stdin is None or (text is None and sys.stdin.isatty()):
        return text or ""
    data = sys.stdin.buffer.read()
    encoding = find_encoding(data, otherwise="utf-8")
    try:
        return data.decode(encoding).removeprefix("\ufeff").rstrip("\r\n")
    except UnicodeDecodeError as error:
        raise click.UsageError(
            f"Standard input is not {encoding.upper()} text (byte {error.start})."
        ) from None


def login_name() -> str | None:
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return None


def read_image(path: Path) -> Image:
    data = path.read_bytes()
    if media_type := image_type(data):
        return Image(base64.b64encode(data).decode(), media_type)
    raise click.UsageError(f"{path} is not a PNG, JPEG, GIF or WebP image.")


def read_attachment(path: Path) -> Image | File:
    data = path.read_bytes()
    try:
        return Image.from_bytes(data) if image_type(data) else File.from_bytes(data, name=path.name)
    except UsageError:
        raise click.UsageError(f"{path} is not a PDF, text, or a PNG, JPEG, GIF or WebP image.") from None
