"""Read a folder to test a model on: its part for testing if it has one, or else all."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.data_prep.own import words
from fedrnc.data_prep.own.description import Description, Keys
from fedrnc.data_prep.own.listing import Listing
from fedrnc.data_prep.own.patterns import only
from fedrnc.data_prep.own.proposer import Proposal
from fedrnc.data_prep.own.reader import FOR_TESTING, check_columns, read, tables_of
from fedrnc.data_prep.readers.label_table import SUFFIXES


def with_lone_table(listing: Listing, given: Description) -> Description:
    """Take a folder's only table for its labels, even if it is named `test.csv`."""
    tables = [file for file in listing.files if words.suffix(file) in SUFFIXES]
    with suppress(UserError):
        if len(tables) == 1 and not given.test and listing.table(tables[0]).columns[1:]:
            named = words.TEST.fullmatch(words.stem(tables[0]))
            return given.with_keys({"keep": [only(tables[0])] if named else []})
    return given


def part_for_testing(listing: Listing, proposal: Proposal) -> Proposal:
    """Label the images that a site would set aside for testing, as it does the rest."""
    aside = proposal.reading.aside
    tested = {file for file in listing.images if aside.get(file) == FOR_TESTING}
    if not tested:
        return proposal
    reading = read(listing, _without_split(listing, proposal.description))
    reading.tasks = {
        task: part
        for task, labels in reading.tasks.items()
        if (part := {file: labels[file] for file in labels if file in tested})
    }
    reading.unlabelled = [file for file in reading.unlabelled if file in tested]
    skipped, places = reading.findings.skipped, sorted({*map(words.folder, tested)})
    if not reading.tasks:
        raise UserError(
            f"the {len(tested):,} images for testing in {listing.root} have no labels, "
            f"such as {min(tested)}; give a folder with only those and their labels"
        )
    reading.findings.skipped = {
        what: why
        for what, why in skipped.items()
        if what in tested or what in reading.lost_lines
    }
    reading.findings.notices.append(
        f"only the folder's part for testing is used: {len(tested):,} of its "
        f"{len(listing.images):,} images, in {abridged((p or '.' for p in places), 3)}"
    )
    return replace(proposal, reading=reading)


def _without_split(listing: Listing, description: Description) -> Description:
    keys: Keys = description.keys | {"test": [], "split": []}
    keys["images"] = [*description.images, *map(_any_part, description.images)]
    own = {name: one | {"split": []} for name, one in keys.get("columns", {}).items()}
    tables = dict(_test_tables(listing, description))
    keys["table"] = [*description.table, *map(only, tables)]
    return Description.model_validate(keys | {"columns": own | tables})


def _any_part(layout: str) -> str:
    return "/".join("*" if words.TRAIN.fullmatch(p) else p for p in layout.split("/"))


def _test_tables(
    listing: Listing, description: Description
) -> Iterator[tuple[str, Keys]]:
    """Find the test part's own tables, which have the columns of one for training."""
    used = tables_of(listing, description)
    ways = [c for c in map(description.columns_of, used) if c.gives_labels]
    for name in listing.files:
        parts = [*name.split("/")[:-1], words.stem(name)]
        if name in used or words.suffix(name) not in SUFFIXES:
            continue
        if words.SUBMISSION.fullmatch(parts[-1]) or words.GUESSES.search(parts[-1]):
            continue
        for columns in ways if any(map(words.TEST.fullmatch, parts)) else ():
            with suppress(UserError):
                columns = columns.model_copy(update={"split": []})
                check_columns(name, listing.table(name), columns.named)
                yield name, columns.keys
                break
