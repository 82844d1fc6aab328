"""Seconds per round of FedAvg: FedRNC, stock Flower, pfl and a bare loop.

    python benchmarks/speed.py --data CIFAR100_FOLDER --json FILE

Run it on an idle Linux machine, with the extra `benchmark`. speed.md explains it.
"""

import argparse
import importlib.util
import json
import math
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from race.turns import Command, Timing, race
from race.workload import Workload

from fedrnc.base.cores import count_cores
from fedrnc.base.errors import UserError
from fedrnc.data_prep.readers.dataset import Dataset
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.launch.resources import Demand
from fedrnc.runs.job import Job
from fedrnc.settings.sections import Data
from fedrnc.settings.values import values_of

CLIENTS = {"large": 5, "small": 200}
MAIN = ("fedrnc", "flower", "pfl", "floor")
SIMILAR = 0.2  # how far a loss's fall may differ from the floor's, as a share of that


def fedrnc_run(work: Workload, gate: int, workers: int | None = None) -> list[str]:
    """A run of its own, which like the others finds the images already split."""
    out = work.folder.with_name(f"run-{gate}")
    out.mkdir()
    ours = {
        "method": "race.gated:GatedFedAvg",
        "plugin.gate": gate,
        "simulation.workers": workers,
    }
    Job(values=values_of(work.settings) | ours, out=out).open(
        simulated=True, split=lambda _, data: data.symlink_to(work.folder / "data")
    )
    return [
        "fedrnc",
        "run",
        "--resume",
        f"--out={out}",
        f"--set=method={ours['method']}",
    ]


def contenders(work: Workload, extra: bool) -> dict[str, Command]:
    folder, resources = str(work.folder), Demand.of([work.settings]).for_ray(gpus=0)

    def app(module: str) -> Command:
        return lambda gate: ["race.apps", module, folder, str(gate), resources]

    commands: dict[str, Command] = {
        "floor": lambda gate: ["race.floor", folder, str(gate)],
        "pfl": lambda gate: ["race.with_pfl", folder, str(gate)],
        "fedrnc": lambda gate: fedrnc_run(work, gate),
        "flower": app("race.stock_flower"),
    }
    if extra:
        commands["pfl, tuned"] = lambda gate: [*commands["pfl"](gate), "tuned"]
        commands["flower, tuned"] = app("race.tuned_flower")
        commands["floor, a spare process"] = lambda gate: [
            *commands["floor"](gate),
            "spare",
        ]
        commands["fedrnc, a spare worker"] = lambda gate: fedrnc_run(
            work, gate, workers=count_cores() + 1
        )
    return commands


def measure(data: Dataset, clients: int, args: argparse.Namespace) -> dict[str, Timing]:
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        values = {"clients": clients, "train.rounds": args.rounds + 1}
        work = Workload.create(Path(scratch, "work"), data, args.images, values)
        environment = os.environ | {"TMPDIR": scratch}
        field = contenders(work, args.extra or args.rivals is not None)
        wanted = field if args.rivals is None else {"floor", "fedrnc", *args.rivals}
        field = {name: command for name, command in field.items() if name in wanted}
        return race(field, args.rounds, environment, Path(scratch))


def unlike_the_floor(timings: dict[str, Timing], classes: int) -> list[str]:
    """All start from the loss of a guess, so one that learns nothing stays near it."""
    fall = math.log(classes) - timings["floor"].loss
    return [
        name
        for name, timing in timings.items()
        if not abs(timing.loss - timings["floor"].loss) <= SIMILAR * fall
    ]


def print_table(title: str, timings: dict[str, Timing]) -> None:
    print(f"\n| {title} | Round, s | Range | Over `fedrnc`'s | Cores busy |", end="")
    print(" Start-up, s | Memory, MB | Loss |\n|---" + "|---:" * 7 + "|")
    for name, timing in timings.items():
        one = timing.details()
        print(
            f"| {name} | {timing.seconds:.2f} "
            f"| {min(timing.rounds):.1f}-{max(timing.rounds):.1f} "
            f"| {timing.seconds / timings['fedrnc'].seconds:.2f} "
            f"| {one['cores_busy']:.2f} | {one['start_up']:.0f} "
            f"| {timing.megabytes:,.0f} | {timing.loss:.3f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    parser.add_argument("--images", type=int, default=25_600, help="at all clients")
    parser.add_argument("--rounds", type=int, default=5, help="to time, at least 5")
    parser.add_argument("--only", choices=CLIENTS)
    parser.add_argument(
        "--extra",
        action="store_true",
        help="add pfl and Flower with our loop, and two with more processes than cores",
    )
    parser.add_argument("--clients", type=int, help="another number, for --only")
    parser.add_argument(
        "--rivals", nargs="*", metavar="NAME", help="run only these, fedrnc and floor"
    )
    args = parser.parse_args()
    if args.rounds < 5:
        parser.error("--rounds: a median needs at least 5")
    if importlib.util.find_spec("pfl") is None:
        parser.error(
            "pfl is missing; pip install '.[benchmark]', on Python 3.11 or 3.12"
        )
    data = load_dataset(Data(path=args.data))
    figures: dict[str, dict] = {"machine": {"cores": count_cores()}, "details": {}}
    unlike = []
    for case in [args.only] if args.only else CLIENTS:
        timings = measure(data, clients := args.clients or CLIENTS[case], args)
        print_table(f"{clients} {case} clients", timings)
        figures[case] = {
            name: timings[name].seconds for name in MAIN if name in timings
        }
        figures["details"][case] = {n: t.details() for n, t in timings.items()}
        unlike += unlike_the_floor(timings, len(data.train.classes))
        if args.json:
            args.json.parent.mkdir(parents=True, exist_ok=True)
            args.json.write_text(json.dumps(figures, indent=2), encoding="utf-8")
    if unlike:
        sys.exit(f"Error: the loss of {', '.join(unlike)} is unlike the floor's")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"Error: {error}")
