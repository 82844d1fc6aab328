"""A resume with nothing changed is answered at once, and no change passes for none."""

import os
import shutil

import numpy as np
import pytest

from fedrnc.audit.stored import Stored
from fedrnc.base.errors import UserError
from fedrnc.data_prep.own import description
from fedrnc.data_prep.own.survey import survey
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.launch import flower
from fedrnc.launch import run as launch
from fedrnc.launch.unchanged import Receipt
from fedrnc.results import numbering
from fedrnc.results.model_file import MODEL, read_model
from fedrnc.runs.job import Job
from fedrnc.site.folder.forget import forget_tasks
from fedrnc.site.folder.stamps import RECEIPT
from fedrnc.site.store.decisions import Decision, DecisionLog
from fedrnc.site.store.folders import StateFolders
from tests import farm
from tests.grid import TINY, simulate_directly
from tests.pictures import put
from tests.programs import imports, result_in

QUICK = TINY | {"method": "replay", "tasks": None, "train.rounds": 1}


class LongWay(Exception):
    pass


def is_answered_at_once(folder, values=None):
    def stop(*_):
        raise LongWay

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flower, "stage_app", stop)
        try:
            launch.run(Job(values=values or {}, out=folder / "run", resume=True))
        except LongWay:
            return False
    return True


def backbone_in(run):
    header, arrays = read_model(run / MODEL)
    assert not header.frozen
    return {key: a for key, a in arrays.items() if key.startswith("backbone.")}


def start(folder, values=QUICK):
    for site in ("north", "south"):
        for colour in ("red", "blue"):
            farm.add(folder / "sites" / site / "1" / colour, colour, 6)
    farm.add(folder / "test/red", "red", 2, start=50)
    put(folder / "sites/north/1/red/broken.png", b"no picture")
    paths = {"data.sites": str(folder / "sites"), "data.test": str(folder / "test")}
    launch.run(Job(values=values | paths, out=folder / "run", preset="own-data"))


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    monkeypatch.setattr(flower, "simulate", simulate_directly)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flower, "simulate", simulate_directly)
        patch.setattr("fedrnc.results.report._chart", lambda *_, **__: "")
        start(folder := tmp_path_factory.mktemp("trained"))
    return folder


@pytest.fixture
def settled(trained, tmp_path):
    """A copy of the run and its sites, with a receipt of its own."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    paths = {"data.sites": str(tmp_path / "sites"), "data.test": str(tmp_path / "test")}
    job = Job(values=paths, out=tmp_path / "run", resume=True)
    job.open(simulated=True)
    Receipt.begin(job.check(), job.out).leave(job.out, result_in(job.out))
    assert is_answered_at_once(tmp_path)
    return tmp_path


def test_it_loads_neither_pytorch_nor_flower(trained):
    code = "from fedrnc.cli.main import main; main()"
    loaded = imports(code, "run", "--resume", "--out", trained / "run")
    assert loaded & {"torch", "flwr", "matplotlib", "sklearn"} == set()


def test_it_prints_what_the_long_way_prints(
    tmp_path, frozen, command, capsys, caplog, monkeypatch
):
    def printed():
        caplog.clear()
        capsys.readouterr()
        assert command("run --resume --out run") == 0
        out, err = capsys.readouterr()
        logged = [r.message for r in caplog.records if r.name.startswith("fedrnc.site")]
        return out.split("\n"), {*err.split("\n")}, {*logged}

    start(tmp_path, QUICK | frozen | {"method": "fedrnc-sums", "data.size": 32})
    farm.add(tmp_path / "sites/south/1/red", "red", 1, start=9)
    backbone = backbone_in(tmp_path / "run")
    with monkeypatch.context() as patch:  # the last model's file has it
        patch.delattr("fedrnc.learning.models.pretrained_weights")
        assert "number 2" in str(printed()[0])
    assert backbone
    np.testing.assert_equal(backbone_in(tmp_path / "run"), backbone)
    assert is_answered_at_once(tmp_path)
    quick = printed()
    (tmp_path / "run" / RECEIPT).unlink()
    slow = printed()
    for out, *_ in (quick, slow):
        out[:] = [line for line in out if "MB up" not in line]
    assert quick == slow
    assert "nothing has changed" in str(quick[1]) and "broken.png" in str(quick[2])


def rewrite(path):
    """Change a byte, and keep the size and the time."""
    status, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-1] + b"\0")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def decide(state, root=None):
    with DecisionLog(state, root).editing() as entries:
        entries.append(Decision(file="1/red/red-0.png", label="blue"))


CHANGES = {
    "new file": lambda at: farm.add(at / "sites/north/1/red", "red", 1, start=9),
    "deleted file": lambda at: (at / "sites/south/1/red/red-0.png").unlink(),
    "moved file": lambda at: farm.move(
        at / "sites/south/1", "red/red-0.png", "blue/red-0.png"
    ),
    "rewritten file": lambda at: rewrite(at / "sites/south/1/red/red-0.png"),
    "broken link": lambda at: (at / "sites/south/1/red/x.png").symlink_to("gone"),
    "table": lambda at: put(at / "sites/north/1/labels.csv", b"file,label\n"),
    "description elsewhere": lambda at: put(
        description.elsewhere(at / "sites/north"), b"ignore = '1/red'"
    ),
    "new site": lambda at: farm.add(at / "sites/east/1/red", "red", 1),
    "site gone": lambda at: shutil.rmtree(at / "sites/south"),
    "test image": lambda at: farm.add(at / "test/blue", "blue", 1, start=60),
    "decision": lambda at: decide(at / "run/sites/north"),
    "another run's decision": lambda at: decide(at / "other", at / "sites/north"),
    "site's state": lambda at: shutil.rmtree(at / "run/sites/south"),
    "report": lambda at: (at / "run/report.html").unlink(),
    "model": lambda at: numbering.use(at / "run", 1),
    "receipt": lambda at: put(at / "run" / RECEIPT, b'{"read": '),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_the_long_way(settled, change):
    CHANGES[change](settled)
    assert not is_answered_at_once(settled)


def test_a_setting_counts_if_it_differs(settled):
    assert is_answered_at_once(settled, {"train.rounds": "1"})
    for key, value in [
        ("classes.drop", "red"),
        ("federation.forget", "south"),
        ("federation.without", "south"),
        ("train.rounds", 2),
    ]:
        assert not is_answered_at_once(settled, {key: value})


def test_a_new_package_may_read_more_files(settled, monkeypatch):
    (settled / "packages/pydicom-3.dist-info").mkdir(parents=True)
    monkeypatch.setattr("site.getusersitepackages", lambda: settled / "packages")
    assert not is_answered_at_once(settled)


def test_a_file_that_comes_during_a_run_is_not_missed(tmp_path, monkeypatch):
    def simulate(*arguments, **options):
        simulate_directly(*arguments, **options)
        farm.add(tmp_path / "sites/north/1/red", "red", 1, start=9)

    monkeypatch.setattr(flower, "simulate", simulate)
    start(tmp_path)
    assert not is_answered_at_once(tmp_path)


def test_only_a_finished_benchmark_is_answered_at_once(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError):
        patch.setattr(flower, "simulate", lambda *_, **__: None)
        launch.run(Job(values=QUICK | {"tasks": 1}, out=tmp_path / "run"))
    assert not is_answered_at_once(tmp_path)
    launch.run(Job(values={}, out=tmp_path / "run", resume=True))
    assert is_answered_at_once(tmp_path)


@pytest.mark.parametrize(
    ("why", "lasting"),
    [
        ("it cannot be read (Permission denied)", False),
        ("it cannot be decoded ([Errno 5] Input/output error)", False),
        ("it cannot be decoded (image file is truncated)", True),
    ],
)
def test_a_file_that_the_system_withheld_is_tried_again(why, lasting):
    (receipt := Receipt(read="")).note("north", Findings(skipped={"a.png": why}))
    assert receipt.lasting is lasting


def test_no_receipt_and_no_check_keeps_the_name_of_a_file_that_is_gone(
    tmp_path, monkeypatch
):
    def holders(name):
        return [
            f for f in tmp_path.rglob("*") if f.is_file() and name in f.read_bytes()
        ]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(flower, "simulate", simulate_directly)
    north, state = tmp_path / "sites/north", tmp_path / "run/sites/north"
    for colour in ("red", "blue"):
        farm.add(north / "2" / colour, colour, 6, start=20)
        put(north / "2" / colour / "Smith.png", farm.patchwork("red", 77))
    start(tmp_path)
    settings = Job(values={}, out=tmp_path / "run", resume=True).check()
    assert tmp_path / "run" / RECEIPT in holders(b"Smith")

    survey(north / "2", settings, None, checking=True)
    assert any("fedrnc check" in pile.words for pile in Stored.of(state).piles)
    shutil.rmtree(north / "2")
    forget_tasks(StateFolders.find(state), ["2"])
    assert not [
        file for file in holders(b"Smith") if file.suffix in (".json", ".sqlite")
    ]

    launch.run(Job(values={}, out=tmp_path / "run", resume=True))
    put(north / "1/red/Jones.png", farm.patchwork("red", 78))
    survey(north, settings, None, checking=True)
    (north / "1/red/Jones.png").unlink()
    assert holders(b"Jones")
    launch.run(Job(values={}, out=tmp_path / "run", resume=True))
    assert not holders(b"Jones")
