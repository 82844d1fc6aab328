"""Three provisioned sites that fit `fedrnc-sums` again and again, under secure sums."""

import shutil

from fedrnc.cli.models import listing
from tests import farm
from tests.provisioned import NODES, Provisioned

SUMS = {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 6, "privacy.blur": False}


class Consortium(Provisioned):
    """Each site has red and blue patchworks, filed rightly."""

    def __init__(self, folder, monkeypatch, frozen, names=NODES, each=12):
        super().__init__(folder, monkeypatch, names)
        shutil.rmtree(folder / "sites")
        self.values, self.drawn = frozen | SUMS, 0
        backbone = f'backbones = ["{frozen["model.name"]}"]'
        self.set_policy(f"{backbone}\nblur = false\nmin-peers = 1")
        for site in names:
            for colour in ("red", "blue"):
                self.add(site, colour, colour, each)

    def data(self, site):
        return self.folder / "sites" / site

    def state(self, site):
        return self.folder / "state" / site

    def add(self, site, label, colour, count):
        folder = self.data(site) / "1" / label
        farm.add(folder, colour, count, self.drawn, farm.patchwork)
        self.drawn += count

    def fit(self, values=None, **options):
        """Start or resume the run, and return its result."""
        self.values |= values or {}
        return self.run(self.values, resume=self.out.exists(), **options)

    def models(self, site=None):
        """The numbers that the server or a site keeps, and the one in use."""
        found = listing(self.state(site) if site else self.out)
        return [model["number"] for model in found["models"]], found["in_use"]

    def everywhere(self):
        """The same, which must hold at the server and at every site."""
        assert all(self.models(site) == self.models() for site in self.names)
        return self.models()
