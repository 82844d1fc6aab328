"""A Flower app in the style of its PyTorch quickstart, with the built-in FedAvg."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

from fedrnc.learning.models import Classifier
from fedrnc.maths import Array
from fedrnc.settings.architecture import Architecture
from race.gate import end_round
from race.stock_loop import fit, plain
from race.workload import Workload

client = ClientApp()
server = ServerApp()


@cache
def workload(folder: str) -> Workload:
    return Workload.open(Path(folder))


@cache
def data(folder: str, partition: int) -> tuple[Array, Array]:
    return workload(folder).data(partition)


@client.train()
def train(message: Message, context: Context) -> Message:
    folder = str(context.run_config["folder"])
    work = workload(folder)
    model = plain(Classifier(Architecture.of(work.settings), len(work.classes)))
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    images, labels = data(folder, int(context.node_config["partition-id"]))
    loss = fit(model, images, labels, work.settings.train)
    return reply(message, model, loss, len(labels))


def reply(message: Message, model: nn.Module, loss: float, count: int) -> Message:
    records = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"loss": loss, "num-examples": count}),
    }
    return Message(RecordDict(records), reply_to=message)


@server.main()
def serve(grid: Grid, context: Context) -> None:
    work = workload(str(context.run_config["folder"]))
    clients = len(work.clients)

    class Gated(FedAvg):
        def aggregate_train(
            self, server_round: int, replies: Iterable[Message]
        ) -> tuple[ArrayRecord | None, MetricRecord | None]:
            replies = [reply for reply in replies if reply.has_content()]
            if len(replies) != clients:
                raise RuntimeError("a client was left out")
            arrays, metrics = super().aggregate_train(server_round, replies)
            end_round(int(context.run_config["gate"]), metrics["loss"])
            return arrays, metrics

    strategy = Gated(
        fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients
    )
    first = ArrayRecord(plain(work.model()).state_dict())
    strategy.start(grid, first, work.settings.train.rounds)
