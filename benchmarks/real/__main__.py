"""Label correction on public image sets, beside doing nothing, pooling and cleanlab.

    pip install cleanlab
    PYTHONPATH=benchmarks python -m real DATA --out runs/real

DATA holds clones of the repositories that benchmarks/real/README.md lists. Finished
runs are kept in --out, so the command can be stopped, or started once for each core.
"""

import argparse
import json
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
from filelock import FileLock
from sklearn.metrics import average_precision_score

from fedrnc.settings.values import Values, read_values
from real import pooled, tables
from real.conditions import CONDITIONS, Case
from real.features import images_of
from real.federation import federate
from real.sets import REPORTED, SETS


def ours(preset: str, values: Values, case: Case) -> dict[str, float]:
    outcome = federate(case, read_values(preset) | values)
    changed = (outcome.suggested != case.given) & (outcome.suggested >= 0)
    score = np.nan_to_num(outcome.score)
    figures = {
        "accuracy": outcome.accuracy,
        "images": len(score),
        "wrong": case.wrong.sum(),
        "scores": score.sum(),
        "changed": changed.sum(),
        "mended": (changed & (outcome.suggested == case.truth)).sum(),
        "named": len(outcome.named),
        "exchanges": outcome.exchanges,
    }
    if case.wrong.any():
        figures["precision"] = 100 * average_precision_score(case.wrong, score)
    return {name: float(value) for name, value in figures.items()}


def contender(preset: str, **values: object) -> tuple[str, Callable]:
    return preset, partial(ours, preset, values)


FLIPS = {"train.flip": True}
# Each has the preset whose inputs it takes.
CONTENDERS = {
    "sums": contender("photos"),
    "off": contender("photos", **{"fedrnc-sums.mend": False}),
    "pooled": ("photos", pooled.on_right_labels),
    "cleanlab": ("photos", pooled.cleanlab),
    "plus-frozen": contender("own-photos"),
    "replay-frozen": contender("own-photos", method="replay"),
    "plus-scratch": contender("own-data", **FLIPS),
    "replay-scratch": contender("own-data", method="replay", **FLIPS),
}


def figures_of(name: str, condition: str, seed: int, who: str) -> dict | None:
    """One run's figures, or None if the set does not allow the condition."""
    path = args.out / "runs" / name / f"{condition}-{seed}-{who}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            preset, run = CONTENDERS[who]
            deal = CONDITIONS[condition]
            case = deal(inputs(name, preset), np.random.default_rng(seed))
            path.write_text(json.dumps(case and run(case)))
    return json.loads(path.read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=[*REPORTED])
    parser.add_argument(
        "--conditions", nargs="+", choices=CONDITIONS, default=[*CONDITIONS]
    )
    parser.add_argument(
        "--methods", nargs="+", choices=CONTENDERS, default=[*CONTENDERS]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    inputs = cache(partial(images_of, data=args.data, out=args.out))
    means = {}
    for name, condition, who in product(args.sets, args.conditions, args.methods):
        runs = [figures_of(name, condition, seed, who) for seed in args.seeds]
        for key in runs[0] or ():
            row = means.setdefault((name, condition), {})
            row[who, key] = np.mean([run[key] for run in runs])
    print(tables.markdown(means))
