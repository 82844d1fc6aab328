"""The served review's address, which outlasts the server so that open pages go on."""

import logging
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import APIRouter
from pydantic import BaseModel, Field, ValidationError

from fedrnc.base import loopback
from fedrnc.base.errors import UserError, describe
from fedrnc.storage import write_atomically

log = logging.getLogger(__name__)

ADDRESS = "review-address.json"


class Address(BaseModel):
    """Where a site's review was served last."""

    port: int = Field(gt=0, lt=2**16)
    token: str = Field(pattern=r"^[A-Za-z0-9_-]{32,}$")


def listening_as_before(
    routes: APIRouter, file: Path, port: int, host: str
) -> loopback.Listening:
    """Listen with the token in this file, and on its port unless `port` names one."""
    last = None
    with suppress(OSError, ValidationError):
        last = Address.model_validate_json(file.read_bytes())
    if last and port in (0, last.port):
        try:
            return loopback.listening(routes, last.port, host, last.token)
        except UserError:
            if port:
                raise
        log.warning("Warning: port %d is in use, so the address is new", last.port)
        last = None  # open pages have sent the token to whatever listens there
    found = loopback.listening(routes, port, host, last.token if last else None)
    parts = urlsplit(found[0])
    address = Address(port=parts.port or 0, token=parts.path.strip("/"))
    try:
        write_atomically(file, address.model_dump_json().encode(), private=True)
    except OSError as error:
        log.warning("Warning: a restart will change the address: %s", describe(error))
    return found
