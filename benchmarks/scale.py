"""How time and memory change from 100 to 1,000 simulated clients.

    python benchmarks/scale.py --data CIFAR100_FOLDER

Run it on an idle machine. The first 100 clients have the same data in both runs.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import measure, print_table


def run(clients: int, data: Path, method: str, out: Path) -> dict[str, float]:
    settings = f"--set=data.path={data}", f"--set=clients={clients}"
    cost = measure(
        "run", "many-clients", *settings, f"--set=method={method}", "--out", out
    )
    log = [json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()]
    # The first round pays for the workers' imports, and closing trains nothing.
    rounds = [one for one in log[1:] if one["phase"] != "closing"]
    seconds, steps, work = (
        sum(one[key] for one in rounds) for key in ("seconds", "sites", "work")
    )
    return {
        "Time per sampled client, ms": 1000 * seconds / steps,
        "Training work per sampled client, images": work / steps,
        "Server's peak memory, MB": cost.server_megabytes,
        "All processes' peak memory, MB": cost.megabytes,
        "Whole command, s": cost.seconds,
        "Weights, kB": (out / "model.safetensors").stat().st_size / 1e3,
        "Checkpoint, kB": (out / "checkpoint.safetensors").stat().st_size / 1e3,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--method", default="fedrnc")
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        print_table(
            {
                f"{n:,} clients": run(n, args.data, args.method, Path(scratch, str(n)))
                for n in (100, 1000)
            }
        )


if __name__ == "__main__":
    main()
