"""Which sites a watcher waits for. Its fits run in this process, under secure sums."""

from types import SimpleNamespace

import pytest

from fedrnc.base.errors import UserError
from fedrnc.cli.models import listing
from fedrnc.deploy.presence import Presence
from fedrnc.protocol.changes import Changes
from fedrnc.runs.job import Job
from fedrnc.watch import watcher as module
from fedrnc.watch.fit import Ending, Order
from fedrnc.watch.watcher import PATIENCE, Watcher
from tests.consortium import Consortium
from tests.grid import DirectGrid, serve
from tests.programs import result_in
from tests.provisioned import NODES


class Watched(Consortium):
    """A consortium, with a watcher on a clock of our own."""

    def __init__(self, folder, monkeypatch, frozen):
        super().__init__(folder, monkeypatch, frozen)
        self.values["fedrnc-sums.exchanges"] = 2
        self.away, self.told, self.now = set(), [], 0
        clock = SimpleNamespace(monotonic=lambda: self.now)
        monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(module, "fit", self.carry_out)
        monkeypatch.setattr(Presence, "load", self.presence)

    def presence(self, state):
        def seen(name):
            mark = str(len([*self.data(name).rglob("*")]))
            report = SimpleNamespace(changes=Changes(state="waiting", mark=mark))
            return SimpleNamespace(connected=name not in self.away, report=report)

        return SimpleNamespace(up=True, sites={name: seen(name) for name in NODES})

    def carry_out(self, order, quietly):
        nodes = {NODES[name]: self.grid.nodes[NODES[name]] for name in self.here()}
        try:
            serve({"job": order.job.model_dump_json()}, DirectGrid(nodes))
        except UserError as error:
            return Ending(error=str(error))
        return Ending(result=result_in(self.out))

    def here(self):
        return sorted({*NODES} - self.away)

    def watch(self, values):
        job = Job(values=values, out=self.out, resume=True)
        order = Order(job=job, superlink="federation")
        self.watcher = Watcher(order, self.folder, 60, self.told.append)

    def look(self, times=3):
        before = len(self.told)
        for _ in range(times):
            self.watcher.step()
            self.now += PATIENCE / 10
        return [outcome.kind for outcome in self.told[before:]]

    def shapers(self):
        return sorted(listing(self.out)["models"][-1]["sites"])


@pytest.fixture
def sites(tmp_path, monkeypatch, frozen):
    return Watched(tmp_path, monkeypatch, frozen)


def test_a_site_that_was_never_in_the_run_holds_up_no_fit_and_joins_later(sites):
    sites.fit({"federation.without": "west"}, away=["west"])
    north, node = sites.grid.nodes[1], NODES["west"]
    sites.grid.nodes[node] = {
        key: value.replace("north", "west") if isinstance(value, str) else value
        for key, value in north.items()
    }
    sites.away = {"west"}
    sites.add("north", "green", "green", 6)
    sites.watch({"federation.without": ""})
    assert sites.look() == ["new-model"] and sites.shapers() == ["north", "south"]
    assert sites.look(30) == ["waiting"]
    sites.away = set()
    assert len(sites.look()) == 1 and sites.shapers() == [*NODES]


def test_a_quorum_goes_on_without_a_site_that_stays_away_until_it_is_back(sites):
    sites.fit()
    sites.away = {"west"}
    sites.add("north", "green", "green", 6)
    for quorum in ({}, {"federation.quorum": 0.7}):
        sites.watch(quorum)
        assert "new-model" not in sites.look(15) and sites.models() == ([1], 1)
    sites.watch({"federation.quorum": 0.6})
    assert sites.look(9) == []
    assert "new-model" in sites.look(5) and sites.shapers() == ["north", "south"]
    sites.away = set()
    assert len(sites.look()) == 1 and sites.shapers() == [*NODES]


def test_forgetting_waits_for_no_site(sites):
    sites.fit()
    sites.away = {"south", "west"}
    sites.watch({"federation.forget": "west"})
    assert sites.look() == ["failed"] and "lacks south" in sites.told[-1].text
    assert sites.models() == ([], None)
    sites.watch({"federation.forget": "south", "privacy.secure-sum": False})
    assert sites.watcher._settings().federation.forgotten == {"south", "west"}
    sites.away = {"west"}
    sites.watch({"federation.forget": "west"})
    assert sites.look() == ["new-model"] and sites.shapers() == ["north", "south"]
