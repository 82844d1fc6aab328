"""Train an adapter on the frozen pass's tokens, and make its features."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedrnc.base.memory import keep_freed_memory
from fedrnc.learning.adam import Adam
from fedrnc.learning.backbones.adapter import Adapter, adapter_of, tokens_in
from fedrnc.learning.backbones.feature_pass import precision_on
from fedrnc.learning.devices import upload
from fedrnc.maths import Array, Arrays, Rng
from fedrnc.maths.head import ADAPTER, HEAD
from fedrnc.settings.architecture import Architecture

BATCH = 8
SHOWN, LEAST_SHOWN = 0.25, 32  # of an image's patches, drawn anew for each step
HEAD_FACTOR = 2  # on the learning rate
Outputs = Callable[[Array], Array]
"""From rows, (rows,), to what the frozen pass gave for them, (rows, outputs)."""


@dataclass(frozen=True)
class Tuner:
    """An adapter on a device, in bfloat16 wherever the frozen pass has that."""

    architecture: Architecture
    adapter: Adapter
    outputs: Outputs
    device: torch.device

    @staticmethod
    def of(
        architecture: Architecture, weights: Arrays, outputs: Outputs, device: str
    ) -> "Tuner":
        """Load the `adapter.*` among these weights."""
        keep_freed_memory()
        adapter = adapter_of(architecture, weights).to(device)
        adapter.round_to(dtype_on(architecture, device))
        return Tuner(architecture, adapter, outputs, torch.device(device))

    @torch.inference_mode()
    def features(self, rows: Array) -> Array:
        """Return the adapted features, (rows, width), from all patches."""
        found: Array = self.adapter(self._tokens(rows)).cpu().numpy()
        return found

    def train(
        self,
        head: Arrays,
        batches: Iterable[tuple[Array, Array]],
        offsets: Array,
        lr: float,
        rng: Rng,
    ) -> tuple[Arrays, float]:
        """Take a step for each batch of rows with their soft labels, (rows, classes).

        `offsets`, (classes,), are added to the logits. Returns the adapter's and the
        head's new weights, and the mean loss.
        """
        weight, bias = (self._tensor(head[key]).requires_grad_() for key in HEAD)
        parts = (
            Adam(self.adapter.parameters(), lr),
            Adam([weight, bias], HEAD_FACTOR * lr),
        )
        shift, losses = self._tensor(offsets), []
        for rows, soft in batches:
            features = self.adapter(_thinned(self._tokens(rows), rng))
            logits = functional.linear(features, weight, bias) + shift
            loss = functional.cross_entropy(logits, self._tensor(soft))
            loss.backward()  # type: ignore[no-untyped-call]
            for optimizer in parts:
                optimizer.step()
                optimizer.zero_grad()
            losses.append(loss.detach())
        weights = self.adapter.state_dict(prefix=ADAPTER)
        weights |= zip(HEAD, (weight, bias), strict=True)
        mean = torch.stack(losses).mean().item() if losses else math.nan
        return {key: w.detach().cpu().numpy() for key, w in weights.items()}, mean

    def seconds(self, head: Arrays, rows: Array, rng: Rng) -> tuple[float, float]:
        """Time a step and a feature, for each of these few rows. It changes nothing."""
        offsets = np.zeros_like(head["head.bias"])
        batch = rows, np.ones((len(rows), len(offsets)))
        jobs = (
            lambda: self.train(head, [batch], offsets, 0, rng),
            lambda: self.features(rows),
        )
        step, feature = (min(map(_timed, [job] * 2)) / len(rows) for job in jobs)
        return step, feature

    def _tokens(self, rows: Array) -> Tensor:
        assert self.architecture.pretrained
        outputs = upload(torch.from_numpy(self.outputs(rows)), self.device)
        return tokens_in(outputs, self.architecture.pretrained)

    def _tensor(self, array: Array) -> Tensor:
        return upload(torch.tensor(array, dtype=torch.float32), self.device)


def dtype_on(architecture: Architecture, device: str) -> torch.dtype:
    """Choose the type of an adapter's products. It cannot be trained in int8."""
    halved = precision_on(architecture, device) == "bfloat16"
    return torch.bfloat16 if halved else torch.float32


def _thinned(tokens: Tensor, rng: Rng) -> Tensor:
    """Keep the class token and some patches: that is quicker, and varies each image."""
    images, patches = tokens.shape[0], tokens.shape[1] - 1
    draws = rng.random((images, 1 + patches))
    draws[:, 0] = -1
    kept = draws.argsort(axis=1)[:, : 1 + max(int(SHOWN * patches), LEAST_SHOWN)]
    places = upload(torch.from_numpy(kept), tokens.device)
    return tokens[torch.arange(images, device=tokens.device)[:, None], places]


def _timed(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began
