"""What a digest covers, and `fedrnc approve`."""

import sys
import zipfile
from pathlib import Path

import pytest
from flwr.cli.build import build_fab_from_disk

from fedrnc.deploy.app_code import MAX_BYTES, AppCode, BadBundleError
from fedrnc.deploy.approvals import MOST_REFUSED, Approvals
from fedrnc.launch.flower import stage_app
from tests.deploy.apps import fab, write_app
from tests.programs import ROOT

OURS = ("fedrnc/__init__.py", (ROOT / "fedrnc/__init__.py").read_bytes())


def sent(scratch, method, job="{}"):
    """What `fedrnc run` would send."""
    stage_app(scratch, {"job": job}, [method], lambda note: None)
    return AppCode.from_fab(build_fab_from_disk(scratch / "app"))


def test_our_own_app_needs_no_approval_however_it_is_sent(tmp_path):
    assert sent(tmp_path, "fedrnc").is_installed
    assert AppCode.from_paths([ROOT]).is_installed  # as `flwr run .` bundles it


def test_plugins_have_the_digest_that_a_run_sends_whatever_its_settings(
    tmp_path, monkeypatch
):
    files = [
        "one.py",
        "two/__init__.py",
        "two/deep/a.py",
        "two/test_a.py",
        "two/a.json",
    ]
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"# {name}")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.chdir(tmp_path / "two")
    approved = AppCode.from_paths([tmp_path / "one.py", Path()])
    assert [*approved.files] == files[:3] and approved.modules == ["one", "two"]
    for job in "ab":
        assert sent(tmp_path / job, "one:A+two.deep.a:B", job).digest == approved.digest


def test_every_difference_in_code_changes_the_digest():
    bundles = [
        fab([("a.py", "1")]),
        fab([("a.py", "2")]),
        fab([("b.py", "1")]),
        fab([("a.py", "1"), ("a.json", "")]),
        fab([("a.py", "1")], "a:app"),
        fab([OURS], "os:system"),
        fab([OURS], "fedrnc.client_app:train"),
        fab([OURS, ("fedrnc/extra.py", "")]),
        fab([OURS, ("fedrnc.py", "")]),
        fab([OURS, ("FEDRNC/client_app.py", "")]),
        fab([OURS, ("sitecustomize.py", "")]),
        fab([(OURS[0], OURS[1] + b"\n")]),
    ]
    codes = [AppCode.from_fab(bundle) for bundle in bundles]
    assert len({code.digest for code in codes}) == len(codes)
    assert not any(code.is_installed for code in codes)
    assert all(AppCode.from_fab(code.to_fab()).digest == code.digest for code in codes)


def test_only_what_the_digest_covers_is_extracted(tmp_path):
    code = AppCode.from_fab(fab([OURS, ("a.py", ""), (".info/CONTENT", "")]))
    code.extract(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["a.py"]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["../a.py"], "plain path"),
        (["fedrnc/../../a.py"], "plain path"),
        (["/a.py"], "plain path"),
        (["a\\..\\b.py"], "plain path"),
        (["a\x1b[2J.py"], "plain path"),
        (["a.py", "a.py"], "one name"),
        (["a.py", "A.py"], "one name"),
        (["a.py", "a.py/b.py"], "one name"),
        (["pyproject.toml"], "one name"),
        (["__pycache__/a.cpython-311.pyc"], "kind of file"),
        (["a.so"], "kind of file"),
    ],
)
def test_odd_names_are_refused(names, words):
    with pytest.raises(BadBundleError, match=words):
        AppCode.from_fab(fab([(name, "") for name in names]))


def test_bombs_and_rubbish_are_refused():
    honest = fab([("a.py", bytes(MAX_BYTES))])
    lying = honest.replace(MAX_BYTES.to_bytes(4, "little"), (9).to_bytes(4, "little"))
    for bundle, words in [
        (honest, "too large"),
        (lying, "damaged"),
        (fab(compression=zipfile.ZIP_BZIP2), "compressed"),
        (b"PK", "damaged"),
        (fab(entry=3), "damaged"),
        (fab(entry="a:b\n"), "MODULE:NAME"),
    ]:
        with pytest.raises(BadBundleError, match=words):
            AppCode.from_fab(bundle)


def test_an_operator_approves_and_withdraws(tmp_path, command, capsys, monkeypatch):
    monkeypatch.setenv("AT_SITE", "1")
    (secret := tmp_path / "secret").touch()
    app = write_app(tmp_path / "app", secret)
    (tmp_path / "app.fab").write_bytes(build_fab_from_disk(app))
    code, approvals = AppCode.from_paths([app]), Approvals(tmp_path / "new/state")
    for given, taken in [("app", "app.fab"), ("app.fab", code.digest[:8])]:
        assert not approvals.allow(code)
        assert command(f"approve new/state {given}") == 0
        said = capsys.readouterr().out
        assert "snoop.py" in said and code.digest in said and "Warning" not in said
        assert approvals.allow(code)
        assert command("status new/state") == 0
        assert f"{code.digest} (asker, snoop)" in capsys.readouterr().out
        assert command(f"approve new/state {taken} --withdraw") == 0
    assert "0 approved digests" in command("approve new/state app --withdraw")
    assert not (tmp_path / "at-import").exists()

    assert "not a plug-in" in command("approve new/state secret")
    assert "No such file" in command("approve new/state missing.py")
    (tmp_path / "json.py").touch()
    assert command("approve new/state json.py") == 0
    assert "place of the installed module json" in capsys.readouterr().out


def test_only_the_last_few_refused_bundles_are_kept(tmp_path):
    for number in range(MOST_REFUSED + 3):
        code = AppCode.from_fab(fab([("a.py", str(number))]))
        kept = Approvals(tmp_path).keep_refused(code)
        assert AppCode.from_paths([kept]) == code
        assert len([*kept.parent.iterdir()]) == min(number + 1, MOST_REFUSED)
