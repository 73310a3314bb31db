"""Where the commands that work in a project keep their databases, so that none lands in the project."""

from pathlib import Path

from platformdirs import user_data_path

from lanework.runtime.cli.errors import CommandError


def data_folder(name: str) -> Path:
    folder = user_data_path("lanework") / name
    try:
        # Sessions hold the projects' code and what their commands printed.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise CommandError(f"Cannot make {folder}: {error.strerror}.", "Name a database with --db.") from None
    return folder
