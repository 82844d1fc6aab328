"""What a user's machine may have: a proxy, a long TMPDIR, a sleep."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from fedrnc.base.clock import RECOVERY
from fedrnc.base.processes import free_port
from fedrnc.flower.environment import quiet_environment, ray_folder
from fedrnc.launch.stream import CARRYING_ON
from tests.clocks import LOSES_THE_RUN, WallClock
from tests.programs import ROOT, command_at_round, result_in, sets


@pytest.fixture
def proxy(monkeypatch):
    """A listening socket, and its address. No proxy is set so far."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener, f"127.0.0.1:{listener.getsockname()[1]}"


def assert_unused(listener):
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        pytest.fail(f"the proxy was sent {listener.accept()[0].recv(200)}")


@pytest.fixture
def long_tmpdir(tmp_path, monkeypatch):
    (folder := tmp_path / ("long" * 20)).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.delenv("RAY_TMPDIR", raising=False)


@pytest.mark.flower
def test_a_run_on_ray_minds_neither_a_socks_proxy_nor_a_long_tmpdir_nor_a_sleep(
    tmp_path, proxy, long_tmpdir, monkeypatch, unbroken
):
    """Only with Ray has a simulation sockets, and a SuperLink that gives it up."""
    listener, address = proxy
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setenv("ALL_PROXY", f"socks://{address}")
    monkeypatch.setenv("http_proxy", f"socks5h://{address}")
    out, clock = tmp_path / "run", WallClock(tmp_path / "clock", recovery=RECOVERY)
    options = sets({"simulation.workers": 1})
    with command_at_round(out, 1, options, clock.environment) as cli:
        clock.jump(LOSES_THE_RUN)
        output = cli.stdout.read()
        assert cli.wait() == 0, output
    assert_unused(listener)
    assert output.count(CARRYING_ON.text) == 1
    assert result_in(out)["weights_sha256"] == unbroken[1]["weights_sha256"]
    assert result_in(out)["left_out"] == {}


@pytest.mark.parametrize("name", ["all_proxy", "ALL_PROXY", "HTTP_PROXY"])
@pytest.mark.parametrize("scheme", ["socks", "socks4", "socks5", "socks5h", "http"])
def test_loopback_is_reached_directly(proxy, monkeypatch, name, scheme):
    listener, address = proxy
    monkeypatch.setenv(name, f"{scheme}://{address}")
    monkeypatch.setattr(os, "environ", quiet_environment())
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"http://127.0.0.1:{free_port()}")
    assert_unused(listener)


def test_other_hosts_are_reached_through_the_proxy(proxy, monkeypatch):
    listener, address = proxy
    monkeypatch.setenv("ALL_PROXY", f"socks://{address}/")
    monkeypatch.setattr(os, "environ", quiet_environment())
    listener.settimeout(10)
    with suppress(httpx.HTTPError), ThreadPoolExecutor() as pool:
        pool.submit(httpx.get, f"http://127.0.0.2:{listener.getsockname()[1]}")
        with listener.accept()[0] as connection:
            assert connection.recv(1) == b"\x05"  # SOCKS5's greeting


def test_a_short_tmpdir_is_kept(monkeypatch):
    monkeypatch.setenv("TMPDIR", "/scratch/me")
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    assert ray_folder() == {}


def test_plain_flwr_gets_the_same_help(tmp_path, proxy, long_tmpdir):
    (tmp_path / "bin").mkdir()
    for name, line in {
        "python": f'exec "{sys.executable}" "$@"',
        "flwr": 'echo "$1" $all_proxy $no_proxy $RAY_TMPDIR',
    }.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    given = {"VIRTUAL_ENV": str(tmp_path), "ALL_PROXY": f"socks://{proxy[1]}"}
    said = subprocess.check_output(
        [ROOT / "scripts/quiet/flwr", "a b"], env=os.environ | given, text=True
    )
    assert said == f"a b socks5://{proxy[1]} localhost,127.0.0.1 /tmp\n"


def test_an_upload_outlasts_a_link_of_a_tenth_of_a_megabit():
    code = """
from flwr.app import Array
from flwr.supercore import constant
piece = Array("uint8", (6 << 20,), "bytes", bytes(6 << 20)).slice_array()[0][1]
bits = 8 * len(piece.data) * constant.FLWR_PRIVATE_MAX_CONCURRENT_OBJ_PUSHES
print(bits / constant.OBJECT_PUSH_SESSION_TTL_SECONDS)
"""
    needed = subprocess.check_output(
        [sys.executable, "-c", code], env=quiet_environment()
    )
    assert float(needed) < 100_000
