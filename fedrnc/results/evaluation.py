"""Score the global model on test images, which steer nothing."""

from collections import Counter
from pathlib import Path

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark import shards
from fedrnc.data_prep.own.server_folders import read_samples
from fedrnc.data_prep.readers.dataset import LabelledImages, indices
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.learning import training
from fedrnc.learning.backbones.feature_cache import inputs_for
from fedrnc.learning.devices import server_device
from fedrnc.learning.models import load_model
from fedrnc.maths import Array, intervals, likeness, metrics
from fedrnc.results.result import HELD_OUT
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.log import Breakdown, Score, Tested
from fedrnc.runs.state import RunState
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Data
from fedrnc.strategies.interface.records import final_weights

CONFUSIONS = 15  # the commonest, which a result lists
Pair = tuple[int, int]


def examiner_for(state: RunState, run_folder: Path) -> "TestSet | HeldOut":
    """Score on the server's test images, unless own data comes without `data.test`."""
    if state.own_data and state.settings.data.test is None:
        return HeldOut()
    return TestSet(state, run_folder)


class HeldOut:
    """Adds up the counts that the sites sent as the task closed."""

    test_split, sketches, images = HELD_OUT, None, ()

    def score(self, checkpoint: Checkpoint) -> Score:
        """Give each class's accuracy over the sites in the last round."""
        state = checkpoint.state
        counts, misses = np.zeros((len(state.classes.names), 6), int), Counter[Pair]()
        sites: dict[str, Tested] = {}
        if (pooled := state.history.pooled) and pooled.held_out:
            counts += np.hstack([pooled.held_out, pooled.spread])
            misses.update({(a, b): count for a, b, count in pooled.confusions})
        for name, member in state.members.items():
            summary = member.summary
            if summary.held_out and member.last_step == state.history.last_step:
                tally = np.hstack([summary.held_out, summary.spread])
                counts += tally
                misses.update({(a, b): count for a, b, count in summary.confusions})
                sites |= {name: _tested(tally)} if tally.any() else {}
        return _score(state, state.classes.names, counts, misses, sites)


class TestSet:
    """The server's own test images. A wrong set fails now, not after training."""

    def __init__(self, state: RunState, run_folder: Path) -> None:
        self.settings = settings = state.settings
        self.test, self.test_split = _load_test(settings.data, run_folder)
        self.images = self.test.images
        if (size := self.images.shape[1]) != settings.data.size:
            raise UserError(f"data.size: the test shard was split at {size}; set that")
        tasks = (task for member in state.members.values() for task in member.tasks)
        names = list({*state.classes_of(tasks)})
        self.sketches: Array | None = None
        self.groups = np.arange(len(self.test.labels))
        if state.own_data:
            renamed = [*map(Naming(settings), self.test.names())]
            self.test = LabelledImages.named(self.test.images, renamed)
            self.sketches = sketches = likeness.sketch_all(self.test.images)
            near = likeness.near_groups(sketches)
            self.groups = likeness.with_scenes(near, sketches, self.test.labels)
        if (self.test.labels_in(names, loosely=state.merges_case) < 0).all():
            raise UserError(
                "data.test: the server has no test image of any site's class; give "
                "class folders, or the `test` folder that was split with the shards"
            )

    def score(self, checkpoint: Checkpoint) -> Score:
        """The accuracy on each class that has been visible, choosing among those."""
        state = checkpoint.state
        labels = self.test.labels_in(state.classes.visible, loosely=state.merges_case)
        if not len(rows := np.flatnonzero(labels >= 0)):
            return Score(accuracy={}, labels=state.label_counts())
        device = server_device(self.settings.device)
        model = load_model(
            state.architecture, final_weights(checkpoint.records), device
        )
        inputs = inputs_for(state.architecture, self.test.images[rows], device)
        visible = indices(state.classes.visible, state.classes.names)
        predicted = training.logits(model, inputs)[:, visible].argmax(axis=1)
        right, classes = predicted == labels[rows], len(state.classes.visible)
        counts = intervals.tally(
            labels[rows], right, np.zeros_like(right), self.groups[rows], classes
        )
        found = metrics.confusions(labels[rows], predicted, CONFUSIONS)
        misses = Counter({(a, b): count for a, b, count in found})
        return _score(state, state.classes.visible, counts, misses, {})


def _score(
    state: RunState,
    classes: list[str],
    counts: Array,
    misses: Counter[Pair],
    sites: dict[str, Tested],
) -> Score:
    """Make a Score from an `intervals.tally` of these classes."""
    by_class = {
        n: _tested(counts[c, None]) for c, n in enumerate(classes) if counts[c, 1]
    }
    commonest = misses.most_common(CONFUSIONS)
    return Score(
        accuracy={name: one.accuracy for name, one in by_class.items()},
        labels=state.label_counts(),
        interval=intervals.interval(counts),
        breakdown=Breakdown(
            classes=by_class,
            sites=sites,
            absent=_absent(state) if state.own_data else [],
            confusions=[(classes[a], classes[b], n) for (a, b), n in commonest],
        ),
    )


def _absent(state: RunState) -> list[str]:
    """Name the sites that were due, but not in the last round.

    Sites that were not drawn for this task are absent too.
    """
    last, members = state.history.last_step, state.active()
    return [name for name, m in members.items() if m.due and m.last_step != last]


def _tested(tally: Array) -> Tested:
    right, images = tally[tally[:, 1] > 0, :2].T
    return Tested(
        right=right.sum(),
        images=images.sum(),
        accuracy=np.mean(100 * right / images),
        interval=intervals.interval(tally),
    )


def _load_test(data: Data, run_folder: Path) -> tuple[LabelledImages, str]:
    folder = data.test or run_folder / "data" / "test"
    if (folder / shards.TEST).exists():
        return shards.read_test_shard(folder)
    if data.test:
        images = read_samples(data.test, data.frame)
        return images, "the class folders of data.test"
    dataset = load_dataset(data)
    return dataset.test, dataset.test_split
