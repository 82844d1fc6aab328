"""Train autoencoders on real features, and on those that others generate."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedrnc.learning.adam import Adam
from fedrnc.learning.autoencoders import Stack, divergence, standard
from fedrnc.learning.draws import among
from fedrnc.learning.training import descend, mean_of
from fedrnc.maths import Array, Arrays, Rng


@dataclass(frozen=True)
class Lesson:
    """How a stack is trained."""

    steps: int
    batch_size: int
    lr: float
    generated: int  # features drawn from each teacher
    pull: float  # the weight of the KL to a teacher's codes


def fit(
    start: Arrays,
    real: list[Array],
    teachers: Arrays,
    pupils: Array,
    lesson: Lesson,
    rng: Rng,
    device: str,
) -> tuple[Arrays, float, int]:
    """Train each model on its real features, and on what its teachers generate.

    `real` is empty, or has (samples, features) for each model. `pupils`, (teachers,),
    says which model each teacher teaches. Returns the layers, the mean loss and the
    number of features that were passed forward and back.
    """
    stack, frozen = Stack.of(start, device), Stack.of(teachers, device)
    optimizer = Adam([w.requires_grad_() for w in stack.layers.values()], lesson.lr)
    taught = torch.tensor(pupils, device=device)
    generated = standard(frozen.generate(lesson.generated, rng))
    codes = frozen.encode(generated)
    samples = [standard(torch.tensor(part, device=device)) for part in real]

    def drawn(count: int) -> Tensor:
        return among(count, lesson.batch_size, rng, taught.device)

    values = []
    for _ in range(lesson.steps):
        terms = []
        if samples:
            batch = torch.stack([part[drawn(len(part))] for part in samples])
            terms.append(stack.losses(batch, rng))
        if len(pupils):
            some = drawn(lesson.generated)
            batch, learners = generated[:, some], stack.take(taught)
            theirs = codes[0][:, some], codes[1][:, some]
            pull = lesson.pull * divergence(learners.encode(batch), theirs)
            terms.append(learners.losses(batch, rng) + pull)
        values.append(descend(optimizer, torch.cat(terms).mean()))
    work = lesson.steps * lesson.batch_size * (len(real) + len(pupils))
    return stack.arrays(), mean_of(values), work
