"""Provisioned sites on the direct grid, with nothing but the defaults."""

from cryptography.hazmat.primitives.serialization import Encoding

from fedrnc.deploy.provision import provision
from fedrnc.deploy.site import node_config
from fedrnc.pki import certificates
from fedrnc.pki.identity import SITES, Register, Registered
from fedrnc.pki.members import Members
from tests import farm
from tests.grid import DirectGrid, run

NODES = {"north": 1, "south": 2, "west": 3}
QUICK = {"method": "fedavg", "tasks": None, "federation.patience": 0, "train.rounds": 1}


class Provisioned:
    """As the guide sets them up, in `folder`. Each site has a class of its own."""

    def __init__(self, folder, monkeypatch, names=NODES):
        self.folder, self.names, self.out = folder, [*names], folder / "run"
        for name, colour in zip(names, ("green", "blue", "grey"), strict=False):
            for one in ("red", colour):
                farm.add(folder / "sites" / name / "1" / one, one, 8, 8 * NODES[name])
        provision(folder / "keys", self.names, [])
        self.start_server()
        monkeypatch.setenv(SITES, str(folder / "register"))

    def start_server(self):
        keys, known = self.folder / "keys/server", {}
        for path in keys.glob("sites/*.crt"):
            certificate = certificates.read(path).public_bytes(Encoding.DER)
            known[NODES[path.stem]] = Registered(
                name=path.stem, certificate=certificate
            )
        register = Register(nodes=known, members=Members.load(keys))
        (self.folder / "register").write_text(register.model_dump_json())

    def set_policy(self, text, names=None):
        for name in names or self.names:
            (self.folder / "keys/sites" / name / "policy.toml").write_text(text)

    def run(self, values=None, away=(), resume=False, intercept=None, gated=False):
        homes = [self.folder / part for part in ("keys/sites", "sites", "state")]
        nodes = {
            NODES[name]: node_config(*(home / name for home in homes), None, None)
            for name in self.names
            if name not in away
        }
        self.grid = DirectGrid(nodes, intercept)
        return run(self.out, QUICK | (values or {}), self.grid, resume, gated)
