"""`fedrnc review --serve`: the page on loopback, which saves each decision."""

from pathlib import Path
from threading import Lock
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import HTMLResponse, JSONResponse

from fedrnc.base import loopback
from fedrnc.review.new_decisions import NewDecision, store_decisions, user_name
from fedrnc.review.pictures import jpeg
from fedrnc.review.session import ReviewSession
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.store.state import STATE

EXAMPLES = 2000  # of each class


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


def routes_of(review: Review) -> APIRouter:
    """Make the review's page, and what that page asks for."""
    routes = APIRouter()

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

    return routes


def listening(review: Review, port: int) -> loopback.Listening:
    """Bind a port, or any for 0, and return the address, the server and its socket."""
    return loopback.listening(routes_of(review), port)
