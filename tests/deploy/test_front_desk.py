"""Whom a running server admits, and what it notes of them."""

import shutil

import pytest

from fedrnc.base.errors import UserError
from fedrnc.deploy import front_desk
from fedrnc.deploy.calls import ADMIT, CHECK_IN, CheckIn, Standing
from fedrnc.deploy.provision import provision
from fedrnc.pki.certificates import new_key
from fedrnc.pki.identity import Register
from fedrnc.pki.site_list import SiteList
from tests.clocks import issued_days_ago
from tests.deploy.desk import Desk

ALL = ["north", "south", "west"]


@pytest.fixture
def desk(tmp_path):
    with Desk(tmp_path) as desk:
        yield desk


def admitted(desk):
    names = [*desk.seen().sites]
    register = Register.model_validate_json((desk.state / "sites.json").read_bytes())
    assert sorted(site.name for site in register.nodes.values()) == names
    return names


def standing(desk, key):
    return desk.call(CHECK_IN, CheckIn.signed(key, None))


def send(desk, folder=None):
    return desk.call(ADMIT, SiteList.read((folder or desk.keys) / "server"))


@pytest.mark.parametrize("deliver", [Desk.copy_keys, send])
def test_a_new_list_is_followed_and_outlasts_a_restart(desk, deliver):
    west, north = desk.key("west"), desk.seen().sites["north"].node
    provision(desk.keys, ["east"], [], removed=["west"])
    assert standing(desk, desk.key("east")) == Standing(status="unknown")
    deliver(desk)
    for _ in range(2):
        assert admitted(desk) == ["east", "north", "south"]
        assert standing(desk, west) == Standing(status="removed")
        assert standing(desk, desk.key("east")).name == "east"
        assert [*desk.seen().removed] == ["west"]
        assert desk.seen().sites["north"].node == north
        desk.restart()
    provision(desk.keys, ["west"], [])
    deliver(desk)
    assert "west" in admitted(desk) and not desk.seen().removed
    assert standing(desk, west).status == "removed"


def test_half_a_copy_or_another_federations_folder_removes_nobody(desk, tmp_path):
    provision(tmp_path / "other", ["a"], [])
    (desk.copy / "sites/west.crt").unlink()
    with pytest.raises(UserError, match="no certificate for west"):
        desk.front.look()
    shutil.rmtree(desk.copy)
    with pytest.raises(UserError, match="no list"):
        desk.front.look()
    shutil.copytree(tmp_path / "other/server", desk.copy)
    with pytest.raises(UserError, match="did not sign"):
        desk.front.look()
    desk.copy_keys()
    assert admitted(desk) == ALL


def test_only_the_authoritys_latest_list_is_taken(desk, tmp_path):
    shutil.copytree(desk.keys, old := tmp_path / "old")
    provision(desk.keys, ["east"], [])
    provision(tmp_path / "other", ["north"], [])
    assert send(desk).status == "taken"
    assert send(desk, old).status == "outdated"
    assert send(desk, tmp_path / "other").status == "foreign"
    sites = SiteList.read(desk.keys / "server")
    for pem in (sites.issued["south"], "no certificate"):
        mixed = sites.model_copy(update={"issued": sites.issued | {"north": pem}})
        assert desk.call(ADMIT, mixed).status == "foreign"
    assert admitted(desk) == ["east", *ALL]


def test_a_renewed_certificate_is_taken_and_kept(tmp_path):
    with issued_days_ago(800):
        desk = Desk(tmp_path)
    with desk:
        before = desk.seen().sites["north"].expires
        provision(desk.keys, [], [])
        send(desk)
        desk.restart()
        assert (desk.seen().sites["north"].expires - before).days in (799, 800)


def test_a_report_needs_the_sites_signature(desk):
    forged = CheckIn.signed(new_key(), None).model_copy(
        update={"key": CheckIn.signed(desk.key("north"), None).key}
    )
    for request in (forged, forged.model_copy(update={"key": "x"}), desk.seen()):
        assert desk.call(CHECK_IN, request) == Standing(status="unknown")


def test_a_site_is_connected_while_it_reports(desk, monkeypatch):
    assert standing(desk, desk.key("south")).status == "admitted"
    desk.connect("north", "waiting")
    north, south, _ = desk.seen().sites.values()
    assert north.connected and north.report.changes.state == "waiting"
    assert (south.connected, south.last_seen) == (False, None)
    monkeypatch.setattr(front_desk, "SILENCE", 0)
    assert desk.seen().sites["north"] == north.model_copy(update={"connected": False})
