"""The project's Markdown pages, and their blocks of code."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
GUIDES = [ROOT / "README.md", *MANUAL]
PAGES = [*GUIDES, ROOT / "CHANGELOG.md", *sorted((ROOT / "benchmarks").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks_of(page):
    """The language and the text of each fenced block."""
    return BLOCK.findall(page.read_text("utf-8"))


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))
