"""One task of a method's own phases, on images that are already in memory.

The benchmark has thousands of runs, so it calls the sites directly, without Flower,
files or a hold-out. A test holds the outcome to that of a run on the same folders.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax
from sklearn.metrics import recall_score

from fedrnc.learning import adapting, training
from fedrnc.learning.devices import choose_device
from fedrnc.maths import Array, Records
from fedrnc.maths.head import grow_head
from fedrnc.maths.likeness import near_groups, with_scenes
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply, TrainRequest
from fedrnc.settings.architecture import Pretrained
from fedrnc.settings.values import Values
from fedrnc.site.client.judging import enter_verdicts, habits_of
from fedrnc.site.store.state import SiteState
from fedrnc.strategies.catalogue import build_method, first_weights
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.interface.records import final_weights
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import add_up
from real.conditions import Case

Listener = Callable[[str, list[Site], list[Reply]], None]  # of each round, by its phase


@dataclass(frozen=True)
class Outcome:
    """The arrays have a row for each of the case's training images."""

    accuracy: float  # balanced, in percent
    suggested: Array
    score: Array
    exchanges: int
    named: list[int]  # the sites whose labels the run warns of
    records: Records  # the server's, at the end
    sites: list[Site]
    unseen: Array  # each class's probability, from a model that did not train on it


def balanced_accuracy(truth: Array, predicted: Array) -> float:
    return 100 * recall_score(
        truth, predicted, labels=np.unique(truth), average="macro"
    )


class _Site(Site):
    def __init__(self, name: str, order: TrainRequest, case: Case) -> None:
        state = SiteState.new(name, order.run, order.settings.data.size)
        rows = state.ledger.append(0, case.given)
        if case.decided is not None:
            state.ledger.decide(rows[case.decided], case.truth[case.decided])
            state.ledger.adopt(rows[case.decided & (case.given == NO_CLASS)])
        secret = f"{order.settings.seed} {name}".encode()
        super().__init__(
            state, order, {}, choose_device("auto"), own_data=True, secret=secret
        )
        self._case, self.state, self.heard = case, state, True

    def inputs(self, rows: Array) -> Array:
        if (spec := self.architecture.pretrained) and spec.grid:
            return self._case.inputs[rows, : spec.width].astype("f4")
        return self._case.inputs[rows]

    def outputs(self, rows: Array) -> Array:
        return self._case.inputs[rows]

    def owners(self, rows: Array) -> Array:
        owners = self._case.owners
        return super().owners(rows) if owners is None else owners[rows]

    def groups(self, rows: Array) -> Array:
        if self._case.owners is not None:
            return self.owners(rows)
        return rows if self._case.sketches is None else self._scenes[rows]

    @cached_property
    def _scenes(self) -> Array:
        sketches = self._case.sketches
        return with_scenes(near_groups(sketches), sketches, self._case.given)


def federate(
    case: Case,
    values: Values,
    listen: Listener = lambda *_: None,
    backbone: Pretrained | None = None,
) -> Outcome:
    """Run the method that these settings name. Inputs of two axes are features.

    Only a method that adapts the `backbone` needs to know it.
    """
    order, names = _order(case, values, backbone), np.unique(case.site)
    method = build_method(order.settings, order.architecture)
    places = [np.flatnonzero(case.site == name) for name in names]
    sites = [
        _Site(f"site-{name}", order, case.only(rows))
        for name, rows in zip(names, places, strict=True)
    ]
    for site in sites:
        method.begin_task(site, site.ledger.clean)
    weights = grow_head(
        first_weights(order.settings, order.architecture), len(order.classes)
    )
    records: Records = {"weights": weights}
    exchanges = 1  # the closing one
    for phase in method.phases():
        for number in range(phase.rounds):
            if phase.until(records):
                break
            wanted = {"weights", *phase.receives} & {*records}
            for site in sites:
                site.received = {name: records[name] for name in wanted}
                site.phase, site.round, site.penalty = phase.name, number, None
                site.seed(0, phase.name, number)
            replies = [*map(phase.step, sites)]
            listen(phase.name, sites, replies)
            totals = add_up(phase.sends, records, replies)
            records |= phase.update(records, replace(totals, classes=order.classes))
            exchanges += 1

    model = sites[0].model(final_weights(records))
    if model.adapter:  # as at the sites, which is quicker
        model.adapter.round_to(adapting.dtype_on(order.architecture, sites[0].device))
    suggested, score = np.zeros(len(case.given), int), np.zeros(len(case.given))
    unseen = np.zeros((len(case.given), len(order.classes)), "f4")
    for site, rows in zip(sites, places, strict=True):
        site.received = records
        probabilities = method.final_probabilities(site, own := np.arange(len(rows)))
        if probabilities is None:
            probabilities = softmax(training.logits(model, site.inputs(own)), axis=1)
        unseen[rows] = enter_verdicts(site, method, own, probabilities)
        suggested[rows], score[rows] = site.ledger.suggested, site.ledger.score
    named = [
        int(name)
        for name, site in zip(names, sites, strict=True)
        if habits_of(site, method, np.arange(len(site.ledger.given)))
    ]
    predicted = training.logits(model, case.test_inputs).argmax(axis=1)
    accuracy = balanced_accuracy(case.test_truth, predicted)
    return Outcome(accuracy, suggested, score, exchanges, named, records, sites, unseen)


def _order(case: Case, values: Values, backbone: Pretrained | None) -> TrainRequest:
    width = case.inputs.shape[1]
    backbone = backbone or Pretrained(
        config="", size=16, mean=(), std=(), pooled=True, width=width, digest=""
    )
    return TrainRequest(
        settings=build_settings(values),
        pretrained=backbone if case.inputs.ndim == 2 else None,
        classes=[*map(str, range(max(case.truth.max(), case.given.max()) + 1))],
        **dict.fromkeys(["step", "last_step", "task", "due", "round"], 0),
        summands=len(np.unique(case.site)),
        folder=".",
        run="run",
        phase="",
    )
