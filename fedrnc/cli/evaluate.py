"""What `fedrnc evaluate` prints."""

from __future__ import annotations

import logging
import shlex
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.cells import cell_len

from fedrnc.base.memory import without_gc
from fedrnc.base.names import abridged, printable
from fedrnc.cli.check import asked
from fedrnc.cli.tables import aligned

if TYPE_CHECKING:
    from fedrnc.evaluate.result import ClassFigures, Evaluation, Figure, Threshold

log = logging.getLogger(__name__)

WIDTH, NAMED = 110, 10
BIAS = (
    "Checking only the labels that the model contradicts can only raise its figures, "
    "since wrong labels that it agrees with stay hidden. For figures to sign, have all "
    "labels checked, or a random sample of them, by someone who does not see its "
    "answers."
)


def show(model: Path, folder: Path, as_json: bool, **options: Any) -> None:
    """Print an evaluation, and exit with 1 if no image was left to score."""
    with without_gc():
        from fedrnc.evaluate import evaluate

    def ask(text: str, choices: list[tuple[str, list[str]]]) -> int | None:
        answer = asked(folder, text, choices)
        print(
            f"That holds for now; `fedrnc check {shlex.quote(str(folder))}` saves it."
        )
        return answer

    asks = sys.stdin.isatty() and sys.stdout.isatty() and not as_json
    found = evaluate(model, folder, ask=ask if asks else None, **options)
    for warning in found.warnings:
        log.warning("Warning: %s", printable(warning))
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        parts = [_trained, _labels]
        if found.images:
            parts[:0] = [_overall, _classes, _confusion, _calibration, _thresholds]
        texts = ("\n".join(map(printable, part(found))) for part in parts)
        print(*filter(None, texts), sep="\n\n")
    raise typer.Exit(0 if found.images else 1)


def _overall(found: Evaluation) -> Iterator[str]:
    yield from _prose(
        f"{found.images:,} images, in {found.groups:,} independent group(s). Figures "
        "are percentages, with 95% intervals."
    )
    yield f"Balanced accuracy {_shown(found.balanced_accuracy)}"
    yield f"Accuracy          {_shown(found.accuracy)}"
    if lacking := found.unknown.classes:
        yield from _prose(
            f"The model lacks {abridged(lacking)}. Those images count against the "
            "other classes' specificity, precision and AUC, and not in the accuracy or "
            f"the calibration. --unknown rejects {_shown(found.unknown.foreign)} "
            f"of them, and {_shown(found.unknown.known)} of the rest."
        )
    if absent := [name for name, one in found.classes.items() if not one.images]:
        yield from _prose(f"The folder has no image of {abridged(absent)}.")


def _classes(found: Evaluation) -> Iterator[str]:
    return aligned(
        ["Class", "Images", "Sensitivity", "Specificity", "Precision", "AUC"],
        (
            [name, f"{one.images:,}", *_rates(one), _shown(one.auc)]
            for name, one in found.classes.items()
        ),
    )


def _confusion(found: Evaluation) -> Iterator[str]:
    """Give the whole table: as a grid if that fits, and else each label's counts."""
    answers = [name or "(unknown)" for name in found.confusion.answers]
    rows = [*zip(found.confusion.labels, found.confusion.counts, strict=True)]
    cells = ([label, *(f"{n:,}" for n in counts)] for label, counts in rows)
    table = aligned(["Label \\ answer", *answers], cells)
    if len(answers) < WIDTH // 3 and cell_len((grid := [*table])[0]) <= WIDTH:
        yield from grid
        return
    yield "The answers for each label:"
    for label, counts in rows:
        pairs = (+Counter(dict(zip(answers, counts, strict=True)))).most_common()
        yield f"  {label}: {', '.join(f'{n:,} as {name}' for name, n in pairs)}"


def _calibration(found: Evaluation) -> Iterator[str]:
    if not (one := found.calibration):
        return
    yield (
        f"Calibration: the confidence is off by {100 * one.error:.1f} points on "
        f"average. Brier score {one.brier:.3f}, log loss {one.log_loss:.3f}."
    )
    yield from aligned(
        ["Confidence", "Images", "Mean", "Right"],
        (
            [
                f"{100 * b.low:.0f} to {100 * b.high:.0f}",
                f"{b.images:,}",
                f"{100 * b.confidence:.1f}",
                _shown(b.accuracy),
            ]
            for b in one.bins
        ),
    )


def _thresholds(found: Evaluation) -> Iterator[str]:
    each = {n: one.threshold for n, one in found.classes.items() if one.threshold}
    if not each:
        return
    yield f"For a sensitivity of {100 * found.wanted_sensitivity:g}%, class by class:"
    yield from aligned(
        ["Class", "Threshold", "Sensitivity", "Specificity", "Precision"],
        ([name, str(one.value), *_rates(one)] for name, one in each.items()),
    )
    name, first = next(iter(each.items()))
    words = ["fedrnc", "predict", str(found.model), f"--threshold={name}={first.value}"]
    yield from _prose(
        "A threshold is fitted to these images, so count on no more than the low end "
        "of its sensitivity. To use one:"
    )
    yield f"  {shlex.join(words)} IMAGES"


def _trained(found: Evaluation) -> Iterator[str]:
    if trained := found.trained_on:
        kinds = Counter(one.kind for one in trained).most_common()
        fate = "They are left out; --with-trained counts them."
        if trained[0].file not in found.left_out:
            fate = "They are counted, so the figures may be too high."
        yield from _prose(
            f"{len(trained):,} image(s) were trained on "
            f"({', '.join(f'{kind}: {n:,}' for kind, n in kinds)}). {fate}"
            + " None is left to score."
            * (not found.images)
        )
        yield from _some([f"{o.file}: {o.kind}, {o.like} at {o.site}" for o in trained])
    elif not any("were trained on, since" in what for what in found.cannot_tell):
        yield "No image was found in the training data at hand."
    for what in found.cannot_tell:
        yield from _prose(f"It cannot be told {what}.")


def _labels(found: Evaluation) -> Iterator[str]:
    if one := found.decisions:
        yield from _prose(
            f"{one.count:,} decision(s) count: {one.changed:,} changed a label and "
            f"{one.excluded:,} excluded an image. Of all, {one.on_errors:,} were on "
            "labels that the model contradicted. On the labels as given, the balanced "
            f"accuracy is {_shown(one.before)}."
        )
    if suspects := found.suspects:
        yield f"{len(suspects):,} label(s) look wrong, unless the model errs:"
        yield from _some([f"{s.file}: {s.label}, or {s.suggested}?" for s in suspects])
    elif found.images:
        yield f"No {'further ' * bool(one)}label looks plainly wrong to the model."
    if found.review and (found.images or one):
        yield "To review the labels, and then evaluate again:"
        yield f"  fedrnc review {shlex.quote(str(found.review))} --serve"
    if suspects or one:
        yield from _prose(BIAS)


_prose = partial(textwrap.wrap, width=WIDTH, break_on_hyphens=False)


def _some(lines: list[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:NAMED])
    if lines[NAMED:]:
        yield f"  and {len(lines) - NAMED:,} more, which --json names"


def _rates(one: ClassFigures | Threshold) -> Iterator[str]:
    return map(_shown, (one.sensitivity, one.specificity, one.precision))


def _shown(figure: Figure | None) -> str:
    if figure is None:
        return "-"
    return (
        f"{100 * figure.value:.1f} ({100 * figure.low:.1f} to {100 * figure.high:.1f})"
    )
