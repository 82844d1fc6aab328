"""`fedrnc review --serve`: the page on loopback, which saves each decision."""

import hmac
import re
import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from threading import Lock
from typing import Annotated, Any

import uvicorn
from fastapi import APIRouter, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from fedrnc.base.errors import UserError, describe
from fedrnc.review.new_decisions import NewDecision, store_decisions, user_name
from fedrnc.review.pictures import jpeg
from fedrnc.review.session import ReviewSession
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.store.state import STATE

# At any port, since a tunnel may change it.
LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
MAX_BODY = 64 * 2**20
EXAMPLES = 2000  # of each class
HEADERS = {
    "Referrer-Policy": "no-referrer",  # the token is in the address
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Review:
    """The served review of a site, as its latest step left it.

    It is read anew when a page is loaded.
    """

    def __init__(self, folder: Path, root: Path | None) -> None:
        self.folder, self.root, self.lock = folder, root, Lock()
        self.session = ReviewSession(StoredSite(folder, root), EXAMPLES)
        self._stamp = self._now()

    def refresh(self) -> ReviewSession:
        with self.lock:
            if (now := self._now()) != self._stamp:
                self.session = ReviewSession(
                    StoredSite(self.folder, self.root), EXAMPLES
                )
                self._stamp = now
        return self.session

    def known(self, file: str) -> ReviewSession:
        if file not in (session := self.session).cards:
            raise HTTPException(404, "the site has no such file")
        return session

    def _now(self) -> set[tuple[Path, int]]:
        folders = self.session.site.folders.shared
        states = [*folders.glob(STATE), *folders.glob(f"*/{STATE}")]
        return {(state, state.stat().st_mtime_ns) for state in states}


def build_app(review: Review, token: str) -> FastAPI:
    """Build the review's web app, all of which lies below `/TOKEN/`."""
    app, routes = FastAPI(openapi_url=None), APIRouter()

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

    @routes.get("/")
    def page() -> HTMLResponse:
        session = review.refresh()
        return HTMLResponse(session.page(session.cards, served=True, user=user_name()))

    @routes.get("/picture")
    def picture(file: str, side: Annotated[int, Query(ge=16, le=8192)]) -> Response:
        session = review.known(file)
        if (content := jpeg(session.site, session.cards[file].row, side)) is None:
            raise HTTPException(404, "nothing is left of this image")
        return Response(content, media_type="image/jpeg")

    @routes.get("/near")
    def near(file: str) -> list[list[str]]:
        return review.known(file).near(file)

    @routes.get("/decisions")
    def decisions(since: int) -> Response:
        with review.lock:
            return JSONResponse(review.session.decisions(since))

    @routes.post("/decisions")
    def decide(decisions: list[NewDecision], since: int) -> Response:
        with review.lock:
            outcome = store_decisions(review.session.site, decisions)
            answer: dict[str, Any] = {
                "stale": [decision.file for decision, _ in outcome.stale],
                "missing": [decision.file for decision in outcome.missing],
                "decisions": review.session.decisions(since),
            }
        return JSONResponse(answer)

    app.include_router(routes, prefix=f"/{token}")
    return app


def _refusal(request: Request, token: str) -> tuple[int, str] | None:
    headers, first = (
        request.headers,
        request.scope["path"].lstrip("/").partition("/")[0],
    )
    if not LOOPBACK.fullmatch(host := headers.get("host", "")):
        return 403, "open this page as 127.0.0.1 or localhost"
    reads = request.method in ("GET", "HEAD")
    if headers.get("origin", f"http://{host}" if reads else "") != f"http://{host}":
        return 403, "another page may not use the review"
    if not hmac.compare_digest(first.encode(errors="replace"), token.encode()):
        return 403, "open the whole address that `fedrnc review --serve` printed"
    if not reads and int(headers.get("content-length", MAX_BODY + 1)) > MAX_BODY:
        return 413, f"a request may have {MAX_BODY >> 20} MB"
    return None


def listening(review: Review, port: int) -> tuple[str, uvicorn.Server, socket.socket]:
    """Bind a port, or any for 0, and return the address, the server and its socket."""
    try:
        connection = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UserError(f"--port: {port} cannot be used; choose another") from error
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(build_app(review, token), log_level="warning", ws="none")
    address = f"http://127.0.0.1:{connection.getsockname()[1]}/{token}/"
    return address, uvicorn.Server(config), connection
