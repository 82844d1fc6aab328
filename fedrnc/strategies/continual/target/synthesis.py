"""Images made from a trained model alone, for distilling it without data."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedrnc.learning.adam import Adam
from fedrnc.learning.draws import among, normal
from fedrnc.learning.losses import divergences
from fedrnc.learning.models import PIXEL_MEAN, PIXEL_STD, Classifier
from fedrnc.learning.seeding import built
from fedrnc.learning.sgd import SGD
from fedrnc.learning.training import augmented, descend
from fedrnc.maths import Array, Rng
from fedrnc.settings.sections import Train

LATENT = 256
GENERATOR_LR, LATENT_LR = 0.01, 0.05


class Generator(nn.Sequential):
    """Makes (batch, size, size, 3), with values from 0 to 255, from (batch, LATENT)."""

    def __init__(self, size: int, width: int) -> None:
        side = math.ceil(size / 4)
        super().__init__(
            nn.Linear(LATENT, 2 * width * side**2),
            nn.Unflatten(1, (2 * width, side, side)),
            nn.BatchNorm2d(2 * width),
            *(nn.Upsample(2 * side), nn.Conv2d(2 * width, width, 3, padding=1)),
            *(nn.BatchNorm2d(width), nn.LeakyReLU(0.2)),
            *(nn.Upsample(size), nn.Conv2d(width, 3, 3, padding=1), nn.Tanh()),
        )

    def forward(self, latents: Tensor) -> Tensor:
        pixels: Tensor = super().forward(latents)  # type: ignore[no-untyped-call]
        return pixels.permute(0, 2, 3, 1) * PIXEL_STD + PIXEL_MEAN


@dataclass(frozen=True)
class Recipe:
    """How long a generator trains, and the weights of its three losses."""

    batches: int
    batch_size: int
    steps: int
    width: int
    label_weight: float
    norm_weight: float
    adversarial_weight: float


def synthesize(
    teacher: Classifier, student: Classifier, recipe: Recipe, train: Train, rng: Rng
) -> tuple[Array, int]:
    """Make uint8 images of the teacher's classes: (images, size, size, 3).

    After each batch, the student learns from the teacher on the images so far. Returns
    the number of images that passed forward and back through any network too.
    """
    device, count = teacher.device, recipe.batch_size
    generator = built(lambda: Generator(teacher.architecture.size, recipe.width), rng)
    optimizer = Adam(generator.to(device).parameters(), GENERATOR_LR)
    learner, made = SGD(student, train), list[Tensor]()
    teacher.eval().requires_grad_(False)
    for batch in range(recipe.batches):
        places = torch.arange(count, device=device)
        labels = (batch * count + places) % teacher.head.out_features
        latents = normal((count, LATENT), rng, device).requires_grad_()
        mover = Adam([latents], LATENT_LR)
        student.eval().requires_grad_(False)
        for _ in range(recipe.steps):
            images = augmented(generator(latents), places, train, rng)
            rival = student if made else None  # it knows nothing yet
            mover.zero_grad()
            descend(optimizer, generator_loss(images, labels, teacher, rival, recipe))
            mover.step()
        made.append(generator(latents).detach().round().byte())

        pool = torch.cat(made)
        student.train().requires_grad_()
        for _ in range(recipe.steps if len(made) < recipe.batches else 0):
            some = among(len(pool), count, rng, device)
            images = augmented(pool, some, train, rng)
            descend(learner, divergences(student(images), teacher(images)).mean())
    passes = 2 * recipe.batches + 2 * (recipe.batches - 1)
    return pool.cpu().numpy(), passes * recipe.steps * count


def generator_loss(
    images: Tensor,
    labels: Tensor,
    teacher: Classifier,
    student: Classifier | None,
    recipe: Recipe,
) -> Tensor:
    """Return the generator's loss.

    Images should fit their labels and each norm, and puzzle the student.
    """
    with norm_gaps(teacher) as gaps:
        logits = teacher(images)
    loss: Tensor = recipe.label_weight * cross_entropy(logits, labels)
    loss = loss + recipe.norm_weight * sum(gaps)
    if student is None:
        return loss
    theirs = student(images)
    differ = theirs.argmax(dim=1) != logits.argmax(dim=1)
    disagreement: Tensor = (divergences(theirs, logits, 1) * differ).mean()
    return loss - recipe.adversarial_weight * disagreement


def untracked(model: nn.Module, images: Tensor) -> Tensor:
    """A training pass that leaves the batch norms' running statistics as they are."""
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.track_running_stats = False
    logits: Tensor = model(images)
    for norm in norms:
        norm.track_running_stats = True
    return logits


@contextmanager
def norm_gaps(model: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list that gets each batch norm's distance from its running statistics."""
    gaps: list[Tensor] = []

    def measure(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        assert norm.running_mean is not None and norm.running_var is not None
        mean = inputs[0].mean(dim=(0, 2, 3))
        variance = inputs[0].square().mean(dim=(0, 2, 3)) - mean.square()
        offsets = mean - norm.running_mean, variance - norm.running_var
        gaps.append(torch.stack(offsets).norm(dim=1).sum())

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_pre_hook(measure))
        yield gaps
