import stat
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from flwr.common.config import parse_config_args

from fedrnc.base.errors import UserError
from fedrnc.base.processes import free_port
from fedrnc.deploy import supernode, watch
from fedrnc.deploy.provision import provision
from fedrnc.pki import certificates, expiry, identity
from fedrnc.pki.certificates import hosts_of
from fedrnc.site.control.policy import POLICY, TEMPLATE
from tests.deploy.clocks import issued_days_ago


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def test_each_private_key_is_in_one_bundle_and_only_its_owner_can_read_it(tmp_path):
    provision(tmp_path, ["a", "b"], [])
    secrets = {name: key for name, key in files(tmp_path).items() if b"PRIVATE" in key}
    assert {*secrets} == {
        "ca/ca.key",
        "server/server.key",
        "sites/a/node.key",
        "sites/b/node.key",
    }
    assert len({*secrets.values()}) == 4
    assert {stat.S_IMODE((tmp_path / name).stat().st_mode) for name in secrets} == {
        0o600
    }


def test_adding_a_site_or_a_host_changes_no_key(tmp_path):
    provision(tmp_path, ["a"], ["one.example"])
    before = files(tmp_path)
    provision(tmp_path, ["a", "b"], ["192.0.2.1"])
    after = files(tmp_path)
    assert {name for name in before if before[name] != after[name]} == {
        "server/server.crt",
        "server/sites/a.crt",
    }
    server, root = (
        x509.load_pem_x509_certificate(after[f"server/{n}.crt"])
        for n in ("server", "ca")
    )
    server.verify_directly_issued_by(root)
    assert {"127.0.0.1", "one.example", "192.0.2.1"} <= {*hosts_of(server)}


@pytest.mark.parametrize(
    ("sites", "hosts", "message"),
    [
        (["../up"], [], "not a plain name"),
        (["a", "A"], [], "too like"),
        (["a"], ["https://one.example:9092"], "without a scheme or a port"),
    ],
)
def test_bad_names_are_refused(tmp_path, sites, hosts, message):
    with pytest.raises(UserError, match=message):
        provision(tmp_path, sites, hosts)
    assert not (tmp_path / "sites").exists()


def test_a_lost_authority_is_not_replaced_silently(tmp_path):
    provision(tmp_path, ["a"], [])
    (tmp_path / "ca" / "ca.key").unlink()
    with pytest.raises(UserError, match="put it back"):
        provision(tmp_path, ["b"], [])


def test_an_old_deployment_gains_certificates_but_no_policy(tmp_path, command):
    keys = tmp_path / "keys"
    provision(keys, ["a", "gone"], [])
    assert (keys / "sites/a" / POLICY).read_text() == TEMPLATE
    for file in (f"sites/a/{POLICY}", "server/sites/a.crt", "server/sites/gone.pub"):
        (keys / file).unlink()
    before = files(keys / "sites")
    assert command("provision keys") == 0
    assert {*files(keys / "server/sites")} == {"a.pub", "a.crt"}
    assert command("provision keys --site a") == 0
    assert files(keys / "sites") == before
    assert "nothing to renew" in command("provision kyes")


def test_a_site_can_keep_its_private_key_to_itself(tmp_path, command, capsys):
    assert command("keygen here --site a.b") == 0
    secret = (tmp_path / "here/node.key").read_bytes()
    assert stat.S_IMODE((tmp_path / "here/node.key").stat().st_mode) == 0o600
    assert command("keygen here --site a.b") == 0
    assert (tmp_path / "here/node.key").read_bytes() == secret
    mark = capsys.readouterr().out.split()[-1]
    for _ in range(2):
        assert command("provision keys --key here/a.b.pub --site c") == 0
        assert mark in capsys.readouterr().out
    bundle = tmp_path / "keys/sites/a.b"
    assert {*files(bundle)} == {"name", "ca.crt", POLICY}
    assert "lacks node.key" in command(f"site {bundle} --server x --data . --state ..")

    issued = certificates.read(tmp_path / "keys/server/sites/a.b.crt")
    signature = identity.sign(tmp_path / "here", b"x")
    identity.verify(bundle, "a.b", issued.public_bytes(Encoding.DER), signature, b"x")

    assert "not a site's public key" in command("provision keys --key here/node.key")
    command("keygen here --site d")
    assert "is the key of a.b" in command("provision keys --key here/d.pub")
    command("keygen there --site c")
    assert "has another key" in command("provision keys --key there/c.pub")


def test_the_authority_is_renewed_with_its_key_before_it_runs_out(
    tmp_path, command, capsys
):
    keys = tmp_path / "keys"
    with issued_days_ago(3640):
        provision(keys, ["a"], [])
    old = certificates.read(keys / "sites/a/ca.crt")
    [notice] = expiry.at_site(keys / "sites/a", f"127.0.0.1:{free_port()}")
    assert "authority's certificate expires on" in notice.text and not notice.fatal
    assert command("provision keys") == 0
    assert "For every site" in capsys.readouterr().out
    certificates.read(keys / "server/server.crt").verify_directly_issued_by(old)
    assert (
        certificates.time_left(certificates.read(keys / "sites/a/ca.crt")).days > 3600
    )
    assert expiry.at_server(keys / "server") == []


@pytest.mark.parametrize(
    ("days", "words"),
    [
        (794, []),
        (796, ["the server's certificate expires on", "a certificate for a,"]),
        (826, ["the server's certificate expired on", "a certificate for a,"]),
        (-3, ["set the clock", "set the clock"]),
    ],
)
def test_the_server_hears_of_its_certificates_30_days_ahead(tmp_path, days, words):
    with issued_days_ago(days):
        provision(tmp_path, ["a"], [])
    notices = expiry.at_server(tmp_path / "server")
    assert all(word in n.text for word, n in zip(words, notices, strict=True))
    assert any(notice.fatal for notice in notices) == (days in (826, -3))


def test_an_expired_server_does_not_start(tmp_path, command):
    with issued_days_ago(826):
        provision(tmp_path / "keys", ["a"], [])
    error = command("server keys/server --state state")
    assert "certificate expired" in error and "`fedrnc provision DIR`" in error


def test_a_long_run_is_warned_every_day_and_told_of_its_pauses(monkeypatch, caplog):
    now, gaps, asked = [10.0**9], [1, 1, 70, 1, watch.DAY, 1], []

    def sleep(_):
        now[0] += gaps.pop(0)

    def notices():
        asked.append(len(gaps))
        return [expiry.Notice("it expires", fatal=False)]

    monkeypatch.setattr(
        watch, "time", SimpleNamespace(time=lambda: now[0], sleep=sleep)
    )
    with pytest.raises(IndexError):
        watch._watch(notices)
    assert asked == [6, 1] and caplog.text.count("it expires") == 2
    assert caplog.text.count("was paused") == 2 and "paused for 70 s" in caplog.text


def test_any_path_reaches_the_node_config_whole(tmp_path):
    provision(tmp_path, ["Zoë s"], [])
    bundle, data = tmp_path / "sites/Zoë s", tmp_path / 'it\'s "a=b" \\ c'
    data.mkdir()
    config = supernode.node_config(bundle, data, tmp_path / "state", None, None)
    assert parse_config_args([supernode.as_option(config)]) == config
    assert (config["site"], config["data"]) == ("Zoë s", str(data.resolve()))
    assert (config["keys"], config["policy"]) == (str(bundle), str(bundle / POLICY))


def test_a_policy_that_cannot_be_read_stops_the_site(tmp_path, command, capsys):
    provision(tmp_path / "keys", ["a"], [])
    (tmp_path / "data").mkdir()
    line = "site keys/sites/a --server 127.0.0.1:1 --data data --state state"
    assert "missing.toml" in command(f"{line} --policy missing.toml")
    (policy := tmp_path / "keys/sites/a" / POLICY).write_text("min-pears = 3")
    assert "min-pears" in command(line)
    policy.unlink()
    policy.symlink_to(tmp_path / "gone")
    assert POLICY in command(line)
    assert command("policy") == 0 and capsys.readouterr().out == TEMPLATE
