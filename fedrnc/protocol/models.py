"""What is known of a numbered model, and the messages that bring it to the sites."""

import hashlib
from typing import Annotated

from pydantic import AwareDatetime, Field

from fedrnc.base.names import MAX_NAME
from fedrnc.protocol.messages import (
    MAX_CLASSES,
    ClassNames,
    Count,
    Request,
    SiteName,
    Strict,
)

KEPT = 10  # models, in a store and in an offer
ANY_SITE = ""
Number = Annotated[int, Field(ge=1, lt=2**31)]
Percent = Annotated[float, Field(ge=0, le=100)]
Name = Annotated[str, Field(max_length=MAX_NAME)]
Sentence = Annotated[str, Field(max_length=1000)]


class Figure(Strict):
    """An accuracy with its 95% interval, and the number of images behind it."""

    accuracy: Percent
    interval: tuple[Percent, Percent] | None = None
    images: Count | None = None


class Basis(Strict):
    """What an estimate that allows for wrong labels rests on."""

    images: Count
    agreement: Percent | None  # the balanced accuracy against the labels as they stand
    checked: Count  # labels of a random sample, by people
    untold: Count  # sites that it leaves out


class Contribution(Strict):
    """What the server was told of a site's data."""

    images: Count
    classes: Count


class Backbone(Strict):
    """The network under a model's head."""

    name: Sentence  # of a local folder, only the last part
    pretrained: bool = False
    frozen: bool | None = None  # if that is known
    revision: Name | None = None  # on the Hub
    licence: Name | None = None


class ModelInfo(Strict):
    """All that a listing and a card say of a model."""

    number: Number
    made: AwareDatetime
    run: Name = ""
    version: Name = ""
    method: Sentence = ""
    weights_sha256: Name = ""
    classes: ClassNames
    backbone: Backbone
    sites: dict[SiteName, Contribution] = Field(default={})  # those that shaped it
    rounded: bool = False  # whether their images are raised to powers of two
    figure: Figure | None = None  # the mean over classes
    class_figures: dict[Name, Figure] = Field(default={}, max_length=MAX_CLASSES)
    tested_on: Sentence = ""
    basis: Basis | None = None  # if the sites estimated the figures
    protection: Sentence = ""
    kept_aside: bool = False  # when it was made
    reason: Sentence = ""  # for that or against it, if a comparison was asked for

    def digest(self) -> str:
        """Hash it, so that a site can tell whether its copy is the same."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:32]


Erased = dict[str, int]
"""For a site, or ANY_SITE, the number up to which the models that it shaped must go."""


class Offer(Strict):
    """The models that a site should have."""

    digests: dict[Number, Name] = Field(max_length=KEPT)
    in_use: Number | None
    erased: Erased


class ModelRequest(Request):
    """The server makes its offer. One model may come along, as the record `model`."""

    offer: Offer
    model: ModelInfo | None = None


class ModelReply(Strict):
    """A site says which of the offered models it lacks."""

    wanted: list[Number] = Field(max_length=KEPT)
