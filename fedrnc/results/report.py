"""`report.html`: one page that needs no other file."""

import base64
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from io import BytesIO
from itertools import groupby
from pathlib import Path

import numpy as np
from jinja2 import Environment, Template
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedrnc.results.next_steps import (
    all_doubts,
    is_own_data,
    next_steps,
    waiting,
    waiting_by_kind,
)
from fedrnc.results.report_page import PAGE
from fedrnc.results.result import Result
from fedrnc.results.summary import (
    adapter_story,
    basis_story,
    drift,
    fall_story,
    label_story,
    percent,
    uncounted,
)
from fedrnc.results.used_settings import used_settings
from fedrnc.runs.log import Round

COLOURS = ("#2f81f7", "#d9730d", "#2da44e")
INK = "#768390"  # legible on a light and on a dark page
ACROSS = 4  # tasks in one table, so that it fits a phone and a printed page
LOSS = "Training loss at the sites"


def render_report(
    result: Result, rounds: Sequence[Round], folder: Path = Path("RUN")
) -> str:
    """Return the HTML of `report.html` in a run's folder, with its charts."""
    charts = _charts(result, rounds)
    return _template().render(
        result=result,
        own=is_own_data(result),
        doubts=all_doubts(result),
        stories=[
            *filter(
                None, [basis_story(result), adapter_story(result), label_story(result)]
            )
        ],
        uncounted=uncounted(result),
        fall=fall_story(result),
        steps=next_steps(result, folder),
        charts=charts,
        histories=[*_histories(result)],
        gaps=[*_gaps(result, LOSS in charts)],
        settings=used_settings(result),
        missed=_missed(rounds),
    )


def _charts(result: Result, rounds: Sequence[Round]) -> dict[str, str]:
    """Draw each chart that has a line, by its title."""
    rounds = [one for one in rounds if one.loss is not None]
    tasks, steps = result["per_task"], [one.step for one in rounds]
    numbers = [task["task"] for task in tasks]
    accuracies = {"All classes": "accuracy", "New": "new", "Earlier": "earlier"}
    labels = {"Precision": "precision", "Recall": "recall"}
    wanted = {
        "Accuracy after each task": {
            name: [task[key] for task in tasks] for name, key in accuracies.items()
        },
        "Labels used in training, over all tasks so far": {
            name: [task.get("labels", {}).get(key) for task in tasks]
            for name, key in labels.items()
        },
        LOSS: {"Loss": [one.loss for one in rounds]},
    }
    return {
        title: _chart("Round", steps, curves, percents=False)
        if title == LOSS
        else _chart("Task", numbers, curves)
        for title, curves in wanted.items()
        if any(len(curve) - curve.count(None) > 1 for curve in curves.values())
    }


def _histories(result: Result) -> Iterator[tuple[list[str], list[Result]]]:
    """Yield a few tasks at a time, after the classes that were tested in them."""
    for start in range(0, len(result["per_task"]), ACROSS):
        tasks = result["per_task"][start : start + ACROSS]
        yield [*{name: 0 for task in tasks for name in task["class_accuracy"]}], tasks


def _gaps(result: Result, has_loss: bool) -> Iterator[tuple[str, str]]:
    """Name what this report lacks and others have, and say why."""
    config, detail = result["config"], result["breakdown"] or {}
    budget = config["privacy"]["epsilon"]
    unsent = "under a privacy budget, the sites send none"
    if result["accuracy"] is None:
        why = f"{unsent}, and the server has no test images (data.test)"
        if not budget or config["data"]["test"]:
            why = "no image could test the model; any warning above has the cause"
        yield "Figures on accuracy", why
    else:
        if result["forgetting"] is None:
            yield "Forgetting", "no class was tested before the last task"
        if is_own_data(result) and not detail.get("sites"):
            why = "secure sums hide single sites; `fedrnc status` tells each its own"
            own_test = config["data"]["test"]
            yield (
                "Accuracy by site",
                "the server's images were the test" if own_test else why,
            )
        if not detail.get("confusions"):
            missed = any(
                c["right"] < c["images"] for c in detail.get("classes", {}).values()
            )
            why = "with so many classes, a secure sum leaves them out"
            yield "Confusions", why if missed else "there were none"
    if is_own_data(result) and not result["doubts"]:
        why = unsent if budget else "no site has sent any"
        yield "Counts of doubted labels", f"{why}; each site's review has its own"
    if not has_loss:
        yield (
            "Figures on the loss",
            unsent if budget else "the method reports one or none",
        )


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"percent": percent, "drift": drift}
    environment.filters |= {"waiting": waiting, "by_kind": waiting_by_kind}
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
