import stat

import pytest
from cryptography import x509
from flwr.common.config import parse_config_args

from fedrnc.base.errors import UserError
from fedrnc.deploy import supernode
from fedrnc.deploy.certificates import hosts_of
from fedrnc.deploy.provision import provision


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
    assert [name for name in before if before[name] != after[name]] == [
        "server/server.crt"
    ]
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


def test_any_path_reaches_the_node_config_whole(tmp_path, monkeypatch):
    provision(tmp_path, ["Zoë s"], [])
    data = tmp_path / 'it\'s "a=b" \\ c'
    data.mkdir()
    started = []
    monkeypatch.setattr(
        supernode.os, "execvpe", lambda _, command, __: started.extend(command)
    )
    supernode.join(
        tmp_path / "sites" / "Zoë s",
        "one.example",
        data,
        tmp_path / "state",
        None,
        9094,
    )
    options = dict(word.split("=", 1) for word in started[1:])
    config = parse_config_args([options["--node-config"]])
    assert (config["site"], config["data"]) == ("Zoë s", str(data.resolve()))
    assert options["--superlink"] == "one.example:9092"
