"""Run `photos-adapted` and its rivals, and print all that has been measured so far.

python -m real.adapted DATA OUT smears letters --noise 0 0.2 0.4
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedrnc.learning.backbones.pretrained import describe_backbone
from fedrnc.maths.head import adapts
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.values import Values, read_values
from fedrnc.strategies.checks import build_settings
from real.adapted import rivals
from real.adapted.cases import uneven
from real.adapted.images import images_of
from real.conditions import Case
from real.federation import balanced_accuracy, federate

SIZES = {"letters": 112}  # its images have 28 pixels
Figures = dict[str, float]


def adapted(case: Case, values: Values, design: Architecture) -> Figures:
    """Also tells the true accuracy on the images by which the run judged itself."""
    sent = []

    def count(phase: str, sites: list, replies: list) -> None:
        sent.append(
            sum(a.size for r in replies[0].records.values() for a in r.values())
        )

    outcome = federate(case, values, count, design.pretrained)
    rows = ~np.isnan(outcome.unseen[:, 0])
    return {
        "accuracy": outcome.accuracy,
        "kept": adapts(outcome.records["classifier"]),
        "own test": balanced_accuracy(case.truth[rows], outcome.unseen[rows].argmax(1)),
        "most values sent": max(sent),
    }


WAYS: dict[str, Callable[[Case, Values, Architecture], Figures]] = {
    "photos": lambda *given: {"accuracy": rivals.frozen(*given).accuracy},
    "photos-adapted": adapted,
    "pooled": lambda *given: {"accuracy": rivals.pooled(*given)},
    "fedavg": lambda *given: {"accuracy": rivals.averaged(*given)},
    "filter": lambda *given: {"accuracy": rivals.filtered(*given)},
}


def measure(name: str, rate: float, way: str, given: argparse.Namespace) -> Figures:
    values = read_values("photos-adapted") | {"seed": given.seed}
    values["data.size"] = SIZES.get(name, values["data.size"])
    settings = build_settings(values)
    design = Architecture.of(settings, describe_backbone(settings))
    images = images_of(name, values, given.data, given.out)
    case, began = (
        uneven(images, rate, np.random.default_rng(given.seed)),
        time.process_time(),
    )
    return WAYS[way](case, values, design) | {"seconds": time.process_time() - began}


def table(lines: list[dict]) -> str:
    rows: dict[tuple, dict[str, str]] = {}
    for line in sorted(lines, key=lambda one: (one["set"], one["noise"], one["seed"])):
        row = rows.setdefault(
            (line["set"], f"{line['noise']:.0%}", str(line["seed"])), {}
        )
        row[line["way"]] = f"{line['accuracy']:.1f}"
        if "kept" in line:
            row |= {
                "kept": "yes" if line["kept"] else "no",
                "own test": f"{line['own test']:.1f}",
            }
    columns = [*WAYS, "kept", "own test"]
    head = ["set", "wrong", "seed", *columns]
    body = [[*key, *(row.get(c, "") for c in columns)] for key, row in rows.items()]
    return "\n".join(f"| {' | '.join(r)} |" for r in (head, ["---"] * len(head), *body))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--noise", type=float, nargs="+", default=[0.0])
    parser.add_argument("--ways", nargs="+", choices=WAYS)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    (folder := given.out / "adapted").mkdir(parents=True, exist_ok=True)
    for name in given.sets:
        for rate in given.noise:
            usual = ["fedavg", "filter"] if rate else ["pooled"]
            for way in given.ways or ["photos", "photos-adapted", *usual]:
                cell = {"set": name, "noise": rate, "way": way, "seed": given.seed}
                file = folder / f"{'-'.join(map(str, cell.values()))}.json"
                if not file.exists():
                    file.write_text(json.dumps(cell | measure(name, rate, way, given)))
    print(table([json.loads(file.read_text()) for file in folder.glob("*.json")]))


if __name__ == "__main__":
    main()
