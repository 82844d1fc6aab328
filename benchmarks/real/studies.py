"""Run a measurement on each set, condition and seed, and tabulate its means."""

import argparse
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from filelock import FileLock

from fedrnc.maths import Rng
from fedrnc.settings.values import Values, read_values
from fedrnc.strategies.fedrnc.sums.options import WISHES
from real.conditions import Case, Images
from real.features import images_of
from real.sets import REPORTED, SETS

Deal = Callable[[Images, Rng], Case | None]
Measure = Callable[[Case, int], dict[str, float]]  # of a case and its seed, by heading


def settings(seed: int) -> Values:
    """Those of `photos`, with a whole fit but no search for unnamed classes."""
    exchanges = len(WISHES) + 1
    return read_values("photos") | {"seed": seed, "fedrnc-sums.exchanges": exchanges}


@dataclass(frozen=True)
class Study:
    """Finished runs are kept in `out`, so a study can be stopped and taken up."""

    name: str
    data: Path
    out: Path
    sets: list[str]
    seeds: list[int]
    conditions: list[str]  # or none, for all

    @classmethod
    def from_command_line(cls, name: str, about: str) -> Self:
        parser = argparse.ArgumentParser(
            description=about, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        parser.add_argument("data", type=Path)
        parser.add_argument("--out", type=Path, required=True)
        parser.add_argument("--sets", nargs="+", choices=SETS, default=[*REPORTED])
        parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
        parser.add_argument("--conditions", nargs="+", default=[])
        return cls(name, **vars(parser.parse_args()))

    def images(self, name: str) -> Images:
        return images_of(name, "photos", self.data, self.out)

    def table(self, conditions: Mapping[str, Deal], measure: Measure) -> str:
        """A line for each condition and set, and one for each condition's mean."""
        rows = {}
        for condition, name in product(self.conditions or conditions, self.sets):
            deal = conditions[condition]
            runs = [self._run(name, condition, deal, measure, s) for s in self.seeds]
            if all(runs):
                rows.setdefault(condition, {})[f"`{name}`"] = _mean(runs)
        lines = []
        for condition, sets in rows.items():
            for name, row in (sets | {"**mean**": _mean([*sets.values()])}).items():
                lines.append([condition, name, *map(_cell, row, row.values())])
        head = [
            ["Condition", "Set", *(key.lstrip("#+") for key in row)],
            ["---", "---", *["---:"] * len(row)],
        ]
        return "\n".join(f"| {' | '.join(line)} |" for line in head + lines)

    def _run(
        self, name: str, condition: str, deal: Deal, measure: Measure, seed: int
    ) -> dict[str, float] | None:
        path = self.out / self.name / name / f"{condition}-{seed}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                case = deal(self.images(name), np.random.default_rng(seed))
                path.write_text(json.dumps(case and measure(case, seed), default=float))
        return json.loads(path.read_text())


def _mean(rows: list[dict[str, float]]) -> dict[str, float]:
    return {key: np.mean([row[key] for row in rows]) for key in rows[0]}


def _cell(heading: str, value: float) -> str:
    """Headings that begin with `#` are counts, and those with `+` are gains."""
    return format(value, {"#": ",.0f", "+": "+.1f"}.get(heading[0], ".1f"))
