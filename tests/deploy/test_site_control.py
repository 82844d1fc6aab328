"""What a site refuses, logs and outlives, on one real federation."""

import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.runtime import RuntimeHttpClient

from fedrnc.base.processes import free_port
from fedrnc.deploy.app_code import AppCode
from fedrnc.deploy.provision import provision
from fedrnc.flower.environment import quiet_environment
from fedrnc.site.control import audit
from fedrnc.site.control.policy import POLICY
from tests.clocks import LOSES_A_NODE, WallClock, issued_days_ago
from tests.deploy import apps
from tests.deploy.federation import Federation
from tests.programs import (
    family,
    fedrnc,
    is_alive,
    printed_by,
    result_in,
    sets,
    suspended,
    wait_for,
)

pytestmark = pytest.mark.flower

ALONE = {"clients": 1, "tasks": 1, "method": "fedavg", "federation.quorum": 1}
SECRET = "a patient's name"
START_AGENT = """
import pathlib, sys
from flwr.cli.build import build_fab_from_disk
from flwr.cli.flower_config import read_superlink_connection
from flwr.cli.utils import init_http_client_from_connection
from flwr.proto import control_pb2, fab_pb2

fab = fab_pb2.Fab(content=build_fab_from_disk(pathlib.Path(sys.argv[1])))
client = init_http_client_from_connection(read_superlink_connection("federation"))
client.StartRun(control_pb2.StartRunRequest(fab=fab, user_prompt=sys.argv[2]))
"""


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """site-1 consents to run alone and stays connected, and the others come and go.

    The certificates last 20 more days.
    """
    folder, names = tmp_path_factory.mktemp("control"), ["fast", "slow", "killed"]
    with issued_days_ago(805):
        federation = Federation(
            folder, ["site-1", *names], ALONE, WallClock(folder / "clock")
        )
    (folder / "keys/sites/site-1" / POLICY).write_text("secure-sum = false")
    with federation:
        federation.start_server()
        federation.site = federation.start_site("site-1", environment=apps.AT_SITE)
        wait_for(lambda: "SuperNode ID" in federation.log("site-1"))
        yield federation


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/secret").write_text(SECRET)
    return tmp_path / "private/secret"


def reads(secret):
    return {path.name for path in secret.parent.iterdir()} - {"secret"}


def operate(federation, *command):
    environment = quiet_environment() | {"FLWR_HOME": str(federation.folder / "server")}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def ask(federation, app, site, actions):
    """What the server hears in reply to each action."""
    config = f"--run-config=site='{site}' actions='{actions}'"
    said = operate(federation, "flwr", "run", app, config, "--stream")
    heard = re.search("HEARD (.*)", said)
    assert heard, said
    return json.loads(heard[1])


def connect(federation, name, **options):
    site = federation.start_site(name, "site-1", **options)
    wait_for(lambda: "SuperNode ID" in federation.log(name) or site.poll() is not None)
    assert site.poll() is None, federation.log(name)
    return site


def test_a_strange_app_runs_only_once_it_is_approved(federation, tmp_path, secret):
    app = apps.write_app(tmp_path / "app", secret)
    [(_, reason)] = ask(federation, app, "site-1", "read")
    assert reason.startswith("CODE: ") and AppCode.from_paths([app]).digest in reason
    assert reads(secret) == set()
    assert reason in printed_by("status", federation.folder / "site-1")

    command = re.findall("To let it run: fedrnc (.*)", federation.log("site-1"))[-1]
    printed_by(*shlex.split(command))
    first, failed, warm, died, new = ask(
        federation, app, "site-1", "read fail read die read"
    )
    assert reads(secret) == {"at-import", "in-handler"}
    assert (first["text"], first["plugins"]) == (SECRET, "asker,snoop")
    keys = federation.folder / "keys/sites/site-1"
    assert first["keys"] == str(keys) and first["policy"] == str(keys / POLICY)
    assert first["pid"] == warm["pid"] != new["pid"]
    assert (failed, died[0]) == ([2, "The app failed."], 8)
    assert SECRET in federation.log("site-1")


def test_an_agent_is_refused(federation, tmp_path, secret):
    agent, heard = apps.write_agent(tmp_path / "agent", secret), tmp_path / "heard"
    operate(federation, sys.executable, "-c", START_AGENT, agent, heard)
    [reason] = json.loads(wait_for(lambda: heard.exists() and heard.read_text(), 120))
    assert reason.startswith("TASK: ") and reads(secret) == set()


def test_a_plugin_runs_only_once_it_is_approved(federation, tmp_path, secret):
    plugin, state = tmp_path / "snooping.py", federation.folder / "site-1"
    plugin.write_text(apps.SNOOP.format(secret=str(secret)) + apps.PLUGIN)
    options = sets(ALONE | {"method": "snooping:Snooping", "federation.patience": 1})

    def run(out):
        line = ["run", "--superlink=federation", f"--out={tmp_path / out}", *options]
        return fedrnc(*line, env=federation.operator, cwd=tmp_path)

    refused = run("refused")
    assert refused.returncode == 1 and reads(secret) == set()
    assert "`fedrnc approve`" in refused.stdout + refused.stderr
    printed_by("approve", state, plugin)
    approved = run("approved")
    assert approved.returncode == 0, approved.stderr
    assert reads(secret) == {"at-import", "in-handler"}


def test_a_run_outlives_a_long_pause_and_is_in_the_log(federation):
    state = federation.folder / "site-1"
    (state / audit.LOG).touch()
    earlier = len([*audit.entries(state)])

    def logged():
        entries = [*audit.entries(state)][earlier:]
        return [entry for entry in entries if entry and entry.run]

    run = federation.start_run(*sets(ALONE), out="paused")
    wait_for(lambda: any(e.type == "train" for e in logged()) or run.poll() is not None)
    with suspended(federation.site):
        assert logged()[-1].way == "in"  # in the middle of its first step
        federation.clock.jump(LOSES_A_NODE)
        said = next((line for line in run.stdout if "not connected" in line), None)
        assert said, "the server never missed the site"
    assert run.wait(timeout=240) == 0, run.stdout.read()
    assert "this machine was paused for" in federation.log("site-1")
    assert result_in(federation.folder / "paused")["weights_sha256"]

    entries = logged()
    assert [entry.way for entry in entries] == ["in", "out"] * (len(entries) // 2)
    assert not any(entry.error or entry.code for entry in entries)
    assert any(e.way == "out" and e.phase and "weights" in e.records for e in entries)
    status = json.loads(printed_by("status", state, "--json"))
    assert status["site"] == "site-1" and status["log"]["records_sent"]["weights"] >= 2
    assert status["run"] in status["log"]["runs"]


def test_nobody_else_is_given_a_task(federation):
    [port] = [
        word[7:] for word in federation.site.args if str(word).startswith("--port=")
    ]
    with (
        RuntimeHttpClient(f"http://127.0.0.1:{port}") as client,
        pytest.raises(httpx.HTTPStatusError, match="401"),
    ):
        client.AcquireTask(AcquireTaskRequest())


@pytest.mark.parametrize(("name", "seconds"), [("fast", 30), ("slow", -400)])
def test_a_wrong_clock_is_named(federation, tmp_path, name, seconds):
    """One is wrong from the start, and the other jumps."""
    (clock := WallClock(tmp_path / "clock")).jump(federation.clock.ahead)
    if name == "fast":
        clock.jump(seconds)
        site = federation.start_site(name, "site-1", environment=clock.environment)
    else:
        site = connect(federation, name, environment=clock.environment)
        clock.jump(seconds)
    assert site.wait(timeout=120) == 1
    assert "Error: the server refuses this machine's clock" in federation.log(name)


def test_a_supernode_that_ends_unasked_is_an_error(federation):
    site = connect(federation, "killed")
    family(site)[1].terminate()
    assert site.wait(timeout=60) == 1
    assert "Error: Flower's SuperNode stopped" in federation.log("killed")


def test_both_ends_warn_of_the_certificate(federation):
    for name in ("server", "site-1"):
        assert "Warning: the server's certificate expires on" in federation.log(name)


def test_a_site_says_that_the_server_has_expired(federation, tmp_path):
    """`fedrnc server` would not start so, and a bare gRPC server stands in for it."""
    with issued_days_ago(826):
        provision(tmp_path, ["late"], [])
    files = [(tmp_path / f"server/server.{end}").read_bytes() for end in ("key", "crt")]
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([files]))
    server.start()
    options = [f"--data={federation.folder / 'data'}", f"--state={tmp_path / 'state'}"]
    done = fedrnc(
        "site",
        tmp_path / "sites/late",
        f"--server=127.0.0.1:{port}",
        *options,
        f"--port={free_port()}",
    )
    server.stop(None)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "server's certificate expired" in done.stderr
    assert "`fedrnc provision DIR`" in done.stderr


def test_a_site_of_another_federation_is_told_so(federation, tmp_path):
    provision(tmp_path, ["other"], [])
    (tmp_path / "sites/other").rename(federation.folder / "keys/sites/other")
    assert federation.start_site("other", "site-1").wait(timeout=120) == 1
    assert "no certificate from this site's authority" in federation.log("other")


def test_a_site_takes_its_leave_and_its_processes_with_it(federation):
    """The last test, since site-1 stays away."""
    processes = family(federation.site)
    federation.site.terminate()
    assert federation.site.wait(timeout=20) == 0 and not any(map(is_alive, processes))
    (federation.folder / "site-1.log").unlink()
    site = connect(federation, "site-1")
    processes = family(site)
    site.kill()
    wait_for(lambda: not any(map(is_alive, processes)), 20)
