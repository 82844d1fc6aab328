"""What a site's operator lets the server ask. docs/security.md has the keys."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt, field_validator

from fedrnc.base.errors import UserError
from fedrnc.base.names import listed
from fedrnc.settings.sections import BUILT_IN, DELTA, Delta, Epsilon, Section
from fedrnc.settings.values import naming_the_key, no_such_setting, read_toml

POLICY = "policy.toml"
BACKBONES = [*BUILT_IN, "facebook/dinov2-small"]  # all that the presets name
TEMPLATE = """\
# What the server may ask of this site. Changes apply to the next message. With or
# without this file, it runs only its installed FedRNC and what `fedrnc approve` allows.

secure-sum = true                         # false lets the server see single replies
min-samples = 3                           # the fewest images behind a record
blur = true                               # false allows exact sums of features
rebuild-images = false                    # true allows the method glfc
generators = false                        # true allows target, fedcbc and af-fcl
share-model = false                       # true allows fedrn to pass its model on
tell-changes = true                       # false hides when its files or labels change
# min-peers = 4                           # by default 2, or 1 in a federation of two
# methods = ["fedrnc-sums"]               # by default, any that is built in or approved
# backbones = ["facebook/dinov2-small"]   # by default, that one and the built-in ones
# columns = ["species"]                   # of label tables, for the server to choose
# epsilon = 4                             # the privacy budget, over all runs
# delta = 1e-5
"""


class Policy(Section):
    """What a site allows. A key that is left out takes the value here."""

    methods: list[str] | None = None
    backbones: list[str] = BACKBONES
    columns: list[str] = Field(default=[])
    min_samples: PositiveInt = 3
    secure_sum: bool = True
    min_peers: PositiveInt | None = None  # unset, it follows the federation's size
    epsilon: Epsilon | None = None
    delta: Delta = DELTA
    blur: bool = True
    rebuild_images: bool = False
    generators: bool = False
    share_model: bool = False
    tell_changes: bool = True

    @field_validator("methods", "backbones", "columns", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        return listed(value) if isinstance(value, str | list) else value

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a policy's file, and refuse any unknown key.

        A misspelt key would allow what it was meant to forbid.
        """
        values = read_toml(path)
        known = [field.alias or "" for field in cls.model_fields.values()]
        try:
            for key in values:
                if key not in known:
                    raise no_such_setting(key, known)
            with naming_the_key():
                return cls.model_validate(values)
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
