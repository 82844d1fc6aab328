"""Certificates that have run out, or soon will."""

import pytest

from fedrnc.base.processes import free_port
from fedrnc.deploy.provision import provision
from fedrnc.pki import certificates, expiry
from tests.clocks import issued_days_ago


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
