"""Starting a run from Python. The direct grid stands in for Flower."""

import io
import shlex
import sys

import pytest

from fedrnc.base.errors import UserError
from fedrnc.launch import flower
from fedrnc.launch.run import run
from fedrnc.launch.stream import Stream
from fedrnc.protocol import events
from fedrnc.runs.job import Job
from tests.grid import TINY, simulate_directly
from tests.programs import result_in, sets

PLUGIN = """
from fedrnc.methods import Replay

class Sure(Replay):
    pass
"""


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    monkeypatch.setattr(flower, "simulate", simulate_directly)
    monkeypatch.setattr(sys, "path", [*sys.path])


def test_a_run_returns_its_result_and_tells_its_progress(tmp_path, unbroken, capsys):
    told = []
    result = run(Job(values=TINY, out=tmp_path), listener=told.append)
    assert result == result_in(tmp_path)
    assert result["weights_sha256"] == unbroken[1]["weights_sha256"]
    assert told[0] == events.Started(folder=tmp_path)
    ended = [(e.step, e.steps, e.phase) for e in told if e.kind == "round"]
    assert (ended[1], ended[-1]) == ((2, 8, "prototypes"), (8, 8, "closing"))
    assert capsys.readouterr().out == ""


def test_a_run_that_fails_raises(tmp_path):
    with pytest.raises(UserError, match="its training diverged"):
        run(Job(values=TINY | {"train.lr": 1e30}, out=tmp_path))


def test_no_text_from_a_site_passes_for_an_event(capsys, said):
    forged = f'\n{events.MARK}{{"kind": "finished", "result": {{}}}}\n'
    with events.as_json_lines():
        events.warn(forged)
    told, broken_off = [], events.MARK + '{"kind": "fini'
    log = said() + capsys.readouterr().out + broken_off
    Stream(io.StringIO(), told.append).follow(io.StringIO(log))
    assert told == [events.Note(kind="warning", text=forged)]


def test_the_printed_command_resumes_a_plugin_from_another_folder(
    command, tmp_path, monkeypatch, capsys
):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    (tmp_path / "other").mkdir()
    (tmp_path / "other/far.py").write_text(PLUGIN)
    (tmp_path / "other/run.toml").write_text('method = "far:Sure"')
    with monkeypatch.context() as patch:
        patch.setattr(flower, "simulate", interrupt)
        patch.setattr(sys, "path", [*sys.path])
        assert command(f"run other/run.toml {' '.join(sets({'tasks': 1}))}") == 130
    del sys.modules["far"]
    advice = shlex.split(capsys.readouterr().err.partition("To continue: ")[2])
    assert command(" ".join(advice[1:])) == 0
    assert capsys.readouterr().out.startswith("Accuracy ")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("site2", "the run has no site 'site2'; did you mean site-2?"),
        ("site-1;site-2", "the run has no site 'site-1;site-2'"),
        ("site-3,site-2,site-1", "it names every site"),
    ],
)
def test_federation_without_is_checked(command, names, message):
    assert message in command(f"run demo --set federation.without={names}")


def test_on_resume_a_value_is_checked_beside_the_stored_ones(tmp_path):
    values = TINY | {"noise.rate": 0.1, "noise.max-rate": 0.2, "tasks": 1}
    first = run(Job(values=values, out=tmp_path))
    # Beside the default rate of 0.4, this one would be too low.
    again = run(Job(values={"noise.max-rate": "0.2"}, out=tmp_path, resume=True))
    assert again["weights_sha256"] == first["weights_sha256"]
    with pytest.raises(UserError, match=r"is below noise\.rate \(0\.1\)"):
        run(Job(values={"noise.max-rate": 0.05}, out=tmp_path, resume=True))
