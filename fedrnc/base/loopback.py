"""Serve a page on loopback, to whoever has its secret address and to no other page."""

import hmac
import re
import secrets
import socket
from collections.abc import Awaitable, Callable

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse

from fedrnc.base.errors import UserError, describe

# At any port, since a tunnel may change it.
LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
MAX_BODY = 64 * 2**20
HEADERS = {
    "Referrer-Policy": "no-referrer",  # the token is in the address
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}

Listening = tuple[str, uvicorn.Server, socket.socket]  # the first is the address


def listening(
    routes: APIRouter, port: int, host: str = "127.0.0.1", token: str | None = None
) -> Listening:
    """Bind a port, or any for 0, and put the routes behind this token or a new one.

    Another `host` is for a container, whose port is published on its host's loopback.
    """
    try:
        connection = socket.create_server((host, port))
    except OSError as error:
        raise UserError(
            f"--port: {port} cannot be used on {host}; choose another"
        ) from error
    token = token or secrets.token_urlsafe(24)
    config = uvicorn.Config(_guarded(routes, token), log_level="warning", ws="none")
    address = f"http://127.0.0.1:{connection.getsockname()[1]}/{token}/"
    return address, uvicorn.Server(config), connection


def _guarded(routes: APIRouter, token: str) -> FastAPI:
    """Build a web app, all of which lies below `/TOKEN/`."""
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(
        request: Request, handle: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if refusal := _refusal(request, token):
            return JSONResponse({"detail": refusal[1]}, refusal[0], HEADERS)
        try:
            response = await handle(request)
        except UserError as error:
            response = JSONResponse({"detail": describe(error)}, 400)
        except OSError as error:
            response = JSONResponse({"detail": describe(error)}, 503)
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    app.include_router(routes, prefix=f"/{token}")
    return app


def _refusal(request: Request, token: str) -> tuple[int, str] | None:
    headers = request.headers
    first = request.scope["path"].lstrip("/").partition("/")[0]
    if not LOOPBACK.fullmatch(host := headers.get("host", "")):
        return 403, "open this page as 127.0.0.1 or localhost"
    reads = request.method in ("GET", "HEAD")
    if headers.get("origin", f"http://{host}" if reads else "") != f"http://{host}":
        return 403, "another page may not use this one"
    if not hmac.compare_digest(first.encode(errors="replace"), token.encode()):
        return 403, "open the whole address that `--serve` printed"
    if not reads and int(headers.get("content-length", MAX_BODY + 1)) > MAX_BODY:
        return 413, f"a request may have {MAX_BODY >> 20} MB"
    return None
