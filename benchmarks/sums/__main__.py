"""Every figure of `fedrnc-sums`, beside pooled training and cleanlab.

    pip install cleanlab
    PYTHONPATH=benchmarks python -m sums --out runs/sums --cifar CIFAR100_FOLDER \\
        --human LABELS.csv --confusions CONFUSIONS.csv

Name parts, such as `streams human`, to run only those. Finished runs are kept, and
stopped ones resume. The parts `crowd` and `cost` are timed, and need an idle machine.
"""

import argparse
import csv
import json
import shutil
import statistics
import subprocess
import sys
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np
from measure import measure

from fedrnc.sweep.plan import Cell, read_cells
from sums import pooled
from sums.runs import Run
from sums.table import Figures, print_table

BENCHMARKS = Path(__file__).parents[1]
FEDRNC = [sys.executable, "-m", "fedrnc"]
EXACT = "privacy.blur=false"  # real/ measures what blur costs
SUMMING = "fedavg", "replay", "fedrnc", "fedrnc-plus", "fedrnc-sums"


def sweep(name: str, file: str, *pairs: str) -> list[Cell]:
    pairs = (f"data.path={args.cifar}", EXACT, *pairs, *args.set)
    sets, out = [f"--set={pair}" for pair in pairs], args.out / name
    command = [*FEDRNC, "sweep", BENCHMARKS / file, *sets]
    subprocess.run([*command, "--out", out], check=True, stdout=sys.stderr)
    return read_cells(BENCHMARKS / file, pairs, out)


def run(name: str, preset: str, *pairs: str, timed: bool = False) -> Path:
    """Run unless it has finished. If `timed`, note the cost in cost.json."""
    out = args.out / name
    if not (out / "result.json").exists():
        pairs = f"data.path={args.cifar}", EXACT, *pairs, *args.set
        sets = [f"--set={pair}" for pair in pairs]
        line = ["run", preset, *sets, "--out", out]
        if timed:
            shutil.rmtree(out, ignore_errors=True)
            cost = measure(*line)
            (out / "cost.json").write_text(json.dumps(asdict(cost)))
        else:
            line += ["--resume"] * (out / "checkpoint.safetensors").exists()
            subprocess.run([*FEDRNC, *line], check=True, stdout=sys.stderr)
    return out


def read(out: Path, name: str = "result") -> dict:
    return json.loads((out / f"{name}.json").read_text())


def streams() -> Figures:
    """The streams of the preset `cifar100-frozen`."""
    for cell in sweep("streams", "sums-frozen.toml", f"noise.table={args.confusions}"):
        ours = Run(cell.job.out)
        figures = ours.figures() | {
            "Pooled, right labels": pooled.on_right_labels(ours)
        }
        if ours.wrong.any():
            figures["cleanlab's average precision"] = pooled.Cleanlab(ours).precision()
        yield cell.column, figures


def unlimited() -> Figures:
    """`fedrnc-plus` on the same streams, with a buffer that keeps every sample."""
    pairs = (
        f"noise.table={args.confusions}",
        "method=fedrnc-plus",
        "buffer.size=1000000",
    )
    for cell in sweep("unlimited", "sums-frozen.toml", *pairs):
        yield cell.column, {"`fedrnc-plus`": read(cell.job.out)["accuracy"]}


def rare() -> Figures:
    """Clean streams in which ten classes have a twentieth of the images."""
    for cell in sweep("streams", "plus-rare.toml", "method=fedrnc-sums"):
        ours = Run(cell.job.out)
        few = np.argsort(np.bincount(ours.given))[:10]
        recalls = ours.result["per_task"][-1]["class_accuracy"]
        found = pooled.logits(ours, ..., ours.given, class_weight="balanced").argmax(1)
        right = (found == ours.test_labels)[np.isin(ours.test_labels, few)]
        figures = {
            "Its recall of the rare classes": np.mean(
                [recalls[ours.classes[c]] for c in few]
            ),
            "That of pooled, class-balanced training": 100 * right.mean(),
        }
        yield "rare", ours.figures() | figures


def human() -> Figures:
    """All of CIFAR-100 with CIFAR-100N's labels, one site for each worker."""
    pairs = "noise.kind=file", f"noise.table={args.human}", "split.by=worker"
    ours = Run(run("human", "many-clients-frozen", *pairs))
    cleanlab = pooled.Cleanlab(ours)
    theirs = {
        "cleanlab's average precision": cleanlab.precision(),
        "cleanlab, refitted": cleanlab.refitted(),
    }
    yield "Human labels", ours.figures() | theirs


def clients() -> Figures:
    """All of CIFAR-100, clean, at 1,000 sites."""
    for seed in args.seeds:
        ours = Run(run(f"clients-{seed}", "many-clients-frozen", f"seed={seed}"))
        yield "1,000", ours.figures() | {"Pooled": pooled.on_right_labels(ours)}


def costs(out: Path) -> dict[str, float]:
    lines = (out / "rounds.jsonl").read_text().splitlines()
    seconds, cost = [json.loads(line)["seconds"] for line in lines], read(out, "cost")
    return {
        "`fedrnc-sums`": read(out)["accuracy"],
        "Exchanges": len(seconds),
        "Median exchange, ms": 1000 * statistics.median(seconds),
        "Whole command, s": cost["seconds"],
        "Server's peak memory, MB": cost["server_megabytes"],
        "All processes' peak memory, MB": cost["megabytes"],
        "A site's state, kB": (out / "sites/site-1/state.safetensors").stat().st_size
        / 1e3,
    }


def crowd() -> Figures:
    """All of CIFAR-100, clean, with two exchanges."""
    for count in (1000, 10_000):
        pairs = f"clients={count}", "fedrnc-sums.exchanges=2"
        yield (
            f"{count:,} sites",
            costs(run(f"crowd-{count}", "many-clients-frozen", *pairs, timed=True)),
        )


def cost() -> Figures:
    """Five sites, with ten times the images."""
    for each in (10, 100):
        pairs = "tasks=1", "noise.rate=0", "split.visible=100", f"split.samples={each}"
        out = run(
            f"cost-{each}", "cifar100-frozen", "method=fedrnc-sums", *pairs, timed=True
        )
        yield f"{500 * each:,} images", costs(out)


def secure() -> Figures:
    """Each method with and without secure sums, on one task of `cifar100-frozen`."""
    small = "tasks=1", "split.visible=20", "split.hidden=5"
    cases = [(10, method) for method in SUMMING] + [(100, "fedrnc-sums")]
    for count, method in cases:
        pairs = *small, f"clients={count}", f"method={method}"
        pairs += (f"split.samples={200 // count}",)
        plain, masked = (
            read(
                run(
                    f"secure-{count}-{method}-{flag}",
                    "cifar100-frozen",
                    *pairs,
                    f"privacy.secure-sum={flag}",
                )
            )
            for flag in ("false", "true")
        )
        sent = [one["bytes_up"] + one["bytes_down"] for one in (plain, masked)]
        figures = {
            "Accuracy, plain": plain["accuracy"],
            "Accuracy, secure": masked["accuracy"],
            "Bytes, % of plain": 100 * sent[1] / sent[0],
        }
        yield f"`{method}`, {count} sites", figures


def private() -> Figures:
    """All of CIFAR-100 at 10 sites under a privacy budget."""
    args.out.mkdir(parents=True, exist_ok=True)
    table, lines = args.out / "ten-sites.csv", args.human.read_text().splitlines()
    sites = ["site", *(int(row["worker"]) % 10 for row in csv.DictReader(lines))]
    table.write_text("\n".join(map("{},{}".format, lines, sites)))
    human = "noise.kind=file", f"noise.table={table}", "split.by=site"
    masks = "privacy.secure-sum=true"
    rows = {
        "Clean, secure sums": (masks,),
        "People's labels, secure sums": (masks, *human),
        "Clean, each site adds all the noise": ("privacy.secure-sum=false",),
    }
    for (number, row), epsilon, seed in product(enumerate(rows), (1, 4), args.seeds):
        pairs = "clients=10", f"privacy.epsilon={epsilon}", f"seed={seed}", *rows[row]
        out = run(f"private-{number}-{epsilon}-{seed}", "many-clients-frozen", *pairs)
        yield f"ε = {epsilon}", {row: read(out)["accuracy"]}


PARTS = [streams, unlimited, rare, human, clients, crowd, cost, secure, private]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {part.__name__: part for part in PARTS}
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for option in ("out", "cifar", "human", "confusions"):
        parser.add_argument(
            f"--{option}", type=lambda p: Path(p).resolve(), required=True
        )
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        default=[0, 1, 2],
        help="for clients and private",
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    for part in [parts[name] for name in args.parts or parts]:
        print(f"\n{part.__doc__}\n")
        print_table(part())
