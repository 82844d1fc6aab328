"""The class folders of `data.test` and `data.clean`, less masks and the like."""

from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.data_prep.own import description
from fedrnc.data_prep.own.listing import Listing
from fedrnc.data_prep.own.proposer.aside import by_products
from fedrnc.data_prep.own.proposer.draft import Draft, Question
from fedrnc.data_prep.readers.dataset import LabelledImages, check_room, decode
from fedrnc.data_prep.readers.folders import class_files
from fedrnc.settings.sections import Frame


def read_samples(root: Path, frame: Frame) -> LabelledImages:
    """Read `<class>/<image>`, and name what is left out."""
    files = class_files(root, no_samples(root))
    check_room(len(files), frame.size)
    return decode(files, len(files), frame)


def no_samples(root: Path) -> dict[str, str]:
    """Why some files are no samples, by their looks or by `masks` and `ignore`."""
    given = description.load(root).model_copy(update={"test": []})
    draft = Draft(Listing(root), given, (), {})
    try:
        by_products(draft)
    except Question as question:
        choices = (
            f"`{given.with_keys(choice.keys).lines(given)[0]}` ({choice.meaning})"
            for choice in question.choices
        )
        raise UserError(
            f"{root}: {question} Write into {description.path_of(root)}: "
            + "; or ".join(choices)
        ) from None
    return draft.aside
