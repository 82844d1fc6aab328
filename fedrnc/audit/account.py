"""Put the facts into plain words, as headings, paragraphs and tables."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rich.filesize import decimal

from fedrnc.audit.facts import Facts
from fedrnc.audit.sent import Ends, Section, Sent, Span
from fedrnc.base.names import abridged

MOST_PERIODS, MOST_ERRORS, MOST_CLASSES = 14, 5, 30
TERMS = {
    "feature": "A feature is a list of numbers that a network computes from an image.",
    "weights": "Weights are the numbers that make up a model.",
    "loss": "A loss says how badly the model fits an image's label.",
    "fold": "A fold is one of a few parts into which a site divides its images.",
}
SECURE_SUMS = (
    "Secure sums: each reply is masked, so that the server can read only a total over "
    "several sites. A total can still show one site's part, as when only that site has "
    "a class, when totals with and without it are compared, or when the other "
    "sites take their own parts out."
)
BLUR = (
    "Blur: a little noise on sums of features, which defeats simple tests for a single "
    "image. Counts get none, and it guarantees nothing."
)
BUDGET = (
    "Privacy budget: noise that limits what anyone can learn of any one image "
    "(differential privacy). A smaller ε is stronger. It is per image and not per "
    "person, and does not cover what is listed without such noise."
)
REPEATED = (
    "The site repeats its version and its word on changes every few seconds; those "
    "count here only when they were new."
)
SERVER = (
    "This site's log cannot show what the server does. An unchanged FedRNC server "
    "keeps the site's name, class names, numbers of images, connection times and "
    "faults; the models, which it also gives to the other sites; and the method's "
    "working values and the test's counts. Those are totals where replies were masked, "
    "and may be this site's own where they were not. It erases the messages themselves "
    "once they are delivered. A changed server could keep all that is listed above."
)


class Heading(NamedTuple):
    text: str
    level: int = 2


class Table(NamedTuple):
    """A table whose first column has the words."""

    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]


Block = Heading | Table | str


def account(facts: Facts) -> list[Block]:
    """Write the whole account."""
    sent, site = facts.sent, facts.stored.site
    blocks: list[Block] = [
        Heading(
            f"What has left the site {site}" if site else "What has left this site", 1
        ),
        *_basis(facts),
        Heading("In short"),
        *_in_short(facts),
    ]
    for section in sent.sections:
        blocks += _section(section, facts)
    blocks += [*_when(sent), *_errors(sent), *_stored(facts)]
    blocks += [Heading("What the server keeps"), SERVER]
    return [*blocks, *_terms(sent, str(blocks))]


def _basis(facts: Facts) -> Iterator[str]:
    asked = f" from {facts.since}" * bool(facts.since)
    asked += f" until {facts.until}" * bool(facts.until)
    yield (
        f"Made on {facts.made:%Y-%m-%d at %H:%M} by FedRNC {facts.version}, from the "
        f"site's own log in {facts.state}"
        + (f", for the days{asked}" if asked else "")
        + f". Times are in UTC. The log's first {facts.log_bytes:,} bytes have the "
        f"SHA-256 digest {facts.log_sha256}."
    )


def _in_short(facts: Facts) -> Iterator[str]:
    sent = facts.sent
    steps = [section for section in sent.sections if section.terms.steps]
    total = sum(section.count for section in steps)
    masked = sum(section.count for section in steps if section.terms.masked)
    private = sum(section.count for section in steps if section.terms.private)
    untold = sum(section.count for section in steps if not section.terms.recorded)
    if not sent.lines.count:
        yield "The log has no entry for these days."
    else:
        size = decimal(sum(section.bytes for section in sent.sections))
        replies = sum(section.count for section in sent.sections)
        yield (
            f"{_days(sent.lines).capitalize()}, the site sent {_n(replies, 'message')} "
            f"({size}) to the federation's server. {_share(total, replies)} held "
            "results of training or testing on its images."
        )
    if total:
        yield " ".join(_protection(total, masked, private, untold))
        yield from _images(sent.sections, protected=private == total)
    if spent := facts.spent:
        epsilon = math.ceil(spent.epsilon * 100 - 1e-4) / 100
        others = spent.unbounded or total > private + untold
        yield (
            f"By the site's account, all its runs under a budget have spent ε = "
            f"{epsilon:g} at δ = {spent.delta:g} together. "
            + (
                "It also replied without a budget, so no ε holds for it as a whole."
                if others
                else "That covers no run without a budget."
            )
        )
    yield (
        "The log shows what was handed over for sending, and not what arrived. It "
        "covers neither other programs, nor lines that were moved out of it, nor the "
        "connection itself, which tells the server the site's address and public key."
    )
    if sent.unreadable:
        yield (
            f"{_n(sent.unreadable, 'line')} could not be read, and may be about "
            "further messages."
        )


def _protection(total: int, masked: int, private: int, untold: int) -> Iterator[str]:
    yield f"{_share(masked, total, 'those')} were masked by secure sums."
    if untold:
        yield (
            f"For {_n(untold, 'message')}, the log does not record any noise or the "
            "number of images."
        )
    if total > untold:
        share = _share(private, total - untold, "the rest" if untold else "them")
        yield f"{share} were under a privacy budget."


def _images(sections: list[Section], protected: bool) -> Iterator[str]:
    cautions = sorted({text for section in sections for text in section.cautions})
    if any(one.terms.approved for one in sections):
        yield (
            "Some messages came from code that the site's operator approved. What they "
            "hold is as that code describes it; FedRNC cannot vouch for it."
        )
    elif not cautions and all(one.terms.recorded for one in sections):
        yield "No message held an image or a file's name."
    yield from cautions
    if not protected:
        yield (
            "Without a privacy budget, sums and models are not anonymous by guarantee: "
            "they can reveal something of the images behind them."
        )


def _section(section: Section, facts: Facts) -> Iterator[Block]:
    terms = section.terms
    title = "Messages for taking part"
    if terms.steps:
        title = f"Training with {terms.method}" if terms.method else "Training"
        title += ", masked" if terms.masked else ", not masked"
        title += ", under a privacy budget" * terms.private
    title += ", by approved code" * terms.approved
    yield Heading(title + " (logged without details)" * (not terms.recorded))
    fits = len(section.fits)
    yield " ".join(
        [
            f"{_days(section).capitalize()}: {_n(section.count, 'message')} "
            f"({decimal(section.bytes)})"
            + f" in {_n(len(section.runs), 'run')}" * terms.steps
            + f", which fitted a model {fits:,} times" * (fits > len(section.runs))
            + ".",
            *(_conditions(section) if terms.steps else ["None was masked."]),
            *_code(section, facts),
            *[REPEATED] * bool(section.unasked),
        ]
    )
    noisy = terms.steps
    yield Table(
        ("What the site sent", "Times", "When", *["Noise"] * noisy),
        [
            (k.words, f"{k.count:,}", _span(k), *[k.noise] * noisy)
            for k in section.kinds
        ],
    )
    if not terms.steps and any("class names" in k.words for k in section.kinds):
        yield (
            "The class names that the operator allows to leave are now: "
            f"{abridged(facts.classes, MOST_CLASSES) or 'none'}."
        )


def _conditions(section: Section) -> Iterator[str]:
    if section.images:
        yield f"The site had {_range(section.images)} images in the run."
    if section.used:
        yield (
            f"By the method's own count, a message used {_range(section.used)} of them."
        )
    if section.images:
        yield "A figure for one class may rest on that class's images alone."
    if section.summands:
        yield (
            "The masks could be taken off only a total over at least "
            f"{section.summands[0]:,} sites."
        )
    elif not section.terms.masked:
        yield "The server could read each message."
    for per_run, what in ((True, "each run"), (False, "all its runs together")):
        if budgets := [one for one in section.budgets if one.per_run == per_run]:
            yield (
                f"The site held {what} to at most ε = "
                f"{max(one.epsilon for one in budgets):g} at δ = "
                f"{max(one.delta for one in budgets):g}."
            )


def _code(section: Section, facts: Facts) -> Iterator[str]:
    known = {
        one.digest: f" ({abridged(one.modules, 3) or one.entry}, approved on "
        f"{one.time:%Y-%m-%d})"
        for one in facts.approved
    }
    if codes := [code[:12] + known.get(code, "") for code in sorted(section.codes)]:
        yield f"The code: {abridged(codes, 3)}."


def _when(sent: Sent) -> Iterator[Block]:
    """Count the steps by day, or by as long a period as keeps the table short."""
    if len(sent.steps_by_day) < 2:
        return
    for unit, letters in (("Day", 10), ("Month", 7), ("Year", 4)):  # noqa: B007
        counts = Counter[str]()
        for day, count in sorted(sent.steps_by_day.items()):
            counts[day.isoformat()[:letters]] += count
        if len(counts) <= MOST_PERIODS:
            break
    yield Heading("When results left")
    yield Table((unit, "Messages"), [(k, f"{n:,}") for k, n in counts.items()])


def _errors(sent: Sent) -> Iterator[Block]:
    if not sent.errors:
        return
    ranked = sorted(sent.errors.items(), key=lambda pair: -pair[1].count)
    rows: list[tuple[str, ...]] = [
        (why, f"{span.count:,}", _span(span)) for why, span in ranked[:MOST_ERRORS]
    ]
    if rest := sum(span.count for _, span in ranked[MOST_ERRORS:]):
        rows.append(("other reasons", f"{rest:,}", ""))
    yield Heading("Refusals and faults")
    yield Table(("What the server was told in place of a reply", "Times", "When"), rows)


def _stored(facts: Facts) -> Iterator[Block]:
    stored, latest = facts.stored, ""
    if stored.images is not None:
        latest = (
            f" It holds {_n(stored.runs, 'run')}. The latest knows of "
            f"{_n(stored.images, 'image')}"
            + f", and keeps the features of {stored.features:,}" * bool(stored.features)
            + "."
        )
    yield Heading("What is stored at the site")
    yield (
        "This is the state folder as it is now, beside the site's own images. FedRNC "
        f"does not encrypt it.{latest}"
    )
    yield Table(
        ("What is stored", "Files", "Size"),
        [(pile.words, f"{pile.files:,}", decimal(pile.bytes)) for pile in stored.piles],
    )


def _terms(sent: Sent, text: str) -> Iterator[Block]:
    noises = {kind.noise for section in sent.sections for kind in section.kinds}
    used = {
        SECURE_SUMS: any(section.terms.steps for section in sent.sections),
        BLUR: "blur" in noises,
        BUDGET: "privacy budget" in text,
    }
    yield Heading("Terms")
    yield " ".join(
        [
            "A run is one training job of the federation.",
            *(meaning for word, meaning in TERMS.items() if word in text),
        ]
    )
    yield from (meaning for meaning, wanted in used.items() if wanted)


def _n(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _share(part: int, whole: int, them: str = "them") -> str:
    return (
        f"{'None' if not part else 'All' if part == whole else f'{part:,}'} of {them}"
    )


def _range(ends: Ends) -> str:
    return " to ".join(f"{end:,}" for end in dict.fromkeys(ends))


def _span(span: Span) -> str:
    days = (f"{time:%Y-%m-%d}" for time in (span.first, span.last))
    return " to ".join(dict.fromkeys(days))


def _days(span: Span) -> str:
    return f"from {span.first:%Y-%m-%d %H:%M} to {span.last:%Y-%m-%d %H:%M}"
