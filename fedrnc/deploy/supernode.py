"""`fedrnc site`: a SuperNode that knows its name, its data and its server."""

import os
import re
from pathlib import Path
from typing import NoReturn

from fedrnc.base.errors import UserError
from fedrnc.base.processes import quiet_environment


def join(
    bundle: Path, server: str, data: Path, state: Path, device: str | None, port: int
) -> NoReturn:
    """Become the SuperNode, so that it takes its leave properly when it is stopped."""
    if not all((bundle / file).is_file() for file in ("name", "node.key", "ca.crt")):
        raise UserError(
            f"{bundle} is not a site's bundle; give a `sites/NAME` folder that "
            "`fedrnc provision` made"
        )
    if not data.is_dir():
        raise UserError(f"--data: {data} is not a folder; give the site's data")
    if state.resolve().is_relative_to(data.resolve()):
        raise UserError("--state: it lies inside --data; choose another folder")
    state.mkdir(parents=True, exist_ok=True)
    config = {
        "site": (bundle / "name").read_text(encoding="utf-8").strip(),
        "data": str(data.resolve()),
        "state": str(state.resolve()),
        "device": device or "",
    }
    command = [
        "flower-supernode",
        f"--superlink={server if re.search(r':[0-9]+$', server) else server + ':9092'}",
        f"--root-certificates={bundle.resolve() / 'ca.crt'}",
        f"--auth-supernode-private-key={bundle.resolve() / 'node.key'}",
        f"--node-config={' '.join(f'{k}={_quoted(v)}' for k, v in config.items())}",
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    environment = quiet_environment() | {"FLWR_HOME": str(state.resolve() / ".flwr")}
    os.execvpe(command[0], command, environment)


def _quoted(text: str) -> str:
    """A TOML string. Flower ends a value at the next quote, so none may be inside."""
    escaped = re.sub(r'["\\\x00-\x1f]', lambda found: f"\\u{ord(found[0]):04x}", text)
    return f'"{escaped}"'
