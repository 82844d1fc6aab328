"""How time and memory change from 100 to 1,000 simulated clients.

    python benchmarks/scale.py --data CIFAR100_FOLDER

Run it on an idle Linux machine. The first 100 clients have the same data in both runs.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil


def measure(arguments: list[str], out: Path) -> dict[str, float]:
    """Run `fedrnc run`, and look at its processes' memory once a second."""
    command = [sys.executable, "-m", "fedrnc", "run", *arguments, f"--out={out}"]
    started, server, everything = time.monotonic(), 0, 0
    with psutil.Popen(command, stdout=sys.stderr) as run:
        while run.poll() is None:
            total = 0
            for process in [run, *run.children(recursive=True)]:
                with suppress(psutil.Error):
                    memory = process.memory_full_info()
                    total += memory.pss  # a shared page counts once over all processes
                    if process.name() == "flwr-simulation":
                        server = max(server, memory.rss)
            everything = max(everything, total)
            time.sleep(1)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)

    log = (out / "rounds.jsonl").read_text().splitlines()
    # The first round pays for the workers' imports, and closing trains nothing.
    rounds = [one for one in map(json.loads, log[1:]) if one["phase"] != "closing"]
    steps = sum(one["sites"] for one in rounds)
    result = json.loads((out / "result.json").read_text())
    messages = sum(json.loads(line)["sites"] for line in log)
    return {
        "ms per sampled client": 1000 * sum(one["seconds"] for one in rounds) / steps,
        "server's peak memory, MB": server / 1e6,
        "all processes' peak memory, MB": everything / 1e6,
        "whole command, s": time.monotonic() - started,
        "kB down per message": result["bytes_down"] / messages / 1e3,
        "checkpoint, kB": (out / "checkpoint.safetensors").stat().st_size / 1e3,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--preset", default="many-clients")
    parser.add_argument("--clients", type=int, nargs="+", default=[100, 1000])
    args = parser.parse_args()

    runs = []
    for clients in args.clients:
        settings = [f"--set=data.path={args.data}", f"--set=clients={clients}"]
        with TemporaryDirectory() as scratch:
            runs.append(measure([args.preset, *settings], Path(scratch, "run")))
    print("| |", *(f"{clients:,} clients |" for clients in args.clients), "Ratio |")
    print("|---" * (len(runs) + 2) + "|")
    for key in runs[0]:
        cells = (f"{run[key]:,.0f} |" for run in runs)
        print(f"| {key} |", *cells, f"{runs[-1][key] / runs[0][key]:.2f} |")


if __name__ == "__main__":
    main()
