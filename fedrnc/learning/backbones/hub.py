"""Where a pretrained model's files are: in a folder, or in Hugging Face's cache."""

import hashlib
import importlib.util
import json
from contextlib import suppress
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.settings.architecture import Architecture, Pretrained

WEIGHTS = "model*.safetensors*"
FILES = ["config.json", "preprocessor_config.json", WEIGHTS]
PROCESSOR = "processor_config.json"  # where transformers 5 saves CLIP's preprocessing
CARD = "README.md"
LICENCES = {"facebook/dinov2-small": "apache-2.0"}  # for a copy that lacks its card


def folder_of(name: str, revision: str | None = None) -> Path:
    """Find a model's folder, and download the model if need be.

    A model is downloaded once, and the Hub is not asked about it again.
    """
    if Path(name).is_absolute():
        if not (Path(name) / "config.json").is_file():
            raise UserError(f"model.name: {name} is not a folder with a config.json")
        return Path(name)
    return _cached(name, revision) or _download(name, revision)


def checked_folder(architecture: Architecture) -> Path:
    """This machine's copy of the very files that the run began with."""
    name, spec = architecture.model, architecture.pretrained
    assert spec
    # A later commit often changes only the model's description.
    folder = (
        _cached(name, None) if spec.revision and not Path(name).is_absolute() else None
    )
    if folder and _has_digest(folder, spec):
        return folder
    folder = folder_of(name, spec.revision)
    if not (_has_digest(folder, spec) or Path(name).is_absolute()):
        folder = _download(name, spec.revision)  # the cache may lack the PROCESSOR
    if not _has_digest(folder, spec):
        raise UserError(
            f"model.name: this machine's {name} differs from the one that the run "
            "began with; put the same files in its place"
        )
    return folder


def download_size(name: str, revision: str | None) -> tuple[int | None, bool]:
    """Return a model's size in bytes, if known, and whether this machine has it."""
    folder = Path(name) if Path(name).is_absolute() else _cached(name, revision)
    if folder:
        return sum(f.stat().st_size for f in weight_files(folder) if f.exists()), True
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with suppress(Exception), disable_progress_bars():  # the download says why
        files = snapshot_download(
            name, revision=revision, allow_patterns=FILES, dry_run=True
        )
        return sum(file.file_size or 0 for file in files), False
    return None, False


def revision_of(name: str, folder: Path) -> str | None:
    """Return a model's commit on the Hub, or None for a local folder.

    The Hub's cache names each of a model's folders for its commit.
    """
    return None if Path(name).is_absolute() else folder.name


def licence_of(name: str, revision: str | None) -> str | None:
    """Return the licence that the card of this machine's copy of a model states."""
    stated = {}
    with suppress(Exception):  # there may be no copy, no card, or anything in it
        from huggingface_hub import metadata_load

        folder = Path(name) if Path(name).is_absolute() else _cached(name, revision)
        stated = (folder and metadata_load(folder / CARD)) or {}
    licence = stated.get("license_name") or stated.get("license")
    if isinstance(licence, list):
        return ", ".join(map(str, licence))
    return str(licence) if licence else LICENCES.get(name)


def digest_of(folder: Path, size: int) -> str:
    """A digest of the model's files, and of the size of its input."""
    return _digest(folder, size, [*FILES, *[PROCESSOR] * _has_processor(folder)])


def _has_digest(folder: Path, spec: Pretrained) -> bool:
    """Whether the files in a folder have the digest that the spec names.

    A stored run's digest may be from before it covered the PROCESSOR.
    """
    digests = digest_of(folder, spec.size), _digest(folder, spec.size, FILES)
    return spec.digest in digests


def _has_processor(folder: Path) -> bool:
    """Whether PROCESSOR has the preprocessing, which transformers then prefers."""
    path = folder / PROCESSOR
    return path.exists() and b'"image_processor"' in path.read_bytes()


def _digest(folder: Path, size: int, patterns: list[str]) -> str:
    digest = hashlib.sha256(str(size).encode())
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        status = path.stat()
        digest.update(_sha256(path, status.st_size, status.st_ctime_ns))
    return digest.hexdigest()[:32]


@lru_cache
def _sha256(path: Path, *stamp: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def weight_files(folder: Path) -> list[Path]:
    """List the files that transformers loads: one, or else the shards of an index."""
    single, index = (
        folder / "model.safetensors",
        folder / "model.safetensors.index.json",
    )
    if single.exists() or not index.exists():
        return [single]
    shards = {*json.loads(index.read_bytes())["weight_map"].values()}
    if not all(Path(name).name == name and fnmatch(name, WEIGHTS) for name in shards):
        raise UserError(f"{index} names other files than the model's own weights")
    return [folder / name for name in sorted(shards)]


def require_extra() -> None:
    """Name what to install, if the libraries for pretrained models are missing."""
    if importlib.util.find_spec("transformers") is None:
        raise UserError(
            "a pretrained model needs the extra `pretrained`; install it with "
            "pip install transformers timm, or do without, as the preset own-data does"
        )


def _cached(name: str, revision: str | None) -> Path | None:
    require_extra()
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:  # it is no name of a model, as the download will say
        return None
    whole = isinstance(config, str) and _is_whole(Path(config))
    return Path(str(config)).parent if whole else None


def _is_whole(config: Path) -> bool:
    """Whether a model's folder has all its weights, and its preprocessing.

    A timm model's config holds its preprocessing too.
    """
    return all(map(Path.exists, weight_files(config.parent))) and (
        config.with_name(FILES[1]).exists()
        or _has_processor(config.parent)
        or b"pretrained_cfg" in config.read_bytes()
    )


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        files = [*FILES, PROCESSOR, CARD]
        return Path(snapshot_download(name, revision=revision, allow_patterns=files))
    except errors.GatedRepoError as error:
        raise UserError(
            f"model.name: {name} is gated; accept its terms on its page at Hugging "
            "Face, then log in with `hf auth login` or set HF_TOKEN"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UserError(f"model.revision: {name} has no revision {revision}") from error
    except Exception as error:
        raise UserError(
            f"model.name: {name} is not a folder, and could not be downloaded from "
            "Hugging Face; check the name and the connection"
        ) from error
