"""As a fit closes at a site: compare its model with earlier ones, on the same images.

Both are out of sample, and are scored by today's given labels and decisions.
"""

from dataclasses import dataclass

import numpy as np

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.data_prep.readers.dataset import indices
from fedrnc.learning.backbones import weight_names
from fedrnc.maths import Array, Arrays, paired
from fedrnc.maths.head import adapts, weights_sha256
from fedrnc.model_store.network import ModelHeader, parted
from fedrnc.model_store.store import ModelStore
from fedrnc.protocol.messages import Comparison, Problem, failing_as
from fedrnc.protocol.models import ModelInfo
from fedrnc.settings.naming import Naming
from fedrnc.site.client.lifecycle import Lifecycle
from fedrnc.site.store.predictions import Predictions, keys_of
from fedrnc.strategies.catalogue import refits
from fedrnc.strategies.interface.records import final_weights

NONE = -1


def compare_models(
    lifecycle: Lifecycle, store: ModelStore, baselines: list[int]
) -> dict[str, object]:
    """Compare with these models, and keep what later fits need for the same.

    Returns the counts that the server is told, as fields of a Summary.
    """
    site = lifecycle.site
    if site.settings.privacy.epsilon or not site.classes:
        return {}
    with failing_as(Problem.STATE_DAMAGED):
        catalogue, past = store.catalogue(), Predictions.load(store.run)
    test = _Test.of(lifecycle, refits(site.settings.method))
    past.keep({info.weights_sha256 for info in catalogue.models} | past.losses.awaited)
    past.withdraw(test.keys)
    comparisons = [test.against(catalogue.find(n), store, past) for n in baselines]
    past.enter(weights_sha256(final_weights(site.received)), test.columns())
    shaped = {one.weights_sha256 for one in catalogue.models if site.name in one.sites}
    erased = past.has_erased(shaped)
    past.save(store.run)
    return {"comparisons": comparisons, "erased": int(erased)}


@dataclass
class _Test:
    """The site's images that may be out of sample, and what the new model says."""

    lifecycle: Lifecycle
    refitting: bool
    rows: Array
    keys: Array
    labels: Array  # NONE for an image that is not to be used
    probabilities: Array  # (rows, classes), or NaN

    @classmethod
    def of(cls, lifecycle: Lifecycle, refitting: bool) -> "_Test":
        site, samples = lifecycle.site, lifecycle.state.samples
        ledger, live = site.ledger, np.array([bool(s.file) for s in samples], bool)
        rows = np.flatnonzero(live & (ledger.held_out | refitting))
        labels = np.where(ledger.decided, ledger.label, ledger.given)
        labels[ledger.decided & ~ledger.trusted] = NONE
        final = lifecycle.probabilities(rows)
        probabilities = lifecycle.method.out_of_sample(site, rows, final)
        keys = keys_of(samples[row] for row in rows)
        return cls(lifecycle, refitting, rows, keys, labels[rows], probabilities)

    def columns(self) -> Arrays:
        ledger = self.lifecycle.ledger
        # An adapter may have seen an image before a person excluded it.
        adapted = adapts(final_weights(self.lifecycle.site.received))
        unused = ledger.held_out | (ledger.decided & ~ledger.trusted & (not adapted))
        return {
            "keys": self.keys,
            "labels": self.labels.astype(np.int16),
            "predicted": _best(self.probabilities).astype(np.int16),
            "trained": ~unused[self.rows],
        }

    def against(
        self, old: ModelInfo | None, store: ModelStore, past: Predictions
    ) -> Comparison:
        """Count where the new model and an earlier one differ."""
        site = self.lifecycle.site
        if old is None:
            return Comparison()
        then = past.models.get(old.weights_sha256)
        if then is None and self.refitting and site.name in old.sites:
            return Comparison(unable=1)
        deleted = int(old.weights_sha256 in past.losses.deleted)
        try:
            arrays = storage.load(store.file(old.number), ModelHeader)[1]
        except (UserError, FileNotFoundError):
            return Comparison(deleted=deleted)
        weights = weight_names.in_memory(site.architecture, {"": parted(arrays)[0]})[""]
        predicted, labelled = np.full((2, len(self.rows)), NONE)
        seen = np.isin(self.keys, then["keys"] if then else [])
        predicted[~seen] = _best(
            self.lifecycle.probabilities(self.rows[~seen], weights)
        )
        if then:
            places, groups = np.searchsorted(then["keys"], self.keys[seen]), self.groups
            predicted[np.isin(groups, groups[seen][then["trained"][places]])] = NONE
            predicted[seen], labelled[seen] = (
                then[name][places] for name in ("predicted", "labels")
            )

        today = self._todays_classes(old, labelled)
        known = np.isin(np.arange(site.classes), today)
        new, among_known = (_best(self.probabilities * k) for k in (1, known))
        usable = (self.labels != NONE) & (predicted != NONE) & (new != NONE)
        right = today[predicted] == self.labels
        return Comparison(
            deleted=deleted,
            whole=self._tally(usable, new, right),
            shared=self._tally(usable & seen & known[self.labels], among_known, right),
        )

    @property
    def groups(self) -> Array:
        return self.lifecycle.site.groups(self.rows)

    def _todays_classes(self, old: ModelInfo, labelled: Array) -> Array:
        """Find what has become of each of an earlier model's classes, or NONE.

        A name that is no more passes to the class that most of its images have now.
        """
        settings, names = self.lifecycle.site.settings, self.lifecycle.header.classes
        if not self.refitting:  # its head only grows
            return np.arange(len(old.classes))
        renamed = [*map(Naming(settings), old.classes)]
        today = indices(renamed, names, loosely=not settings.data.case_sensitive)
        for gone in np.flatnonzero(today == NONE):
            if len(heirs := self.labels[(labelled == gone) & (self.labels != NONE)]):
                today[gone] = np.bincount(heirs).argmax()
        return today

    def _tally(
        self, usable: Array, new: Array, old_is_right: Array
    ) -> list[tuple[int, int, int, int]]:
        site, labels = self.lifecycle.site, self.labels[usable]
        groups = np.unique(self.groups[usable], return_inverse=True)[1]
        counts = paired.tally(
            labels, new[usable] == labels, old_is_right[usable], groups, site.classes
        )
        counts[counts[:, 0] < site.settings.min_samples] = 0
        return [tuple(row) for row in counts.tolist()]


def _best(probabilities: Array) -> Array:
    unknown = np.isnan(probabilities).any(axis=1)
    return np.where(unknown, NONE, probabilities.argmax(axis=1))
