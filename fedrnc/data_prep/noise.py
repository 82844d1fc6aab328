"""The paper's noise: images of classes hidden from a task carry its visible labels."""

import numpy as np

from fedrnc.data_prep.streams import Pool, Stream, Task
from fedrnc.errors import UserError
from fedrnc.maths import Array, Rng
from fedrnc.seeding import generator
from fedrnc.settings import Settings


def add_noise(streams: list[Stream], settings: Settings, pool: Pool) -> list[Stream]:
    """Add wrongly labelled images on top of the clean ones, and shuffle each task.

    The rate is the share of wrong labels among all of a task's samples.
    """
    assert settings.split.hidden
    visible = np.zeros(len(pool.left), dtype=bool)
    for stream in streams:
        for task in stream:
            visible[task.given] = True

    noisy_streams: list[Stream] = []
    for client, stream in enumerate(streams):
        rng = generator(settings.seed, "noise", client)
        met = np.zeros_like(visible)
        if not settings.split.revisit:
            met[np.concatenate([task.given for task in stream])] = True
        noisy_streams.append([])
        for task in stream:
            met[task.given] = True
            rate = rng.uniform(settings.noise.rate, settings.noise.highest_rate)
            count = round(len(task.rows) * rate / (1 - rate))
            hidden = _hide(count, settings.split.hidden, pool, ~met, visible, rng)
            if not settings.split.revisit:
                met[list(hidden)] = True
            rows = np.concatenate([task.rows, *hidden.values()])
            given = np.append(task.given, rng.choice(np.unique(task.given), count))
            order = rng.permutation(len(rows))
            noisy_streams[-1].append(Task(rows[order], given[order]))
    return noisy_streams


def _hide(
    count: int, classes: int, pool: Pool, allowed: Array, visible: Array, rng: Rng
) -> dict[int, Array]:
    """Draw `count` images evenly from hidden classes; from more if they run short."""
    share = -(-count // classes)
    # First come the classes with enough images, and of those the ones that some
    # client sees, since no other label could ever be corrected.
    shortfall = np.maximum(share - pool.left, 0)
    ranking = np.lexsort((rng.random(len(allowed)), ~visible, shortfall))
    hidden: dict[int, Array] = {}
    for c in ranking[allowed[ranking]]:
        if count == 0:
            break
        even = -(-count // max(classes - len(hidden), 1))
        hidden[c] = pool.take(c, min(even, pool.left[c]), from_back=True)
        count -= len(hidden[c])
    if count:
        raise UserError(
            "noise.rate: too few images are left in the hidden classes to reach this "
            "rate; lower noise.rate or split.samples"
        )
    return hidden
