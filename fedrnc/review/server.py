"""`fedrnc review --serve`: the page on loopback, which saves each decision."""

import hashlib
import os
import time
from pathlib import Path
from threading import Lock
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic_core import to_json

from fedrnc.base import loopback
from fedrnc.review.address import ADDRESS, listening_as_before
from fedrnc.review.new_decisions import NewDecision, store_decisions, user_name
from fedrnc.review.pictures import MAX_SIDE, jpeg
from fedrnc.review.session import ReviewSession, id_of
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.store.state import STATE

EXAMPLES, NEAREST = 2000, 8  # of each class; of those, for one card
ALIKE = 240
REST = 4  # a fit saves at every step, so rest this many times as long as a reading took


def states_in(folder: Path) -> set[tuple[Path, int]]:
    """Find the state of each run in a site's folder, with the time of its last save."""
    states = [*folder.glob(STATE), *folder.glob(f"*/{STATE}")]
    return {(state, state.stat().st_mtime_ns) for state in states}


class ServedSession(ReviewSession):
    """A session with all of a site's cards, and a fingerprint of what they say."""

    def __init__(self, folder: Path, root: Path | None) -> None:
        super().__init__(StoredSite(folder, root), EXAMPLES)
        self.whole = self.content(self.cards)
        self.fingerprint = hashlib.sha256(to_json(self.whole)).hexdigest()[:16]

    def news(self, since: int) -> dict[str, Any]:
        """The decisions after `since`, and the fingerprint of the files they name."""
        return {"fingerprint": self.fingerprint, "decisions": self.decisions(since)}


class Review:
    """The served review of a site, as its latest step left it."""

    def __init__(self, folder: Path, root: Path | None) -> None:
        self.folder, self.root = folder, root
        self.deciding, self._reading = Lock(), Lock()
        self._states, self._rested = states_in(folder), 0.0
        self.session = ServedSession(folder, root)

    def refresh(self, *, at_once: bool = False) -> ServedSession:
        """Read the site anew if it has changed. Decisions go on meanwhile."""
        with self._reading:
            now, start = states_in(self.folder), time.monotonic()
            if now != self._states and (at_once or start >= self._rested):
                self.session, self._states = ServedSession(self.folder, self.root), now
                self._rested = start + (1 + REST) * (time.monotonic() - start)
        return self.session

    def known(self, *files: str) -> ServedSession:
        session = self.session
        if any(file not in session.cards for file in files):
            raise HTTPException(404, "the site has no such file")
        return session


def routes_of(review: Review) -> APIRouter:
    """Make the review's page, and what that page asks for."""
    routes = APIRouter()

    @routes.get("/")
    def page() -> HTMLResponse:
        session = review.refresh(at_once=True)
        place = hashlib.sha256(os.fsencode(session.site.folders.shared)).hexdigest()
        text = session.page(
            session.whole,
            served=True,
            key=f"fedrnc unsaved {place[:16]}",
            fingerprint=session.fingerprint,
            user=user_name(),
        )
        return HTMLResponse(text)

    @routes.get("/fingerprint")
    def fingerprint() -> str:
        return review.refresh().fingerprint

    @routes.get("/content")
    def content() -> Response:
        session = review.session
        return JSONResponse({"content": session.whole} | session.news(-1))

    @routes.get("/picture")
    def picture(file: str, side: Annotated[int, Query(ge=16)] = MAX_SIDE) -> Response:
        session = review.known(file)
        found = jpeg(session.site, session.cards[file].row, min(side, MAX_SIDE))
        if found is None:
            raise HTTPException(404, "nothing is left of this image")
        return Response(found, media_type="image/jpeg")

    @routes.get("/near")
    def near(file: str) -> list[tuple[str, list[str]]]:
        return review.known(file).near(file, NEAREST)

    @routes.get("/alike")
    def alike(file: Annotated[list[str], Query()]) -> list[str]:
        session = review.known(*file)
        return session.files(session.likeness.alike(session.rows(file), ALIKE))

    @routes.get("/decisions")
    def decisions(since: int) -> Response:
        with review.deciding:
            return JSONResponse(review.session.news(since))

    @routes.post("/decisions")
    def decide(decisions: list[NewDecision], since: int) -> Response:
        with review.deciding:
            session = review.session
            outcome = store_decisions(session.site, decisions)
            refused = {
                "stale": [id_of(one.file, one.topic) for one, _ in outcome.stale],
                "missing": [one.file for one in outcome.missing],
            }
            return JSONResponse(refused | session.news(since))

    return routes


def listening(review: Review, port: int, host: str = "127.0.0.1") -> loopback.Listening:
    """Bind the site's lasting address, and return it with the server and its socket."""
    file = review.session.site.folders.shared / ADDRESS
    return listening_as_before(routes_of(review), file, port, host)
