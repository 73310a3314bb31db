"""Gathers the site's pages in one folder:    python -m docs.site.pages FOLDER

The folder mirrors the repository, so a relative link means the same in both. Sphinx finds the page
`examples/trip.py.md` for a link to `examples/trip.py`.
"""

import re
import shutil
import sys
from pathlib import Path

from docs.site.reference import reference_pages

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"\]\((?!https?:)([\w./-]+)[#)]")
LANGUAGES = {".py": "python", ".mjs": "javascript", ".html": "html", ".toml": "toml", ".json": "json"}
UNLISTED = "---\norphan: true\n---\n"


def toctree(entries: list[str], caption: str = "") -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *entries, "```", ""])


def navigation() -> str:
    """The sidebar has the groups of the manual's index, and their pages in the same order."""
    text = (ROOT / "docs/index.md").read_text("utf-8")
    groups = []
    for section in text.split("\n## ")[1:]:
        caption, _, body = section.partition("\n")
        first_cells = "".join(re.findall(r"^\|[^|]*", body, re.MULTILINE))
        links = re.findall(r"\[([^]]+)\]\(([\w./-]+)\.md\)", first_cells)
        entries = [f"{title} <docs/{page}>" for title, page in links]
        if not groups:
            entries.append("All pages <docs/index>")
        if entries:
            groups.append(toctree(entries, caption))
    return "".join(groups)


def written_pages() -> dict[str, str]:
    paths = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/**/*.md")]
    return {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in paths}


def linked_from(name: str, text: str) -> list[Path]:
    """What is missing is left for Sphinx to report."""
    targets = [((ROOT / name).parent / link).resolve() for link in LINK.findall(text)]
    return [target for target in targets if target.exists() and target.suffix != ".md"]


def listing(path: Path) -> str:
    """A page that shows a file, or the files of a folder."""
    if path.is_dir():
        files = [each for each in sorted(path.rglob("*")) if each.suffix in LANGUAGES]
        body = "\n".join(f"- [{each.relative_to(path)}]({each.relative_to(path.parent)})" for each in files)
    else:
        body = f"`````{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text('utf-8')}`````"
    return f"{UNLISTED}# {path.relative_to(ROOT)}\n\n{body}\n"


def gather(folder: Path) -> None:
    pages = written_pages()
    shutil.copytree(ROOT / "docs", folder / "docs", ignore=shutil.ignore_patterns("site"))
    unread = list(pages)
    while unread:
        name = unread.pop()
        for target in linked_from(name, pages[name]):
            shown_as = f"{target.relative_to(ROOT)}.md"
            if shown_as not in pages and not target.is_relative_to(ROOT / "docs"):
                pages[shown_as] = listing(target)
                if target.is_dir():
                    unread.append(shown_as)

    pages["index.md"] = pages.pop("README.md") + navigation()
    table, modules, reference = reference_pages()
    pages["docs/api.md"] += table + toctree(modules)
    for name, text in (pages | reference).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(re.sub(r"(\]\([./]*)README\.md", r"\1index.md", text), "utf-8")


if __name__ == "__main__":
    gather(Path(sys.argv[1]))
