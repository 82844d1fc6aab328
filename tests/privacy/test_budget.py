"""Runs under a privacy budget: the noise, the account, and what else leaves."""

import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant

from fedrnc.base.errors import UserError
from fedrnc.cli.status import show
from fedrnc.privacy.noise import cost_of, epsilon_of, secret_noise
from fedrnc.protocol import wire
from fedrnc.protocol.messages import Summary
from fedrnc.runs.budget import Budget as ServersBudget
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.secure_sum.fixed_point import NOISY_SIZE, Layout
from fedrnc.site.control import budget
from fedrnc.site.store.state import SiteState
from fedrnc.strategies.fedrnc.sums import private_fit
from fedrnc.strategies.interface.sums import Sum
from tests import farm
from tests.faults import SECOND, at_step, failing, kind_of
from tests.grid import DirectGrid, request_in, run
from tests.privacy.sites import deployed, train
from tests.secure import SECURE

PLAIN = {"privacy.secure-sum": False}


@pytest.fixture
def private(frozen):
    fit = {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 5}
    return frozen | fit | {"privacy.secure-sum": False, "privacy.epsilon": 4}


def policy(values):
    return f"epsilon = 4\nbackbones = ['{values['model.name']}']"


def spent(state):
    return budget.spent(state).epsilon


@pytest.mark.parametrize(("epsilon", "sigma"), [(0.5, 7.03), (1, 3.73), (8, 0.60)])
def test_one_release_needs_the_known_noise(epsilon, sigma):
    assert cost_of(epsilon, 1e-5) ** -0.5 == pytest.approx(sigma, abs=0.005)


def test_the_noise_is_normal_and_owes_nothing_to_a_seed():
    draws = []
    for _ in range(2):
        np.random.seed(0)
        draws.append(secret_noise((200_000,)))
    assert abs(np.corrcoef(draws)[0, 1]) < 0.02
    quantiles = np.quantile(draws, [0.00135, 0.15866, 0.5, 0.97725])
    np.testing.assert_allclose(quantiles, [-3, -1, 0, 2], atol=0.08)


@pytest.mark.parametrize(("values", "parts"), [(PLAIN, 3), (SECURE, 3 / 2)])
def test_the_totals_carry_the_noise_that_the_library_asks_for(
    tmp_path, private, monkeypatch, values, parts
):
    """In a secure sum, the two other sites' parts alone must make up σ."""
    errors, descend = [], private_fit._descend

    def measured(records, totals):
        sites = (SiteState.load(site) for site in (tmp_path / "sites").iterdir())
        exact = sum(state.sent["clipped"]["gradient"] for state in sites)
        errors.extend((totals.sums["clipped"]["gradient"] - exact).ravel())
        return descend(records, totals)

    monkeypatch.setattr(private_fit, "_descend", measured)
    result = run(tmp_path, private | values, grid := DirectGrid.simulating())
    orders = {order.step: order for order in map(request_in, grid.sent) if order}
    noises = [order.sigma for order in orders.values() if order.sigma]
    assert len(noises) == 2 * 4
    accountant = PLDAccountant().compose(GaussianDpEvent(noises[0]), len(noises))
    assert accountant.get_epsilon(1e-5) == pytest.approx(4, abs=0.01)
    within = 5 / (2 * len(errors)) ** 0.5
    assert within < 0.2
    assert np.std(errors) == pytest.approx(noises[0] * parts**0.5, rel=within)
    assert result["privacy"] == {"epsilon": 4, "delta": 1e-5}
    assert spent(tmp_path / "sites/site-1") == pytest.approx(4)


def test_own_sites_send_no_count_and_still_review_their_labels(tmp_path, private):
    farm.first_task(tmp_path / "sites")
    grid = DirectGrid.simulating(2)
    values = {"privacy.epsilon": 500, "fedrnc-sums.exchanges": 14}
    result = farm.train(tmp_path, private | values, grid)
    for message, reply in zip(grid.sent, grid.received, strict=True):
        if request_in(message):
            assert wire.read_header(reply, Summary) == Summary()
            assert {*wire.read_records(reply.content)} <= {"census", "clipped"}
    members = Checkpoint.load(tmp_path / "run").state.members
    assert [member.samples for member in members.values()] == [64, 64]
    assert result["accuracy"] is None
    verdicts = farm.verdicts(tmp_path / "run/sites/north")
    doubted = sorted(verdicts, key=lambda file: -verdicts[file].score)
    assert sorted(doubted[: len(farm.PLANTED)]) == farm.PLANTED


def test_copies_of_an_image_count_once(tmp_path, private):
    farm.first_task(tmp_path / "sites")
    for copy in range(5):
        farm.add(tmp_path / f"sites/south/1/blue/copy-{copy}", "blue", 1)
    grid = DirectGrid.simulating(2)
    farm.train(tmp_path, private | {"privacy.epsilon": 1e4}, grid)
    counts = Checkpoint.load(tmp_path / "run").records["descent"]["counts"]
    assert sorted(counts.round()) == [24, 24, 52]


@pytest.mark.parametrize("values", [PLAIN, SECURE])
def test_stops_cost_nothing_and_give_no_second_draw(tmp_path, private, values):
    seen, sent, result = set(), {}, None

    def stop_once(message, answer):
        reply, order = answer(), request_in(message)
        if order and not order.masking:
            records = wire.read_records(reply.content).values()
            values = b"".join(a.tobytes() for r in records for a in r.values())
            place = order.step, message.metadata.dst_node_id
            assert sent.setdefault(place, values) == values
        if "." in (kind := kind_of(message)):
            return reply
        if (place := (Checkpoint.load(tmp_path).state.step, kind)) not in seen:
            seen.add(place)
            raise KeyboardInterrupt
        return reply

    while not result:
        with suppress(KeyboardInterrupt):
            grid = DirectGrid.simulating(intercept=stop_once)
            result = run(tmp_path, private | values | {"tasks": 1}, grid, bool(seen))
    assert len(seen) >= 5
    assert [*map(spent, (tmp_path / "sites").iterdir())] == pytest.approx([4] * 3)


def test_when_a_site_drops_out_the_others_add_its_noise(tmp_path, private):
    grid = failing([SECOND], at_step(2))
    result = run(tmp_path, private | SECURE | {"tasks": 1}, grid)
    assert result["left_out"] == {"site-2": 1}
    assert "confirm" not in map(kind_of, grid.sent)  # the short sum stays masked
    assert spent(tmp_path / "sites/site-2") < spent(tmp_path / "sites/site-1") < 4.0001


def test_a_round_that_cannot_be_unmasked_is_lost_and_not_repeated(tmp_path, private):
    def at_second_unmasking(message):
        step = kind_of(message) == "unmask" and Checkpoint.load(tmp_path).state.step
        return step == 2

    grid = failing([SECOND], at_second_unmasking)
    run(tmp_path, private | SECURE | {"tasks": 1}, grid)
    assert sum(map(bool, map(at_step(2), grid.sent))) == 3
    assert spent(tmp_path / "sites/site-1") == pytest.approx(4)


def test_the_budget_is_kept_across_runs(tmp_path, private):
    grid = deployed(tmp_path, policy(private))
    for out in "ab":
        train(tmp_path / out, private | {"privacy.epsilon": 2.5}, grid)
    assert 3.5 < spent(tmp_path / "state/north") < 4
    with pytest.raises(UserError, match="budget is spent"):
        train(tmp_path / "c", private | {"privacy.epsilon": 2.5}, grid)
    assert spent(tmp_path / "state/north") < 4


@pytest.mark.parametrize("noise", [0, 1e-3, 1.5])
@pytest.mark.parametrize("values", [PLAIN, SECURE])
def test_a_server_that_asks_for_less_noise_is_stopped(
    tmp_path, private, monkeypatch, values, noise
):
    monkeypatch.setattr(ServersBudget, "allot", lambda *_: noise)
    grid = deployed(tmp_path, policy(private), monkeypatch)
    with suppress(UserError):
        train(tmp_path / "run", private | values, grid)
    answered = [
        reply
        for message, reply in zip(grid.sent, grid.received, strict=True)
        if kind_of(message) == ("unmask" if values else "train")
        and not reply.has_error()
        and (values or request_in(message).phase != "closing")
    ]
    allowed = int(cost_of(4, 1e-5) * noise**2)
    assert len(budget.Account.load(tmp_path / "state/north").releases) == allowed
    assert len(answered) <= 2 * (allowed + bool(values))  # closing has no noise


def test_new_images_need_a_higher_budget_and_the_model_stays(tmp_path, private):
    farm.first_task(tmp_path / "sites")
    first = farm.train(tmp_path, private)
    farm.add(tmp_path / "sites/north/2/grey", "grey")
    with pytest.raises(UserError, match="the budget of 4 is spent"):
        farm.train(tmp_path, private, resume=True)
    stored = json.loads((tmp_path / "run/result.json").read_text())
    assert stored["weights_sha256"] == first["weights_sha256"]
    later = farm.train(tmp_path, private | {"privacy.epsilon": 6}, resume=True)
    assert later["privacy"]["epsilon"] == 6
    assert spent(tmp_path / "run/sites/south") == pytest.approx(6)


def test_a_site_that_comes_during_a_fit_waits_for_the_next(tmp_path, private):
    def join(message, answer):
        if at_step(3)(message):
            grid.nodes[2] = south
        return answer()

    grid = deployed(
        tmp_path, f"backbones = ['{private['model.name']}']", intercept=join
    )
    south, values = grid.nodes.pop(2), private | {"clients": 1}
    assert train(tmp_path / "run", values, grid)["sites"] == 1
    more = values | {"privacy.epsilon": 6}
    assert train(tmp_path / "run", more, grid, resume=True)["sites"] == 2


def test_forgetting_without_a_budget_for_it_erases_nothing(tmp_path, private):
    farm.first_task(tmp_path / "sites")
    farm.train(tmp_path, private)
    forget = private | {"federation.forget": "south"}
    with pytest.raises(UserError, match="the budget of 4 is spent"):
        farm.train(tmp_path, forget, DirectGrid.simulating(1), resume=True)
    assert (tmp_path / "run/model.safetensors").exists()
    assert (tmp_path / "run/sites/south").exists()


def test_a_census_that_cannot_be_unmasked_waits(tmp_path, private):
    values = private | SECURE | {"tasks": 1}
    with pytest.raises(UserError, match="3 of the sum's sites must help"):
        run(tmp_path, values, failing([SECOND], lambda m: kind_of(m) == "unmask"))
    assert run(tmp_path, values, resume=True)["privacy"]["epsilon"] == 4


def test_the_servers_arrays_cannot_count_a_sites_images(tmp_path, private, monkeypatch):
    def one_for_each_image(records, totals, begin=private_fit._begin):
        update = begin(records, totals)
        update["descent"]["rate"] = np.full(52, 0.2)  # as many as north has
        return update

    monkeypatch.setattr(private_fit, "_begin", one_for_each_image)
    farm.first_task(tmp_path / "sites")
    with pytest.raises(UserError, match=r"lacks north, south.*other records or shapes"):
        farm.train(tmp_path, private)


def test_a_stored_reply_of_other_shapes_does_not_cancel_the_masks():
    """A site's values could then lie where its peers have added no noise."""
    sums = {"census": Sum(lambda _: {}, bound=1)}
    layout = Layout(sums, {}, 2, NOISY_SIZE, 3, tested=False)

    def binding(layout, classes):
        records = {"census": {"counts": np.zeros(classes)}}
        return layout.binding(layout.parts(records, Summary()), b"one question")

    coarse = replace(layout, size=2 * NOISY_SIZE)
    assert len({binding(layout, 3), binding(layout, 30), binding(coarse, 3)}) == 3


def test_another_method_is_refused_by_name(tmp_path, private):
    with pytest.raises(UserError, match="fedrnc-plus does not bound what one image"):
        run(tmp_path, private | {"method": "fedrnc-plus"})


@pytest.mark.parametrize("rows", [48, 52])
def test_a_closing_head_of_another_kind_cannot_count_a_sites_images(
    tmp_path, private, rows
):
    """An autoencoder's layer of as many rows as the site has images would broadcast."""

    def forge(message, answer):
        if (request := request_in(message)) and request.phase == "closing":
            head = {"head.bias": np.zeros(3, "f4"), "head.x": np.zeros((rows, 4), "f4")}
            message.content["classifier"] = wire.packed(head)
            failures.append((reply := answer()).error.reason)
            return reply
        return answer()

    failures = []
    farm.first_task(tmp_path / "sites")
    with pytest.raises(UserError, match="other records or shapes"):
        farm.train(tmp_path, private | PLAIN, DirectGrid.simulating(2, intercept=forge))
    assert failures == ["RECORDS", "RECORDS"]


def test_without_a_budget_in_its_policy_a_site_joins_a_second_run(tmp_path, private):
    grid = deployed(tmp_path, policy(private).replace("epsilon = 4", ""))
    for out in "ab":
        train(tmp_path / out, private | PLAIN, grid)
    both = epsilon_of(2 * cost_of(4, 1e-5), 1e-5)
    assert spent(tmp_path / "state/north") == pytest.approx(both)


def test_no_epsilon_holds_after_a_run_without_a_budget(tmp_path, private, capsys):
    grid = deployed(tmp_path, policy(private).replace("epsilon = 4", ""))
    train(tmp_path / "a", private | PLAIN, grid)
    train(tmp_path / "b", private | PLAIN | {"privacy.epsilon": None}, grid)
    assert spent(tmp_path / "state/north") == np.inf
    show(tmp_path / "state/north", as_json=False)
    assert "no epsilon holds" in capsys.readouterr().out


def test_a_hopeless_fit_stops_before_it_spends(tmp_path, private):
    farm.first_task(tmp_path / "sites")
    with pytest.raises(UserError, match="the noise would drown them"):
        farm.train(tmp_path, private | {"privacy.epsilon": 0.3})
    assert budget.spent(tmp_path / "run/sites/north") is None
    assert farm.train(tmp_path, private, resume=True)["privacy"]["epsilon"] == 4


def test_test_images_can_be_added_on_a_resume(tmp_path, private):
    farm.first_task(tmp_path / "sites")
    first = farm.train(tmp_path, values := private | {"privacy.epsilon": 500})
    for colour in ("red", "blue"):
        farm.add(tmp_path / "test" / colour, colour, 5, start=100)
    values |= {"data.test": str(tmp_path / "test")}
    later = farm.train(tmp_path, values, resume=True)
    assert later["weights_sha256"] == first["weights_sha256"]
    assert (first["accuracy"], later["accuracy"]) == (None, 100)
