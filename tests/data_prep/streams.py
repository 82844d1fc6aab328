"""Streams of tasks, dealt from images of two pixels."""

import numpy as np

from fedrnc.data_prep.benchmark import split
from fedrnc.data_prep.benchmark.streams import fit_to_data
from fedrnc.data_prep.readers.dataset import LabelledImages
from fedrnc.settings.values import read_values
from fedrnc.strategies.checks import build_settings


def deal(classes, per_class, values, shades=None):
    """Each image is two pixels, which are the same throughout a class."""
    labels = np.repeat(np.arange(classes), per_class)
    settings = fit_to_data(build_settings(values), classes, len(labels))
    pixels = np.random.default_rng(0).random((classes, 2)) if shades is None else shades
    train = LabelledImages(pixels[labels], labels, [f"c{c}" for c in range(classes)])
    return labels, split.deal(settings, train)


def emnist(*pairs):
    return deal(47, 464, read_values("emnist", pairs))


def each_task(streams):
    return [task for stream in streams for task in stream]
