"""What the commands that set up a deployment print."""

import importlib.util
import re
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import composed
from fedrnc.deploy.app_code import AppCode
from fedrnc.deploy.approvals import Approvals
from fedrnc.deploy.provision import provision as make_key_folders
from fedrnc.deploy.provision import send_sites
from fedrnc.pki import keys
from fedrnc.pki.members import MEMBERS


def provision(
    folder: Path,
    sites: list[str],
    hosts: list[str],
    own_keys: list[Path],
    removed: list[str],
) -> None:
    if not (sites or own_keys or (folder / "server").is_dir()):
        raise UserError(f"{folder} holds nothing to renew; name its sites with --site")
    root = folder / "ca" / "ca.crt"
    before = root.read_bytes() if root.exists() else None
    hosts = make_key_folders(folder, sites, hosts, own_keys, removed)
    print(f"For the server ({', '.join(hosts)}): {folder / 'server'}")
    for name in map(composed, sites):
        print(f"For {name} alone: {folder / 'sites' / name}")
    for path in own_keys:
        mark = keys.fingerprint(keys.read_public(path))
        name = keys.site_of(path)
        print(f"For {name}, whose key is {mark}: {folder / 'sites' / name}")
    if before and before != root.read_bytes():
        print(f"For every site, in place of its old one: {root}")
    if removed:
        members = folder / "ca" / MEMBERS
        print(f"For every site's key folder, lest the server hold it back: {members}")
    print(f"To keep safe, on no running machine: {folder / 'ca'}")


def tell_server(folder: Path, server: str) -> None:
    sites = send_sites(folder, server)
    print(f"{server} now admits {', '.join(sites) or 'no site'}.")


def keygen(folder: Path, site: str) -> None:
    public = keys.keygen(folder, site)
    print(f"To keep at this site: {folder / 'node.key'}")
    print(f"For `fedrnc provision --key`: {public}")
    print(f"The key is {keys.fingerprint(keys.read_public(public))}")


def approve(state: Path, paths: list[Path]) -> None:
    code = AppCode.from_paths(paths)
    if code.is_installed:
        print("This is the installed FedRNC, which needs no approval.")
        return
    Approvals(state).add(code)
    for name, content in code.files.items():
        print(f"{len(content):>10,}  {name}")
    print(f"ClientApp: {code.entry}")
    for module in code.modules:
        spec = importlib.util.find_spec(module)  # this imports nothing
        if spec and not _is_among(spec.origin, paths):
            print(f"Warning: it takes the place of the installed module {module}.")
    print(f"Approved {code.digest}")


def withdraw(state: Path, paths: list[Path]) -> None:
    named = len(paths) == 1 and re.fullmatch("[0-9a-f]{8,64}", str(paths[0]))
    digest = named[0] if named else AppCode.from_paths(paths).digest
    print(f"Withdrew {Approvals(state).withdraw(digest)}")


def _is_among(file: str | None, paths: list[Path]) -> bool:
    """Whether a module's file lies below one of these paths, or it has none.

    A folder without code of its own, which has no file, hides nothing.
    """
    return not file or any(Path(file).is_relative_to(path.absolute()) for path in paths)
