"""One task, dealt among clients of which some have wrong labels."""

import numpy as np
import pytest

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.partition import noisy_clients
from fedrnc.strategies.checks import build_settings

LABELS = np.arange(6000) % 10


def tasks(values, labels=LABELS):
    settings = build_settings({"noise.kind": "client", "clients": 20} | values)
    found = [task for [task] in noisy_clients(settings, labels, 10)]
    assert sorted(np.concatenate([t.rows for t in found])) == [*range(len(labels))]
    return found


def wrong(task):
    return np.mean(task.given != LABELS[task.rows])


@pytest.mark.parametrize(("rho", "tau"), [(0.5, 0.3), (1, 0.5), (1, 1)])
def test_the_share_of_wrong_labels_follows_rho_and_tau(rho, tau):
    values = {"noise.client-share": rho, "noise.min-rate": tau}
    rates = np.array([wrong(t) for s in range(10) for t in tasks(values | {"seed": s})])
    assert np.mean(rates > 0) == pytest.approx(rho, abs=0.08)
    assert rates[rates > 0].mean() == pytest.approx((1 + tau) / 2 * 0.9, abs=0.04)
    assert rates[rates > 0].min() > 0.9 * tau - 0.1


@pytest.mark.parametrize("key", ["noise.client-share", "noise.rate"])
def test_either_zero_is_clean_and_iid_clients_are_equal(key):
    assert {(wrong(task), len(task.rows)) for task in tasks({key: 0})} == {(0, 300)}


def test_a_client_holds_a_share_of_the_classes_but_any_label():
    values = {"split.alpha": 10, "split.class-share": 0.3, "noise.client-share": 1}
    found = tasks(values)
    assert np.mean([len({*LABELS[t.rows]}) for t in found]) == pytest.approx(3, abs=0.7)
    assert len({len(task.rows) for task in found}) > 10
    assert all(len({*task.given}) == 10 for task in found)
    assert len(tasks(values | {"clients": 2, "split.class-share": 0.01})) == 2


def test_a_partition_that_leaves_clients_empty_is_refused():
    with pytest.raises(UserError, match=r"clients: .* raise split\.alpha"):
        tasks({"clients": 100, "split.alpha": 0.01}, LABELS[:200])
