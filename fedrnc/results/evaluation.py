"""Score the global model on test images, which steer nothing."""

from collections import Counter
from collections.abc import Iterable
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
from fedrnc.maths.class_sums import one_hot
from fedrnc.protocol.messages import Checks, Summary
from fedrnc.results.result import SITES_OWN
from fedrnc.results.streamed import StreamedFolder
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.log import Basis, Breakdown, Score, Tested
from fedrnc.runs.state import RunState
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Data
from fedrnc.strategies.interface.records import final_weights

CONFUSIONS = 15  # the commonest, which a result lists
FOLDERS = "the class folders of data.test"
Pair = tuple[int, int]


def examiner_for(state: RunState, run_folder: Path) -> "TestSet | SitesTests":
    """Score on the server's test images, unless own data comes without `data.test`."""
    if state.own_data and state.settings.data.test is None:
        return SitesTests()
    return TestSet(state, run_folder)


class SitesTests:
    """Adds up the counts that the sites sent as the task closed."""

    test_split, sketches, images = SITES_OWN, None, ()

    def score(self, checkpoint: Checkpoint) -> Score:
        """Give each class's accuracy over the sites in the last round."""
        state = checkpoint.state
        told = {
            name: member.summary
            for name, member in state.members.items()
            if member.summary.held_out and member.last_step == state.history.last_step
        }
        pooled = state.history.pooled
        summaries = [*told.values(), *([pooled] if pooled and pooled.held_out else [])]
        counts = np.zeros((len(state.classes.names), 2 + intervals.COLUMNS))
        counts += sum(map(_counts_in, summaries))
        misses = Counter[Pair]()
        for summary in summaries:
            misses.update({(a, b): count for a, b, count in summary.confusions})
        sites = {n: one for n, s in told.items() if (one := _tested(_counts_in(s)))}
        score = _score(state, state.classes.names, counts, misses, sites)
        return score.model_copy(update={"basis": _basis(counts, summaries)})


class TestSet:
    """The server's own test images. A wrong set fails now, not after training."""

    def __init__(self, state: RunState, run_folder: Path) -> None:
        self.settings = settings = state.settings
        self._architecture, self._device = (
            state.architecture,
            server_device(settings.device),
        )
        self.images: Iterable[Array]
        folder, sketches = settings.data.test, None
        if folder and self._architecture.frozen and not (folder / shards.TEST).exists():
            self.images, self.test_split = (
                StreamedFolder(folder, settings.data.frame),
                FOLDERS,
            )
            self.test, sketches = self.images.encoded(self._architecture, self._device)
        else:
            self.test, self.test_split = _load_test(settings.data, run_folder)
            self.images = self.test.images
            if (size := self.images.shape[1]) != settings.data.size:
                raise UserError(
                    f"data.size: the test shard was split at {size}; set that"
                )
        tasks = (task for member in state.members.values() for task in member.tasks)
        names = list({*state.classes_of(tasks)})
        self.sketches: Array | None = None
        self.groups = np.arange(len(self.test.labels))
        if state.own_data:
            renamed = [*map(Naming(settings), self.test.names())]
            self.test = LabelledImages.named(self.test.images, renamed)
            if sketches is None:
                sketches = likeness.sketch_all(self.test.images)
            self.sketches = sketches
            near = likeness.near_groups(sketches)
            self.groups = likeness.with_scenes(near, sketches, self.test.labels)
        if (self.test.labels_in(names, loosely=state.merges_case) < 0).all():
            raise UserError(
                "data.test: the server has no test image of any site's class; give "
                "class folders, or the `test` folder that was split with the shards"
            )

    def inputs(self, rows: Array) -> Array:
        """The model's inputs for these test images."""
        held: Array = self.test.images[rows]
        if isinstance(self.images, StreamedFolder):
            return held
        return inputs_for(self._architecture, held, self._device)

    def score(self, checkpoint: Checkpoint) -> Score:
        """The accuracy on each class that has been visible, choosing among those."""
        state = checkpoint.state
        labels = self.test.labels_in(state.classes.visible, loosely=state.merges_case)
        if not len(rows := np.flatnonzero(labels >= 0)):
            return Score(accuracy={}, labels=state.label_counts())
        model = load_model(
            state.architecture, final_weights(checkpoint.records), self._device
        )
        inputs = self.inputs(rows)
        visible = indices(state.classes.visible, state.classes.names)
        predicted = training.logits(model, inputs)[:, visible].argmax(axis=1)
        truth, hits = (one_hot(one, len(visible)) for one in (labels[rows], predicted))
        tally = intervals.tally(truth, hits, self.groups[rows])
        counts = np.hstack([tally[:, :2], tally])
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
    """Make a Score. For each class, `counts` has two by its label, and its tally."""
    by_class = {n: one for c, n in enumerate(classes) if (one := _tested(counts[[c]]))}
    whole = _tested(counts)
    commonest = misses.most_common(CONFUSIONS)
    return Score(
        accuracy={name: one.accuracy for name, one in by_class.items()},
        labels=state.label_counts(),
        interval=whole.interval if whole else None,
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


def _counts_in(summary: Summary) -> Array:
    return np.hstack([summary.held_out, summary.tally])


def _tested(counts: Array) -> Tested | None:
    tally, (right, images) = counts[:, 2:], counts[:, :2].T
    if not (present := intervals.present(tally, images)).any():
        return None
    found = intervals.accuracy(tally[present])
    return Tested(
        right=right.sum(), images=images.sum(), accuracy=found.value, interval=found[1:]
    )


def _basis(counts: Array, summaries: list[Summary]) -> Basis:
    right, images = counts[counts[:, 1] > 0, :2].T
    checks = [summary.checks or Checks() for summary in summaries]
    return Basis(
        images=images.sum(),
        agreement=metrics.mean(100 * right / images),
        checked=sum(one.checked for one in checks),
        asked=sum(one.asked for one in checks),
        untold=sum(one.untold for one in checks),
    )


def _load_test(data: Data, run_folder: Path) -> tuple[LabelledImages, str]:
    folder = data.test or run_folder / "data" / "test"
    if (folder / shards.TEST).exists():
        return shards.read_test_shard(folder)
    if data.test:
        images = read_samples(data.test, data.frame)
        return images, FOLDERS
    dataset = load_dataset(data)
    return dataset.test, dataset.test_split
