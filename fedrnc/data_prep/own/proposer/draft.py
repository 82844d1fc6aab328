"""A description in the making, and the question that stops it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fedrnc.data_prep.own import words
from fedrnc.data_prep.own.description import Description, Keys
from fedrnc.data_prep.own.listing import Listing
from fedrnc.data_prep.own.patterns import Patterns
from fedrnc.data_prep.own.reader import Labels, set_aside
from fedrnc.data_prep.readers.findings import Findings

FEW = 5  # so many stray images are named, and are not worth a question


class Choice(NamedTuple):
    """One answer. A stored run may not take a `doubtful` one as given."""

    meaning: str
    keys: Keys
    doubtful: bool = False


class Question(Exception):
    """A question for the owner of a folder that can be read in several ways.

    They differ on the files in `about`.
    """

    def __init__(
        self, text: str, choices: Sequence[Choice], about: Collection[str] = ()
    ) -> None:
        super().__init__(text)
        self.choices, self.about = choices, about


@dataclass
class Draft:
    """A description in the making.

    `given` is what the owner has said. `learned` has a stored run's given labels.
    """

    listing: Listing
    given: Description
    begun: Collection[str]
    learned: Labels
    findings: Findings = field(default_factory=Findings)
    unread: dict[str, str] = field(default_factory=dict)  # why each is no label table
    listed: set[str] = field(default_factory=set)  # the files that tables label

    def __post_init__(self) -> None:
        self.description = self.given
        self.aside = set_aside(self.listing, self.given)
        self.kept = Patterns(self.given.keep)
        self.waiting = Patterns(self.given.unlabelled)  # or plainly named so

    def add(self, keys: Keys) -> None:
        """Take up what the folder shows beyond doubt."""
        self.description = self.description.with_keys(keys)
        if any(keys.get(key) for key in ("test", "masks", "ignore")):
            self.aside = set_aside(self.listing, self.description)

    @property
    def images(self) -> list[str]:
        """The images that are not set aside."""
        return [file for file in self.listing.images if file not in self.aside]

    def open(self, files: Iterable[str]) -> list[str]:
        """Select the files of which nothing has been said."""
        files = [file for file in files if file not in self.aside]
        return [f for f in files if f not in self.kept] if self.given.keep else files


def without_labels(files: Iterable[str]) -> Choice:
    """The answer that these files' top folders hold unlabelled images."""
    parts = (file.partition("/") for file in files)
    tops = {f"{top}/**" if rest else f"/*{words.suffix(top)}" for top, _, rest in parts}
    patterns = sorted(tops) if len(tops) <= FEW else ["**"]
    return Choice("they have no label yet", {"unlabelled": patterns}, doubtful=True)


def spread(items: Sequence[str], most: int) -> Sequence[str]:
    """Pick at most so many items, evenly spaced."""
    most = min(most, len(items))
    return [items[i * len(items) // most] for i in range(most)]
