"""A federation's life through real Flower processes, simulated and deployed."""

import shutil

import pytest

import fedrnc as package
from fedrnc.deploy.site import node_config
from fedrnc.pki.identity import SITES, registered
from tests import farm
from tests.deploy.federation import Federation
from tests.grid import TINY, DirectGrid, confirm_classes, run
from tests.programs import fedrnc, printed_by, result_in, sets

pytestmark = pytest.mark.flower

LATER = {"classes.rename": "navy=blue", "federation.forget": "site-3"}


@pytest.fixture
def values(frozen, tmp_path):
    for site, name, colour, start in [
        ("site-1/1", "red", "red", 0),
        ("site-1/2", "green", "green", 0),
        ("site-2", "navy", "blue", 0),
        ("site-2", "red", "red", 20),
        ("site-3", "grey", "grey", 0),
    ]:
        farm.add(tmp_path / "sites" / site / name, colour, 12, start)
    farm.add(tmp_path / "sites/site-1/1/red", "blue", 5, start=30)
    return frozen | {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 3, "tasks": 2}


def live_on(folder, state):
    """All that can happen at a site between two runs, through its commands."""
    root = folder / "sites/site-1"
    lines = [f"1/red/blue-{i}.png,retype,blue" for i in range(30, 34)]
    (folder / "d.csv").write_text("\n".join(["file,decision,label", *lines]))
    printed_by("decide", state, folder / "d.csv")
    farm.move(root, "1/red/blue-30.png", "1/red/renamed.png")
    farm.move(root, "1/red/blue-34.png", "1/blue/moved.png")
    (root / "1/red/red-0.png").unlink()
    farm.add(root / "1/red", "red", 2, start=40)
    shutil.rmtree(root / "2")
    assert "images of task 2 are gone" in printed_by("status", state)
    printed_by("forget", state, "2")


def test_simulated(tmp_path, values):
    values, out = values | {"data.sites": str(tmp_path / "sites")}, tmp_path / "run"
    first = package.run("own-data", settings=TINY | values, out=out)
    assert first.classes == ["red", "navy", "grey", "green"]
    live_on(tmp_path, out / "sites/site-1")
    resumed = fedrnc("run", "--resume", f"--out={out}", *sets(values | LATER))
    assert resumed.returncode == 0, resumed.stderr

    shutil.rmtree(tmp_path / "sites/site-3")
    values["classes.rename"] = LATER["classes.rename"]
    fresh = run(tmp_path / "fresh", values, DirectGrid.simulating(2))
    assert result_in(out)["classes"] == ["blue", "red"]
    assert result_in(out)["weights_sha256"] == fresh["weights_sha256"]
    assert not any(b"grey" in f.read_bytes() for f in out.rglob("*") if f.is_file())


def test_deployed(tmp_path, values, monkeypatch):
    shutil.move(tmp_path / "sites/site-3", tmp_path / "sites/stranger")
    values, later = values | {"clients": 3}, LATER | {"federation.forget": "stranger"}
    with Federation(tmp_path) as federation:
        federation.start_server()
        names = ("site-1", "site-2", "stranger")
        for name in names:
            policy = f"backbones = ['{values['model.name']}']\nmin-peers = 1"
            (tmp_path / "keys/sites" / name / "policy.toml").write_text(policy)
            federation.start_site(name, tmp_path / "sites" / name)
        first = federation.start_run(*sets(values | {"fedrnc-sums.exchanges": 2}))
        text = first.stdout.read()
        assert first.wait() == 0 and "Its model is number 1" in text, text
        verdicts = [v for n in names for v in farm.verdicts(tmp_path / n).values()]
        doubted = sum(verdict.doubted for verdict in verdicts)
        page = (tmp_path / "run/report.html").read_text()
        assert f"<th>(all)</th><td>{doubted}</td>" in page and doubted
        assert "Protection: secure sums" in page and "<b>No. 1</b>" in page
        for said in (text, page):
            assert "fedrnc review STATE --serve" in said
            assert f"--out {tmp_path / 'run'} --superlink federation" in said
        live_on(tmp_path, tmp_path / "site-1")
        for name in names:
            confirm_classes(tmp_path / name, tmp_path / "sites" / name)
        second = federation.start_run(
            "--resume", *(f"--set={k}={v}" for k, v in later.items())
        )
        text = second.stdout.read()
        assert second.wait() == 0 and "Its model is number 2" in text, text

    monkeypatch.setenv(SITES, str(tmp_path / "server/sites.json"))
    homes = tmp_path / "keys/sites", tmp_path / "sites", tmp_path
    nodes = {
        node: node_config(*(home / site.name for home in homes), None, None)
        for node, site in registered().nodes.items()
        if site.name != "stranger"
    }
    values |= later | {"fedrnc-sums.exchanges": 2}
    fresh, ours = (
        run(tmp_path / "fresh", values, DirectGrid(nodes)),
        result_in(tmp_path / "run"),
    )
    assert (ours["classes"], [*ours["forgotten"]]) == (["blue", "red"], ["stranger"])
    assert ours["weights_sha256"] == fresh["weights_sha256"]
