"""The exchanges of one fit, in order.

Every task ends in a fit from nothing but the features that the sites hold, so the model
owes nothing to earlier fits.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.head import NEVER
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.fedrnc.sums import (
    at_server,
    at_site,
    proposals,
    sums,
    testing,
    verdicts,
)
from fedrnc.strategies.fedrnc.sums.at_server import Stage
from fedrnc.strategies.fedrnc.sums.discovery import phases as search
from fedrnc.strategies.fedrnc.sums.folds import FOLDS
from fedrnc.strategies.fedrnc.sums.options import SumsOptions
from fedrnc.strategies.fedrnc.sums.private_fit import PrivateFit
from fedrnc.strategies.fedrnc.sums.samples import names_of
from fedrnc.strategies.interface.method import Learner
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Spec


class FedRNCSums(Learner):
    """FedRNC-sums: fits a head on frozen features from sums, and mends labels.

    A site stores each image's feature, and no image.
    """

    spec = Spec(
        name="fedrnc-sums",
        summary="Fits a head on frozen features from sums alone, and mends labels.",
        options=SumsOptions,
        sends={
            "gram": "a table of how its images' features vary together, summed over "
            "the images (the Gram matrix)",
            "labelled": "the sum of its images' features and their number, for each "
            "class (and fold)",
            "proposed": "sums of its unlabelled images' features, by the classes that "
            "the model leans to, and the number of those images",
            "predicted": "sums of its images' features, by the classes that the model"
            " sees in them",
            "reliability": "sums that say how well its labels agree with the model",
            "belief": "the likely kind and rate of its wrong labels",
            "confusions": "how far the images under each label look like each class",
            "calibration": "sums of how sure the model is of each class, with a count"
            " for each",
            "curvature": "sums of how undecided the model is about each class",
            "strangeness": "sums of how far its images are from all classes",
            "naming": "how many images it has, how many a person has moved into each "
            "class, and the size of their features and of its blur",
            "clusters": "sums of the features of images that look alike, in the search "
            "for classes that nobody has named",
            "members": "how many images are in each of those sums, under which labels, "
            "and how well they fit there",
            "census": "the sum of its images' features and each class's count (in the "
            "fit for a budget, in place of the others)",
            "clipped": "a sum of corrections to the model, with a limit on each "
            "image's part, and two sums on its labels (the clipped gradients of the "
            "fit for a budget)",
        },
        takes_denoiser=False,
        frozen_only=True,
        fixed_sites=True,
        refits=True,
        blurs=True,
        clips=True,
    )
    options: SumsOptions

    @property
    def private(self) -> PrivateFit | None:
        """The fit that takes this one's place under a privacy budget."""
        options = self.options
        fit = PrivateFit(options.exchanges, options.mend, options.confidence)
        return fit if self.settings.privacy.epsilon else None

    def phases(self) -> list[Phase]:
        if self.private:
            return self.private.phases()
        if not self.settings.privacy.blur:
            return self._phases()
        backbone = self.architecture.pretrained  # unknown while settings are checked
        width = backbone.width if backbone else 1
        return [replace(p, sends=sums.blurred(p.sums, width)) for p in self._phases()]

    def _phases(self) -> list[Phase]:
        options, rounds = self.options, self.options.rounds
        judging = "fit", "calibration"
        screening = Phase(
            "screening",
            rounds["screening"],
            at_site.send_reliability,
            sums.RELIABILITY,
            receives=("fit", "trial", "strangeness"),
            expects=sums.expected(heads=FOLDS),
            update=at_server.screen,
            until=Stage.SCREENING.is_over,
        )
        reweighing = Phase(
            "reweighing",
            1,
            at_site.send_weighted_moments,
            sums.MOMENTS,
            receives=("fit",),
            expects=sums.expected(heads=FOLDS),
            update=at_server.fit_ridge,
            until=Stage.SCREENING.is_over,
        )
        repeats = [
            replace(phase, name=f"{phase.name}-{number + 1}")
            for number in range(rounds["reweighing"] // 2 if options.mend else 0)
            for phase in (reweighing, screening)
        ]
        moments = Phase(
            "moments", 1, at_site.send_moments, sums.MOMENTS, update=at_server.begin_fit
        )
        return [
            *(search.before(moments) if options.searches else [moments]),
            screening,
            *repeats,
            Phase(
                "calibration",
                rounds["calibration"],
                partial(at_site.send_noise, options=options),
                sums.NOISE,
                receives=judging,
                expects=sums.expected(heads=FOLDS),
                update=at_server.calibrate,
                until=Stage.CALIBRATION.is_over,
            ),
            Phase(
                "fold-targets",
                rounds["fold-targets"],
                at_site.send_fold_targets,
                sums.FOLD_TARGETS,
                receives=("fit", "calibration", "pairs"),
                expects=sums.expected(heads=FOLDS),
                update=at_server.begin_folds,
                until=Stage.ALL.is_over,
            ),
            Phase(
                "folds",
                rounds["folds"],
                partial(at_site.send_fold_gradients, options=options),
                sums.GRADIENT | sums.NOISE,
                receives=(*judging, "trial"),
                expects=sums.expected(heads=FOLDS),
                update=at_server.descend_folds,
                until=Stage.FOLDS.is_over,
            ),
            Phase(
                "targets",
                rounds["targets"],
                at_site.send_targets,
                sums.TARGETS,
                update=at_server.begin_final,
                until=Stage.ALL.is_over,
            ),
            Phase(
                "final",
                rounds["final"],
                at_site.send_gradient,
                sums.GRADIENT,
                receives=("fit", "trial"),
                expects=sums.expected(heads=1),
                update=at_server.descend,
                until=Stage.ALL.is_over,
            ),
        ]

    @property
    def worth_a_look(self) -> float | None:
        return verdicts.LOOK if self.options.mend else None

    def remember(self, site: Site, size: int) -> Array:
        return site.ledger.clean[:0]

    def out_of_sample(self, site: Site, rows: Array, probabilities: Array) -> Array:
        """Return what each sample's fold's head says, or else the final model."""
        if self.private:
            return super().out_of_sample(site, rows, probabilities)
        return testing.out_of_sample(site, rows, probabilities)

    def propose(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        return proposals.for_review(site, rows, probabilities)

    def worth(self, site: Site, rows: Array, probabilities: Array) -> Array:
        if not self.options.mend:  # every wrong label is learned, and worth mending
            return super().worth(site, rows, probabilities)
        return verdicts.worth(site, rows, probabilities)

    def judge(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        """Return each sample's suggested class, and how suspect its label is.

        A sample of the fit has its held-out verdict. The model saw no other.
        """
        if self.private and self.options.mend:
            return self.private.judge(site, rows, probabilities)
        if self.private:
            return super().judge(site, rows, probabilities)
        suggested, score = site.ledger.given[rows], np.full(len(rows), np.nan)
        classes = np.flatnonzero(site.received["classifier"]["head.bias"] != NEVER)
        # Nothing can be said of any other label, unless a cluster's name stands in.
        labels = np.where(np.isin(suggested, classes), suggested, names_of(site, rows))
        known = np.isin(labels, classes)
        rows, probabilities = rows[known], probabilities[known]
        if "verdicts" not in site.stored["fit"] or not self.options.mend:
            suggested[known], score[known] = super().judge(site, rows, probabilities)
            return suggested, score
        found, score[known] = verdicts.for_review(
            site,
            rows,
            probabilities[:, classes] + 1e-12,
            np.searchsorted(classes, labels[known]),
            self.options.confidence,
        )
        suggested[known] = np.where(found == NO_CLASS, NO_CLASS, classes[found])
        return suggested, score
