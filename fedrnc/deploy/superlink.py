"""`fedrnc server`: a SuperLink with TLS that admits the bundle's sites and no other."""

import os
import sys
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding

from fedrnc.base.errors import UserError
from fedrnc.base.processes import quiet_environment, superlink, write_connection
from fedrnc.deploy import watch
from fedrnc.pki import certificates, expiry
from fedrnc.pki.identity import SITES, Register, Registered
from fedrnc.storage import write_atomically

CONNECTION = "federation"
REGISTER = "sites.json"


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
    expiry.require(expiry.at_server(bundle))
    sites = {key: _site(key) for key in keys}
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
    os.environ[SITES] = str(state / REGISTER)
    with superlink(options, control_port, os.environ, sys.stderr) as process:
        nodes = {node: sites[key] for node, key in _admit_only(keys).items()}
        register = Register(nodes=nodes).model_dump_json()
        write_atomically(state / REGISTER, register.encode())
        watch.start(lambda: expiry.at_server(bundle))
        (state / "ready").touch()
        print(f"Ready on {address} for: {', '.join(k.stem for k in keys)}", flush=True)
        return process.wait()


def _site(key: Path) -> Registered:
    if not (issued := key.with_suffix(".crt")).exists():
        return Registered(name=key.stem, certificate=None)
    certificate = certificates.read(issued).public_bytes(Encoding.DER)
    return Registered(name=key.stem, certificate=certificate)


def _admit_only(keys: list[Path]) -> dict[int, Path]:
    """Return the admitted keys by node id, which `flwr supernode ls` cannot tell."""
    from flwr.cli.flower_config import read_superlink_connection
    from flwr.cli.supernode.register import try_load_public_key
    from flwr.cli.utils import init_http_client_from_connection
    from flwr.proto import control_pb2 as control

    wanted, admitted = {try_load_public_key(path): path for path in keys}, {}
    client = init_http_client_from_connection(read_superlink_connection(CONNECTION))
    for node in client.ListNodes(control.ListNodesRequest()).nodes_info:
        path, revoked = wanted.pop(node.public_key, None), node.status == "unregistered"
        if path and revoked:
            print(
                f"Warning: {path.stem} was removed, and needs a new key",
                file=sys.stderr,
            )
        elif path:
            admitted[node.node_id] = path
        elif not revoked:
            client.UnregisterNode(control.UnregisterNodeRequest(node_id=node.node_id))
    for key, path in wanted.items():
        node = client.RegisterNode(control.RegisterNodeRequest(public_key=key))
        admitted[node.node_id] = path
        print(f"{path.stem} is node {node.node_id}")
    client.close()
    return admitted
