"""Decide whether a new model may replace the one in use: only if it is no worse.

Chance gets a margin, so small losses could add up. A new model is therefore also held
to a *reference*: an earlier model in use, which only a clearly better one succeeds.
"""

from typing import NamedTuple

import numpy as np

from fedrnc.maths.paired import Difference, difference
from fedrnc.model_store.store import Catalogue
from fedrnc.protocol.messages import Comparison, Summary
from fedrnc.protocol.models import ANY_SITE, ModelInfo
from fedrnc.runs.state import RunState
from fedrnc.strategies.catalogue import refits


class Verdict(NamedTuple):
    """Whether the new model is put in use, and why."""

    passes: bool
    reason: str
    reference: int | None = None  # from now on, unless that is the new model


class Outcome(NamedTuple):
    """All sites' comparisons with one earlier model."""

    number: int
    deleted: bool
    unable: bool
    whole: Difference | None
    shared: Difference | None

    def loss(self) -> str | None:
        """Say by how much the new model is worse, if it is."""
        scopes = ((self.whole, ""), (self.shared, " that both had"))
        for found, scope in scopes:
            if found and found.worse:
                return (
                    f"it is {-found.gain:.1f} points worse than model {self.number} on "
                    f"the same {found.images:,} images{scope}, where chance allows "
                    f"{found.margin:.1f}"
                )
        return None


def baselines(catalogue: Catalogue) -> list[int]:
    """List the models that a new one is compared with, first the one in use."""
    numbers = (catalogue.in_use, catalogue.reference) if catalogue.in_use else ()
    return [*dict.fromkeys(filter(None, numbers))]


def judge(state: RunState, catalogue: Catalogue) -> Verdict:
    """Judge the model of a run that has ended, by the counts of its closing round."""
    asked, old = state.position.baselines, catalogue.find(catalogue.in_use)
    if not (asked and old and state.own_data):
        return Verdict(True, "")
    if erasers(state) & {ANY_SITE, *old.sites}:
        return Verdict(True, "a site has erased images that shaped the earlier models")
    if old.number != asked[0]:
        reason = f"model {old.number} was put in use while it was being fitted"
        return Verdict(False, reason, catalogue.reference or old.number)
    if state.settings.privacy.epsilon:
        return Verdict(True, "it was not compared, which would spend of the budget")

    outcomes = [_outcome(state, place, n) for place, n in enumerate(asked)]
    first, reference = outcomes[0], outcomes[-1]
    loss = next(filter(None, map(Outcome.loss, outcomes)), None)
    if first.deleted or _has_shrunk(state, old):
        reason = f"model {old.number} was shaped by files that have been deleted"
        return Verdict(True, reason + (f", although {loss}" if loss else ""))
    if first.unable:
        reason = f"a site has no record of the files that shaped model {old.number}"
        return Verdict(True, reason + (f", although {loss}" if loss else ""))
    if loss:
        return Verdict(False, loss, reference.number)
    if first.whole is None:
        return Verdict(True, "it was not compared, since no image is out of sample")
    reason = (
        f"it is no worse than model {old.number} on the same {first.whole.images:,} "
        f"images: {first.whole.gain:+.1f} points, where chance allows "
        f"{first.whole.margin:.1f}"
    )
    succeeds = reference.whole is None or reference.whole.better
    return Verdict(True, reason, None if succeeds else reference.number)


def erasers(state: RunState) -> set[str]:
    """Name the sites at which `fedrnc forget` has erased images behind earlier models.

    One that has erased all is in no round. A sum tells of the others as ANY_SITE.
    """
    if not refits(state.settings.method):
        return set()
    emptied = {name for name, member in state.members.items() if not member.tasks}
    return emptied | {ANY_SITE for summary in _closing(state) if summary.erased}


def _closing(state: RunState) -> list[Summary]:
    if pooled := state.history.pooled:
        return [pooled]
    last = state.step - 1
    return [m.summary for m in state.members.values() if m.last_step == last]


def _outcome(state: RunState, place: int, number: int) -> Outcome:
    classes = len(state.classes.names)
    sent = [s.comparisons[place] for s in _closing(state) if s.comparisons[place:]]
    sound: list[Comparison] = [
        c for c in sent if len(c.whole) == len(c.shared) == classes
    ]
    counts = np.zeros((2, classes, 4))
    for one in sound:
        counts += [one.whole, one.shared]
    deleted, unable = any(c.deleted for c in sent), any(c.unable for c in sent)
    return Outcome(number, deleted, unable, *map(difference, counts))


def _has_shrunk(state: RunState, old: ModelInfo) -> bool:
    """Whether a site that was not asked has fewer images than shaped the old model."""
    last = state.step - 1
    return refits(state.settings.method) and any(
        sum(task.samples for task in member.tasks) < old.sites[name].images
        for name, member in state.members.items()
        if name in old.sites and member.last_step != last
    )
