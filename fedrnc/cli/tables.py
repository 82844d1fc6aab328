"""Tables for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len


def aligned(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Yield a table's lines, with the first column to the left and the others right."""
    lines = [header, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (n - cell_len(c)) for c, n in zip(line, widths, strict=True)]
        yield "  ".join([line[0] + gaps[0], *map(str.__add__, gaps[1:], line[1:])])
