"""The signed list of sites: who is a peer, and how many a site insists on."""

import shutil

import pytest

from fedrnc.base.errors import UserError
from fedrnc.deploy.provision import provision
from fedrnc.pki.members import MEMBERS, Members, latest_members
from fedrnc.protocol.messages import Problem
from fedrnc.server.roster import Roster
from tests.grid import request_in
from tests.provisioned import Provisioned


@pytest.fixture
def sites(tmp_path, monkeypatch):
    return Provisioned(tmp_path, monkeypatch)


@pytest.mark.parametrize("told_by", ["its key folder", "an earlier run"])
def test_a_server_cannot_bring_a_removed_site_back_as_a_peer(sites, tmp_path, told_by):
    keys, register = tmp_path / "keys", tmp_path / "register"
    earlier = register.read_bytes()
    shutil.copytree(keys, tmp_path / "before")
    provision(keys, [], [], removed=["west"])
    assert not (keys / "sites/west/node.key").exists()
    shutil.copy(tmp_path / "before/sites/west/node.key", keys / "sites/west")
    if told_by == "an earlier run":
        shutil.copytree(tmp_path / "before/sites", keys / "sites", dirs_exist_ok=True)
        sites.start_server()
        sites.run(away=["west"])
        shutil.rmtree(sites.out)
    register.write_bytes(earlier)
    with pytest.raises(UserError, match=Problem.STRANGER):
        sites.run()
    assert not any(map(request_in, sites.grid.sent))


def test_one_of_three_sites_enters_no_sum_of_two(sites, monkeypatch):
    def ignoring_the_wish(*arguments, identify=Roster._identify):
        return identify(*arguments).model_copy(update={"peers": 1})

    monkeypatch.setattr(Roster, "_identify", ignoring_the_wish)
    with pytest.raises(UserError, match="requires more peers"):
        sites.run({"federation.without": "west"}, away=["west"])
    assert not any(map(request_in, sites.grid.sent))


def test_sites_need_no_new_file_when_one_is_added(tmp_path, monkeypatch):
    sites = Provisioned(tmp_path, monkeypatch)
    keys = tmp_path / "keys"
    provision(keys, [], [], removed=["west"])
    shutil.copy(keys / "ca" / MEMBERS, tmp_path)
    provision(keys, ["west"], [])
    shutil.copy(tmp_path / MEMBERS, keys / "sites/north")
    (keys / "sites/south" / MEMBERS).unlink()  # as an earlier release made the folder
    sites.start_server()
    assert sites.run()["sites"] == 3


def test_only_the_authority_can_change_the_list(tmp_path):
    provision(tmp_path / "ours", ["a", "b", "c"], [])
    provision(tmp_path / "other", ["a"], [])
    keys = tmp_path / "ours/sites/a"
    ours, theirs = Members.load(keys), Members.load(tmp_path / "other/server")
    for offered in (ours, theirs):
        forged = offered.model_copy(update={"serial": 2 * ours.serial})
        assert latest_members(keys, tmp_path / "state", forged) == ours
    (keys / MEMBERS).unlink()
    with pytest.raises(UserError, match="fedrnc provision"):
        latest_members(keys, tmp_path / "state", theirs)


def test_the_server_does_not_start_until_a_removal_is_signed(tmp_path, command):
    provision(tmp_path / "keys", ["a", "b", "c"], [])
    (tmp_path / "keys/server/sites/c.pub").unlink()
    assert "--remove NAME" in command("server keys/server --state state")
    assert "'bb' is no site" in command("provision keys --remove c bb")
    assert command("provision keys --remove b c") == 0
    assert [*Members.load(tmp_path / "keys/sites/a").sites] == ["a"]
    (tmp_path / "keys/server" / MEMBERS).unlink()
    assert "no list of all its sites" in command("server keys/server --state state")
