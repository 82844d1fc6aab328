"""The finished cells of a sweep, and their figures over seeds."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fedrnc.results.result import RESULT, Result
from fedrnc.sweep.plan import Cell, without_denoiser


@dataclass(frozen=True)
class Measure:
    """Names one quantity of the tables and plots, and reads it from a result."""

    key: str
    title: str
    read: Callable[[Result], float | None]


def _plain(key: str, title: str) -> Measure:
    return Measure(key, title, lambda result: result[key])


def _of_labels(key: str, title: str) -> Measure:
    return Measure(key, title, lambda result: result.get("labels", {}).get(key))


def _share(key: str, title: str, part: str, whole: str) -> Measure:
    def read(result: Result) -> float | None:
        labels = result.get("labels", {})
        return 100 * labels[part] / labels[whole] if labels.get(whole) else None

    return Measure(key, title, read)


ACCURACY = _plain("accuracy", "Accuracy, %")
STABILITY = _plain("stability", "Stability, %")
PLASTICITY = _plain("plasticity", "Plasticity, %")
PRECISION = _of_labels("precision", "Label precision, %")
RECALL = _of_labels("recall", "Label recall, %")
WORK = Measure("work", "Work, thousands", lambda result: result["work"] / 1000)
MEASURES = [
    ACCURACY,
    _plain("forgetting", "Forgetting, points"),
    STABILITY,
    PLASTICITY,
    PRECISION,
    RECALL,
    _share("changed", "Labels changed, %", "changed", "seen"),
    _share("mended", "Changed labels that are right, %", "mended", "changed"),
    WORK,
    Measure("sent", "Sent up, MB", lambda result: result["bytes_up"] / 1e6),
]


@dataclass(frozen=True)
class Figure:
    """Holds a measure's mean and spread over the seeds that have a value."""

    mean: float | None
    spread: float | None  # the sample standard deviation
    seeds: int

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Figure":
        known = [value for value in values if value is not None]
        mean = statistics.fmean(known) if known else None
        return cls(mean, statistics.stdev(known) if known[1:] else None, len(known))


class Figures:
    """Reads the results of the cells that have finished, by row and column."""

    def __init__(self, cells: list[Cell]) -> None:
        self.rows = list(dict.fromkeys(cell.row for cell in cells))
        self.columns = list(dict.fromkeys(cell.column for cell in cells))
        self._cells = cells
        self.results: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for cell in cells:
            if (path := cell.job.out / RESULT).exists():
                result = json.loads(path.read_bytes())
                self.results[cell.row, cell.column].append(result)

    def figure(self, measure: Measure, row: str, column: str) -> Figure:
        """Average a measure's final value over the seeds of one row and column."""
        return Figure.of(map(measure.read, self.results[row, column]))

    def learner_alone(self, row: str, column: str) -> str | None:
        """Name the row that has this row's learner and settings, and no denoiser."""
        cells = [cell for cell in self._cells if cell.column == column]
        alone = without_denoiser(next(c for c in cells if c.row == row), cells)
        return alone.row if alone else None

    def curve(self, measure: Measure, row: str, column: str) -> list[Figure]:
        """The figure after each task."""
        tasks = (result["per_task"] for result in self.results[row, column])
        return [
            Figure.of(map(measure.read, task)) for task in zip(*tasks, strict=False)
        ]
