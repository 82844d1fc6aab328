"""The command line, up to the point where Flower would start."""

import pytest

from fedrnc.flower.environment import private_environment
from fedrnc.runs import job


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        (
            "demo --set nosie.rate=0.2",
            "nosie.rate: no such setting; did you mean noise.rate?",
        ),
        ("demo --set noise.rate=1.2", "noise.rate: '1.2' is not valid"),
        ("demo --set split.visible=11", "split.visible: 3 task(s) of 11 visible"),
        ("emnist --set data.path=nowhere", "data.path: "),
        ("demo --set data.test=nowhere", "data.test: "),
        ("demo --set clients=500", "clients: 1438 training images are too few"),
        ("tiny-imagenet", "data.path: Tiny-ImageNet is not downloaded"),
        ("dmeo", "dmeo is neither a preset nor a file"),
        ("--resume", "--resume: name the run's folder"),
    ],
)
def test_bad_input_gets_one_line_before_flower_starts(
    command, tmp_path, arguments, start
):
    message = command(f"run {arguments}")
    assert message.startswith(f"Error: {start}")
    assert "\n" not in message
    assert list(tmp_path.glob("runs/*")) == []


def test_split_writes_a_shard_per_site_and_overwrites_nothing(command, tmp_path):
    assert command("split demo --out shards --set clients=2") == 0
    assert sorted(p.name for p in (tmp_path / "shards").iterdir()) == [
        "site-1",
        "site-2",
        "test",
    ]
    assert "not an empty folder" in command("split demo --out shards")


def test_provision_takes_several_names_after_one_option(command, tmp_path, capsys):
    assert command("provision keys --site a b --host x.example 10.0.0.1 --site c") == 0
    assert sorted(p.name for p in (tmp_path / "keys/sites").iterdir()) == [
        "a",
        "b",
        "c",
    ]
    assert "x.example, 10.0.0.1" in capsys.readouterr().out


@pytest.mark.parametrize(("cores", "batch"), [(2, 20), (64, 128)])
def test_a_simulation_has_messages_out_for_all_cores(monkeypatch, cores, batch):
    monkeypatch.setattr(job, "count_cores", lambda: cores)
    settings = job.Job(values={}, out="run").settings_in_simulation()
    assert settings.federation.batch == batch


def test_our_flower_calls_nobody_and_has_its_own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    environment = private_environment(tmp_path)
    assert (
        environment["FLWR_TELEMETRY_ENABLED"]
        == environment["RAY_USAGE_STATS_ENABLED"]
        == "0"
    )
    assert environment["HOME"] == environment["FLWR_HOME"] == str(tmp_path)
    assert "local" in (tmp_path / "ray_bootstrap_config.yaml").read_text()
