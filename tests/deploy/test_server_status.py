"""`fedrnc status` on a server's state, as text, as JSON and as a page."""

import json
import re
from threading import Thread

import httpx
import pytest

from fedrnc.base.errors import UserError
from fedrnc.base.loopback import listening
from fedrnc.cli.server_page import routes_of
from fedrnc.deploy import activity
from fedrnc.deploy.provision import provision
from fedrnc.pki.identity import SITES
from fedrnc.protocol.events import Joined, RoundEnded, emit, warn
from fedrnc.watch.record import Record, only_watcher
from tests.clocks import issued_days_ago
from tests.deploy.desk import Desk
from tests.programs import printed_by, wait_for
from tests.provisioned import Provisioned

ODD = "<img src=x onerror=a()> & co"
ROUND = RoundEnded(
    step=3,
    steps=12,
    task=1,
    tasks=1,
    phase="fit",
    round=3,
    rounds=9,
    sites=2,
    loss=None,
)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    with Desk(tmp_path, ["north", "south", ODD]) as desk:
        monkeypatch.setenv(SITES, str(desk.state / "sites.json"))
        yield desk


def status(state):
    return json.loads(printed_by("status", state, "--json"))


def row(state, first):
    lines = printed_by("status", state).splitlines()
    rows = (re.split(r"\s{2,}", line.strip()) for line in lines)
    return next(cells[1:] for cells in rows if cells[0] == first)


def test_it_shows_each_site_whether_the_server_runs_or_not(desk, tmp_path):
    desk.connect("north", "waiting")
    desk.connect("south", version="0.2.0", code="0" * 12)
    with activity.recorded(tmp_path / "run"):
        emit(Joined(site="north", device="cuda in float16"))
        warn("north is left out: its disk is full", "north")
    until = f"until {desk.seen().sites['north'].expires:%Y-%m-%d}"
    connected, _, *others, fault = row(desk.state, "north")
    assert [connected, *others] == ["yes", "cuda in float16", "waiting", until]
    assert fault.endswith(" s ago") and row(desk.state, ODD)[:2] == ["never", "-"]
    assert row(desk.state, "south")[1:4] == ["0.2.0, differs", "-", "none"]
    text = printed_by("status", desk.state)
    assert "2 of 3 sites connected" in text and "refused at south" in text
    assert "north is left out: its disk is full" in text

    desk.close()
    files = {path: path.stat().st_ctime_ns for path in desk.state.rglob("*")}
    assert "Not running" in printed_by("status", desk.state)
    assert row(desk.state, "north")[0].startswith("no, last seen")
    assert files == {path: path.stat().st_ctime_ns for path in desk.state.rglob("*")}


def test_it_tells_how_a_run_stands_and_keeps_faults_over_a_resume(desk, tmp_path):
    def run():
        [one] = status(desk.state)["runs"]
        return one

    activity.announce(desk.state, folder := tmp_path / "run")
    Record(doing="waiting for south").save(folder)
    with only_watcher(folder):
        assert "waiting for south" in printed_by("status", desk.state)
    assert (run()["state"], run()["watcher"]["running"]) == ("waiting", False)
    with pytest.raises(UserError), activity.recorded(folder):
        emit(ROUND)
        warn("south cannot join: no", "south")
        assert (run()["state"], run()["round"]["step"]) == ("running", 3)
        [file] = (desk.state / activity.ACTIVITY).glob("*.json")
        at_a_kill = file.read_bytes()
        raise UserError("it lacks south")
    assert (run()["state"], run()["failure"]) == ("failed", "it lacks south")
    file.write_bytes(at_a_kill)
    assert "Interrupted after round 3 of 12" in printed_by("status", desk.state)
    with activity.recorded(folder):
        pass
    assert (run()["state"], run()["round"]) == ("finished", None)
    assert (
        status(desk.state)["sites"]["south"]["last_fault"]["text"] == "cannot join: no"
    )
    for number in range(2 * activity.KEPT):
        with activity.recorded(tmp_path / str(number)):
            pass
    assert len([*file.parent.iterdir()]) <= 2 * activity.KEPT


def test_a_real_run_leaves_its_devices_faults_and_models(tmp_path, monkeypatch):
    sites = Provisioned(tmp_path / "sites", monkeypatch)
    with Desk(tmp_path) as desk:
        (desk.state / activity.ACTIVITY).symlink_to(sites.folder / activity.ACTIVITY)
        sites.run()
        sites.set_policy("methods = ['icarl']", ["west"])
        with pytest.raises(UserError):
            sites.run(resume=True)
        found = status(desk.state)
        assert row(desk.state, "1, in use")[-1] == "north, south, west"
    assert "its policy does not allow" in found["sites"]["west"]["last_fault"]["text"]
    assert found["sites"]["north"]["last_fault"] is None
    assert found["sites"]["north"]["device"] in ("cpu", "cuda", "mps")
    assert found["runs"][0]["state"] == "failed"


def test_it_warns_of_certificates_and_names_removed_sites(tmp_path):
    with issued_days_ago(810):
        desk = Desk(tmp_path)
    with desk:
        assert "To renew the certificates" in printed_by("status", desk.state)
        provision(desk.keys, [], [], removed=["west"])
        desk.copy_keys()
        desk.restart()
        text = printed_by("status", desk.state)
    assert "To renew" not in text and "Removed: west on 20" in text


def test_only_a_servers_state_is_served(command, tmp_path):
    assert "is not the --state of" in command("status . --serve")
    (tmp_path / "superlink.db").touch()  # as an earlier release left it
    assert "yet to start" in printed_by("status", tmp_path)


def test_the_page_follows_the_server_behind_its_token(desk, tmp_path, tab):
    from playwright.sync_api import expect

    address, server, connection = listening(routes_of(desk.state), 0)
    (thread := Thread(target=server.run, args=[[connection]])).start()
    try:
        wait_for(lambda: server.started)
        bare = address.rsplit("/", 2)[0]
        for path in ("/", "/status.json", "/wrong/view"):
            assert httpx.get(bare + path, trust_env=False).status_code == 403
        page = tab(address)
        north = page.locator("tr", has_text="north")
        expect(north).to_contain_text("never")
        desk.connect("north", "waiting")
        with activity.recorded(tmp_path / "run"):
            emit(ROUND)
            expect(page.locator("progress")).to_have_attribute(
                "value", "3", timeout=30e3
            )
        expect(north).to_contain_text("waiting")
        expect(page.get_by_role("cell", name=ODD)).to_be_visible()
        assert page.locator("img").count() == 0
    finally:
        server.should_exit = server.force_exit = True
        thread.join()
    expect(page.get_by_role("alert")).to_contain_text("This is as of", timeout=30e3)
