"""Label noise: images of classes hidden from a task carry its visible labels."""

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.seeding import generator
from fedrnc.data_prep.benchmark.streams import Pool, Stream, Task
from fedrnc.maths import Array, Rng
from fedrnc.maths.exemplars import normalize
from fedrnc.settings.sections import Settings

TOO_FEW = (
    "noise.rate: too few images are left in the hidden classes to reach this rate; "
    "lower noise.rate or split.samples"
)


class STLM:
    """The paper's noise: any hidden class, under uniformly drawn labels."""

    def __init__(self, pool: Pool, streams: list[Stream], hidden: int) -> None:
        self.pool, self.hidden = pool, hidden
        self.visible = np.zeros(len(pool.left), dtype=bool)  # at any client
        for stream in streams:
            for task in stream:
                self.visible[task.given] = True

    def hide(
        self, task: Task, count: int, allowed: Array, rng: Rng
    ) -> tuple[dict[int, Array], Array]:
        """Draw `count` images, by class, and their labels in that order."""
        labels = np.unique(task.given)
        # First come the classes with enough images.
        shortfall = np.maximum(-(-count // self.hidden) - self.pool.left, 0)
        ranking = np.lexsort(
            (rng.random(len(allowed)), -self.liking(labels), shortfall)
        )
        hidden: dict[int, Array] = {}
        left = count
        for c in ranking[allowed[ranking]]:  # evenly, and from more if they run short
            if left == 0:
                break
            even = -(-left // max(self.hidden - len(hidden), 1))
            hidden[c] = self.pool.take(c, min(even, self.pool.left[c]), from_back=True)
            left -= len(hidden[c])
        if left:
            raise UserError(TOO_FEW)
        return hidden, self.mislabel(hidden, labels, rng)

    def liking(self, labels: Array) -> Array:
        """Weigh the classes for hiding: 1 if some client sees one, and else 0.

        No other class could ever be corrected.
        """
        return self.visible.astype(int)

    def mislabel(self, hidden: dict[int, Array], labels: Array, rng: Rng) -> Array:
        """Draw one of `labels` for each hidden image, in the order of `hidden`."""
        return rng.choice(labels, sum(map(len, hidden.values())))


class Confusion(STLM):
    """Noise that follows people's confusions of the classes.

    `counts` says how often people gave each label (column) to each class (row).
    """

    def __init__(
        self, pool: Pool, streams: list[Stream], hidden: int, counts: Array
    ) -> None:
        super().__init__(pool, streams, hidden)
        self.counts = counts

    def liking(self, labels: Array) -> Array:
        """Prefer the classes that people most often gave one of these labels."""
        total: Array = self.counts[:, labels].sum(axis=1)
        return total

    def mislabel(self, hidden: dict[int, Array], labels: Array, rng: Rng) -> Array:
        """Draw labels as often as people gave them, or evenly if they gave none."""
        given = [labels[:0]]
        for c, rows in hidden.items():
            counts = self.counts[c, labels]
            shares = counts / counts.sum() if counts.any() else None
            given.append(rng.choice(labels, len(rows), p=shares))
        return np.concatenate(given)


class Lookalike:
    """Noise that hides under each label the free class that looks most like it.

    That is the one whose centred mean is nearest by cosine.
    """

    def __init__(self, pool: Pool, means: Array) -> None:
        unit = normalize(means - means.mean(axis=0))
        self.pool, self.likeness = pool, unit @ unit.T

    def hide(
        self, task: Task, count: int, allowed: Array, rng: Rng
    ) -> tuple[dict[int, Array], Array]:
        """Draw `count` images, by class, and their labels in that order."""
        labels, sizes = np.unique(task.given, return_counts=True)
        # Every label gets the same rate, so that its own class stays the larger part.
        shares = np.diff(np.cumsum([0, *sizes]) * count // sizes.sum())
        hidden: dict[int, Array] = {}
        for label, share in zip(labels[shares > 0], shares[shares > 0], strict=True):
            free = np.setdiff1d(
                np.flatnonzero(allowed & (self.pool.left >= share)), [*hidden]
            )
            if len(free) == 0:
                raise UserError(TOO_FEW)
            twin = int(free[self.likeness[label, free].argmax()])
            hidden[twin] = self.pool.take(twin, share, from_back=True)
        return hidden, labels.repeat(shares)


def add_noise(
    streams: list[Stream], settings: Settings, noise: STLM | Lookalike
) -> list[Stream]:
    """Add wrongly labelled images on top of the clean ones, and shuffle each task.

    The rate is the share of wrong labels among all of a task's samples.
    """
    noisy_streams: list[Stream] = []
    for client, stream in enumerate(streams):
        rng = generator(settings.seed, "noise", client)
        met = np.zeros(len(noise.pool.left), dtype=bool)
        if not settings.split.revisit:
            met[np.concatenate([task.given for task in stream])] = True
        noisy_streams.append([])
        for task in stream:
            met[task.given] = True
            rate = rng.uniform(settings.noise.rate, settings.noise.highest_rate)
            count = round(len(task.rows) * rate / (1 - rate))
            hidden, labels = noise.hide(task, count, ~met, rng)
            if not settings.split.revisit:
                met[list(hidden)] = True
            rows = np.concatenate([task.rows, *hidden.values()])
            given, order = np.append(task.given, labels), rng.permutation(len(rows))
            noisy_streams[-1].append(Task(rows[order], given[order]))
    return noisy_streams
