"""What `fedrnc audit` prints and writes."""

import textwrap
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from fedrnc.audit.account import Block, Heading, Table, account
from fedrnc.audit.facts import Facts
from fedrnc.audit.page import render
from fedrnc.base.errors import UserError
from fedrnc.base.names import printable
from fedrnc.storage import write_atomically

WIDTH = 100


def show(
    state: Path,
    html: Path | None,
    since: date | None,
    until: date | None,
    as_json: bool,
) -> None:
    """Print the account, or write it as a page."""
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--html: {html} must end in .html")
    facts = Facts.of(state, since, until)
    if html:
        write_atomically(html, render(account(facts)).encode(errors="replace"))
    if as_json:
        print(facts.model_dump_json(indent=2))
    elif html:
        print(printable(f"Wrote {html}; open it in a browser to print it."))
    else:
        blocks = ("\n".join(map(printable, _lines(one))) for one in account(facts))
        print(*blocks, sep="\n\n")


def _lines(block: Block) -> Iterator[str]:
    if isinstance(block, Heading):
        yield from (block.text, "=-"[block.level - 1] * min(len(block.text), WIDTH))
    elif isinstance(block, Table):
        rows = [block.columns, *block.rows]
        first, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
        first = min(first, WIDTH - sum(width + 2 for width in widths))
        for words, *cells in rows:
            start, *rest = textwrap.wrap(words, first, subsequent_indent="  ") or [""]
            ends = (cell.ljust(n) for cell, n in zip(cells, widths, strict=True))
            yield from ("  ".join([start.ljust(first), *ends]).rstrip(), *rest)
    else:
        yield from textwrap.wrap(block, WIDTH, break_on_hyphens=False)
