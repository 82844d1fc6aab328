"""The accuracy on the rare classes alone, in a finished sweep with `split.rare`.

python benchmarks/rare.py benchmarks/plus-rare.toml --out runs/plus --set ...
"""

import argparse
from pathlib import Path
from statistics import fmean

from fedrnc.base.names import natural
from fedrnc.results.result import Result
from fedrnc.sweep.figures import Figures, Measure
from fedrnc.sweep.plan import read_cells
from fedrnc.sweep.tables import markdown, table_of


def rare_accuracy(result: Result) -> float:
    scores = result["per_task"][-1]["class_accuracy"]
    rare = sorted(scores, key=natural)[: result["config"]["split"]["rare"]]
    return fmean(scores[name] for name in rare)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    figures = Figures(read_cells(args.sweep, args.set, args.out.resolve()))
    print(
        markdown(table_of(figures, Measure("rare", "Rare classes, %", rare_accuracy)))
    )


if __name__ == "__main__":
    main()
