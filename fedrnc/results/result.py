"""The content of `result.json`. docs/reference/files.md defines each field."""

from collections import Counter
from typing import Any

import numpy as np

from fedrnc import __version__
from fedrnc.base.names import loose
from fedrnc.data_prep.readers.dataset import indices
from fedrnc.maths import Array, Records, metrics
from fedrnc.maths.head import adapts, weights_sha256
from fedrnc.privacy.noise import epsilon_of
from fedrnc.protocol.messages import LabelCounts
from fedrnc.results.protection import protection_of
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.state import RunState
from fedrnc.settings.values import values_of
from fedrnc.strategies.catalogue import refits
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.interface.records import final_weights

RESULT = "result.json"
FORMAT = 1
SITES_OWN = "the sites' images, out of sample and allowing for wrong labels"
Result = dict[str, Any]


def build_result(
    checkpoint: Checkpoint, test_split: str, warnings: list[str]
) -> Result:
    """Sum up a run that has finished a task. `test_split` describes its test images."""
    state, last = checkpoint.state, checkpoint.state.history.scores[-1]
    visible, history, known = state.classes.visible, _history(state), _earlier(state)
    new, earlier = metrics.new_and_earlier(history, known)
    per_task = [
        {
            "task": task + 1,
            "accuracy": metrics.mean(history[task]),
            "new": metrics.mean(new[task]),
            "earlier": metrics.mean(earlier[task]),
            "class_accuracy": _by_class(visible, history[task]),
            **_labels(score.labels),
        }
        for task, score in enumerate(state.history.scores)
    ]
    return {
        "format": FORMAT,
        "version": __version__,
        "config": _config(state),
        "classes": state.classes.names,
        "sites": len(state.members),
        "test_split": test_split if last.accuracy else None,
        "untested": [
            c
            for c in state.classes.visible
            if c not in state.history.scores[-1].accuracy
        ],
        "accuracy": metrics.mean(history[-1]),
        "interval": last.interval,
        "basis": last.basis and last.basis.model_dump(),
        "forgetting": metrics.forgetting(history),
        "class_forgetting": _by_class(visible, metrics.falls(history)),
        "stability": metrics.stability(history, known),
        "plasticity": metrics.plasticity(history, known),
        **_labels(state.label_counts()),
        "noise_rate": _noise_rate(state),
        "per_task": per_task,
        "left_out": Counter(
            site for one in state.history.rounds for site in one.left_out
        ),
        "breakdown": last.breakdown and last.breakdown.model_dump(mode="json"),
        "doubts": _doubts(state),
        "protection": protection_of(state),
        **_spent(state),
        "forgotten": state.sites.forgotten,
        "warnings": warnings,
        "weights_sha256": weights_sha256(final_weights(checkpoint.records)),
        **_backbone(state),
        **_adapter(checkpoint.records),
        "devices": Counter(
            str(one) for member in state.members.values() for one in member.hardware
        ),
        "work": state.history.work,
        "seconds": round(state.history.seconds, 1),
        "bytes_up": state.history.bytes_up,
        "bytes_down": state.history.bytes_down,
    }


def _history(state: RunState) -> Array:
    """Today's classes' accuracies after each task: (tasks, classes)."""
    key = loose if state.merges_case else str
    scores = ({key(c): v for c, v in s.accuracy.items()} for s in state.history.scores)
    visible = [*map(key, state.classes.visible)]
    return np.array([[one.get(c, np.nan) for c in visible] for one in scores], float)


def _earlier(state: RunState) -> Array:
    """Mark the classes that a site has in an earlier task, whatever they were called.

    A refit keeps the scores of earlier tasks, whose folders may since have changed.
    """
    visible = state.classes.visible
    earlier = np.zeros((len(state.history.scores), len(visible)), bool)
    refitted = state.own_data and refits(state.settings.method)
    for member in state.active().values() if refitted else ():
        for number, task in enumerate(member.reached):
            names = state.classes_of([task])
            found = indices(names, visible, loosely=state.merges_case)
            earlier[number + 1 :, found[found >= 0]] = True
    return earlier


def _by_class(classes: list[str], values: Array) -> dict[str, float]:
    pairs = zip(classes, values.tolist(), strict=True)
    return {name: value for name, value in pairs if not np.isnan(value)}


def _config(state: RunState) -> dict[str, Any]:
    """The settings, with the values that were fitted to the data filled in."""
    given = {k: v for k, v in values_of(state.settings).items() if v is not None}
    config = build_settings(state.sites.recipe | given).model_dump(mode="json")
    if state.own_data:  # nothing was split, and no noise added
        del config["split"], config["noise"]
    return config


def _backbone(state: RunState) -> dict[str, Any]:
    spec = state.pretrained
    return {"backbone": spec.model_dump(include={"revision", "digest"})} if spec else {}


def _adapter(records: Records) -> dict[str, Any]:
    """Tell whether an adapter was kept, if one was tested, and on how many images."""
    if "blend" not in records:
        return {}
    images, kept = (
        round(float(records["blend"]["images"])),
        adapts(final_weights(records)),
    )
    return {"adapter": {"kept": kept, "tested_on": images}}


def _doubts(state: RunState) -> dict[str, dict[str, int]]:
    """Collect each site's counts of doubted labels.

    A secure sum tells only those of all sites together, under a name of no site.
    """
    sources = {name: member.summary for name, member in state.active().items()}
    if state.history.pooled:
        sources = {"(all)": state.history.pooled}
    return {
        name: one.doubts.model_dump() for name, one in sources.items() if one.doubts
    }


def _spent(state: RunState) -> dict[str, Any]:
    if not state.account.spent:
        return {}
    delta = state.settings.privacy.delta
    epsilon = round(epsilon_of(state.account.total, delta), 6)
    return {"privacy": {"epsilon": epsilon, "delta": delta}}


def _labels(counts: LabelCounts | None) -> dict[str, Any]:
    if counts is None:
        return {}
    return {
        "labels": {
            "precision": _percent(counts.trusted_right, counts.trusted),
            "recall": _percent(counts.trusted_right, counts.seen),
            **counts.model_dump(),
        }
    }


def _noise_rate(state: RunState) -> float | None:
    tasks = [t for member in state.members.values() for t in member.reached]
    known = [task for task in tasks if task.wrong is not None]
    return _percent(sum(t.wrong or 0 for t in known), sum(t.samples for t in known))


def _percent(part: int, whole: int) -> float | None:
    return 100 * part / whole if whole else None
