"""The benchmark's means, as Markdown tables."""

Row = dict[tuple[str, str], float]  # by method and figure

# A table's title, and for each column its heading, method, figure and decimal places.
TABLES = {
    "`photos`": [
        ("Accuracy", "sums", "accuracy", 1),
        ("Mending off", "off", "accuracy", 1),
        ("Pooled, right labels", "pooled", "accuracy", 1),
        ("Images", "sums", "images", 0),
        ("Wrong", "sums", "wrong", 0),
        ("Sum of scores", "sums", "scores", 0),
        ("Changed", "sums", "changed", 0),
        ("Rightly", "sums", "mended", 0),
        ("Average precision", "sums", "precision", 1),
        ("cleanlab's", "cleanlab", "precision", 1),
        ("Sites named", "sums", "named", 1),
    ],
    **{
        f"`fedrnc-plus`, {title}": [
            ("Accuracy", f"plus-{kind}", "accuracy", 1),
            ("`replay`", f"replay-{kind}", "accuracy", 1),
            ("Wrong", f"plus-{kind}", "wrong", 0),
            ("Changed", f"plus-{kind}", "changed", 0),
            ("Rightly", f"plus-{kind}", "mended", 0),
        ]
        for kind, title in (("frozen", "frozen"), ("scratch", "from scratch"))
    },
}


def markdown(means: dict[tuple[str, str], Row]) -> str:
    """A table for each method that ran, with a line for each set and condition."""
    lines = []
    for title, columns in TABLES.items():
        keys = [(who, figure) for _, who, figure, _ in columns]
        rows = {case: row for case, row in means.items() if {*keys} & {*row}}
        if rows:
            lines += [
                "",
                f"### {title}",
                "",
                _line("Set", "Condition", *(c[0] for c in columns)),
            ]
            lines.append("|---|---|" + "---:|" * len(columns))
        for case, row in rows.items():
            cells = (
                f"{row[who, figure]:,.{places}f}" if (who, figure) in row else ""
                for _, who, figure, places in columns
            )
            lines.append(_line(*case, *cells))
    return "\n".join(lines[1:])


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
