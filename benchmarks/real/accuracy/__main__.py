"""The accuracy that `photos` reports, beside the truth on new images.

    PYTHONPATH=benchmarks python -m real.accuracy DATA --out runs/real

Each run's fit is kept in --out, so a change to the estimator needs no new one.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np

from real.accuracy.fits import fitted
from real.accuracy.scores import scored
from real.accuracy.splits import Source
from real.sets import REPORTED, SETS

MILD = (  # about a fifth of the labels are wrong at most
    *("clean", "10% random", "20% random", "look-alikes", "misfiled class"),
    *("small bad site", "tail", "cameras"),
)
HEAVY = "40% random", "people", "large bad site"
HEADINGS = (
    *("Runs", "No figure", "Checked", "Test's ±", "Error as labelled", "Error", "Bias"),
    *("Within 3", "Covered", "With the test's ±", "Width", "Under 10"),
    *("Gains over 5", "Told", "Right sign", "Gain covered"),
)
Figures = dict[str, float]


def cells(runs: list[Figures]) -> Iterator[str]:
    """Sum up some runs, under the HEADINGS."""
    told = [run for run in runs if "value" in run]
    truth, value, low, high, raw, reach = (
        np.array([run[key] for run in told])
        for key in ("truth", "value", "low", "high", "as labelled", "test reach")
    )
    error = value - truth
    side = np.where(error > 0, value - low, high - value)
    yield from (str(len(runs)), str(len(runs) - len(told)))
    yield _mean((run["checked"] for run in runs), ".0f")
    yield from map(_mean, (reach, abs(raw - truth), abs(error)))
    yield _mean(error, "+.1f")
    yield from (_count(abs(error) <= most) for most in (3, side, np.hypot(side, reach)))
    yield from (_mean(high - low), _count(high - low < 10))
    large = [run for run in runs if abs(run["true gain"]) > 5]
    signed = [run["gain"] * run["true gain"] > 0 for run in large if "gain" in run]
    yield from (str(len(large)), str(len(signed)), _count(signed))
    yield _count(
        [r["gain low"] <= r["true gain"] <= r["gain high"] for r in runs if "gain" in r]
    )


def _mean(values: Iterable[float], form: str = ".1f") -> str:
    return format(np.mean(found), form) if (found := [*values]) else ""


def _count(flags: Iterable[bool]) -> str:
    return f"{sum(found)} of {len(found)}" if (found := [*flags]) else ""


def table(title: str, lines: dict[str, list[Figures]]) -> Iterator[str]:
    yield f"\n### {title}\n"
    yield f"| | {' | '.join(HEADINGS)} |"
    yield "|---|" + "---:|" * len(HEADINGS)
    for name, runs in lines.items():
        if runs:
            yield f"| {name} | {' | '.join(cells(runs))} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=[*REPORTED])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--conditions", nargs="+", choices=MILD + HEAVY, default=MILD + HEAVY
    )
    args = parser.parse_args()
    source, runs = cache(partial(Source.of, data=args.data, out=args.out)), {}
    for seed, condition, name in product(args.seeds, args.conditions, args.sets):
        path = args.out / "accuracy" / name / f"{condition}-{seed}.npz"
        if run := fitted(partial(source, name), condition, seed, path):
            runs[name, condition, seed] = run
    for check in (False, True):
        by_set, by_condition = defaultdict(list), {c: [] for c in MILD + HEAVY}
        everything, large = [], []
        for (name, condition, seed), run in runs.items():
            by_condition[condition].append(figures := scored(run, seed, check=check))
            if condition in MILD:
                by_set[f"`{name}`"].append(figures)
                everything.append(figures)
                large += [figures] * (figures["images"] >= 1000)
        lines = {"**All mild**": everything, "**From 1,000 images**": large}
        title = "With the spot check" if check else "Without it"
        print(*table(title, lines | by_set | by_condition), sep="\n")
