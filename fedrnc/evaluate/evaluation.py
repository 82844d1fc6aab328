"""`fedrnc evaluate`, from Python."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fedrnc.base.errors import UserError, describe
from fedrnc.base.names import abridged, did_you_mean
from fedrnc.data_prep.own.duplicates import warnings_on
from fedrnc.data_prep.own.proposer import Ask
from fedrnc.evaluate import for_review, scoring
from fedrnc.evaluate.origin import Origin
from fedrnc.evaluate.overlap import trained_on
from fedrnc.evaluate.result import Decisions, Evaluation, Images, Suspect
from fedrnc.evaluate.scoring import Outputs
from fedrnc.evaluate.sitting import Sitting
from fedrnc.maths import Array, likeness
from fedrnc.maths.answers import answers
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.predict import Model
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Settings
from fedrnc.settings.values import naming_the_key, spelled_keys
from fedrnc.site.store.decisions import DecisionLog, Files
from fedrnc.site.store.plan import PlanOutline

SETTINGS = (  # that bear on how a folder is read
    "classes.rename",
    "classes.drop",
    "data.label-column",
    "data.file-column",
    "data.case-sensitive",
)
Place = str | PathLike[str]


def evaluate(
    model: Place | Model,
    folder: Place,
    *,
    sensitivity: float = 0.95,
    thresholds: Mapping[str, float] | None = None,
    unknown: bool = False,
    with_trained: bool = False,
    settings: Mapping[str, Any] | None = None,
    state: Place | None = None,
    ask: Ask | None = None,
) -> Evaluation:
    """Score a model on a folder that is laid out as a site's. Nothing in it changes.

    The model answers as `Model.predict` does with these `thresholds` and `unknown`.
    Images that it has trained on are left out, unless `with_trained` is set.
    """
    if not 0 < sensitivity <= 1:
        raise UserError(f"sensitivity: {sensitivity:g} is no share; write 95% as 0.95")
    if not (root := Path(folder).resolve()).is_dir():
        raise UserError(f"{folder} is not a folder; give one of labelled images")
    review: Path | None
    review = home = for_review.state_for(root, None if state is None else Path(state))
    model = model if isinstance(model, Model) else Model(model)
    limits = model._limits(thresholds)
    origin = Origin.of(model)
    rules = _settings(model, origin.settings, spelled_keys(settings or {}))
    at_sites = [one for site in origin.sites for one in DecisionLog(site.shared).read()]
    test = Sitting.of(model, root, rules, at_sites, ask)

    classes = Classes(model.classes, Naming(rules))
    given = np.array([classes.index(sample.given) for sample in test.samples])
    if (given >= len(model.classes)).all():
        raise UserError(
            f"{folder} has none of the model's classes ({abridged(model.classes)}), "
            f"but {abridged(classes.lacking)}; map those with --set "
            "classes.rename=OLD=NEW"
        )
    labels, decided = given.copy(), np.zeros(len(given), bool)
    for row, entry in Files(test.samples).in_force(DecisionLog(home).read()).items():
        labels[row], decided[row] = classes.index(entry.label or ""), True

    trained, cannot_tell = trained_on(test, origin)
    fair = ~np.isin(np.arange(len(given)), [] if with_trained else [*trained])
    outputs = Outputs(
        labels,
        test.probabilities,
        answers(test.probabilities, limits, test.strange & unknown),
        test.strange,
        likeness.with_scenes(test.kin, test.sketches, given),
    )
    rows = np.flatnonzero(fair & (labels != NO_CLASS))
    names, files = [*classes.names, ""], [sample.file for sample in test.samples]
    conflicts = [one for one in test.copies([names[c] for c in labels]) if one.conflict]
    warnings = [*_on_reading(test), *classes.warnings(), *warnings_on(conflicts)]
    try:
        outline = PlanOutline(root=root, settings=rules)
        copies = test.copies([names[c] for c in given])
        for_review.store(home, outline, test, classes.names, given, copies)
    except OSError as error:
        warnings.append(f"there is no review ({describe(error)}); choose a --state")
        review = None

    left_out = {files[row]: "it was trained on" for row in np.flatnonzero(~fair)}
    left_out |= {
        files[row]: "a reviewer excluded it" for row in np.flatnonzero(labels < 0)
    }
    return Evaluation(
        **dict(scoring.score(outputs[rows], classes.names, sensitivity)),
        model=model._path,
        folder=Path(folder),
        wanted_sensitivity=sensitivity,
        trained_on=[*trained.values()],
        cannot_tell=cannot_tell,
        suspects=_suspects(test, given, names, fair & ~decided),
        decisions=_decisions(outputs[fair], given[fair], decided[fair]),
        left_out=test.found.findings.skipped | test.left_out | left_out,
        warnings=warnings,
        review=review,
        scored=Images(
            files=[files[row] for row in rows],
            labels=[names[c] for c in labels[rows]],
            answers=[names[c] for c in outputs.answers[rows]],
            groups=outputs.groups[rows].tolist(),
            probabilities=test.probabilities[rows],
        ),
    )


class Classes:
    """The model's classes, and after them those that only the folder has."""

    def __init__(self, known: list[str], naming: Naming) -> None:
        self.known, self.lacking, self.naming = known, list[str](), naming
        self._places = {naming.key(name): place for place, name in enumerate(known)}

    @property
    def names(self) -> list[str]:
        return self.known + self.lacking

    def index(self, label: str) -> int:
        """Find a label's class, or NO_CLASS. A model may be older than a renaming."""
        if not (label and (name := self.naming(label))):
            return NO_CLASS
        for key in map(self.naming.key, (name, label)):
            if key in self._places:
                return self._places[key]
        self._places[self.naming.key(name)] = len(self.names)
        self.lacking.append(name)
        return len(self.names) - 1

    def warnings(self) -> Iterator[str]:
        for name in self.lacking[:20]:
            if close := did_you_mean(name, self.known):
                yield (
                    f"the model has no class {name!r}{close} Map it with --set "
                    "classes.rename=OLD=NEW"
                )


def _settings(model: Model, run: Settings | None, values: dict[str, Any]) -> Settings:
    """Make the settings for reading: the model's framing, and its run's classes."""
    if other := [one for one in values if one not in SETTINGS]:
        raise UserError(f"{other[0]}: an evaluation takes only {', '.join(SETTINGS)}")
    sections: dict[str, dict[str, Any]] = {
        "classes": {},
        "data": model._frame._asdict(),
    }
    if run:
        keys = {"label_column", "file_column", "case_sensitive"}
        sections["data"] |= run.data.model_dump(include=keys)
    for dotted, value in values.items():
        section, _, name = dotted.partition(".")
        sections[section][name] = value
    with naming_the_key():
        asked = Settings.model_validate(sections)
    # The user's rules come first, and the run's then apply to what those give.
    ours, theirs = asked.classes, run.classes.rename if run else model._renamed
    key = Naming(asked).key
    later, own = {key(a): b for a, b in theirs}, {key(a) for a, _ in ours.rename}
    rename = [(a, later.get(key(b), b)) for a, b in ours.rename]
    rename += [(a, b) for a, b in theirs if key(a) not in own]
    drop = [*ours.drop, *(run.classes.drop if run else ())]
    merged = ours.model_copy(update={"rename": rename, "drop": drop})
    return asked.model_copy(update={"classes": merged})


def _on_reading(test: Sitting) -> list[str]:
    """Give the reader's warnings, and count what else it leaves out."""
    findings = test.found.findings
    remarks = [one for one in findings.remarks if one[0] not in test.found.unlabelled]
    reasons = Counter(test.left_out.values())
    examples = {why: file for file, why in reversed(test.left_out.items())}
    return [
        *replace(findings, remarks=remarks).warnings,
        *(
            f"left out {count:,} image(s), such as {examples[why]}: {why}"
            for why, count in reasons.items()
        ),
    ]


def _suspects(
    test: Sitting, given: Array, names: list[str], among: Array
) -> list[Suspect]:
    shares = test.probabilities
    found = (
        Suspect(
            file=test.samples[row].file,
            label=names[given[row]],
            suggested=names[shares[row].argmax()],
            probability=shares[row, given[row]],
        )
        for row in np.flatnonzero(among & for_review.looks_wrong(shares, given))
    )
    return sorted(found, key=lambda one: one.probability)


def _decisions(test: Outputs, given: Array, decided: Array) -> Decisions | None:
    if not decided.any():
        return None
    return Decisions(
        count=decided.sum(),
        on_errors=(decided & (test.probabilities.argmax(axis=1) != given)).sum(),
        changed=((test.labels != given) & (test.labels != NO_CLASS)).sum(),
        excluded=(test.labels == NO_CLASS).sum(),
        before=scoring.balanced_accuracy(replace(test, labels=given)),
    )
