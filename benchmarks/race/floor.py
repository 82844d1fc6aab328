"""The floor: the same steps in a bare, tuned loop, with a process on each core.

Nothing is sent, checked or stored. Each client's steps still start from the mean of
the last round's weights, or the loss could not be compared. A third argument, `spare`,
adds a process, so that no core idles while an odd client finishes.
"""

import multiprocessing
import sys
from multiprocessing.synchronize import Barrier
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from fedrnc.base.cores import count_cores
from fedrnc.learning.training import batches
from race.gate import end_round
from race.workload import Workload, arguments


def loop(
    folder: Path, gate: int, rank: int, sums: list[torch.Tensor], barrier: Barrier
) -> None:
    torch.set_num_threads(1)
    work, rng = Workload.open(folder), np.random.default_rng(rank)
    train, model = work.settings.train, work.model().train()
    ours = work.clients[rank :: barrier.parties]
    data = [[*map(torch.from_numpy, work.data(client))] for client in ours]
    weights = [weight.data for weight in model.parameters()]
    mean = [weight.clone() for weight in weights]
    *totals, losses = sums
    for _ in range(train.rounds):
        for total in sums:
            total[rank] = 0
        for images, labels in data:
            torch._foreach_copy_(weights, mean)
            optimizer = torch.optim.SGD(
                model.parameters(),
                train.lr,
                train.momentum,
                weight_decay=train.weight_decay,
                fused=True,
            )
            for rows, inputs in batches(images, train, rng):
                optimizer.zero_grad()
                loss = cross_entropy(model(inputs), labels[rows])
                loss.backward()
                optimizer.step()
                losses[rank] += loss.detach() * len(rows) / len(labels)
            torch._foreach_add_([total[rank] for total in totals], weights)
        barrier.wait()
        *mean, loss = (total.sum(dim=0) / len(work.clients) for total in sums)
        if rank == 0:
            end_round(gate, float(loss))
        barrier.wait()


def main() -> None:
    work, gate = arguments()
    ranks = count_cores() + (sys.argv[3:] == ["spare"])
    context = multiprocessing.get_context("fork")
    torch.set_num_threads(1)
    shapes = [*(weight.shape for weight in work.model().parameters()), ()]
    sums = [torch.zeros(ranks, *shape).share_memory_() for shape in shapes]
    barrier = context.Barrier(ranks)
    for rank in range(1, ranks):
        task = work.folder, gate, rank, sums, barrier
        context.Process(target=loop, args=task, daemon=True).start()
    loop(work.folder, gate, 0, sums, barrier)


if __name__ == "__main__":
    main()
