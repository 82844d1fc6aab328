import re

import pytest

from tests.docs.pages import MANUAL, PAGES, ROOT, name_of, prose_of


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def links_of(page):
    found = re.findall(r'(?:\]\(|src=")([^)"]+)', prose_of(page))
    return [link for link in found if not link.startswith("https://")]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_and_anchor_resolves(page):
    assert [link for link in links_of(page) if not resolves(page, link)] == []


def test_the_readme_leads_to_every_guide():
    linked = {ROOT / link.partition("#")[0] for link in links_of(ROOT / "README.md")}
    assert {page for page in MANUAL if page.parent.name == "docs"} <= linked


def test_the_code_names_only_pages_that_exist():
    files = [ROOT / "pyproject.toml", *(ROOT / "scripts").rglob("*")]
    for folder in ("fedrnc", "benchmarks"):
        files += [*(ROOT / folder).rglob("*.py"), *(ROOT / folder).rglob("*.toml")]
    mentions = {
        (name_of(file), page)
        for file in files
        if file.is_file() and file.suffix != ".pyc"
        for page in re.findall(
            r"(?:docs|benchmarks)/[\w/-]+\.md", file.read_text("utf-8")
        )
    }
    assert mentions
    assert [pair for pair in mentions if not (ROOT / pair[1]).exists()] == []
