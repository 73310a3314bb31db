"""The manual holds together."""

import re

from tests.test_manual import PAGES


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\|.*", PAGES["README"].read_text("utf-8"), re.MULTILINE)
    assert set(re.findall(r"\(docs/([\w-]+)\.md\)", "".join(listed))) == PAGES.keys() - {"README"}
