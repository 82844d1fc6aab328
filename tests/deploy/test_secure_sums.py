"""Secure sums and a budget on real processes, with all that the server received."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from fedrnc.privacy.noise import cost_of
from fedrnc.protocol import wire
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.secure_sum.fixed_point import MASKED
from fedrnc.site.control import audit
from fedrnc.site.control.budget import Account
from fedrnc.site.control.policy import POLICY
from fedrnc.strategies.interface.records import final_weights
from tests.deploy.federation import Federation
from tests.grid import DirectGrid, request_in, run
from tests.programs import printed_by, result_in, sets, wait_for

pytestmark = pytest.mark.flower

PLAIN = {"privacy.secure-sum": False}
NAMES = ["site-1", "site-2", "site-3"]
THREE = {"clients": 3, "tasks": 1, "method": "fedavg", "train.rounds": 1}
# Every part of every message passes through the SuperLink's object store.
RECORDER = """
import pathlib, sys

if any(word.endswith("guarded_link") for word in sys.orig_argv):
    from flwr.supercore.object_store.sql_object_store import SqlObjectStore as Store

    def put(self, name, content, put=Store.put):
        (pathlib.Path(__file__).with_name("received") / name).write_bytes(content)
        put(self, name, content)

    Store.put = put
"""
POST = """
import encodings.idna, http.client, os, ssl, sys

authority, port, path, user = sys.argv[1:]
trust = ssl.create_default_context(cafile=authority)
os.setuid(int(user))
link = http.client.HTTPSConnection("127.0.0.1", int(port), context=trust)
link.request("POST", f"/v1/{path}", b"not a request")
print(link.getresponse().status)
"""


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    with Federation(folder, NAMES, THREE) as federation:
        (folder / "recorder/received").mkdir(parents=True)
        (folder / "recorder/sitecustomize.py").write_text(RECORDER)
        federation.start_server({"PYTHONPATH": str(folder / "recorder")})
        federation.sites = {name: federation.start_site(name) for name in NAMES}
        yield federation


def recorded(federation, out, values, policy=""):
    """Run under this policy, and return the exit status, the output and the parts."""
    folder = federation.folder
    for name in NAMES:
        (folder / "keys/sites" / name / POLICY).write_text(policy)
    for path in (folder / "recorder/received").iterdir():
        path.unlink()
    process = federation.start_run(*sets(THREE | values), out=out)
    said = process.stdout.read()
    parts = [path.read_bytes() for path in (folder / "recorder/received").iterdir()]
    return process.wait(), said, parts


def arrays_in(parts, key):
    """The arrays under this key, in all packed records."""
    bodies = (part.partition(b"\0")[2] for part in parts)
    records = (safetensors.numpy.load(b) for b in bodies if b[8:10] == b'{"')
    return [record[key] for record in records if key in record]


def test_the_server_receives_no_sites_weights(federation, tmp_path):
    run(tmp_path, THREE, grid := DirectGrid.simulating())
    heads = [
        wire.read_records(reply.content)["weights"]["head.weight"].tobytes()
        for message, reply in zip(grid.sent, grid.received, strict=True)
        if (order := request_in(message)) and order.phase == "train"
    ]

    def found(parts):
        return [any(head[:16] in part for part in parts) for head in heads]

    status, said, parts = recorded(federation, "plain", PLAIN, "secure-sum = false")
    assert status == 0 and found(parts) == [True] * 3, said
    assert any(b'"loss"' in part for part in parts)
    files = [*(federation.folder / "server").glob("superlink.db*")]
    assert [file.stat().st_mode & 0o077 for file in files] == [0] * 3
    wait_for(lambda: not any(found([file.read_bytes() for file in files])), 20)

    status, said, parts = recorded(federation, "refused", PLAIN)
    assert status == 1 and "requires privacy.secure-sum=true" in said
    assert found(parts) == [False] * 3

    status, said, parts = recorded(federation, "secure", {})
    assert status == 0 and found(parts) == [False] * 3, said
    assert not any(b'"loss"' in part for part in parts)
    words = [a for a in arrays_in(parts, "words") if a.size > 1000]
    assert len(words) == 3
    for total in (*words, words[0] + words[1], words[0] - words[1], sum(words)):
        bits = np.unpackbits(total.view(np.uint8)).reshape(-1, 64)
        assert np.abs(bits.mean(axis=0) - 0.5).max() < 3 / len(bits) ** 0.5
    plain, secure = (
        final_weights(Checkpoint.load(out).records)
        for out in (tmp_path, federation.folder / "secure")
    )
    for key, value in plain.items():
        np.testing.assert_allclose(secure[key], value, atol=1e-6, rtol=1e-6)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
@pytest.mark.parametrize("path", ["control/start-run", "runtime/acquire-task"])
def test_the_control_port_answers_no_other_user(federation, path):
    def status_for(user):
        authority = federation.folder / "keys/server/ca.crt"
        arguments = [authority, federation.control_port, path, user]
        command = [sys.executable, "-c", POST, *map(str, arguments)]
        return int(subprocess.check_output(command))

    assert status_for(65534) == 403
    assert status_for(0) not in (403, 404)


def test_a_budget_is_spent_once(federation, vit):
    policy = f"epsilon = 4\nbackbones = ['{vit}']"
    values = {
        "method": "fedrnc-sums",
        "model.name": vit,
        "fedrnc-sums.exchanges": 3,
        "privacy.epsilon": 4,
    }
    status, said, _ = recorded(federation, "first", values, policy)
    assert status == 0, said
    site = json.loads(printed_by("status", federation.folder / "site-1", "--json"))
    assert site["budget"]["epsilon"] is None  # the first test's run had no budget
    account = Account.load(federation.folder / "site-1")
    assert account.cost() == pytest.approx(cost_of(4, 1e-5))
    status, said, parts = recorded(federation, "second", values, policy)
    assert status == 1 and "budget is spent" in said
    assert not arrays_in(parts, "words")


def test_a_secure_sum_outlives_a_site_that_dies(federation):
    """The last test, since the site stays away."""
    folder = federation.folder
    for name in NAMES:
        (folder / "keys/sites" / name / POLICY).write_text("min-peers = 1")
    (folder / "site-3" / audit.LOG).unlink(missing_ok=True)
    (folder / "site-3" / audit.LOG).touch()

    def has_replied():
        return any(e and MASKED in e.records for e in audit.entries(folder / "site-3"))

    values = THREE | {"train.rounds": 3, "federation.deadline": 30}
    process = federation.start_run(*sets(values), out="death")
    wait_for(lambda: has_replied() or process.poll() is not None)
    federation.sites["site-3"].kill()
    assert process.wait(timeout=400) == 0, process.stdout.read()
    assert [*result_in(folder / "death")["left_out"]] == ["site-3"]
