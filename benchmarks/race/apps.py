"""Run a Flower app of this package.

python -m race.apps MODULE FOLDER GATE RESOURCES     in simulation
python -m race.apps MODULE FOLDER GATE               on the default connection
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from fedrnc.flower.bundles import PROJECT, project_file
from fedrnc.flower.environment import quiet_environment
from fedrnc.flower.superlink import private_superlink


def stage(folder: Path, module: str, config: dict[str, str | int]) -> Path:
    """`module` has a ServerApp named `server`, and a ClientApp named `client`."""
    here = Path(__file__).parent
    shutil.copytree(here, folder / here.name, ignore=shutil.ignore_patterns("*.pyc"))
    apps = {"server_app": f"{module}:server", "client_app": f"{module}:client"}
    (folder / PROJECT).write_bytes(project_file(config, **apps))
    return folder


def main(module: str, folder: str, gate: str, resources: str = "") -> None:
    with TemporaryDirectory() as scratch:
        app = stage(Path(scratch, "app"), module, {"folder": folder, "gate": int(gate)})
        command = ["flwr", "run", str(app), "--stream"]
        if not resources:
            subprocess.run(command, env=quiet_environment(), check=True)
            return
        with private_superlink(Path(scratch), sys.stderr) as environment:
            command += ["--federation-config", resources]
            subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
