"""Other ways to tune the same adapter, with the same steps and on all images."""

from dataclasses import replace

import numpy as np

from fedrnc.base.seeding import generator
from fedrnc.learning.adapting import Tuner
from fedrnc.learning.backbones.adapter import unchanged
from fedrnc.learning.devices import choose_device
from fedrnc.maths import Array, Arrays
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.discriminant import discriminant
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.values import Values
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.fedrnc.adapted import FedRNCAdapted, handover, refit, tuning
from fedrnc.strategies.interface.method import options_of
from real.conditions import Case
from real.federation import Outcome, balanced_accuracy, federate

# One site takes all steps in a row, so it needs no momentum and a lower rate.
POOLED = {"fedrnc-adapted.momentum": 0, "fedrnc-adapted.lr": 0.001}
FROZEN = {"method": "fedrnc-sums", "model.adapt": 0}


def frozen(case: Case, values: Values, design: Architecture) -> Outcome:
    """Run `photos`."""
    inputs, test = (
        x[:, : design.pretrained.width].astype("f4")
        for x in (case.inputs, case.test_inputs)
    )
    return federate(replace(case, inputs=inputs, test_inputs=test), values | FROZEN)


def pooled(case: Case, values: Values, design: Architecture) -> float:
    return averaged(_in_one_place(case), values | POOLED, design)


def filtered(case: Case, values: Values, design: Architecture) -> float:
    """Tune on the pooled images whose labels a linear probe agrees with.

    That is the first stage of CUFIT (Yu et al., 2024).
    """
    plain = {"fedrnc-sums.mend": False, "privacy.blur": False}
    head = frozen(_in_one_place(case), values | plain, design).records["classifier"]
    features = case.inputs[:, : design.pretrained.width].astype("f4")
    believed = (features @ head["head.weight"].T + head["head.bias"]).argmax(axis=1)
    return pooled(case.only(np.flatnonzero(believed == case.given)), values, design)


def averaged(case: Case, values: Values, design: Architecture) -> float:
    """Tune by FedAvg on the labels as given.

    The accuracy is that of the trained head or of a new one, whichever is higher.
    """
    labels = one_hot(case.given, case.test_truth.max() + 1)
    weights = _tuned(case, labels, values, design)
    train, test = (
        _features(design, weights, x) for x in (case.inputs, case.test_inputs)
    )
    return max(
        balanced_accuracy(
            case.test_truth, (test @ h["head.weight"].T + h["head.bias"]).argmax(1)
        )
        for h in (weights, _head(train, labels))
    )


def _in_one_place(case: Case) -> Case:
    return replace(case, site=np.zeros_like(case.site))


def _tuned(case: Case, labels: Array, values: Values, design: Architecture) -> Arrays:
    options, seed = options_of(FedRNCAdapted, build_settings(values)), values["seed"]
    spec, rng = design.pretrained, generator(seed, "patches")
    weights = unchanged(design, options.rank, generator(seed, "adapter"))
    weights |= _head(
        case.inputs[:, : spec.token].astype("f4") * spec.parts**0.5, labels
    )
    sites, velocity = [np.flatnonzero(case.site == s) for s in np.unique(case.site)], {}
    for number in range(options.rounds):
        mean = {key: -value for key, value in weights.items()}
        for site, rows in enumerate(sites):
            parts = tuning.batches_of(rows, number, options, seed, site)
            trained, _ = _tuner(design, weights, case.inputs).train(
                weights,
                ((part, labels[part]) for part in parts),
                np.log1p(labels[rows].sum(axis=0)),
                tuning.learning_rate(number, options),
                rng,
            )
            mean = {k: mean[k] + trained[k] * len(rows) / len(labels) for k in mean}
        weights, velocity = tuning.stepped(weights, velocity, mean, options.momentum)
    return weights


def _tuner(design: Architecture, weights: Arrays, outputs: Array) -> Tuner:
    return Tuner.of(design, weights, outputs.__getitem__, choose_device("auto"))


def _features(design: Architecture, weights: Arrays, outputs: Array) -> Array:
    parts = np.array_split(np.arange(len(outputs)), len(outputs) // refit.BATCH + 1)
    return np.concatenate([*map(_tuner(design, weights, outputs).features, parts)])


def _head(features: Array, labels: Array) -> Arrays:
    inputs = np.pad(features, [(0, 0), (0, 1)], constant_values=1)
    head = discriminant(inputs.T @ inputs, labels.T @ inputs).astype("f4")
    head *= handover.FIRST_LEAD
    return {"head.weight": head[:, :-1], "head.bias": head[:, -1]}
