"""A sweep's plots, after the paper's Figures 4 to 6. Each column gets a panel."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedrnc.sweep import figures as measures
from fedrnc.sweep.figures import Figures, Measure

ACROSS = 4  # panels side by side
COLOURS = [colormaps["tab10"](i) for i in range(10)]
MARKERS = "os^Dv"
MEAN, SPREAD = "Mean over seeds", "± standard deviation"
GAIN, LOSS = "Gained by the denoiser", "Lost by the denoiser"


def draw_plots(figures: Figures) -> dict[str, Figure]:
    """Draw the plots by name. `labels` is among them only if true labels are known."""
    with rc_context({"text.parse_math": False}):  # names are the user's text
        plots = {
            "accuracy": _curves(figures, [measures.ACCURACY]),
            "stability": _bars(figures, [measures.STABILITY, measures.PLASTICITY]),
        }
        if any("labels" in r for found in figures.results.values() for r in found):
            plots["labels"] = _curves(figures, [measures.PRECISION, measures.RECALL])
    return plots


def save_plot(plot: Figure, stem: str) -> None:
    """Write a PNG, and a PDF with TrueType fonts. Publishers refuse Type 3."""
    plot.savefig(f"{stem}.png", dpi=150)
    with rc_context({"pdf.fonttype": 42}):
        plot.savefig(f"{stem}.pdf")


def _panels(
    plot: Figure, figures: Figures, shown: list[Measure], height: float
) -> Iterator[tuple[Axes, Measure, str]]:
    across = min(len(figures.columns), ACROSS)
    down = -(-len(figures.columns) // across)
    plot.set_size_inches(3.6 * across + 2, height * down * len(shown))
    for i, measure in enumerate(shown):
        first = None
        for j, column in enumerate(figures.columns):
            place = i * down * across + j + 1
            axes = plot.add_subplot(down * len(shown), across, place, sharey=first)
            first = first or axes
            axes.set_title(column, fontsize="medium")
            axes.spines[["top", "right"]].set_visible(False)
            yield axes, measure, column


def _curves(figures: Figures, shown: list[Measure]) -> Figure:
    """Figures 4 and 6: a line over the tasks for each method, in a band of spread."""
    plot = Figure(layout="constrained")
    for axes, measure, column in _panels(plot, figures, shown, height=3.6):
        for i, row in enumerate(figures.rows):
            curve = figures.curve(measure, row, column)
            tasks = np.arange(len(curve)) + 1
            mean = np.array([point.mean for point in curve], float)
            spread = np.array([point.spread or 0 for point in curve])
            colour, marker = COLOURS[i % 10], MARKERS[i // 10 % len(MARKERS)]
            axes.plot(tasks, mean, marker=marker, ms=4, color=colour)
            axes.fill_between(tasks, mean - spread, mean + spread, fc=colour, alpha=0.1)
        axes.set(xlabel="Task", ylabel=measure.title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(axis="y", alpha=0.25)
    plot.legend(
        plot.axes[0].lines, figures.rows, loc="outside right center", frameon=False
    )
    return plot


def _bars(figures: Figures, shown: list[Measure]) -> Figure:
    """Figure 5: a bar for each method, and what its denoiser has gained or lost.

    A bar ends at the method's own value. So a gain lies within it, and a loss beyond.
    """
    plot, rows = Figure(layout="constrained"), figures.rows
    for axes, measure, column in _panels(plot, figures, shown, 1.4 + len(rows) / 4):
        found = {row: figures.figure(measure, row, column) for row in rows}
        for place, row in enumerate(rows):
            learner = figures.learner_alone(row, column)
            _bar(axes, place, found[row], found[learner].mean if learner else None)
        axes.set_yticks(range(len(rows)), rows)
        axes.set(xlabel=measure.title, xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
        axes.tick_params(labelleft=figures.columns.index(column) % ACROSS == 0)
    drawn = {one.get_label(): one for axes in plot.axes for one in axes.containers}
    names = [name for name in (MEAN, GAIN, LOSS, SPREAD) if name in drawn]
    handles: Any = [drawn[name] for name in names]
    plot.legend(handles, names, loc="outside lower center", ncols=2, frameon=False)
    return plot


def _bar(axes: Axes, place: int, figure: measures.Figure, alone: float | None) -> None:
    if (mean := figure.mean) is None:
        axes.text(2, place, "n/a", va="center", fontsize="small")
        return
    axes.barh(place, mean, color=COLOURS[0], label=MEAN)
    if figure.spread is not None:
        axes.errorbar(
            mean,
            place,
            xerr=figure.spread,
            ecolor="k",
            capsize=2,
            fmt="none",
            label=SPREAD,
        )
    if alone is None:
        return
    if mean > alone:
        axes.barh(place, mean - alone, left=alone, color=COLOURS[2], label=GAIN)
    elif mean < alone:
        hollow: Any = {"fill": False, "hatch": "////", "edgecolor": COLOURS[3]}
        axes.barh(place, alone - mean, left=mean, label=LOSS, **hollow)
    end = min(max(mean + (figure.spread or 0), alone), 100)
    axes.text(end + 1.5, place, f"{mean - alone:+.1f}", va="center", fontsize="small")
