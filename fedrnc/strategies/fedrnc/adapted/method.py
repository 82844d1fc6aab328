"""The exchanges that follow the frozen fit, and what a site then makes of the model."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fedrnc.maths import Array, Records
from fedrnc.maths.head import adapts
from fedrnc.maths.softmax import softmax
from fedrnc.strategies.fedrnc.adapted import blend, handover, lesson, refit, tuning
from fedrnc.strategies.fedrnc.adapted.options import AdaptedOptions, objection
from fedrnc.strategies.fedrnc.sums import FedRNCSums, sums
from fedrnc.strategies.fedrnc.sums.folds import FOLDS
from fedrnc.strategies.fedrnc.sums.options import SumsOptions
from fedrnc.strategies.interface.method import options_of
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.site import Site

OF_A_BUDGET = ("census", "clipped")


class FedRNCAdapted(FedRNCSums):
    """FedRNC-adapted: mends labels as FedRNC-sums does, and trains an adapter on them.

    A site stores each image's feature, and its tokens before the adapted blocks.
    """

    spec = replace(
        FedRNCSums.spec,
        name="fedrnc-adapted",
        summary="Mends labels as fedrnc-sums does, and adapts the backbone on them.",
        options=AdaptedOptions,
        sends={k: v for k, v in FedRNCSums.spec.sends.items() if k not in OF_A_BUDGET}
        | {
            "lesson": "how many of its images the last adapter learned from, and how "
            "many are new to it",
            "duration": "about how long it will compute, and its number of images",
            "adapter": "how a little training on its images has changed the backbone's "
            "last blocks and a head, without any blur",
            "blends": "sums that say how well its labels agree with mixtures of the "
            "frozen and the adapted model",
        },
        check=objection,
        other_head=True,
        adapts=True,
        clips=False,
    )

    @cached_property
    def options(self) -> SumsOptions:  # type: ignore[override]
        """The frozen fit's settings."""
        found: SumsOptions = options_of(FedRNCSums, self.settings)
        return found

    def phases(self) -> list[Phase]:
        backbone = self.architecture.pretrained  # unknown while settings are checked
        parts, width = (backbone.parts, backbone.token) if backbone else (1, 1)
        changes: dict[str, dict[str, Any]] = {
            "fold-targets": {"update": partial(handover.begin_folds, parts=parts)},
            "targets": {
                "step": handover.send_targets,
                "receives": ("fit", "calibration", "trial"),
                "expects": sums.expected(heads=FOLDS),
            },
        }
        frozen = [replace(p, **changes.get(p.name, {})) for p in super().phases()]
        return [*frozen, *self._adapting(), *self._refitting(width)]

    def _adapting(self) -> list[Phase]:
        own = options_of(FedRNCAdapted, self.settings)
        decide = partial(
            tuning.decide,
            architecture=self.architecture,
            options=own,
            seed=self.settings.seed,
        )
        return [
            Phase(
                "lesson",
                1,
                lesson.send_counts,
                lesson.COUNTS,
                receives=("lesson",),
                update=decide,
            ),
            Phase(
                "estimate",
                1,
                partial(tuning.send_estimate, options=own),
                tuning.ESTIMATES,
                receives=("lesson", "tuning"),
                update=tuning.announce,
                until=_needs_no_tuning,
            ),
            Phase(
                "adapting",
                own.rounds,
                partial(tuning.send_changes, options=own),
                tuning.CHANGES,
                receives=("tuning",),
                update=partial(tuning.average, options=own),
                until=_needs_no_tuning,
            ),
        ]

    def _refitting(self, width: int) -> list[Phase]:
        return [
            Phase(
                "adapted-moments",
                1,
                refit.send_moments,
                refit.moments(width, self.settings.privacy.blur),
                receives=("lesson",),
                update=refit.fit_heads,
                until=_has_one_class,
            ),
            Phase(
                "blends",
                1,
                blend.send_merits,
                blend.MERITS,
                receives=("fit", "adapted"),
                expects={"adapted": sums.shaped(heads=f"folds classes {width + 1}")},
                update=blend.choose,
                until=_has_one_class,
            ),
            Phase(
                "verdicts",
                1,
                partial(blend.judge_again, confidence=self.options.confidence),
                receives=("blend",),
                expects={"blend": sums.shaped(factors="2", images="")},
                until=lambda records: not adapts(records["classifier"]),
            ),
        ]

    def final_probabilities(self, site: Site, rows: Array) -> Array:
        """Use the adapted features that the site has, and so spare it the adapter.

        For a sample that taught the adapter, the frozen head without its fold speaks.
        """
        model, features = site.received["classifier"], site.inputs(rows)
        if adapts(model):
            features = np.hstack([features, site.stored["lesson"]["features"][rows]])
        found = softmax(features @ model["head.weight"].T + model["head.bias"])
        if not adapts(model):
            return found
        frozen = super().out_of_sample(site, rows, found)
        taught = site.stored["blend"]["taught"][rows] & ~np.isnan(frozen[:, 0])
        return np.where(taught[:, None], frozen, found)

    def out_of_sample(self, site: Site, rows: Array, probabilities: Array) -> Array:
        """As the frozen fit's, but with NaN for all that a kept adapter has seen."""
        found = super().out_of_sample(site, rows, probabilities)
        if not adapts(site.received["classifier"]):
            return found
        return np.where(site.stored["blend"]["taught"][rows][:, None], np.nan, found)


def _has_one_class(records: Records) -> bool:
    return len(records["fit"]["classes"]) < 2


def _needs_no_tuning(records: Records) -> bool:
    return not records.get("tuning")
