"""The manual holds together."""

import re

from tests.test_manual import PAGES, ROOT


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere():
    broken = []
    for page in [*PAGES.values(), *ROOT.glob("docs/recipes/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_the_index_lists_every_page():
    first_cells = re.findall(r"^\|[^|]*", PAGES["index"].read_text("utf-8"), re.MULTILINE)
    listed = {ROOT / "docs" / link for link in re.findall(r"\(([\w/-]+\.md)\)", "".join(first_cells))}
    assert listed == set(ROOT.glob("docs/**/*.md")) - {PAGES["index"]}
