"""What every method must do: send what it declares, resume, and run alike anywhere."""

import numpy as np
import pytest

from fedrnc.base.errors import UserError
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.strategies.catalogue import build_method, built_in, specs_of
from fedrnc.strategies.fedrnc.adapted import blend
from fedrnc.strategies.fedrnc.adapted.tuning import DURATIONS
from fedrnc.strategies.fedrnc.sums.calibration import SHARPNESSES
from fedrnc.strategies.fedrnc.sums.discovery.at_site import SLOTS
from fedrnc.strategies.fedrnc.sums.folds import FOLDS
from fedrnc.strategies.fedrnc.sums.noise import BLENDS, RATES
from fedrnc.strategies.interface.phase import CLOSING
from tests.grid import ONE_TASK, TINY, DirectGrid, run, run_with_stops, states
from tests.programs import fedrnc, result_in
from tests.strategies.cases import (
    CONTINUAL,
    DRAWN,
    ELABORATE,
    ONE_TASK_CASES,
    choice_of,
    values_for,
)
from tests.sweeps import sweep_file

HELLO = {"hardware", "name", "tasks", "recipe", "problem", "revision", "card"}
SUMMARY = {"samples", "loss", "work", "labels", "held_out", "tally", "checks", "lost"}
SUMMARY |= {"confusions", "doubts", "habits", "amiss", "comparisons", "erased"}
NETWORKS = {"weights", "classifier", "flow", "peer", "transitions"}
ADDRESSED = {
    "fednoro": ["verdict"],
    "fedelc": ["verdict"],
    "fedrn": ["neighbours", "scores"],
}
COUNTS = {"seen", "wrong", "caught", "changed", "mended", "trusted", "trusted_right"}


@pytest.mark.parametrize("method", [*built_in(), "icarl+fedrnc"])
def test_only_what_the_specs_declare_crosses_the_wire(whole, method):
    out, _, exchanges = whole(method)
    state = Checkpoint.load(out).state
    phases = build_method(state.settings, state.architecture).phases()
    phases = {phase.name: phase for phase in (*phases, CLOSING)}
    seen = {"weights"}
    for order, down, header, up in exchanges:
        if order is None:
            assert up == {}
            assert {*header} in ({"simulated"}, HELLO)
            assert header.get("card") is None  # only for secure sums
            for task in header.get("tasks", []):
                assert {*task} == {"classes", "samples", "wrong", "hidden"}
                assert bool(task["hidden"]) == (method == "oracle")
            continue

        phase = phases[order.phase]
        own = ADDRESSED[method] if phase.addressed else ()
        assert {*down} <= {"weights", *phase.receives, *own}
        assert {*header} == SUMMARY
        assert {*header["labels"]} == COUNTS
        model = down["weights"]
        for name, shapes in up.items():
            seen.add(name)
            axes = {size for shape in shapes.values() for size in shape}
            if name in NETWORKS:  # in the shapes in which it came down
                assert shapes == down[name]
            elif name == "squares":
                assert shapes.items() <= model.items()
            elif method == "mr":
                assert shapes == {"counts": (100,)}
            elif name == "adapter":
                assert shapes == down["tuning"] | {"weight": ()}
            elif method in ("fedrnc-sums", "fedrnc-adapted"):  # none over the samples
                classes, inputs = np.add(model["head.weight"], (0, 1))
                grids = map(len, (SHARPNESSES, BLENDS, RATES, DURATIONS, blend.BLENDS))
                fixed = {1, 2, 3, FOLDS, *grids, inputs, inputs * (inputs + 1) // 2}
                clusters = down.get("centres", {}).get("sums", ())  # the server's
                assert axes <= {classes, *fixed, inputs - 1, SLOTS, *clusters}
            elif not phase.ragged:  # no axis runs over the samples
                assert axes <= {2, 3, *model["head.weight"]}
    declared = {"weights"}.union(*(spec.sends for spec in specs_of(method)))
    assert seen == declared - {"census", "clipped"}  # only under a privacy budget


@pytest.mark.parametrize(
    "method",
    [
        "ewc",
        "icarl+fedrnc",
        "glfc+fedrnc",
        "refed+fedrnc",
        "fedrnc-plus",
        pytest.param("icarl+fedrnc-plus", marks=pytest.mark.repeats),
        pytest.param("glfc+fedrnc-plus", marks=pytest.mark.repeats),
        *ELABORATE,
    ],
)
def test_a_learner_with_state_resumes_from_any_round(tmp_path, whole, method):
    out, expected, _ = whole(method)
    result = run_with_stops(tmp_path, values_for(method))
    assert result["weights_sha256"] == expected["weights_sha256"]
    kept = 0 if method in ("ewc", "target", "fedcbc", "af-fcl") else 30
    assert all(state.ledger.held.sum() == kept for state in states(out))


@pytest.mark.parametrize("case", ONE_TASK_CASES)
def test_a_method_for_one_task_resumes_from_any_round(tmp_path, whole, case):
    expected, result = whole(case)[1], run_with_stops(tmp_path, values_for(case))
    for key in ("weights_sha256", "labels", "work"):
        assert result[key] == expected[key]
    # Three judge no label. The other two need more training to doubt any.
    if choice_of(case)["method"] not in ("arfl", "fednoro", "fedbeat", "fedelc", "mr"):
        assert expected["labels"]["caught"] > 0


def deploy(method, simulated, folder):
    """Run with named sites, on the shards of a simulated run."""
    (folder / "policy.toml").write_text(
        "generators = true\nshare-model = true\nsecure-sum = false\nmin-samples = 1"
    )
    nodes = {
        n: {
            "site": site,
            "data": str(simulated / "data" / site),
            "state": str(folder / site),
            "policy": str(folder / "policy.toml"),
        }
        for n, site in enumerate(["site-1", "site-2", "site-3"], 10)
    }
    values = {"clients": 3, "data.test": str(simulated / "data/test")}
    return run(folder / "run", values_for(method) | values, DirectGrid(nodes))


@pytest.mark.parametrize("method", [*ELABORATE, "fedelc", "fedrn"])
def test_deployed_sites_reach_the_simulated_ones_model(tmp_path, whole, method):
    out, simulated, _ = whole(method)
    deployed = deploy(method, out, tmp_path)
    assert deployed["weights_sha256"] == simulated["weights_sha256"]


def test_a_deployment_has_no_true_labels_for_mr(tmp_path, whole):
    with pytest.raises(UserError, match=r"data\.clean: mr needs class folders"):
        deploy("mr", whole("mr")[0], tmp_path)


@pytest.mark.flower
@pytest.mark.parametrize(
    ("methods", "values"),
    [(ELABORATE, CONTINUAL), (ONE_TASK, DRAWN)],
    ids=["continual", "one-task"],
)
def test_flower_gives_each_the_model_of_the_direct_grid(
    tmp_path, whole, methods, values
):
    file = sweep_file(tmp_path, f"method = {methods}", TINY | values)
    done = fedrnc("sweep", file, f"--out={tmp_path / 'out'}")
    assert done.returncode == 0, done.stderr
    for method in methods:
        [cell] = tmp_path.glob(f"out/cells/{method}-seed*")
        assert result_in(cell)["weights_sha256"] == whole(method)[1]["weights_sha256"]
