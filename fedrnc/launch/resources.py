"""How many workers a simulation gets, and which GPUs they share."""

import math
import os
from typing import Self

from pydantic import BaseModel

from fedrnc.base.cores import count_cores
from fedrnc.settings.sections import Settings, Simulation

WORKERS_PER_GPU = 8  # each holds a CUDA context, a model and a site's images there


def runs_at_once(settings: Settings) -> int:
    """Choose enough runs to fill the cores, while some of them wait for Flower."""
    return count_cores() // (settings.threads * _sites_at_once(settings)) + 3


def _sites_at_once(settings: Settings) -> int:
    assert settings.clients
    rules = settings.federation
    return min(settings.clients, rules.batch, rules.per_round or settings.clients)


class Demand(BaseModel):
    """What some runs ask of the machine."""

    nodes: int
    busy: int  # the most sites that work at one time
    threads: int
    device: str
    wishes: Simulation

    @classmethod
    def of(cls, runs: list[Settings], at_once: int = 1) -> Self:
        widest = max(runs, key=_sites_at_once)
        assert widest.clients
        return cls(
            nodes=widest.clients,
            busy=at_once * _sites_at_once(widest),
            threads=widest.threads,
            device=widest.device,
            wishes=widest.simulation,
        )

    def workers(self, gpus: int) -> int:
        """Count a worker for each core, as far as sites and GPUs can use them."""
        count = min(self.busy, count_cores() // self.threads)
        count = min(count, WORKERS_PER_GPU * gpus) if gpus else count
        return self.wishes.workers or max(1, count)

    def gpu_of_each(self, gpus: list[str]) -> list[str]:
        """Name the GPU of each worker on this machine. An empty name means none."""
        count, share = self.workers(len(gpus)), self.wishes.gpu_share
        if share == 0 or not gpus:
            return [""] * count
        count = min(count, len(gpus) * int(1 / share + 1e-6)) if share else count
        return [gpus[worker % len(gpus)] for worker in range(count)]

    def for_ray(self, gpus: int) -> str:
        """The value of `--federation-config`."""
        workers, share = self.workers(gpus), self.wishes.gpu_share
        if share is None:
            share = 1 / math.ceil(workers / gpus) if gpus else 0.0
        if share < 1:  # Flower rounds it to float32, in which five of 0.2 are over 1
            share = round(share * (1 - 1e-6), 9)
        values = {
            "num-supernodes": self.nodes,
            "client-resources-num-cpus": self.threads,
            "client-resources-num-gpus": share,
        }
        if os.environ.get("RAY_ADDRESS", "local") == "local":  # a cluster has its size
            values["init-args-num-cpus"] = workers * self.threads
        return " ".join(f"{key}={value}" for key, value in values.items())
