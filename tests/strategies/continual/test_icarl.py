"""iCaRL, on cases worked by hand."""

from math import log, sqrt

import numpy as np
import pytest
from pytest import approx

from fedrnc.learning import training
from fedrnc.strategies.continual import icarl
from fedrnc.strategies.continual.glfc import method as glfc
from tests.by_hand import HandSite, head, on_circle, trained, updated


@pytest.mark.parametrize("kind", [icarl.ICaRL, glfc.GLFC])
def test_an_old_class_loses_the_tail_of_its_list(kind):
    site = HandSite(on_circle(25, 10, -20, 60, -70), [0] * 5, head(np.zeros((2, 2))))
    first = site.method(kind).remember(site, 4)
    assert first[:2].tolist() == [1, 2]

    site.ledger.held = np.isin(np.arange(5), first)
    site.ledger.append(1, np.array([1, 1, 1]))
    # Were the old class herded again, these features would put others first.
    site.points = np.float32(on_circle(0, 90, -90, 0, 0, 100, 120, 141))
    assert site.method(kind).remember(site, 4).tolist()[:3] == [1, 2, 6]


def site_with_a_teacher(values):
    """Class 0 is old, and the teacher gives it 3/4. Sample 0 is its exemplar."""
    site = HandSite([[1], [1], [1]], [0, 1, 1], head([[log(3)], [0]]), values)
    site.ledger.buffered[0] = True
    site.stored["teacher"] = head([[log(3)]])
    return site


def test_icarl_takes_old_targets_from_the_teacher_and_new_ones_from_labels():
    site = site_with_a_teacher({"icarl.loss-weight": 1, "icarl.bias": 0})
    # The model agrees with the teacher, so class 0 stays, whatever the labels say.
    # Class 1 stands at 1/2 against targets of 0, 1 and 1.
    weights = trained(site, icarl.ICaRL)["head.weight"].ravel()
    assert weights == approx([log(3), (-0.5 + 0.5 + 0.5) / 3])
    del site.stored["teacher"]
    assert trained(site, icarl.ICaRL)["head.weight"][0] == approx(log(3) + 1 / 3 - 0.75)


def test_the_starting_bias_shifts_the_model_and_its_teacher_alike():
    site = site_with_a_teacher({"icarl.loss-weight": 1, "icarl.bias": -log(3)})
    weights = trained(site, icarl.ICaRL)["head.weight"].ravel()
    assert weights == approx([log(3), 2 / 3 - 1 / 4])


def test_icarl_predicts_by_the_nearest_mean_of_normalised_exemplars(said):
    weights = head([[-9, 0], [9, 0], [0, 9]])  # its own head would be wrong
    sites = [
        HandSite([[10, 0], [0, 1], [-2, 0]], [0, 0, 1], weights),
        HandSite([[0, -3]], [1], weights),
    ]
    [phase] = sites[0].method(icarl.ICaRL).after()
    replies = map(phase.step, sites)
    found = updated(phase, {"weights": weights}, replies)["classifier"]
    assert found["head.weight"][:2] == approx(np.array([[1, 1], [-1, -1]]) / sqrt(2))
    logits = training.logits(sites[0].model(found), np.float32([[1, 0], [-1, 0.9]]))
    assert logits.argmax(axis=1).tolist() == [0, 1]  # never 2, which has no exemplar
    assert "1 class(es) have too few exemplars" in said()
