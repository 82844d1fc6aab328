"""A site's signature, and the server's register of sites."""

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from fedrnc.base.errors import UserError
from fedrnc.deploy.provision import provision
from fedrnc.pki import certificates, identity, keys
from fedrnc.pki.members import Members
from tests.clocks import issued_days_ago

LONG = "ë" * 64


def der(path):
    return certificates.read(path).public_bytes(Encoding.DER)


def signed(folder, name):
    signature = identity.sign(folder / "sites" / name, b"data")
    return der(folder / f"server/sites/{name}.crt"), signature


@pytest.fixture
def ours(tmp_path):
    provision(tmp_path / "ours", ["a", "b", LONG], [])
    return tmp_path / "ours"


def verify(ours, *claim):
    identity.verify(ours / "sites/b", Members.load(ours / "sites/b"), *claim)


def refusal(ours, name, certificate, signature, data=b"data"):
    with pytest.raises(UserError) as error:
        verify(ours, name, certificate, signature, data)
    return str(error.value)


@pytest.mark.parametrize("name", ["a", LONG])
def test_a_site_knows_another_by_its_signature(ours, name):
    verify(ours, name, *signed(ours, name), b"data")


def test_a_signature_holds_for_one_name_one_key_and_one_message(ours):
    certificate, signature = signed(ours, "a")
    assert "names another site" in refusal(ours, "A", certificate, signature)
    assert "not valid" in refusal(ours, "a", certificate, signature, b"other")
    assert "not valid" in refusal(ours, "a", certificate, signed(ours, "b")[1])
    assert "not valid" in refusal(ours, "a", certificate, b"")


def test_the_old_key_of_a_site_that_was_provisioned_anew_is_refused(ours):
    old = signed(ours, "a")
    provision(ours, ["a"], [], removed=["a"])
    assert "was removed" in refusal(ours, "a", *old)
    verify(ours, "a", *signed(ours, "a"), b"data")


def test_only_our_authority_certifies(ours, tmp_path):
    provision(tmp_path / "other", ["a"], [])
    assert "authority" in refusal(ours, "a", *signed(tmp_path / "other", "a"))
    certificate, signature = signed(ours, LONG)
    renamed = "é" * 64
    forged = certificate.replace(LONG.encode(), renamed.encode())
    assert "authority" in refusal(ours, renamed, forged, signature)
    assert "authority" in refusal(ours, "a", b"", signature)
    key = identity.site_key(ours / "sites/b")
    by_a_site = certificates.site_certificate(key.public_key(), key, "a")
    certificate, signature = by_a_site.public_bytes(Encoding.DER), signed(ours, "b")[1]
    assert "authority" in refusal(ours, "a", certificate, signature)


@pytest.mark.parametrize(
    ("file", "name"),
    [("server/server", "FedRNC server"), ("ca/ca", certificates.AUTHORITY)],
)
def test_the_server_cannot_pass_as_a_site(ours, file, name):
    key = keys.load_or_make_key(ours / f"{file}.key")
    signature = key.sign(b"data", ec.ECDSA(hashes.SHA384()))
    assert "not a site's" in refusal(ours, name, der(ours / f"{file}.crt"), signature)


@pytest.mark.parametrize("days", [826, -2])
def test_a_certificate_counts_only_between_its_dates(ours, days):
    with issued_days_ago(days):
        provision(ours, [], [])
    assert "out of date" in refusal(ours, "a", *signed(ours, "a"))


def test_the_register_is_read_from_the_file_that_the_environment_names(
    tmp_path, monkeypatch
):
    monkeypatch.delenv(identity.SITES, raising=False)
    assert identity.registered() is None
    nodes = {
        2**64 - 1: identity.Registered(name="a", certificate=bytes(range(256))),
        2: identity.Registered(name="b", certificate=b"b"),
    }
    (tmp_path / "s").write_text(identity.Register(nodes=nodes).model_dump_json())
    monkeypatch.setenv(identity.SITES, str(tmp_path / "s"))
    assert identity.registered().nodes == nodes
