"""Settings by dotted key, from presets, TOML files and `KEY=VALUE` pairs."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedrnc.base.errors import UserError
from fedrnc.settings.sections import BUILT_IN, Settings

Values = dict[str, Any]  # by dotted key, such as "noise.rate"

PRESETS = {
    path.stem: path for path in sorted(Path(__file__).parents[1].glob("presets/*"))
}
PATH_KEYS = (
    "data.path",
    "data.sites",
    "data.test",
    "data.clean",
    "data.downloads",
    "noise.table",
)
RENAME = "classes.rename"  # its table holds class names, and not further keys
LISTS = (RENAME, "classes.drop", "federation.without", "federation.forget")
PLUGIN = "plugin."  # starts the keys that are free for a user's own method


def flatten(tables: Mapping[str, Any], prefix: str = "") -> Values:
    """Turn nested tables into dotted keys."""
    values: Values = {}
    for key, value in tables.items():
        if isinstance(value, Mapping) and spelled(prefix + key) != RENAME:
            values |= flatten(value, f"{prefix}{key}.")
        else:
            values[prefix + key] = value
    return values


def values_of(settings: Settings) -> Values:
    """Every setting by its dotted key, as JSON would hold it."""
    return flatten(settings.model_dump(mode="json"))


def read_values(source: str | None, pairs: Iterable[str] = ()) -> Values:
    """The values of a preset or TOML file, overridden by `KEY=VALUE` pairs.

    Pairs for one of the `LISTS` add up, and an empty one starts it anew.
    """
    preset, values = read_source(source)
    if preset:
        path = PRESETS[preset]
        parent, own = split_preset(read_toml(path), path.parent)
        values = read_values(parent) | own | values
    asked: Values = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UserError(
                f"--set {pair}: write KEY=VALUE, as in --set noise.rate=0.2"
            )
        key = spelled(key)
        if key in LISTS and text and asked.get(key):
            text = f"{asked[key]},{text}"
        asked[key] = (
            (_typed(text) if key.startswith(PLUGIN) else text) if text else None
        )
    return values | asked


def read_source(source: str | None) -> tuple[str | None, Values]:
    """The preset that is named, here or in this TOML file, and the file's values."""
    if not source:
        return None, {}
    if source.lower() in PRESETS:
        return source.lower(), {}
    if not (path := Path(source)).is_file():
        raise UserError(
            f"{source} is neither a preset nor a file; the presets are "
            + ", ".join(PRESETS)
        )
    return split_preset(read_toml(path), path.parent)


def _typed(text: str) -> Any:
    """Read a value as TOML spells it, so that a plug-in's setting can be a list."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def read_toml(path: Path) -> Values:
    """A file's values by dotted key, in our spelling."""
    try:
        return spelled_keys(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error


def split_preset(values: Values, base: Path) -> tuple[str | None, Values]:
    """The preset that a file's values name, if any, and the rest of them."""
    preset = values.get("preset")
    if preset is not None and str(preset).lower() not in PRESETS:
        raise UserError(f"preset: {preset!r} is unknown; use {', '.join(PRESETS)}")
    own = {key: value for key, value in values.items() if key != "preset"}
    return preset and preset.lower(), absolute_paths(own, base)


def spelled(key: str) -> str:
    """A key in lower case, with hyphens."""
    return key.strip().lower().replace("_", "-")


def spelled_keys(tables: Mapping[str, Any]) -> Values:
    """Nested tables by dotted key, in our spelling."""
    return {spelled(key): value for key, value in flatten(tables).items()}


def absolute_paths(values: Values, base: Path) -> Values:
    """Anchor relative paths at `base`. A model's name is a path if it is a folder."""
    paths = {
        key: (base / Path(value).expanduser()).resolve()
        for key in (*PATH_KEYS, "model.name")
        if isinstance(value := values.get(key), str)
    }
    if "model.name" in paths and (
        values["model.name"] in BUILT_IN or not paths["model.name"].is_dir()
    ):
        del paths["model.name"]
    return values | {key: str(path) for key, path in paths.items()}


@contextmanager
def naming_the_key(section: str = "") -> Iterator[None]:
    """Turn pydantic's report into one line on the first bad value."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, [*filter(None, [section]), *problem["loc"]][:2]))
        if problem["type"] == "missing":
            raise UserError(f"{key}: it has no default; set it") from error
        if problem["type"] == "value_error":
            text = str(problem["ctx"]["error"])
            raise UserError(f"{key}: {text}" if section else text) from error
        rule = problem["msg"].replace("Input should", "it should")
        raise UserError(f"{key}: {problem['input']!r} is not valid; {rule}") from error


def nested(values: Values) -> dict[str, Any]:
    """Undo `flatten`, and leave out what is unset."""
    tables: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.partition(".")
        if value is not None and name:
            tables.setdefault(section, {})[name] = value
        elif value is not None:
            tables[key] = value
    return tables


def no_such_setting(key: str, known: Sequence[str]) -> UserError:
    """The error for an unknown key, with the known one that was likely meant."""
    close = [other for other in known if key in other.split(".")]
    close = close or difflib.get_close_matches(key, known, n=1)
    hint = f"did you mean {' or '.join(close)}?"
    if not close:
        hint = "the settings are " + ", ".join(known)
    return UserError(f"{key}: no such setting; {hint}")
