"""Describe and build a Flower app bundle (a FAB). Flower is imported on first use."""

from collections.abc import Mapping
from pathlib import Path

import tomli_w

import fedrnc

PROJECT, MANIFEST = "pyproject.toml", ".info/CONTENT"
SERVER_APP, CLIENT_APP = "fedrnc.server_app:app", "fedrnc.client_app:app"
LAUNCH = "launch"  # in a run config: runs with one value take each other's place


def project_file(
    config: Mapping[str, str | int] | None = None,
    *,
    client_app: str = CLIENT_APP,
    server_app: str = SERVER_APP,
) -> bytes:
    """Return the pyproject.toml of an app with this run config."""
    project = {
        "name": "fedrnc",
        "version": fedrnc.__version__,
        "description": fedrnc.__doc__ or "",
        "license": "Apache-2.0",
    }
    app = {
        "publisher": "fedrnc",
        "components": {"serverapp": server_app, "clientapp": client_app},
        "config": {**(config or {})},
    }
    return tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}}).encode()


def from_folder(app: Path) -> bytes:
    """Bundle an app's folder, as `flwr run` does."""
    from flwr.cli.build import build_fab_from_disk

    return build_fab_from_disk(app)


def from_files(files: Mapping[str, Path]) -> bytes:
    """Bundle these files, by their names in the bundle, with FedRNC's two apps."""
    from flwr.cli.build import build_fab_from_files

    return build_fab_from_files({**files, PROJECT: project_file()})[0]


def left_out(files: Mapping[str, Path]) -> list[str]:
    """Return the names among these that Flower would not bundle."""
    from flwr.cli.build import get_filtered_fab_paths

    return sorted({*files} - {*get_filtered_fab_paths({**files}, {})})
