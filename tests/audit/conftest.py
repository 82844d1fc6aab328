import pytest

from tests.grid import DirectGrid
from tests.provisioned import Provisioned


@pytest.fixture(autouse=True)
def logging_sites(monkeypatch):
    monkeypatch.setattr(DirectGrid, "logging", True)


@pytest.fixture
def federation(tmp_path, monkeypatch):
    return Provisioned(tmp_path, monkeypatch)


@pytest.fixture
def account(command, capsys):
    """The printed account of a state, with its lines joined."""

    def printed(line):
        capsys.readouterr()
        assert command(f"audit {line}") == 0
        return " ".join(capsys.readouterr().out.split())

    return printed
