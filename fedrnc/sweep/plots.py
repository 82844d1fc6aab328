"""A sweep's plots, after the paper's Figures 4 to 6. Each column gets a panel."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedrnc.strategies.catalogue import built_in
from fedrnc.strategies.interface.method import Denoiser
from fedrnc.sweep import figures as measures
from fedrnc.sweep.figures import Figures, Measure

ACROSS = 4  # panels side by side
COLOURS = [colormaps["tab10"](i) for i in range(10)]
MARKERS = "os^Dv"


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
    """Figure 5: a bar for each method, and within it what its denoiser adds."""
    plot, rows = Figure(layout="constrained"), figures.rows
    for axes, measure, column in _panels(plot, figures, shown, 1.2 + len(rows) / 4):
        value = {row: figures.figure(measure, row, column).mean for row in rows}
        for i, row in enumerate(rows):
            if (total := value[row]) is None:
                continue
            alone = value.get(_learner_of(row))
            bars = axes.barh(i, total, color=COLOURS[0])
            if alone is not None and alone != total:
                colour = COLOURS[2 if total > alone else 3]
                bars = axes.barh(
                    i, abs(total - alone), left=min(total, alone), color=colour
                )
                axes.bar_label(
                    bars, [f"{total - alone:+.1f}"], padding=2, fontsize="small"
                )
        axes.set_yticks(range(len(rows)), rows)
        axes.set(xlabel=measure.title, xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
        axes.tick_params(labelleft=figures.columns.index(column) % ACROSS == 0)
    return plot


def _learner_of(row: str) -> str:
    learner, _, denoiser = row.rpartition("+")
    denoised = issubclass(built_in().get(denoiser, object), Denoiser)
    return (learner or "replay") if denoised else row
