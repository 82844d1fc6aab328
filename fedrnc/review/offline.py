"""The review as one file, which holds its own pictures."""

import base64
import math
import shlex
from collections.abc import Collection, Iterable
from itertools import chain, islice

from fedrnc.review.pictures import data_urls
from fedrnc.review.session import ReviewSession
from fedrnc.review.verdicts import StoredSite, Verdict

MOST_ON_PAGE = 10_000
EXAMPLES, NEAREST = 3000, 4  # over all classes; of a class, for one card
SEARCHED, ALIKE = 250, 12  # the first cards, and how many look-alikes each brings along
WIDTH = 128  # of the vectors by which the page finds look-alikes


class OfflinePage:
    """The images that need a person, with their examples and their look-alikes."""

    def __init__(self, site: StoredSite, verdicts: list[Verdict]) -> None:
        examples = max(EXAMPLES // max(len(site.classes), 1), NEAREST + 1)
        self.session = session = ReviewSession(site, examples)
        self.wanted = dict.fromkeys(
            chain(
                (verdict.file for verdict in verdicts if verdict.asked),
                (verdict.file for verdict in verdicts if verdict.doubted),
                *session.conflicts,
                (site.samples[r].file for one in site.candidates() for r in one.rows),
                (key for key in reversed(session.decisions()) if key in session.cards),
                session.members,
            )
        )
        self.files = files = [*islice(self.wanted, MOST_ON_PAGE)]
        self.near = {file: session.near(file, NEAREST) for file in files}
        shown = (f for near in self.near.values() for _, some in near for f in some)
        alike = session.likeness.alike_each(session.rows(files[:SEARCHED]), ALIKE + 1)
        others = {*session.rows(shown), *chain(*alike)} - {*session.rows(files)}
        self.pictures = data_urls(
            site, _sides(others, 8000, 640) | _sides(session.rows(files), 16_000, 1024)
        )

    def html(self) -> bytes:
        """Render the page. A candidate's members are all on it, to be named as one."""
        session, site = self.session, self.session.site
        held = {*self.files, *self.pictures, *session.members}
        files = [file for file in session.cards if file in held]
        command = ["fedrnc", "decide", str(site.folders.run), "decisions.csv"]
        page = session.page(
            session.content(files),
            key=f"fedrnc {site.state.header.site} {site.state.header.run}",
            near=self.near,
            pictures=self.pictures,
            vectors=self._vectors(files),
            command=shlex.join(command),
            room=MOST_ON_PAGE,
            beyond=len(self.wanted) - len(self.files),
        )
        return page.encode(errors="replace")

    def _vectors(self, files: Iterable[str]) -> str:
        if not (rows := self.session.rows(files)):
            return ""
        vectors = self.session.likeness.compressed(rows, WIDTH)
        return base64.b64encode(vectors.tobytes()).decode()


def _sides(rows: Collection[int], together: int, most: int) -> dict[int, int]:
    """Give pictures a side at which they would fill a square of `together` pixels."""
    return dict.fromkeys(rows, min(most, int(together / math.sqrt(len(rows) or 1))))
