"""Print figures as a Markdown table."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

Figures = Iterator[tuple[str, dict[str, float]]]  # a column's title, and one run's rows


def print_table(figures: Figures) -> None:
    """The mean and standard deviation over the runs of each column."""
    cells, columns = defaultdict(lambda: defaultdict(list)), {}
    for column, rows in figures:
        columns[column] = None
        for row, value in rows.items():
            cells[row][column].append(float(value))

    def shown(values: list[float]) -> str:
        spread = f" ± {statistics.stdev(values):.1f}" if values[1:] else ""
        return f"{statistics.fmean(values):,.1f}{spread}" if values else ""

    print("| |", *(f"{column} |" for column in columns))
    print("|---" + "|---:" * len(columns) + "|")
    for row, values in cells.items():
        print(f"| {row} |", *(f"{shown(values[c])} |" for c in columns), flush=True)
