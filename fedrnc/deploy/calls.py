"""What is said to a server outside any run, over its own TLS and on the sites' port."""

import hashlib
import re
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic import BaseModel, Field, ValidationError

from fedrnc import __version__
from fedrnc.base.errors import UserError
from fedrnc.base.names import printable
from fedrnc.base.processes import PACKAGE_ROOT
from fedrnc.pki.certificates import Key, PublicKey
from fedrnc.protocol.changes import Changes

CHECK_IN, ADMIT = "/fedrnc.Server/CheckIn", "/fedrnc.Server/Admit"
SIGNED = b"fedrnc check-in "  # so that the signature holds for nothing else
PORT = 9092
Answer = TypeVar("Answer", bound=BaseModel)


class Release(BaseModel, frozen=True):
    """Which FedRNC a machine has. A site runs only code that equals its own."""

    version: Annotated[str, Field(pattern=r"^[0-9A-Za-z.+!-]{1,32}$")]
    code: Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]  # the start of a digest


class Report(Release, frozen=True):
    """All that a running site tells of itself outside a run."""

    changes: Changes


class CheckIn(BaseModel, frozen=True):
    """A site's signed report. Without one, it only asks where it stands."""

    key: str  # its point, in hexadecimal
    report: str  # as JSON, or empty
    signature: str

    @classmethod
    def signed(cls, key: Key, report: Report | None) -> Self:
        text = report.model_dump_json() if report else ""
        point = key.public_key().public_bytes(
            Encoding.X962, PublicFormat.UncompressedPoint
        )
        signature = key.sign(SIGNED + text.encode(), ec.ECDSA(hashes.SHA384()))
        return cls(key=point.hex(), report=text, signature=signature.hex())

    def signer(self) -> PublicKey | None:
        """Return the key, if the signature is its own."""
        try:
            point, signature = map(bytes.fromhex, (self.key, self.signature))
            key = PublicKey.from_encoded_point(ec.SECP384R1(), point)
            data = SIGNED + self.report.encode()
            key.verify(signature, data, ec.ECDSA(hashes.SHA384()))
        except (InvalidSignature, ValueError):
            return None
        return key


class Standing(BaseModel, frozen=True):
    """The answer to a check-in. Only an admitted site gets more than `status`."""

    status: Literal["admitted", "removed", "unknown"]
    name: str | None = None  # that of its key
    time: datetime | None = None
    release: Release | None = None
    sites: int | None = None  # how many the server admits


class Admission(BaseModel, frozen=True):
    """The answer to a list of sites."""

    status: Literal["taken", "outdated", "foreign"]
    revoked: list[str] = []  # on the list, but with a key that was once removed


class UnreachableError(UserError):
    """A call has got no answer. `code` is gRPC's name for the cause."""

    def __init__(self, server: str, code: str, details: str) -> None:
        super().__init__(f"{server} does not answer ({printable(details)})")
        self.code = code


class Line:
    """A connection to a server, which is made anew after a failure."""

    def __init__(self, server: str, keys: Path) -> None:
        self.server, self._trust = server, (keys / "ca.crt").read_bytes()
        self._open()

    def call(
        self, method: str, request: BaseModel, answer: type[Answer], seconds: float = 10
    ) -> Answer:
        import grpc

        try:
            send = self._channel.unary_unary(method)
            content = send(request.model_dump_json().encode(), timeout=seconds)
            return answer.model_validate_json(content)
        except grpc.RpcError as error:
            self.close()  # gRPC would pause for minutes, or keep a dead socket
            self._open()
            code, details = error.code().name, str(error.details())
            raise UnreachableError(self.server, code, details) from error
        except ValidationError as error:
            details = "it has another version of FedRNC"
            raise UnreachableError(self.server, "UNIMPLEMENTED", details) from error

    def close(self) -> None:
        self._channel.close()

    def _open(self) -> None:
        import grpc

        trust = grpc.ssl_channel_credentials(self._trust)
        self._channel = grpc.secure_channel(self.server, trust)


def with_port(server: str) -> str:
    """Complete `HOST[:PORT]`."""
    found = re.fullmatch(r"(\[[\w:.%]+\]|[^\s:/]+)(?::([0-9]{1,5}))?", server)
    if not found or not 0 < (port := int(found[2] or PORT)) < 2**16:
        raise UserError(
            f"--server: {server!r} is not HOST or HOST:PORT; leave out any scheme, and "
            "put an IPv6 address in brackets"
        )
    return f"{found[1]}:{port}"


@cache
def installed() -> Release:
    """Describe this FedRNC, by the files that a run sends to the sites."""
    package, digest = PACKAGE_ROOT / "fedrnc", hashlib.sha256()
    for file in sorted([*package.rglob("*.py"), *package.glob("presets/*.toml")]):
        digest.update(file.relative_to(package).as_posix().encode())
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return Release(version=__version__, code=digest.hexdigest()[:12])
