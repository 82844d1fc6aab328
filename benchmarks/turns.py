"""Passes over images that take turns, each in a process of its own, on Linux."""

import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch

from fedrnc.maths import Array

Pass = Callable[[Array], Array]
TURNS = 5


class Contender:
    """A pass in a forked process, so that its start and its memory are its own."""

    compute: Pass  # these two are set in that process
    before: float
    images: Array  # and this one before the fork

    def __init__(self, make: Callable[[], Pass]) -> None:
        self.process = ProcessPoolExecutor(1, get_context("fork"))
        self.start = self.process.submit(self.begin, make).result()
        self.speeds: dict[int, list[float]] = {}
        self.megabytes: dict[int, float] = {}

    @classmethod
    def begin(cls, make: Callable[[], Pass]) -> float:
        cls.before, began = peak_megabytes(), time.perf_counter()
        cls.compute = make()
        cls.compute(cls.images[:1])
        return time.perf_counter() - began

    @classmethod
    def timed(cls, count: int) -> tuple[Array, float, float]:
        began, features = time.perf_counter(), cls.compute(cls.images[:count])
        speed = count / (time.perf_counter() - began)
        return features, speed, peak_megabytes() - cls.before

    def take_turn(self, count: int) -> None:
        turn = self.process.submit(self.timed, count)
        self.features, speed, self.megabytes[count] = turn.result()
        self.speeds.setdefault(count, []).append(speed)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Keep its imports, its memory and CUDA out of the process that forks."""
    with ProcessPoolExecutor(1, get_context("fork")) as process:
        return process.submit(function, *arguments).result()


def use_one_thread(device: str) -> None:
    if device == "cpu":
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)


def take_turns(makers: dict[str, Callable[[], Pass]], few: int) -> dict[str, Contender]:
    """Give each several turns with a few of the images, and then one with all."""
    field = {name: Contender(make) for name, make in makers.items()}
    for count in (*[few] * TURNS, len(Contender.images)):
        for contender in field.values():
            contender.take_turn(count)
    return field
