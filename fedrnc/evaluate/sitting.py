"""A model sits a test: a folder's labelled images, and its outputs for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from fedrnc.base.caches import image_key
from fedrnc.base.errors import QuestionError, UserError
from fedrnc.data_prep.own.duplicates import Copies, sets_of_copies
from fedrnc.data_prep.own.proposer import Ask
from fedrnc.data_prep.own.survey import Survey, survey
from fedrnc.learning.strangeness import UNKNOWN
from fedrnc.maths import Array, likeness
from fedrnc.predict import Model
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Settings
from fedrnc.site.folder.snapshot import joined_by_owner
from fedrnc.site.store.decisions import Decision, Files
from fedrnc.site.store.samples import Sample


@dataclass
class Sitting:
    """The labelled samples of a folder, with a row for each in both arrays."""

    found: Survey
    samples: list[Sample]
    probabilities: Array
    strange: Array
    left_out: dict[str, str]  # why, by file

    @classmethod
    def of(
        cls,
        model: Model,
        root: Path,
        settings: Settings,
        decided: Sequence[Decision],
        ask: Ask | None,
    ) -> Self:
        """Read the folder as a site's, and show the model each image as it is decoded.

        What a site has `decided` on the same images outranks the folder's labels.
        """
        outputs: dict[str, tuple[Array, float]] = {}

        def show(images: list[Array]) -> None:
            new = {image_key(image).hex(): image for image in images}
            new = {key: image for key, image in new.items() if key not in outputs}
            pairs = zip(*model._outputs(iter(new.values())), strict=True)
            outputs.update(zip(new, pairs, strict=True))

        found = survey(
            root,
            settings,
            None,
            known=model.classes,
            offer=show,
            keeps_pixels=False,
            ask=ask,
            testing=True,
        )
        if errors := found.findings.errors:
            raise (QuestionError if found.findings.asks else UserError)(errors[0])
        samples, left_out = _labelled(found, decided, Naming(settings))
        if not samples:
            file, why = next(iter(left_out.items()))
            raise UserError(
                f"{root} has no labelled image to test on ({file}: {why}); give class "
                "folders, or a table of file and label"
            )
        shares, strangeness = zip(*(outputs[s.key] for s in samples), strict=True)
        strange = np.array(strangeness) > UNKNOWN
        return cls(found, samples, np.stack(shares), strange, left_out)

    @cached_property
    def sketches(self) -> Array:
        return self.found.sketches(sample.file for sample in self.samples)

    @cached_property
    def owners(self) -> list[set[str]]:
        """Each sample's patients or the like."""
        return [self.found.groups.get(sample.file, set()) for sample in self.samples]

    @cached_property
    def kin(self) -> Array:
        """The grouping by near copies and owners."""
        return joined_by_owner(self._near, self.owners)

    def copies(self, labels: Sequence[str]) -> list[Copies]:
        by_file = {s.file: name for s, name in zip(self.samples, labels, strict=True)}
        return sets_of_copies(by_file, self.found.pictures, self._near)

    @cached_property
    def _near(self) -> Array:
        return likeness.near_groups(self.sketches)


def _labelled(
    found: Survey, decided: Sequence[Decision], naming: Naming
) -> tuple[list[Sample], dict[str, str]]:
    places = {f: (t, name) for t, one in found.tasks.items() for f, name in one.items()}
    places |= {file: (task, "") for file, task in found.unlabelled.items()}
    everything = [Sample(f, *places[f], *found.pictures[f][:2]) for f in places]
    entries = Files(everything).in_force(one for one in decided if one.digest)
    samples, left_out = [], {}
    for row, sample in enumerate(everything):
        label = entries[row].label if row in entries else sample.given
        if label and naming(label):
            samples.append(sample._replace(given=label))
        elif label:
            left_out[sample.file] = "the run drops its class"
        else:
            why = (
                "the site's review excludes it" if row in entries else "it has no label"
            )
            left_out[sample.file] = why
    return samples, left_out
