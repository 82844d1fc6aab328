"""Run programs one round each in turn, so that a machine's moods touch all alike.

The others are stopped meanwhile, since an idle Flower still uses the cores. Linux only.
"""

import re
import select
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from fedrnc.base.processes import running

ROOT = Path(__file__).parents[1]
BREATH = 20  # seconds. Flower gives up on a run that has been silent for a minute.
PAUSE = 1  # seconds, in which it can show that it is alive
Command = Callable[[int], list[str]]  # from the port of its gate


@dataclass
class Timing:
    first: float = 0  # seconds from the launch to the end of the first round
    rounds: list[float] = field(default_factory=list)  # the others
    cpu: Counter[str] = field(default_factory=Counter)  # seconds in those, by program
    loss: float = 0  # of the last
    megabytes: float = 0

    @property
    def seconds(self) -> float:
        return median(self.rounds)

    def details(self) -> dict[str, Any]:
        return {
            "rounds": self.rounds,
            "start_up": self.first - self.seconds,
            "megabytes": self.megabytes,
            "cores_busy": self.cpu.total() / sum(self.rounds),
            "cpu_per_round": {n: s / len(self.rounds) for n, s in self.cpu.items()},
            "loss": self.loss,
        }


class Contender(ExitStack):
    def __init__(
        self, command: Command, environment: Mapping[str, str], log: Path
    ) -> None:
        super().__init__()
        self.log, self.timing = log, Timing()
        self.gate = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        line = [sys.executable, "-m", *command(self.gate.getsockname()[1])]
        environment = {**environment, "PYTHONPATH": str(ROOT)}
        output = self.enter_context(log.open("w"))
        self.launched = time.monotonic()
        self.process = self.enter_context(running(line, environment, output))

    def warm_up(self, others: list["Contender"]) -> None:
        self._await_round(others)
        self.timing.first = time.monotonic() - self.launched

    def take_turn(self, others: list["Contender"]) -> None:
        cpu, started = self._cpu(), time.monotonic()
        self.waiting.close()
        self._await_round(others)
        self.timing.rounds.append(time.monotonic() - started)
        self.timing.cpu += self._cpu() - cpu
        peak = sum(self._each(_peak_megabytes))
        self.timing.megabytes = max(self.timing.megabytes, peak)

    def _await_round(self, others: list["Contender"]) -> None:
        while not select.select([self.gate], [], [], BREATH)[0]:
            if self.process.poll() is not None:
                sys.exit(f"{self.log.stem} ended early:\n{self.log.read_text()}")
            with awake(others):
                select.select([self.gate], [], [], PAUSE)
        self.waiting = self.enter_context(self.gate.accept()[0])
        with self.waiting.makefile() as lines:
            self.timing.loss = float(lines.readline())

    def resume(self) -> None:
        [*self._each(psutil.Process.resume)]

    def suspend(self) -> None:
        [*self._each(psutil.Process.suspend)]

    def _cpu(self) -> Counter[str]:
        return sum(self._each(_cpu_by_name), Counter())

    def _each(self, action: Callable[[psutil.Process], object]) -> Iterator:
        parent = psutil.Process(self.process.pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.Error, OSError):
                yield action(process)


def _cpu_by_name(process: psutil.Process) -> Counter[str]:
    # Ray renames a worker for each call that it serves.
    return Counter({process.name().partition("::")[0]: sum(process.cpu_times()[:2])})


def _peak_megabytes(process: psutil.Process) -> float:
    """Its share of all memory but mapped files, plus its way down from its peak."""
    files = (Path(f"/proc/{process.pid}", name) for name in ("status", "smaps_rollup"))
    found = re.findall(r"(\w+):\s+(\d+) kB", "".join(map(Path.read_text, files)))
    size = Counter({name: int(kilobytes) for name, kilobytes in found})
    peak = size["Pss_Anon"] + size["Pss_Shmem"] + size["VmHWM"] - size["VmRSS"]
    return peak * 1024 / 1e6


@contextmanager
def awake(contenders: list[Contender]) -> Iterator[None]:
    for contender in contenders:
        contender.resume()
    yield
    for contender in contenders:
        contender.suspend()


def race(
    commands: Mapping[str, Command],
    rounds: int,
    environment: Mapping[str, str],
    logs: Path,
    pause: float = PAUSE,
) -> dict[str, Timing]:
    """Time this many rounds of each, after a first one that pays for its start."""
    field: dict[str, Contender] = {}
    with ExitStack() as stack:
        for name, command in commands.items():
            others = [*field.values()]
            with awake(others):
                time.sleep(pause)
            contender = Contender(command, environment, logs / f"{name}.log")
            field[name] = stack.enter_context(contender)
            contender.warm_up(others)
        for turn in range(1, rounds + 1):
            for name, contender in field.items():
                others = [one for one in field.values() if one is not contender]
                contender.resume()
                with awake(others):
                    time.sleep(pause)
                contender.take_turn(others)
                seconds = contender.timing.rounds[-1]
                print(f"{turn}/{rounds} {name}: {seconds:.2f} s", file=sys.stderr)
    return {name: contender.timing for name, contender in field.items()}
