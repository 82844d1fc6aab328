"""`fedrnc provision` and `fedrnc keygen`."""

import shutil
import stat
import unicodedata

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from flwr.common.config import parse_config_args

from fedrnc.base.errors import UserError
from fedrnc.deploy.provision import provision
from fedrnc.deploy.site import as_option, node_config
from fedrnc.pki import certificates, identity
from fedrnc.pki.certificates import hosts_of
from fedrnc.pki.keys import keygen
from fedrnc.pki.members import MEMBERS, Members
from fedrnc.site.control.policy import POLICY, TEMPLATE


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def test_each_private_key_is_in_one_folder_and_only_its_owner_can_read_it(tmp_path):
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
        *(f"{folder}/{MEMBERS}" for folder in ("ca", "server", "sites/a")),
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
        (["../up"], [], "it has a slash"),
        (["a "], [], "ends with a space"),
        (["a", "A"], [], "too like"),
        (["a"], ["https://one.example:9092"], "without a scheme or a port"),
    ],
)
def test_bad_names_are_refused(tmp_path, sites, hosts, message):
    with pytest.raises(UserError, match=message):
        provision(tmp_path, sites, hosts)
    assert not (tmp_path / "sites").exists()


@pytest.mark.parametrize("name", ["St. Anne's", "Charité (Mitte)", 'a="b" & c.toml'])
def test_a_name_reaches_the_certificate_and_the_node_config_whole(tmp_path, name):
    apart = unicodedata.normalize("NFD", name)  # as macOS may spell it
    provision(tmp_path / "given", [apart], [])
    public = keygen(tmp_path / "own", apart).rename(tmp_path / f"{apart}.pub")
    provision(tmp_path / "brought", [], [], [public])
    shutil.copy(tmp_path / "own/node.key", tmp_path / "brought/sites" / name)
    for folder in (tmp_path / "given", tmp_path / "brought"):
        keys = folder / "sites" / name
        config = node_config(keys, tmp_path / "own", tmp_path / "state", None, None)
        assert parse_config_args([as_option(config)])["site"] == name
        issued = certificates.read(folder / "server/sites" / f"{name}.crt")
        signature = identity.sign(keys, b"card")
        identity.verify(
            keys,
            Members.load(keys),
            name,
            issued.public_bytes(Encoding.DER),
            signature,
            b"card",
        )


def test_a_lost_authority_is_not_replaced_silently(tmp_path):
    provision(tmp_path, ["a"], [])
    (tmp_path / "ca" / "ca.key").unlink()
    with pytest.raises(UserError, match="put it back"):
        provision(tmp_path, ["b"], [])


def test_missing_certificates_are_issued_and_no_sites_key_changes(tmp_path, command):
    keys = tmp_path / "keys"
    provision(keys, ["a", "gone"], [])
    assert (keys / "sites/a" / POLICY).read_text() == TEMPLATE
    for file in (f"sites/a/{POLICY}", "server/sites/a.crt", "server/sites/gone.pub"):
        (keys / file).unlink()
    key = (keys / "sites/a/node.key").read_bytes()
    assert command("provision keys") == 0
    before = files(keys / "sites")
    assert before["a/node.key"] == key and f"a/{POLICY}" not in before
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
    folder = tmp_path / "keys/sites/a.b"
    assert {*files(folder)} == {"name", "ca.crt", POLICY, MEMBERS}
    assert "lacks node.key" in command(f"site {folder} --server x --data . --state ..")

    issued = certificates.read(tmp_path / "keys/server/sites/a.b.crt")
    signature = identity.sign(tmp_path / "here", b"x")
    identity.verify(
        folder,
        Members.load(folder),
        "a.b",
        issued.public_bytes(Encoding.DER),
        signature,
        b"x",
    )

    assert "not a site's public key" in command("provision keys --key here/node.key")
    command("keygen here --site d")
    assert "is the key of a.b" in command("provision keys --key here/d.pub")
    command("keygen there --site c")
    assert "has another key" in command("provision keys --key there/c.pub")
