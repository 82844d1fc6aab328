"""The real-image benchmark calls the sites directly, and must get what a run gets."""

import numpy as np
import pytest
from PIL import Image
from real.conditions import Case
from real.federation import federate

from fedrnc.maths.likeness import sketch_all
from fedrnc.site.store.state import SiteState
from tests import farm


def pictures_of(state, root):
    folder = root / "sites" / state.header.site
    return np.stack([Image.open(folder / sample.file) for sample in state.samples])


def test_its_verdicts_are_those_of_a_run_on_the_same_folders(tmp_path, frozen):
    farm.first_task(tmp_path / "sites", farm.patchwork)
    values = {"method": "fedrnc-sums", "fedrnc.min-samples": 3, "privacy.blur": False}
    test = {"data.hold-out": 0, "data.test": str(tmp_path / "sites/south/1")}
    farm.train(tmp_path, frozen | values | test)
    states = [*map(SiteState.load, sorted(tmp_path.glob("run/sites/*")))]

    def joined(column):
        return np.concatenate([column(state) for state in states])

    inputs = joined(lambda state: state.by_row["features"][:])
    given = joined(lambda state: state.ledger.given)
    site = np.repeat([0, 1], [len(state.samples) for state in states])
    sketches = joined(lambda state: sketch_all(pictures_of(state, tmp_path)))
    case = Case(inputs, given, given, site, inputs, given, sketches)
    outcome = federate(case, values)
    assert np.sum(outcome.suggested != given) == len(farm.PLANTED)
    assert (outcome.suggested == joined(lambda state: state.ledger.suggested)).all()
    assert outcome.score == pytest.approx(joined(lambda s: s.ledger.score), abs=1e-3)
