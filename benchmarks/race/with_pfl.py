"""pfl, as its guide to fast simulations advises.

That is a process on each core, data in memory, clients dealt by their size, and no
evaluation. A client's images are augmented all at once, as its turn comes. With a third
argument, `tuned`, it also gets our channels-last model and a fused optimiser.
"""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedrnc.base.cores import count_cores
from fedrnc.base.processes import free_port
from fedrnc.learning.augment import random_views, take_views
from fedrnc.learning.models import scaled
from race.gate import end_round
from race.stock_loop import plain
from race.workload import Workload, arguments

RANK = "PFL_WORKER_RANK"


class Network(nn.Module):
    """With the two methods that pfl asks for."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers, self.losses = layers, []

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        loss = cross_entropy(self.layers(inputs), labels)
        self.losses.append(loss.detach())
        return loss

    def metrics(self, inputs: Tensor, labels: Tensor) -> dict:
        return {}


def simulate(work: Workload, gate: int, tuned: bool) -> None:
    # Importing pfl joins the other processes.
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    train, rng = work.settings.train, np.random.default_rng(int(os.environ[RANK]))
    network = Network(work.model() if tuned else plain(work.model())).train()
    data = [[*map(torch.from_numpy, work.data(client))] for client in work.clients]

    def client_data(client: int) -> Dataset:
        images, labels = data[client]
        rows = torch.from_numpy(rng.permutation(len(labels)))
        views = random_views(*images.shape[:2], train.shift, train.flip, rng)
        images = take_views(images, rows, views)
        return Dataset((images if tuned else scaled(images).contiguous(), labels[rows]))

    class Gate(TrainingProcessCallback):
        def after_central_iteration(self, *_: object, **__: object) -> tuple:
            steps, network.losses = network.losses, []
            sums = torch.tensor([sum(steps), len(steps)], dtype=torch.float32)
            torch.distributed.all_reduce(sums)
            if torch.distributed.get_rank() == 0:
                end_round(gate, float(sums[0] / sums[1]))
            torch.distributed.barrier()
            return False, Metrics()

    sgd = partial(
        torch.optim.SGD,
        momentum=train.momentum,
        weight_decay=train.weight_decay,
        fused=tuned or None,
    )
    model = PyTorchModel(network, sgd, torch.optim.SGD(network.parameters(), lr=1))
    np.random.seed(0)  # all processes must draw the same clients
    clients = FederatedDataset(
        client_data,
        get_user_sampler("minimize_reuse", [*work.clients]),
        {client: len(labels) for client, (_, labels) in enumerate(data)},
    )
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=train.rounds,
            evaluation_frequency=train.rounds,
            train_cohort_size=len(work.clients),
            val_cohort_size=0,
        ),
        SimulatedBackend(clients, None, [WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_batch_size=train.batch_size,
            local_num_epochs=train.epochs,
            local_learning_rate=train.lr,
        ),
        callbacks=[Gate()],
        send_metrics_to_platform=False,
    )


def main() -> None:
    """The first process starts the others."""
    if RANK not in os.environ:
        cores = range(count_cores())
        os.environ |= {
            "PFL_WORKER_ADDRESSES": ",".join(f"127.0.0.1:{free_port()}" for _ in cores),
            "PFL_PYTORCH_DEVICE": "cpu",
            "CUDA_VISIBLE_DEVICES": "",
            "GLOO_SOCKET_IFNAME": "lo",
            RANK: "0",
        }
        for rank in cores[1:]:
            subprocess.Popen(sys.orig_argv, env=os.environ | {RANK: str(rank)})
    torch.set_num_threads(1)
    simulate(*arguments(), tuned=sys.argv[3:] == ["tuned"])


if __name__ == "__main__":
    main()
