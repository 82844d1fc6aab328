"""`report.html`: one page that needs no other file."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from io import BytesIO
from itertools import groupby

import numpy as np
from jinja2 import Environment, Template
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedrnc.maths import metrics
from fedrnc.results.report_page import PAGE
from fedrnc.results.result import Result
from fedrnc.results.summary import drift, label_story, percent
from fedrnc.results.used_settings import used_settings
from fedrnc.runs.log import Round

COLOURS = ("#2f81f7", "#d9730d", "#2da44e")
INK = "#768390"  # legible on a light and on a dark page


def render_report(result: Result, rounds: Sequence[Round]) -> str:
    """Return the HTML of `report.html`, with its charts."""
    tasks = result["per_task"]
    numbers = [task["task"] for task in tasks]
    charts = {}
    if tasks[1:]:
        charts["Accuracy after each task"] = _chart(
            "Task", numbers, _accuracies(result)
        )
    if "labels" in result and tasks[1:]:
        curves = {
            key.capitalize(): [task.get("labels", {}).get(key) for task in tasks]
            for key in ("precision", "recall")
        }
        charts["Trusted labels, over all tasks so far"] = _chart(
            "Task", numbers, curves
        )
    losses = {"Loss": [one.loss for one in rounds]}
    steps = [one.step for one in rounds]
    charts["Training loss at the sites"] = _chart(
        "Round", steps, losses, percents=False
    )

    return _template().render(
        result=result,
        story=label_story(result),
        charts=charts,
        settings=used_settings(result),
        missed=_missed(rounds),
    )


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"percent": percent, "drift": drift}
    return environment.from_string(PAGE)


def _missed(rounds: Sequence[Round]) -> list[tuple[str, str, str]]:
    """Each site that was left out, why, and of which exchanges."""
    steps = defaultdict(list)
    for one in rounds:
        for site, reason in one.left_out.items():
            steps[site, reason].append(one)
    return [(*key, _spans(steps[key])) for key in sorted(steps)]


def _spans(rounds: Sequence[Round]) -> str:
    """Word rounds as spans, like `task 1, train 2 to 5; task 1, closing 1`."""
    spans = []
    places = groupby(
        enumerate(rounds), lambda at: (at[1].task, at[1].phase, at[1].round - at[0])
    )
    for (task, phase, _), run in places:
        first, *rest = (one.round for _, one in run)
        spans.append(
            f"task {task}, {phase} {first}" + (f" to {rest[-1]}" if rest else "")
        )
    return "; ".join(spans)


def _accuracies(result: Result) -> dict[str, list[float | None]]:
    curves: dict[str, list[float | None]] = {
        "All classes": [],
        "New": [],
        "Earlier": [],
    }
    before: set[str] = set()
    for task in result["per_task"]:
        scores = task["class_accuracy"]
        groups = (scores.keys(), scores.keys() - before, scores.keys() & before)
        for curve, names in zip(curves.values(), groups, strict=True):
            curve.append(
                metrics.mean(np.array([scores[name] for name in sorted(names)]))
            )
        before |= scores.keys()
    return curves


def _chart(
    axis: str,
    x: Sequence[int],
    curves: Mapping[str, Sequence[float | None]],
    *,
    percents: bool = True,
) -> str:
    """A line chart, as a data URL."""
    figure = Figure(figsize=(4.4, 3), layout="constrained")
    axes = figure.subplots()
    for (name, values), colour in zip(curves.items(), COLOURS, strict=False):
        y = np.array(values, dtype=float)
        axes.plot(
            x, y, "o-", ms=4 if percents else 2, c=colour, label=name, clip_on=False
        )
    axes.set(xlabel=axis, ylabel="%" if percents else "Loss")
    if percents:
        axes.set_ylim(0, 100)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(INK)
    axes.tick_params(colors=INK)
    for label in (axes.xaxis.label, axes.yaxis.label):
        label.set_color(INK)
    axes.grid(axis="y", color=INK, alpha=0.25)
    if len(curves) > 1:
        axes.legend(frameon=False, labelcolor=INK)
    file = BytesIO()
    figure.savefig(file, format="svg", transparent=True, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
