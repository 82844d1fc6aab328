"""Sites with provisioned keys and a policy, as `fedrnc site` configures them."""

from cryptography.hazmat.primitives.serialization import Encoding

from fedrnc.deploy.provision import provision
from fedrnc.pki import certificates
from fedrnc.pki.identity import SITES, Register, Registered
from tests import farm
from tests.grid import DirectGrid, run

NAMES = {1: "north", 2: "south"}


def deployed(folder, policy="", monkeypatch=None, **options):
    """With `monkeypatch`, the server has the register that `fedrnc server` writes.

    Unless the policy speaks of secure sums, the sites consent to single replies.
    """
    policy += "" if "secure-sum" in policy else "\nsecure-sum = false"
    farm.first_task(folder / "sites")
    provision(folder / "keys", [*NAMES.values()], [])
    (folder / "policy.toml").write_text(policy)
    if monkeypatch:
        known = {node: registered(folder, name) for node, name in NAMES.items()}
        (folder / "register").write_text(Register(nodes=known).model_dump_json())
        monkeypatch.setenv(SITES, str(folder / "register"))
    nodes = {
        node: {
            "site": name,
            "data": str(folder / "sites" / name),
            "state": str(folder / "state" / name),
            "keys": str(folder / "keys/sites" / name),
            "policy": str(folder / "policy.toml"),
        }
        for node, name in NAMES.items()
    }
    return DirectGrid(nodes, **options)


def registered(folder, name):
    found = certificates.read(folder / f"keys/server/sites/{name}.crt")
    return Registered(name=name, certificate=found.public_bytes(Encoding.DER))


def train(out, values, grid, resume=False):
    own = {"clients": 2, "tasks": None, "federation.patience": 0, "train.rounds": 1}
    own |= {} if resume else {"privacy.secure-sum": False}
    return run(out, own | values, grid, resume)
