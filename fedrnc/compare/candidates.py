"""The candidates of a comparison, each of which is a `fedrnc run` command."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.runs.job import Job
from fedrnc.settings.sections import MAX_CANDIDATES, Settings
from fedrnc.settings.values import (
    PRESETS,
    Values,
    read_source,
    read_values,
    spelled,
    values_of,
)

log = logging.getLogger(__name__)

PRESET, ADAPTED = "photos", "photos-adapted"
OTHERS = ("facebook/dinov2-base", "google/siglip2-base-patch16-224")
# By the starts of keys: what must be the same for all, and what changes no result.
SHARED = (
    *("data.sites", "data.label-column", "data.file-column", "data.case-sensitive"),
    *("data.hold-out", "classes.", "tasks", "privacy."),
    *("federation.without", "federation.forget"),
)
FREE = (
    *("clients", "device", "threads", "data.test", "data.downloads", "simulation."),
    *("federation.batch", "federation.deadline", "federation.patience", "trial."),
)


@dataclass(frozen=True)
class Candidate:
    """The arguments of a `fedrnc run`, whose relative paths start at `base`."""

    source: str
    pairs: tuple[str, ...]
    superlink: str | None
    base: Path
    remarks: tuple[str, ...] = ()  # its own KEY=VALUE pairs

    def job(self, out: Path, of: str = "0" * 16, number: int = 0) -> Job:
        """Make its trial. The server's test images must not steer a choice."""
        trial = {"trial.of": of, "trial.number": number, "data.test": None}
        values = read_values(None, self.pairs) | trial
        return Job.asking(self.source, values, out, resume=False).anchored(self.base)

    @cached_property
    def settings(self) -> Settings:
        return self.job(Path()).check(simulated=not self.superlink)

    @property
    def values(self) -> Values:
        """All settings that its result depends on."""
        values = values_of(self.settings)
        return {k: value for k, value in values.items() if not k.startswith(FREE)}

    @property
    def shared(self) -> Values:
        """The settings that say which images there are, and who may see what."""
        values = {k: value for k, value in self.values.items() if k.startswith(SHARED)}
        return values | {"--superlink": self.superlink}

    @property
    def name(self) -> str:
        model, size = self.settings.model, self.settings.data.size
        words = [Path(model.name).name, f"at {size}", *["adapted"] * bool(model.adapt)]
        return " ".join([*words, *self.remarks])

    @property
    def command(self) -> str:
        """The command that trains it."""
        words = ["fedrnc", "run", self.source]
        words += [word for pair in self.pairs for word in ("--set", pair)]
        words += ["--superlink", self.superlink] if self.superlink else []
        return shlex.join(words)

    def changed(self, text: str) -> "Candidate":
        """Apply the words of a `--try`: sizes, backbones, presets and KEY=VALUE."""
        source, model = self.source, self.settings.model
        pairs, remarks, keys = list[str](), list[str](), set[str]()
        for word in _words(text):
            if "=" in word:
                pairs.append(word)
                remarks.append(word)
            elif word.isdecimal():
                pairs += [f"data.size={word}", *["model.size="] * bool(model.size)]
            elif word.lower() in PRESETS:
                changes = _changes_to(word, read_source(source)[0] or PRESET)
                keys |= {*map(_key, changes)}
                if source.lower() in PRESETS:
                    source = word.lower()
                else:
                    pairs[:0] = changes
            elif "/" in word:
                other = bool(model.revision) and word != model.name
                pairs += [f"model.name={word}", *["model.revision="] * other]
            else:
                raise UserError(
                    f"--try: {word!r} is not a size, a backbone such as {OTHERS[0]}, a "
                    "preset or KEY=VALUE"
                )
        keys |= {*map(_key, pairs)}
        if key := next((k for k in sorted(keys) if k.startswith(SHARED)), None):
            raise UserError(f"--try: {key} must be the same for all; give it to --set")
        kept = [pair for pair in self.pairs if _key(pair) not in keys]
        return Candidate(
            source, (*kept, *pairs), self.superlink, self.base, (*remarks,)
        )


def candidates_of(
    source: str | None,
    pairs: Sequence[str],
    tried: Sequence[str],
    superlink: str | None,
    base: Path,
) -> list[Candidate]:
    """List the settings as they are, and then those to try or the defaults."""
    first = Candidate(source or PRESET, (*pairs,), superlink, base)
    if bool(first.settings.data.sites) == bool(superlink):
        raise UserError(
            "give either --set data.sites=FOLDER to simulate the sites, or --superlink"
        )
    found = [first]
    for candidate in map(first.changed, tried or _defaults(first.settings)):
        try:
            if candidate.values not in (one.values for one in found):
                found.append(candidate)
        except UserError as error:
            if tried:
                raise
            log.warning("Warning: a default candidate is left out: %s", error)
    if not 2 <= len(found) <= MAX_CANDIDATES:
        raise UserError(
            f"--try: name 1 to {MAX_CANDIDATES - 1} candidates that differ from "
            f"{first.name}, which is always compared"
        )
    return found


def _defaults(settings: Settings) -> list[str]:
    size = settings.data.size
    sizes = map(str, (max(size // 2, 16), min(size * 3 // 2, 512)))
    return [*sizes, *(f"{PRESET} {name}" for name in OTHERS), PRESET, ADAPTED]


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UserError(f"--try {text}: {str(error).lower()}") from error


def _key(pair: str) -> str:
    return spelled(pair.partition("=")[0])


def _changes_to(preset: str, before: str) -> list[str]:
    """List the pairs that turn one preset into another, over a file of settings."""
    old, new = read_values(before), read_values(preset)
    return [f"{k}={new.get(k, '')}" for k in old | new if old.get(k) != new.get(k)]
