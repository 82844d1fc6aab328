import numpy as np
import pytest

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.streams import fit_to_data
from fedrnc.settings.values import read_values
from fedrnc.strategies.checks import build_settings
from tests.data_prep.streams import deal, each_task, emnist


@pytest.mark.parametrize("rate", [0.2, 0.4, 0.6])
@pytest.mark.parametrize("seed", range(3))
def test_the_emnist_protocol(rate, seed):
    labels, streams = emnist(f"noise.rate={rate}", f"seed={seed}")
    rows = np.concatenate([task.rows for task in each_task(streams)])
    assert len(set(rows)) == len(rows)
    for stream in streams:
        met = [c for task in stream for c in set(labels[task.rows])]
        assert len(set(met)) == len(met)
    for task in each_task(streams):
        true = labels[task.rows]
        wrong = true != task.given
        assert np.unique(true[~wrong], return_counts=True)[1].tolist() == [65] * 4
        assert wrong.mean() == pytest.approx(rate, abs=0.002)
        assert set(true[wrong]).isdisjoint(task.given)
        assert len(set(true[wrong])) in ([2, 3, 4] if rate == 0.6 else [2])
    visible = np.bincount([c for task in each_task(streams) for c in set(task.given)])
    assert set(visible) == {2, 3}


def test_noise_is_added_on_top_of_the_same_clean_images():
    labels, clean = emnist("noise.rate=0")
    for a, b in zip(each_task(clean), each_task(emnist()[1]), strict=True):
        assert set(a.rows) == set(b.rows[labels[b.rows] == b.given])


@pytest.mark.parametrize("visible", [2, 10])
def test_the_rate_is_wrong_labels_over_all_samples(visible):
    values = {"clients": 1, "tasks": 1, "split.visible": visible, "split.hidden": 1}
    labels, [[task]] = deal(
        visible + 1, 500, values | {"split.samples": 600 // visible}
    )
    assert (len(task.rows), np.sum(labels[task.rows] != task.given)) == (1000, 400)


def test_non_iid_sizes_and_rates_vary():
    labels, streams = emnist("split.alpha=5", "noise.rate=0.2", "noise.max-rate=0.4")
    rates = [np.mean(labels[task.rows] != task.given) for task in each_task(streams)]
    assert 0.195 < min(rates) < 0.25 < 0.35 < max(rates) < 0.405
    for stream in streams:
        clean = np.concatenate([t.given[labels[t.rows] == t.given] for t in stream])
        sizes = np.unique(clean, return_counts=True)[1]
        assert sizes.sum() == 20 * 65
        assert sizes.max() > 2 * sizes.min()


def test_revisit_lets_a_hidden_class_turn_up_later_at_the_same_client():
    labels, streams = emnist("split.revisit=true")
    later = 0
    for stream in streams:
        for t, task in enumerate(stream):
            hidden = set(labels[task.rows]) - set(task.given)
            assert all(hidden.isdisjoint(past.given) for past in stream[:t])
            later += any(hidden & set(future.given) for future in stream[t:])
    assert later > 0


@pytest.mark.parametrize("clients", [2, 3, 10])
def test_in_the_demo_every_hidden_class_is_visible_at_another_node(clients):
    labels, streams = deal(10, 140, read_values("demo", [f"clients={clients}"]))
    visible = {c for task in each_task(streams) for c in task.given}
    assert {c for task in each_task(streams) for c in labels[task.rows]} == visible


@pytest.mark.parametrize(
    ("classes", "sizes"),
    [(10, (3, 2, 1)), (47, (5, 4, 2)), (100, (5, 8, 4)), (200, (5, 16, 8))],
)
def test_open_sizes_suit_the_data(classes, sizes):
    settings = fit_to_data(build_settings({}), classes, 50_000)
    assert (settings.tasks, settings.split.visible, settings.split.hidden) == sizes


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            {"clients": 100, "split.alpha": 0.01},
            "^clients: 200 training images are too few",
        ),
        ({"split.samples": 10, "split.alpha": 0.01}, "raise split.alpha"),
        ({"split.samples": 50}, "^split.samples: class"),
        ({"split.visible": 11}, "^split.visible: .* the data has 10"),
        ({"noise.rate": 0.95}, "^noise.rate: too few images"),
    ],
)
def test_a_split_that_cannot_be_made_names_its_setting(values, message):
    with pytest.raises(UserError, match=message):
        deal(10, 20, values)
