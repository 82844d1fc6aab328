"""Hold a site's labels against the truth of a benchmark. Methods never get here."""

from collections.abc import Sequence
from itertools import chain

from fedrnc.data_prep.readers.dataset import indices
from fedrnc.protocol.messages import LabelCounts
from fedrnc.site.store.ledger import Ledger


def score_labels(
    ledger: Ledger, truth: Sequence[Sequence[str]], classes: list[str]
) -> LabelCounts:
    """Score every label so far. A sample that left the buffers keeps its verdict."""
    true = indices(chain(*truth), classes)[: len(ledger.given)]
    wrong = ledger.given != true
    right = ledger.label == true
    changed = ledger.label != ledger.given
    masks = {
        "wrong": wrong,
        "caught": wrong & (changed | ~ledger.trusted),
        "changed": changed,
        "mended": changed & right,
        "trusted": ledger.trusted,
        "trusted_right": ledger.trusted & right,
    }
    return LabelCounts(seen=len(true), **{k: int(v.sum()) for k, v in masks.items()})
