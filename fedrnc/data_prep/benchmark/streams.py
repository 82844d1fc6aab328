"""Deal a data set's classes and images into one stream of tasks per client."""

from dataclasses import dataclass

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.seeding import generator
from fedrnc.maths import Array
from fedrnc.settings.sections import DEFAULT_CLIENTS, Settings

RARITY = 20  # how many times fewer images the classes of `split.rare` have


@dataclass(frozen=True)
class Task:
    """Rows of the training set, and the labels that a client is given for them."""

    rows: Array
    given: Array


Stream = list[Task]


class Pool:
    """The images of each class that nobody has been dealt yet."""

    def __init__(self, labels: Array, classes: int, seed: int) -> None:
        shuffled = generator(seed, "pool").permutation(len(labels))
        self._rows: list[Array] = [
            shuffled[labels[shuffled] == c] for c in range(classes)
        ]
        self.left = np.bincount(labels, minlength=classes)
        self._front = np.zeros(classes, dtype=int)

    def take(self, c: int, count: int, *, from_back: bool = False) -> Array:
        """Remove images of class `c`.

        Noise comes from the back, so that a client's images do not depend on how
        many clients are dealt after it.
        """
        start = int(self._front[c] + (self.left[c] - count if from_back else 0))
        self._front[c] += 0 if from_back else count
        self.left[c] -= count
        return self._rows[c][start : start + count]


def fit_to_data(settings: Settings, classes: int, images: int) -> Settings:
    """Fill in the sizes that were left open, and check that the classes suffice."""
    split, clients = settings.split, settings.clients or DEFAULT_CLIENTS
    if settings.noise.kind == "client" or split.by:  # all is dealt, and no class hides
        return settings.model_copy(update={"clients": clients, "tasks": 1})
    tasks = settings.tasks or max(1, min(5, classes // 3))
    visible = split.visible or max(2, round(0.4 * classes / tasks))
    hidden = split.hidden or max(1, visible // 2)
    hiding = visible if settings.noise.kind == "lookalike" else hidden

    noisy = settings.noise.highest_rate > 0 and settings.noise.kind != "file"
    needed = tasks * visible + noisy * hiding * (1 if split.revisit else tasks)
    if needed > classes:
        raise UserError(
            f"split.visible: {tasks} task(s) of {visible} visible and {noisy * hiding} "
            f"hidden classes need {needed} classes, but the data has {classes}; "
            "lower tasks, split.visible or split.hidden"
        )
    # By default 60% noise uses three quarters of the images, so 30% are clean ones.
    samples = split.samples or 3 * images // (10 * clients * tasks * visible)
    if samples == 0:
        raise UserError(
            f"clients: {images} training images are too few for {clients} clients "
            f"with {tasks} task(s) of {visible} classes; lower clients or tasks"
        )
    sizes = {"visible": visible, "hidden": hidden, "samples": samples}
    return settings.model_copy(
        update={
            "clients": clients,
            "tasks": tasks,
            "split": split.model_copy(update=sizes),
        }
    )


def clean_streams(settings: Settings, pool: Pool, names: list[str]) -> list[Stream]:
    """Deal the visible classes and their rightly labelled images.

    Each client takes the classes dealt least so far, so that all are visible about
    equally often. `settings` has been through `fit_to_data`.
    """
    split = settings.split
    assert settings.clients and settings.tasks and split.visible and split.samples
    slots = settings.tasks * split.visible
    dealt = np.zeros(len(names))
    streams = []
    for client in range(settings.clients):
        rng = generator(settings.seed, "classes", client)
        classes = rng.permutation(np.argsort(dealt + rng.random(len(names)))[:slots])
        dealt[classes] += 1
        sizes = np.full(slots, split.samples)
        if split.alpha is not None:
            shares = rng.dirichlet(np.full(slots, split.alpha))
            sizes = 1 + rng.multinomial(sizes.sum() - slots, shares)
        sizes = np.where(classes < split.rare, -(-sizes // RARITY), sizes)

        for c, size in zip(classes, sizes, strict=True):
            if size > pool.left[c]:
                raise UserError(
                    f"split.samples: class {names[c]!r} has too few images for "
                    f"{settings.clients} clients at {split.samples} per task; lower "
                    "split.samples or clients"
                    + (", or raise split.alpha" if split.alpha else "")
                )
        parts = [pool.take(c, size) for c, size in zip(classes, sizes, strict=True)]
        tasks = [slice(i, i + split.visible) for i in range(0, slots, split.visible)]
        streams.append(
            [Task(np.concatenate(parts[t]), classes[t].repeat(sizes[t])) for t in tasks]
        )
    pool.left[: split.rare] = 0  # nor are they any more common as noise
    return streams
