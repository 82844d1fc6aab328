"""A private certificate authority, and the server's TLS certificate."""

import ipaddress
import re
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedrnc.base.errors import UserError

Key = ec.EllipticCurvePrivateKey
AUTHORITY = "FedRNC federation CA"
AUTHORITY_DAYS, SERVER_DAYS = 3650, 825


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
        _draft(AUTHORITY, key, key, AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA384())
    )


def server_certificate(key: Key, authority: Key, hosts: list[str]) -> x509.Certificate:
    """Certify `key` for these host names or IP addresses, for SERVER_DAYS."""
    names = x509.SubjectAlternativeName([_host_name(host) for host in hosts])
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return (
        _draft("FedRNC server", key, authority, SERVER_DAYS)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(names, critical=False)
        .add_extension(usage, critical=False)
        .sign(authority, hashes.SHA384())
    )


def hosts_of(certificate: x509.Certificate) -> list[str]:
    """List the host names and IP addresses that a certificate is valid for."""
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    return [str(name.value) for name in names.value]


def _draft(subject: str, key: Key, issuer: Key, days: int) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, AUTHORITY)]))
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
