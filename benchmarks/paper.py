"""The paper's comparison: run each cell with `fedrnc run`, then print a table.

    python benchmarks/paper.py emnist --data EMNIST_FOLDER --out runs/paper

Finished cells are skipped, so the command can be repeated after an interruption.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

METHODS = ["fedavg", "replay", "fedrnc", "oracle"]
RIVALS = ["replay", "fedrnc"]
STUDIES: dict[str, tuple[str, dict[str, list[Any]], list[int]]] = {
    # name: (preset, the grid of settings, seeds)
    "emnist": ("emnist", {"noise.rate": [0.4, 0.6], "method": METHODS}, [0, 1, 2]),
    "emnist-long": ("emnist", {"train.rounds": [30], "method": RIVALS}, [0]),
    "cifar100": ("cifar100", {"noise.rate": [0.4], "method": METHODS}, [0]),
}
COLUMNS = ["accuracy", "forgetting", "stability", "plasticity", "precision", "recall"]


def run_cell(preset: str, values: dict[str, Any], data: Path, out: Path) -> Any:
    folder = out / "_".join([preset, *(f"{k}={v}" for k, v in values.items())])
    if not (folder / "result.json").exists():
        values = values | {"data.path": data, "simulation.workers": 1}
        command = [sys.executable, "-m", "fedrnc", "run", preset, f"--out={folder}"]
        command += [f"--set={key}={value}" for key, value in values.items()]
        command += ["--resume"] * (folder / "checkpoint.safetensors").exists()
        subprocess.run(command, check=True, stdout=sys.stderr)
    result = json.loads((folder / "result.json").read_text())
    return result | result["labels"]


def table_row(cell: dict[str, Any], results: list[Any]) -> list[str]:
    row = [str(value) for value in cell.values()]
    for column in COLUMNS:
        values = [result[column] for result in results]
        spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        row.append(f"{statistics.mean(values):.1f}{spread * (column == 'accuracy')}")
    work = statistics.mean(result["work"] for result in results)
    by_seed = ", ".join(f"{result['accuracy']:.1f}" for result in results)
    return [*row, f"{work / 1000:.0f}k", by_seed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    preset, grid, seeds = STUDIES[args.study]
    cells = [dict(zip(grid, v, strict=True)) for v in product(*grid.values())]
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = [
            [
                pool.submit(run_cell, preset, cell | {"seed": s}, args.data, args.out)
                for s in seeds
            ]
            for cell in cells
        ]
    header = [*grid, *COLUMNS, "work", "accuracy by seed"]
    rows = [
        table_row(cell, [run.result() for run in of_cell])
        for cell, of_cell in zip(cells, runs, strict=True)
    ]
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
