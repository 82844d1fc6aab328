"""The stock Flower app around our training loop: what is left is Flower's own cost."""

from functools import cache

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from torch import nn

from fedrnc.learning import training
from fedrnc.learning.models import Classifier
from race.stock_flower import data, reply, server, workload

__all__ = ["client", "server"]
client = ClientApp()


@cache
def kept_model(folder: str) -> Classifier:
    return workload(folder).model()


@client.train()
def train(message: Message, context: Context) -> Message:
    folder = str(context.run_config["folder"])
    model = kept_model(folder)
    layers = nn.Sequential(model.backbone, model.head)  # as the server names them
    layers.load_state_dict(message.content["arrays"].to_torch_state_dict())
    images, labels = data(folder, int(context.node_config["partition-id"]))
    settings, rng = workload(folder).settings, np.random.default_rng()
    loss = training.fit(model, images, labels, settings.train, rng)
    return reply(message, layers, loss, len(labels))
