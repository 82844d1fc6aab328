"""Requests that fail for a while, and a log whose stream breaks."""

import io
import os
import sys
from threading import Timer
from types import SimpleNamespace
from unittest.mock import Mock

import grpc
import httpx
import pytest
from flwr.proto import control_pb2, run_pb2
from flwr.proto.log_pb2 import PushLogsRequest
from flwr.proto.runtime_pb2 import GetNodesResponse
from flwr.supercore.constant import TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run
from flwr.superlink.grid import HttpGrid
from flwr.supernode.nodestate import NodeStateFactory

from fedrnc.base.errors import UserError
from fedrnc.base.processes import free_port
from fedrnc.flower import control, node_patches, patches, retries, steady_grid
from fedrnc.flower.bundles import LAUNCH
from fedrnc.flower.superlink import write_connection

BROKEN = httpx.ReadError("EOF occurred in violation of protocol (_ssl.c:2417)")


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(retries, "SOONEST", 0.001)
    monkeypatch.setattr(retries, "PATIENCE", 0.3)


def grid_that_gets(*answers):
    grid = HttpGrid(insecure=True, token="none")
    served = Mock(side_effect=answers)
    transport = httpx.MockTransport(served)
    grid._runtime_client._client = httpx.Client(transport=transport, trust_env=False)
    return grid, served


@pytest.mark.parametrize("failure", [httpx.Response(500), BROKEN])
def test_a_server_app_outlasts_a_transient_failure(failure, monkeypatch):
    monkeypatch.setattr(steady_grid, "UPLOAD_SECONDS", 0)
    nodes = GetNodesResponse(nodes=[{"node_id": 7}]).SerializeToString()
    grid, _ = grid_that_gets(failure, failure, httpx.Response(200, content=nodes))
    with steady_grid.steady(grid):
        assert grid.get_node_ids() == [7]


@pytest.mark.parametrize(("status", "repeated"), [(500, True), (400, False)])
def test_a_failure_that_lasts_is_raised(status, repeated, monkeypatch):
    monkeypatch.setattr(steady_grid, "UPLOAD_SECONDS", 0)
    grid, served = grid_that_gets(*[httpx.Response(status)] * 999)
    with pytest.raises(httpx.HTTPStatusError), steady_grid.steady(grid):
        grid.get_node_ids()
    assert (served.call_count > 1) == repeated


def test_a_server_app_ends_only_once_its_log_has_arrived(capsys):
    grid, served = grid_that_gets(httpx.Response(200))

    def upload():
        logs = [capsys.readouterr().out]
        grid._runtime_client.PushLogs(PushLogsRequest(logs=logs))

    with steady_grid.steady(grid):
        Timer(0.5, upload).start()
    assert served.called


class Failure(grpc.RpcError):
    def __init__(self, code):
        self.code, self.details = lambda: code, lambda: ""


def test_a_site_outlasts_the_servers_error_but_not_its_refusal(monkeypatch):
    node, connection = patches.SUPERNODE.load(), patches.CONNECTION.load()
    for owner, name in [
        (node, "make_simple_grpc_retry_invoker"),
        (grpc, "secure_channel"),
        (connection, "HEARTBEAT_CALL_TIMEOUT"),
        (patches.HEARTBEAT.load(), "HEARTBEAT_DEFAULT_INTERVAL"),
    ]:
        monkeypatch.setattr(owner, name, getattr(owner, name))  # to be restored
    node_patches.keep_connected()
    invoker, codes = node._make_fleet_connection_retry_invoker(), grpc.StatusCode
    failures = map(Failure, [codes.INTERNAL, codes.CANCELLED, codes.UNAVAILABLE])
    assert invoker.invoke(Mock(side_effect=[*failures, "answer"])) == "answer"
    with pytest.raises(Failure):
        invoker.invoke(Mock(side_effect=[Failure(codes.ALREADY_EXISTS), "answer"]))
    assert connection.HEARTBEAT_DEFAULT_INTERVAL == 30  # what it promises the server


def test_a_supernode_holds_no_more_after_many_runs():
    state = NodeStateFactory(ObjectStoreFactory()).state()
    for number in range(1, 30):
        run = Run.create_empty(number)
        run.series_id, run.fab_hash = (
            number,
            state.store_fab(Fab("", b"%d" % number, {})),
        )
        state.store_run(run)
        state.set_run_series_context(number, Mock())
        state.finish_task(state.create_task(TaskType.CLIENT_APP, number), "failed", "")
        node_patches._tidy_first(Mock(), state=state)
    held = [len(one) for one in vars(state).values() if isinstance(one, dict)]
    assert max(held) == node_patches.KEPT_RUNS and state.get_fab(run.fab_hash)


@pytest.fixture
def connection(tmp_path, monkeypatch):
    """A connection to a port on which nothing listens."""
    monkeypatch.setattr(control, "FIRST_SECONDS", 0.1)
    write_connection(tmp_path, "ours", free_port(), {"insecure": True})
    environment = {"FLWR_HOME": str(tmp_path), "no_proxy": "*"}
    with control.Control("ours", environment, io.StringIO(), 5) as opened:
        assert os.environ.get("FLWR_HOME") != str(tmp_path)
        yield opened


def listed(*statuses, launch=""):
    config = {LAUNCH: {"string": launch}}
    runs = {
        number: run_pb2.Run(run_id=number, status={"status": s}, override_config=config)
        for number, s in enumerate(statuses, 1)
    }
    return control_pb2.ListRunsResponse(run_dict=runs)


def test_a_log_is_read_whole_and_once_however_its_stream_ends(connection):
    parts = ["one\ntw", "o\n", "three\n", "the last\n"]
    # It breaks within a line, is cut within a frame, and ends before the last line.
    streams = iter([(1, BROKEN), (1, BROKEN), (2, ValueError()), (3, None), (4, None)])

    def stream(request):
        written, failure = next(streams)
        for time in range(int(request.after_timestamp), written):
            yield SimpleNamespace(log_output=parts[time], latest_timestamp=time + 1)
        if failure:
            raise failure

    statuses = [listed("running"), BROKEN, BROKEN, *[listed("running")] * 2]
    connection._client = Mock(StreamLogs=stream)
    connection._client.ListRuns.side_effect = [*statuses, listed("finished")]
    assert [*connection.log_of(1)] == ["one\n", "two\n", "three\n", "the last\n", ""]
    assert not connection._client.StopRun.called


@pytest.mark.parametrize(("launch", "stopped"), [("ours", [2]), ("another", [])])
def test_a_start_whose_answer_is_lost_leaves_one_run(connection, launch, stopped):
    connection._client = client = Mock()
    client.ListRuns.side_effect = [
        listed(),
        listed("finished", "pending", launch=launch),
    ]
    client.StartRun.side_effect = [BROKEN, control_pb2.StartRunResponse(run_id=3)]
    assert connection.start(b"", {LAUNCH: "ours"}) == 3
    assert [call.args[0].run_id for call in client.StopRun.mock_calls] == stopped


def test_a_superlink_that_is_not_there_is_named(connection, tmp_path):
    with pytest.raises(UserError, match=r"127\.0\.0\.1:\d+ does not answer"):
        connection.start(b"", {})
    with pytest.raises(UserError, match="connection 'other' not found"):
        control.Control("other", {"FLWR_HOME": str(tmp_path)}, sys.stderr, 0)
