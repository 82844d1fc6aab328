"""The exchanges of the search, and what each sends and receives."""

from dataclasses import replace

from fedrnc.maths import Records
from fedrnc.protocol.messages import Reply
from fedrnc.settings.architecture import FEATURE_LENGTH
from fedrnc.strategies.fedrnc.sums.discovery import at_server, at_site
from fedrnc.strategies.fedrnc.sums.sums import INPUT, bounded, shaped, small
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import Sum, Totals

CENTRED = 4 * FEATURE_LENGTH  # the most that a feature less a site's centre can be
SHAPES = {
    "known": shaped(sums="all width", chance="all", sizes="all"),
    "usual": shaped(
        **dict.fromkeys(("sites", "size", "labelled", "right"), ""),
        centre="width",
        moves="moves",
    ),
    "centres": shaped(
        **dict.fromkeys(("chance", "sizes", "names"), "clusters"),
        sums="clusters width",
        labels="clusters all",
    ),
    "found": shaped(
        **dict.fromkeys(("ranks", "scattered", "sites", "names"), "clusters")
    ),
}


def _sums(rows: str, **more: str) -> dict[str, Sum]:
    counts = dict.fromkeys(("chance", "sizes", "sites"), rows)
    return {
        "clusters": bounded(CENTRED, sums=f"{rows} width"),
        "members": small(labels=f"{rows} all", **counts, **more),
    }


def _is_over(records: Records) -> bool:
    return not records["centres"]


CLASSES = Phase(
    "classes",
    1,
    at_site.send_classes,
    {
        "labelled": bounded(INPUT, sums="1 all inputs"),
        "naming": small(named="all", noise="all", squares="", images="", sites=""),
    },
    update=at_server.begin,
)
SEEDS = Phase(
    "seeds",
    1,
    at_site.send_seeds,
    _sums(str(at_site.SLOTS), right=""),
    receives=("known", "usual"),
    expects=SHAPES,
    update=at_server.plant,
    until=lambda records: not records["known"],
)
CLUSTERS = Phase(
    "clusters",
    2,
    at_site.send_clusters,
    _sums("clusters", gains="clusters", leads="clusters", named="clusters"),
    receives=("known", "usual", "centres"),
    expects=SHAPES,
    update=at_server.refine,
    until=_is_over,
)
CANDIDATES = replace(CLUSTERS, name="candidates", rounds=1, update=at_server.conclude)
PHASES = [CLASSES, SEEDS, CLUSTERS, CANDIDATES]
EXCHANGES = sum(phase.rounds for phase in PHASES)


def before(first: Phase) -> list[Phase]:
    """Put the search before a fit's `first` phase, which then takes up its outcome."""

    def step(site: Site) -> Reply:
        at_site.adopt(site)
        return first.step(site)

    def update(records: Records, totals: Totals) -> Records:
        return first.update(records, totals) | at_server.cleared()

    then = replace(first, step=step, update=update, receives=(*SHAPES,), expects=SHAPES)
    return [*PHASES, then]
