"""One task for each client, with a noise level of its own (Xu et al., 2022)."""

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.seeding import generator
from fedrnc.data_prep.benchmark.streams import Stream, Task
from fedrnc.maths import Array, Rng
from fedrnc.settings.sections import Noise, Settings


def noisy_clients(settings: Settings, labels: Array, classes: int) -> list[Stream]:
    """Partition all images by their true labels, then add each client's noise."""
    clients, split = settings.clients, settings.split
    assert clients
    rng = generator(settings.seed, "partition")
    if split.alpha is None:
        owners = rng.permutation(len(labels)) % clients
    else:
        allowed = _allowed(clients, classes, split.class_share, rng)
        owners = _unequal_owners(labels, allowed, split.alpha, rng)
    sizes = np.bincount(owners, minlength=clients)
    if not sizes.all():
        raise UserError(
            f"clients: {np.sum(sizes == 0)} of {clients} would get no image; lower "
            "clients" + (", or raise split.alpha" if split.alpha else "")
        )
    streams = []
    for client, rows in enumerate(grouped(owners)):
        rng = generator(settings.seed, "noise", client)
        given = _mislabelled(labels[rows], classes, settings.noise, rng)
        streams.append([Task(rows, given)])
    return streams


def grouped(owners: Array) -> list[Array]:
    """The rows of each client, from the client of each row."""
    ends = np.cumsum(np.bincount(owners))[:-1]
    return np.split(np.argsort(owners, kind="stable"), ends)


def _allowed(clients: int, classes: int, share: float, rng: Rng) -> Array:
    """Which client may hold which class. No row or column is left empty."""
    allowed: Array = rng.random((clients, classes)) < share
    for lines in (allowed, allowed.T):
        empty = np.flatnonzero(~lines.any(axis=1))
        lines[empty, rng.integers(lines.shape[1], size=len(empty))] = True
    return allowed


def _unequal_owners(labels: Array, allowed: Array, alpha: float, rng: Rng) -> Array:
    owners = np.zeros(len(labels), dtype=int)
    for c, column in enumerate(allowed.T):
        holders, members = np.flatnonzero(column), labels == c
        shares = rng.dirichlet(np.full(len(holders), alpha))
        owners[members] = rng.choice(holders, members.sum(), p=shares)
    return owners


def _mislabelled(labels: Array, classes: int, noise: Noise, rng: Rng) -> Array:
    """Return a client's labels with its noise.

    A picked sample's label is drawn from all classes, its own included.
    """
    noisy = rng.random() < noise.client_share and noise.rate > 0
    level = rng.uniform(noise.min_rate, 1) * noisy
    drawn = rng.integers(classes, size=len(labels))
    return np.where(rng.random(len(labels)) < level, drawn, labels)
