"""The compose federation on a real Docker engine: `pytest -m compose`.

BASE_IMAGE, WHEEL_SOURCE and FEDRNC_TORCH_INDEX in the environment reach the build.
"""

import os
import secrets
import subprocess

import docker
import pytest

from fedrnc.base.processes import free_port, is_listening, running
from tests.programs import ROOT, result_in, rounds_done, wait_for

pytestmark = pytest.mark.compose


@pytest.fixture
def engine():
    try:
        client = docker.from_env()
        client.ping()
    except (docker.errors.DockerException, OSError):
        pytest.skip("no Docker engine is running")
    return client


@pytest.fixture
def environment(engine, tmp_path):
    project = f"fedrnc-test-{secrets.token_hex(4)}"
    environment = os.environ | {
        "COMPOSE_PROJECT_NAME": project,
        "FEDRNC_IMAGE": "fedrnc-test",
        "FEDRNC_TORCH_INDEX": os.environ.get("FEDRNC_TORCH_INDEX", ""),
        "FEDRNC_DIR": str(tmp_path / "federation"),
        "FEDRNC_PORT": f"127.0.0.1:{free_port()}",
    }
    yield environment
    subprocess.run(
        ["docker", "compose", "down", "--volumes"], cwd=ROOT, env=environment
    )


def can_connect(container, host, port):
    code = f"import socket; socket.create_connection(({host!r}, {port}), timeout=3)"
    return container.exec_run(["python", "-c", code]).exit_code == 0


def test_the_federation_is_closed_and_outlives_a_killed_site(
    engine, environment, tmp_path
):
    def container(service):
        return engine.containers.get(
            f"{environment['COMPOSE_PROJECT_NAME']}-{service}-1"
        )

    def folders():
        return [out for out in tmp_path.glob("federation/runs/*") if rounds_done(out)]

    short = ["--set=tasks=2", "--set=train.rounds=2", "--set=federation.quorum=1"]
    log = tmp_path / "demo.log"
    with (
        log.open("w") as output,
        running([ROOT / "scripts/compose-demo", *short], environment, output) as demo,
    ):
        wait_for(lambda: folders() or demo.poll() is not None, seconds=3600)
        assert demo.poll() is None, log.read_text()
        [out] = folders()

        server, site = container("superlink"), container("site-2")
        published = [port for port, hosts in server.ports.items() if hosts]
        assert published == ["9092/tcp"]
        assert is_listening(int(environment["FEDRNC_PORT"].partition(":")[2]))
        assert can_connect(server, "127.0.0.1", 8000)
        assert can_connect(site, "superlink", 9092)
        assert not can_connect(site, "superlink", 8000)
        # What the network sees: the control port at each of the container's addresses.
        for network in server.attrs["NetworkSettings"]["Networks"].values():
            assert can_connect(server, network["IPAddress"], 9092)
            assert not can_connect(server, network["IPAddress"], 8000)

        assert site.exec_run("id -u").output.strip() != b"0"
        mounts = {
            m["Destination"]: (m["Source"], m["RW"]) for m in site.attrs["Mounts"]
        }
        assert {*mounts} == {"/data", "/keys", "/state"}
        assert mounts["/data"] == (str(tmp_path / "federation/data/site-2"), False)
        assert mounts["/keys"] == (
            str(tmp_path / "federation/keys/sites/site-2"),
            False,
        )

        site.kill()
        site.wait()
        assert not (out / "result.json").exists()
        site.start()
        assert demo.wait(timeout=1800) == 0, log.read_text()

    simulated = tmp_path / "federation/runs/simulated"
    command = [
        "fedrnc",
        "run",
        "demo",
        "--out=/runs/simulated",
        "--set=clients=3",
        "--set=privacy.secure-sum=true",
        "--set=federation.max-share=0.4",
        *short,
    ]
    status, text = server.exec_run(command)
    assert status == 0, text
    assert result_in(out)["weights_sha256"] == result_in(simulated)["weights_sha256"]
    assert result_in(out)["left_out"] == {}
