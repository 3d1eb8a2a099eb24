"""Checks the references in and to the Markdown files."""

import re

from tests.helpers import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "dataset/README.md"]


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"(?m)^#+ (.+)$", read_prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_and_anchors_resolve():
    broken_links = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.relative_to(ROOT)}: {link}")
    assert not broken_links


def test_modules_named_in_the_docs_exist():
    missing_paths = [
        f"{page.relative_to(ROOT)}: {path}"
        for page in PAGES
        if page.name != "CHANGELOG.md"  # it describes earlier releases too
        for path in re.findall(r"`(\w+/[\w/]+\.py)`", read_prose(page))
        if not (ROOT / path).exists() and not (ROOT / "recbole_hcmkr" / path).exists()
    ]
    assert not missing_paths


def test_pages_named_in_the_source_exist():
    missing_pages = [
        f"{source.relative_to(ROOT)}: {path}"
        for source in [*ROOT.glob("recbole_hcmkr/**/*.py"), *ROOT.glob("properties/**/*.yaml")]
        for path in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text(encoding="utf-8"))
        if not (ROOT / path).exists()
    ]
    assert not missing_pages
