"""FedDiv, on cases worked by hand."""

import numpy as np
import pytest

from fedrnc.maths.mixture import NEUTRAL
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.strategies.one_task.feddiv import FedDiv, bias_of
from tests.by_hand import MIRROR, HandSite, head, leaning, spy_on_fit, updated

FILTER = {"mixture": np.array([[0.1, 2], [0.01, 1], [0.5, 0.5]])}


def first_phase(kind):
    return HandSite([[1]], [0], MIRROR, {"clients": 1}).method(kind).phases()[0]


def test_feddiv_averages_the_filters_of_all_sites_by_size():
    def reply(site, mean, samples):
        records = {"weights": MIRROR, "filter": {"mixture": np.full((3, 2), mean)}}
        return Reply(records, Summary(samples=samples), site)

    kept = {"weights": MIRROR}
    kept |= updated(
        first_phase(FedDiv), kept, [reply("a", 1.0, 10), reply("b", 2.0, 30)]
    )
    kept |= updated(
        first_phase(FedDiv), kept, [reply("a", 6.0, 10), reply("c", 9.0, 0)]
    )
    assert (kept["filter"]["mixture"] == (10 * 6 + 30 * 2) / 40).all()


def test_feddiv_leaves_a_site_without_a_mixture_out_of_the_average():
    bare = Reply({"weights": MIRROR, "filter": NEUTRAL}, Summary(samples=2), "a")
    fitted = Reply({"weights": MIRROR, "filter": FILTER}, Summary(samples=2), "b")
    assert "filter" not in updated(first_phase(FedDiv), {"weights": MIRROR}, [bare])
    shared = updated(first_phase(FedDiv), {"weights": MIRROR}, [bare, fitted])["filter"]
    assert (shared["mixture"] == FILTER["mixture"]).all()


def test_feddiv_relabels_the_confident_and_sets_the_other_flagged_aside():
    site = HandSite(leaning(-5, -5, 5, 0.5), [0, 0, 0, 0], MIRROR, {"train.epochs": 2})
    site.received["filter"], calls = FILTER, spy_on_fit(site)
    reply = site.method(FedDiv).train(site)
    assert calls == [([0, 1, 2], [0, 0, 1], 1)] * 2
    assert reply.summary.samples == 4
    mean = np.mean(1 / (1 + np.exp([-5, -5, 5, 0.5])))
    assert bias_of(site)[0] == pytest.approx(0.2 * 0.5 + 0.8 * mean)


def test_feddiv_trusts_all_of_a_site_with_a_tenth_flagged():
    site = HandSite(leaning(*[-5] * 9, 5), [0] * 10, MIRROR)
    site.received["filter"], calls = FILTER, spy_on_fit(site)
    site.ledger.correct(np.array([0]), np.array([1]))  # from an earlier round
    site.method(FedDiv).train(site)
    assert calls == [([*range(10)], [0] * 10, 1)]


@pytest.mark.parametrize(("debias", "rows"), [(0, [0, 1, 2]), (0.5, [0, 2])])
def test_feddivs_sampler_drops_what_the_debiased_model_disputes(debias, rows):
    """A lean of e^6 to 1 towards class 0 moves the margins by 3."""
    site = HandSite(leaning(-5, -2, 5), [0, 0, 0], MIRROR, {"feddiv.debias": debias})
    site.received["filter"], calls = FILTER, spy_on_fit(site)
    site.stored["bias"] = {"mean": np.exp([0.0, -6])}
    site.method(FedDiv).train(site)
    assert calls[0][0] == rows


def test_the_review_shows_corrections_and_doubts():
    site = HandSite(np.zeros((3, 2)), [0, 0, 0], head(np.zeros((3, 2))))
    site.ledger.correct(np.array([0]), np.array([2]))
    site.ledger.doubt(np.array([1]))
    site.ledger.held[:] = False
    unsure = np.tile([0.4, 0.3, 0.3], (3, 1))
    suggested, _ = site.method(FedDiv).judge(site, np.arange(3), unsure)
    assert suggested.tolist() == [2, NO_CLASS, 0]
