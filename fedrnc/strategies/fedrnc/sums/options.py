"""The method's settings, and how they share out its exchanges."""

from collections import Counter

from pydantic import Field

from fedrnc.settings.sections import Settings
from fedrnc.strategies.fedrnc.sums.discovery.phases import EXCHANGES as SEARCH
from fedrnc.strategies.interface.spec import Options

# The rounds of a fit, those first that it can least do without.
WISHES = [
    *(
        "moments",
        "screening",
        "calibration",
        "fold-targets",
        "folds",
        "targets",
        "final",
    ),
    *("reweighing", "reweighing"),
    *("calibration", "folds", "final") * 3,
    *("reweighing", "reweighing"),
    *("folds", "folds", "final") * 9,
]
MOST_EXCHANGES = len(WISHES) + SEARCH + 1


class SumsOptions(Options):
    mend: bool = True
    """`false` takes all labels as given, which is plain logistic regression."""
    proposals: bool = True
    """`false` learns nothing from unlabelled images. They still get proposed labels."""
    confidence: float = Field(default=0.9, gt=0.5, le=1)
    """How sure it must be to call a label wrong. It changes verdicts, not the model."""
    discover: bool = True
    """`false` looks for no unnamed classes, and sends no sums of clusters."""
    exchanges: int = Field(default=MOST_EXCHANGES, ge=2)
    """The most exchanges of a fit, the closing one included. With 2, the head is that
    of ridge regression, and no label is mended."""

    @property
    def searches(self) -> bool:
        """Whether a fit begins with a search for unnamed classes, its last wish."""
        return self.mend and self.discover and self.exchanges >= MOST_EXCHANGES

    @property
    def rounds(self) -> Counter[str]:
        """The most rounds of each kind."""
        return Counter(WISHES[: self.exchanges - 1])


def mark_of(settings: Settings) -> str:
    """Name the options that change a fit's sums, for the key of their blur.

    A limit that changes no round must give no new noise, which could be averaged away.
    """
    own = settings.section("fedrnc-sums")
    return f"{own['mend']} {min(own['exchanges'], len(WISHES) + 1)}"
