"""`fedrnc server`: a SuperLink with TLS that admits the bundle's sites and no other."""

import os
import sys
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.processes import quiet_environment, superlink, write_connection

CONNECTION = "federation"


def serve(bundle: Path, state: Path, address: str, control_port: int) -> int:
    """Run until stopped, and return the SuperLink's exit status."""
    bundle, state = bundle.resolve(), state.resolve()
    keys = sorted(bundle.glob("sites/*.pub"))
    if not keys or not (bundle / "server.key").is_file():
        raise UserError(
            f"{bundle} is not a server's bundle with at least one site; give the "
            "`server` folder that `fedrnc provision` made"
        )
    state.mkdir(parents=True, exist_ok=True)
    (state / "ready").unlink(missing_ok=True)
    trust = {"root-certificates": str(bundle / "ca.crt")}
    write_connection(state, CONNECTION, control_port, trust)
    options = [
        f"--ssl-ca-certfile={bundle / 'ca.crt'}",
        f"--ssl-certfile={bundle / 'server.crt'}",
        f"--ssl-keyfile={bundle / 'server.key'}",
        "--enable-supernode-auth",
        f"--database={state / 'superlink.db'}",
        f"--fleet-api-address={address}",
    ]
    os.environ.update(quiet_environment(), FLWR_HOME=str(state))
    with superlink(options, control_port, os.environ, sys.stderr) as process:
        _admit_only(keys)
        (state / "ready").touch()
        print(f"Ready on {address} for: {', '.join(k.stem for k in keys)}", flush=True)
        return process.wait()


def _admit_only(keys: list[Path]) -> None:
    """`flwr supernode ls` shows no keys, so this uses the client behind it."""
    from flwr.cli.flower_config import read_superlink_connection
    from flwr.cli.supernode.register import try_load_public_key
    from flwr.cli.utils import init_http_client_from_connection
    from flwr.proto import control_pb2 as control

    wanted = {try_load_public_key(path): path.stem for path in keys}
    client = init_http_client_from_connection(read_superlink_connection(CONNECTION))
    for node in client.ListNodes(control.ListNodesRequest()).nodes_info:
        name, revoked = wanted.pop(node.public_key, None), node.status == "unregistered"
        if name and revoked:
            print(f"Warning: {name} was removed, and needs a new key", file=sys.stderr)
        elif not name and not revoked:
            client.UnregisterNode(control.UnregisterNodeRequest(node_id=node.node_id))
    for key, name in wanted.items():
        node = client.RegisterNode(control.RegisterNodeRequest(public_key=key))
        print(f"{name} is node {node.node_id}")
    client.close()
