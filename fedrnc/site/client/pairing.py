"""As a trial closes at a site: pair its answers with those of the other candidates.

All are scored by today's given labels and decisions, on which no candidate has a say.
"""

from pathlib import Path

import numpy as np

from fedrnc.data_prep.readers.dataset import indices
from fedrnc.maths import Array, paired
from fedrnc.maths.groups import common_groups
from fedrnc.protocol.messages import Problem, Reply, failing_as
from fedrnc.settings.sections import Settings
from fedrnc.site.client.lifecycle import Lifecycle
from fedrnc.site.store.trials import Answers
from fedrnc.strategies.interface.phase import PAIRED, PAIRING

CHUNK = 2048  # images in memory at once
NONE = -1


def pair_answers(lifecycle: Lifecycle, folder: Path) -> Reply:
    """Keep the trial's answers in the comparison's folder, and tally each pair."""
    site = lifecycle.site
    record, number = PAIRING.sums[PAIRED](site.received), site.settings.trial.number
    if site.classes:  # or a later task brings some
        (ours := _answers(lifecycle)).save(folder, number)
        for other in range(len(record["counts"])):
            with failing_as(Problem.STATE_DAMAGED):
                theirs = ours if other == number else Answers.load(folder, other)
            if theirs:
                record["counts"][other] = tally(ours, theirs, site.settings)
            record["changed"][other] = not (theirs and _same_data(ours, theirs))
    return Reply({PAIRED: record})


def tally(ours: Answers, theirs: Answers, settings: Settings) -> Array:
    """Tally the images that both have an answer for, as `paired.tally` does.

    A class with too few of them is left out. Images that either saw as near-copies
    are one group. Against itself, a candidate gains all that it has right.
    """
    _, here, there = np.intersect1d(ours.keys, theirs.keys, True, return_indices=True)
    groups = common_groups(ours.groups[here], theirs.groups[there])
    both = (ours.predicted[here] != NONE) & (theirs.predicted[there] != NONE)
    here, there = here[both], there[both]
    loosely, labels = not settings.data.case_sensitive, ours.labels[here]
    today = indices(theirs.classes, ours.classes, loosely=loosely)
    new = ours.predicted[here] == labels
    old = (today[theirs.predicted[there]] == labels) & (theirs is not ours)
    counts = paired.tally(labels, new, old, groups[both], len(ours.classes))
    counts[counts[:, 0] < settings.min_samples] = 0
    return counts


def _same_data(ours: Answers, theirs: Answers) -> bool:
    now, then = (np.array(one.classes, object)[one.labels] for one in (ours, theirs))
    return np.array_equal(ours.keys, theirs.keys) and np.array_equal(now, then)


def _answers(lifecycle: Lifecycle) -> Answers:
    """Find the trial's answer for each labelled file. Exact copies count once."""
    site, ledger, samples = lifecycle.site, lifecycle.ledger, lifecycle.state.samples
    keys = np.array([int(sample.digest[:15] or "0", 16) for sample in samples], "i8")
    labels = np.where(ledger.decided, ledger.label, ledger.given)
    used = ~ledger.unlabelled & (ledger.trusted | ~ledger.decided)
    rows = np.flatnonzero(used & (labels != NONE) & (keys != 0))
    predicted = np.full(len(keys), NONE)
    for start in range(0, len(rows), CHUNK):
        shown = rows[start : start + CHUNK]
        final = lifecycle.probabilities(shown)
        unseen = lifecycle.method.out_of_sample(site, shown, final)
        unknown = np.isnan(unseen).any(axis=1)
        predicted[shown] = np.where(unknown, NONE, unseen.argmax(axis=1))
    rows = rows[np.unique(keys[rows], return_index=True)[1]]
    columns = keys[rows], labels[rows], predicted[rows], site.groups(rows)
    return Answers(lifecycle.header.classes, *columns)
