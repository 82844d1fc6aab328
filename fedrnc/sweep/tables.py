"""A sweep's tables: a row for each method, as Markdown, LaTeX and CSV."""

import re
import unicodedata
from io import StringIO

from fedrnc.base.names import printable
from fedrnc.data_prep.tables import write_table
from fedrnc.sweep.figures import ACCURACY, MEASURES, WORK, Figure, Figures, Measure

Table = list[list[str]]  # the header, then the rows
NOTE = (
    "Mean ± standard deviation over seeds. Work is samples passed forward and back, "
    "averaged over the row."
)
LATEX = {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≈": r"$\approx$",
    "∞": r"$\infty$",
    "\N{MINUS SIGN}": "$-$",
} | {mark: "\\" + mark for mark in "&%$#_{}"}
GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho "
    "sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi "
    "Omega"
)
for name in GREEK.split():  # which pdfLaTeX has only in formulas
    size = "SMALL" if name.islower() else "CAPITAL"
    spelled = name.upper().replace("LAMBDA", "LAMDA")  # as Unicode has it
    LATEX[unicodedata.lookup(f"GREEK {size} LETTER {spelled}")] = f"$\\{name}$"


def table_of(figures: Figures, measure: Measure) -> Table:
    """Build the table of one measure.

    With accuracy come the row's work and its seeds, by column if they differ.
    """
    more = ["Seeds", WORK.title] if measure is ACCURACY else []
    table = [["Method", *(c or measure.title for c in figures.columns), *more]]
    for row in figures.rows:
        found = [figures.figure(measure, row, column) for column in figures.columns]
        table.append([row, *map(_text, found)])
        if more:
            seeds = [str(figure.seeds) for figure in found]
            work = Figure.of(figures.figure(WORK, row, c).mean for c in figures.columns)
            table[-1].append("/".join(seeds) if len({*seeds}) > 1 else seeds[0])
            table[-1].append("-" if work.mean is None else f"{work.mean:,.0f}")
    return table


def _text(figure: Figure) -> str:
    if figure.mean is None:
        return "-"
    spread = "" if figure.spread is None else f" ± {figure.spread:.1f}"
    return f"{figure.mean:.1f}{spread}"


def _tables(figures: Figures) -> dict[str, Table]:
    return {
        measure.title: table_of(figures, measure)
        for measure in MEASURES
        if any(figures.figure(measure, *place).seeds for place in [*figures.results])
    }


def markdown(table: Table) -> str:
    """Write one table in Markdown, with its cells escaped."""
    header, *rows = (
        [re.sub(r"([\\|*_`<\[&~$])", r"\\\1", printable(cell)) for cell in row]
        for row in table
    )
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def as_markdown(figures: Figures) -> str:
    """Write a headed table for each measure that has a value."""
    parts = (f"## {title}\n\n{markdown(t)}" for title, t in _tables(figures).items())
    return "\n".join([NOTE + "\n", *parts])


def as_latex(figures: Figures) -> str:
    """Write a `booktabs` table for each measure that has a value."""

    def escaped(text: str) -> str:
        return printable(text).translate(str.maketrans(LATEX))

    lines = [r"% Needs \usepackage{booktabs}. " + NOTE.replace("±", "+-")]
    for title, table in _tables(figures).items():
        header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in table)
        lines += [
            r"\begin{table}\centering",
            rf"\caption{{{escaped(title)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def as_csv(figures: Figures) -> str:
    """Write CSV with a line for each method and column, and every measure."""
    header = ["method", "setting", "seeds"]
    header += [measure.key + end for measure in MEASURES for end in ("", "_std")]
    rows: list[list[str | float | None]] = []
    for column in figures.columns:
        for row in figures.rows:
            found = [figures.figure(measure, row, column) for measure in MEASURES]
            numbers = (n for figure in found for n in (figure.mean, figure.spread))
            seeds = len(figures.results[row, column])
            rows.append([row, column, seeds, *(n and round(n, 3) for n in numbers)])
    file = StringIO()
    write_table(file, header, rows)
    return file.getvalue()
