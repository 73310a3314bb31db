"""Makes the built site's search index:    python -m docs.site.search FOLDER

Sphinx's own search lists the pages that have a word in the order of the alphabet. Pagefind ranks what it is
given, which is each section of the manual and each name in the reference.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from html import escape
from pathlib import Path

from bs4 import BeautifulSoup, Tag

# The blocking classes only repeat the async ones.
BLOCKING_CLASS = re.compile(r"docs/api/lanework\.runtime\.blocking\.[A-Z]")
MODULE_AND_NAME = re.compile(r"([a-z_.]+)\.(.+)")
RECORD = """<html lang="en"><body>
<h1><a data-pagefind-meta="url[href]" href="{}">{}</a></h1>
<p data-pagefind-meta="task">{}</p>
{}</body></html>"""


def article(path: Path) -> Tag:
    [found] = BeautifulSoup(path.read_text("utf-8"), "html.parser").select("article")
    for mark in found.select(".headerlink"):
        mark.decompose()
    return found


def common_tasks(site: Path) -> dict[str, str]:
    """Users look for "cancel" where the manual says "abort". The index has their words for such sections."""
    [table] = article(site / "docs/index.html").select("#how-do-i table")
    return {f"docs/{link['href']}": link.get_text() for link in table.select("a")}


def parts(page: Tag, address: str) -> Iterator[tuple[str, str, str]]:
    """Yield the address, title and text of each. Inner parts are taken out first, so no text counts twice."""
    for name in reversed(page.select("dl.py > dt[id]")):
        title = MODULE_AND_NAME.sub(r"\2 in \1", name["id"])
        yield f"{address}#{name['id']}", title, name.parent.extract().text
    whole, *sections = page.select("section")
    for section in reversed(sections):
        title = f"{whole.h1.text} > {section.select_one('h2, h3, h4').text}"
        yield f"{address}#{section['id']}", title, section.extract().text
    yield address, whole.h1.text, whole.text


def records(site: Path) -> Iterator[str]:
    """Yield each part as a page of its own, which points at the real one."""
    tasks = common_tasks(site)
    for path in [site / "index.html", site / "CONTRIBUTING.html", *sorted(site.glob("docs/**/*.html"))]:
        page = str(path.relative_to(site))
        if BLOCKING_CLASS.match(page):
            continue
        for address, title, text in parts(article(path), page):
            yield RECORD.format(*map(escape, [address, title, tasks.get(address, ""), text]))


def write_index(site: Path) -> None:
    """Pagefind's Python API takes a tenth of a second for each record, so its program gets them as files."""
    with tempfile.TemporaryDirectory() as folder:
        for number, record in enumerate(records(site)):
            Path(folder, f"{number}.html").write_text(record, "utf-8")
        options = ["--silent", "--site", folder, "--output-path", site / "pagefind"]
        subprocess.run([sys.executable, "-m", "pagefind", *options], check=True)


if __name__ == "__main__":
    write_index(Path(sys.argv[1]))
