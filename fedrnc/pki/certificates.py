"""A private certificate authority, and the certificates of the server and the sites."""

import ipaddress
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedrnc.base.errors import UserError

Key = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey
AUTHORITY = "FedRNC federation CA"
AUTHORITY_DAYS, ISSUED_DAYS = 3650, 825


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP384R1())


def authority_certificate(key: Key) -> x509.Certificate:
    """Make a self-signed root, valid for AUTHORITY_DAYS, that signs no other CA."""
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        _draft(_named(AUTHORITY), key.public_key(), key, AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA384())
    )


def server_certificate(key: Key, authority: Key, hosts: list[str]) -> x509.Certificate:
    """Certify `key` for these host names or IP addresses, for ISSUED_DAYS."""
    names = x509.SubjectAlternativeName([_host_name(host) for host in hosts])
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return (
        _draft(_named("FedRNC server"), key.public_key(), authority, ISSUED_DAYS)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(names, critical=False)
        .add_extension(usage, critical=False)
        .sign(authority, hashes.SHA384())
    )


def site_certificate(key: PublicKey, authority: Key, name: str) -> x509.Certificate:
    """Bind a site's name to its key, for ISSUED_DAYS. `identity.verify` checks it."""
    # A common name holds only 64 bytes, and a site's name may have 64 letters.
    site = x509.NameAttribute(NameOID.USER_ID, name)
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    return (
        _draft(x509.Name([*_named("FedRNC site"), site]), key, authority, ISSUED_DAYS)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(usage, critical=False)
        .sign(authority, hashes.SHA384())
    )


def read(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise UserError(
            f"{path} is not a certificate; restore it from a copy"
        ) from None


def time_left(certificate: x509.Certificate) -> timedelta:
    return certificate.not_valid_after_utc - datetime.now(UTC)


def hosts_of(certificate: x509.Certificate) -> list[str]:
    """List the host names and IP addresses that a certificate is valid for."""
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    return [str(name.value) for name in names.value]


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(
    subject: x509.Name, public: PublicKey, issuer: Key, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_named(AUTHORITY))
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # clocks differ
        .not_valid_after(now + timedelta(days=days))
        .add_extension(
            x509.SubjectKeyIdentifier.from_public_key(public), critical=False
        )
        .add_extension(signer, critical=False)
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", host, re.ASCII):
            raise UserError(
                f"--host: {host!r} is not a host name or an IP address; give one "
                "without a scheme or a port"
            ) from None
        return x509.DNSName(host)
