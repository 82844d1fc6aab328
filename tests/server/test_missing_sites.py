"""A run on own data has every site, or stops and names the one that is missing."""

import shutil

import pytest
from flwr.app import Error, Message

from fedrnc.base.errors import UserError
from fedrnc.deploy.provision import provision
from fedrnc.deploy.site import node_config
from fedrnc.pki.members import Members
from fedrnc.results.model_file import MODEL
from fedrnc.runs.resume import stored_values
from tests import farm
from tests.grid import DirectGrid, confirm_classes, request_in
from tests.provisioned import NODES, Provisioned

WITHOUT = {"federation.without": "west"}
LACKS = "The model was learned without the images of west."


@pytest.fixture
def sites(tmp_path, monkeypatch):
    return Provisioned(tmp_path, monkeypatch)


@pytest.fixture(params=["fedavg", "fedrnc-sums"])
def values(request, sites, frozen):
    sites.set_policy(f"backbones = ['{frozen['model.name']}']\nmin-peers = 1")
    return frozen | {"method": request.param, "fedrnc-sums.exchanges": 3}


def west_fails(phase):
    def intercept(message, answer):
        request, node = request_in(message), message.metadata.dst_node_id
        if request and node == NODES["west"] and phase(request):
            return Message(Error(0, "DISK_FULL"), reply_to=message)
        return answer()

    return intercept


@pytest.mark.parametrize("clients", [None, 2, 3])
def test_it_does_not_start_without_a_registered_site(sites, clients):
    message = r"lacks west \(west: it is not connected\).*federation\.without=west"
    with pytest.raises(UserError, match=message):
        sites.run({"clients": clients}, away=["west"])
    assert not any(map(request_in, sites.grid.sent))


def test_it_waits_for_a_site_that_is_late(sites):
    def connect_later(message, answer):
        if message.metadata.message_type == "query.runtime" and not late:
            late.append(sites.grid.nodes.pop(NODES["west"]))
        elif message.metadata.message_type == "query.hello":
            sites.grid.nodes[NODES["west"]] = late[0]
        return answer()

    late = []
    result = sites.run({"federation.patience": 9}, intercept=connect_later)
    assert (result["sites"], result["left_out"]) == (3, {})


def test_while_it_waits_it_says_what_keeps_each_site(sites, said):
    def north_fails(message, answer):
        hello = message.metadata.message_type == "query.hello"
        if hello and message.metadata.dst_node_id == NODES["north"]:
            return Message(Error(0, "DISK_FULL"), reply_to=message)
        return answer()

    with pytest.raises(UserError, match="lacks north, west"):
        sites.run({"federation.patience": 0.1}, away=["west"], intercept=north_fails)
    status = "1 of 3 sites have joined; waiting for west to connect; north is connected"
    assert f"{status}, but its disk is full" in said()


def test_it_goes_on_without_a_named_site_and_its_result_says_so(sites):
    with pytest.raises(UserError, match="they can set `min-peers = 1`"):
        sites.run(WITHOUT, away=["west"])
    sites.set_policy("min-peers = 1")
    assert LACKS in sites.run(WITHOUT | {"clients": 3}, away=["west"])["warnings"]


@pytest.mark.parametrize(
    "when", [lambda r: r.step == 2, lambda r: r.phase == "closing"], ids=["fit", "end"]
)
def test_a_site_that_fails_halfway_stops_it_until_it_is_back(sites, values, when):
    values |= {"train.rounds": 2}
    with pytest.raises(UserError, match=r"lacks west \(west: its disk is full\)"):
        sites.run(values, intercept=west_fails(when))
    assert not (sites.out / MODEL).exists()
    result = sites.run(values, resume=True)
    assert result["left_out"] == {} and LACKS not in result["warnings"]


def test_a_resume_never_replaces_the_model_by_one_that_lacks_a_site(sites, values):
    sites.run(values)
    model = (sites.out / MODEL).read_bytes()
    farm.add(sites.folder / "sites/north/2/red", "red", 8, 50)
    with pytest.raises(UserError, match="west: it is not connected"):
        sites.run(values, away=["west"], resume=True)
    with pytest.raises(UserError, match="west: its disk is full"):
        sites.run(values, resume=True, intercept=west_fails(lambda _: True))
    assert (sites.out / MODEL).read_bytes() == model


def test_a_site_that_cannot_join_is_not_taken_for_one_without_changes(sites, said):
    sites.run()
    sites.set_policy("methods = ['replay']", ["west"])
    with pytest.raises(UserError, match="west: its policy does not allow this method"):
        sites.run({"federation.patience": 600}, resume=True)
    assert "nothing has changed" not in said()


def test_a_removed_site_is_left_out_until_it_is_back(sites, said, caplog):
    sites.run()
    provision(sites.folder / "keys", [], [], removed=["west"])
    sites.start_server()
    farm.add(sites.folder / "sites/north/2/red", "red", 8, 50)
    result = sites.run({"federation.patience": 600}, away=["west"], resume=True)
    assert len(result["per_task"]) == 2
    assert "goes on without west, whose key was removed" in said()
    assert sum("key was removed" in one.getMessage() for one in {*caplog.records}) == 1
    assert stored_values(sites.out)["federation.without"] == "west"
    provision(sites.folder / "keys", ["west"], [])
    sites.start_server()
    farm.add(sites.folder / "sites/west/2/red", "red", 8, 70)
    assert LACKS not in sites.run(resume=True)["warnings"]
    assert stored_values(sites.out)["federation.without"] == ""


def test_a_site_that_is_removed_halfway_stops_it_at_once(sites, values):
    def remove(message, answer):
        if (request := request_in(message)) and request.step == 2 and not removed:
            removed.append(provision(sites.folder / "keys", [], [], removed=["west"]))
            sites.start_server()
        return answer()

    removed, values = [], values | {"train.rounds": 3, "federation.patience": 600}
    with pytest.raises(UserError, match="key of west was removed during the run"):
        sites.run(values, intercept=remove)
    assert sites.run(values, away=["west"], resume=True)["left_out"] == {}


@pytest.mark.parametrize(("kind", "joined"), [("query.hello", 3), ("train", 2)])
def test_an_added_site_joins_unless_the_rounds_have_begun(
    tmp_path, monkeypatch, kind, joined
):
    def add(message, answer):
        if message.metadata.message_type == kind and not added:
            added.append(provision(keys, ["west"], []))
            sites.start_server()
            for name in ("north", "south"):  # as on other machines
                before.save(keys / "sites" / name)
            homes = keys / "sites", tmp_path / "sites", tmp_path / "state"
            confirm_classes(homes[2] / "west", homes[1] / "west")
            config = node_config(*(home / "west" for home in homes), None, None)
            sites.grid.nodes[NODES["west"]] = config
        return answer()

    sites, added = Provisioned(tmp_path, monkeypatch, ["north", "south"]), []
    keys = tmp_path / "keys"
    before = Members.load(keys / "server")
    farm.add(tmp_path / "sites/west/1/red", "red", 8, 40)
    values = {"clients": joined, "federation.patience": 9}
    assert sites.run(values, intercept=add)["sites"] == joined
    sites.names.append("west")
    assert sites.run(resume=True)["sites"] == 3


def test_a_simulation_stops_too_unless_it_has_a_lower_quorum(tmp_path):
    def south_fails(message, answer):
        south = grid.nodes[message.metadata.dst_node_id]["partition-id"] == 1
        if south and request_in(message):
            return Message(Error(0, "OTHER"), reply_to=message)
        return answer()

    farm.first_task(tmp_path / "sites")
    values = {"method": "fedavg", "train.rounds": 1}
    grid = DirectGrid.simulating(2, intercept=south_fails)
    with pytest.raises(UserError, match="lacks south"):
        farm.train(tmp_path, values, grid)
    shutil.rmtree(tmp_path / "run")
    result = farm.train(tmp_path, values | {"federation.quorum": 0.5}, grid)
    assert LACKS.replace("west", "south") in result["warnings"]
