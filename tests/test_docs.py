"""Checks that the docs' relative links and anchors resolve."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def render(page):
    return MarkdownIt().enable("table").render(page.read_text())


def links(page):
    targets = re.findall(r'<(?:a href|img src)="([^"]+)"', render(page))
    return [target for target in targets if "://" not in target]


def anchors(page):
    """Returns the ids that GitHub gives to the page's headings."""
    headings = re.findall(r"<h\d>(.*?)</h\d>", render(page))
    return {re.sub(r"<.*?>|&\w+;|[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in links(ROOT / "README.md")}
    assert set(PAGES[1:]) - listed == set()
