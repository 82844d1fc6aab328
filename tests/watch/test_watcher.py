"""When a watcher fits, and what it tells. Fits run in this process, or are scripted."""

import shutil
from types import SimpleNamespace

import pytest

from fedrnc.base.errors import UserError
from fedrnc.deploy.presence import Presence
from fedrnc.model_store.store import ModelStore
from fedrnc.protocol.changes import Changes
from fedrnc.runs.job import Job, exclusive
from fedrnc.watch import watcher as module
from fedrnc.watch.fit import Ending, Order
from fedrnc.watch.record import Record, is_watched, only_watcher
from fedrnc.watch.watcher import LONGEST_COPY, PATIENCE, Watcher
from tests import farm
from tests.grid import TINY, DirectGrid, run, serve
from tests.programs import result_in

EVERY = 60


def made(number, in_use, reason=""):
    model = {"number": number, "in_use": in_use, "reason": reason}
    model |= {"current": number == in_use, "kept_aside": number != in_use}
    return Ending(result={"model": model, "accuracy": 90, "warnings": []})


class Bench:
    """A watcher on a clock of our own. `endings` replace the next fits' outcomes."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.run, self.sites = folder, folder / "run", folder / "sites"
        self.jobs, self.told, self.endings, self.now = [], [], [], 0
        self.values = {"data.sites": str(self.sites), "method": "fedrnc-sums"}
        self.preset, self.server, self.real = "photos", None, False
        for site in ("north", "south"):
            for colour in ("red", "blue"):
                farm.add(self.sites / site / colour, colour, 8, 8 * len(site + colour))
        monkeypatch.setattr(module, "fit", self.fit)
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=self.clock))

    def clock(self):
        self.now += 1e-6  # as a real one, it never shows the same time twice
        return self.now

    def start(self, values=None, tell=None):
        job = Job(values=self.values | (values or {}), out=self.run, preset=self.preset)
        order = Order(job=job, superlink=self.server and "federation")
        self.watcher = Watcher(order, self.server, EVERY, tell or self.told.append)

    def fit(self, order, quietly):
        self.jobs.append(order.job)
        if self.endings:
            if isinstance(ending := self.endings.pop(0), Ending):
                return ending
            raise ending
        if not self.real:
            return made(len(self.jobs), in_use=len(self.jobs))
        grid = DirectGrid.simulating(len([*self.sites.iterdir()]))
        try:
            serve({"job": order.job.model_dump_json()}, grid)
        except UserError as error:
            return Ending(error=str(error))
        return Ending(result=result_in(self.run))

    def look(self, times=2):
        """Let the watcher look, and return the kinds of what it has told meanwhile."""
        before = len(self.told)
        for _ in range(times):
            self.watcher.step()
            self.now += EVERY
        return [outcome.kind for outcome in self.told[before:]]

    def add(self, site="north"):
        self.added = getattr(self, "added", 100) + 1
        farm.add(self.sites / site / "red", "red", 1, self.added)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture
def deployed(bench, monkeypatch):
    """The bench, with sites that are only what a server has heard of them."""
    bench.server, bench.values = bench.folder / "server", {}
    bench.presence = SimpleNamespace(up=True, sites={})
    monkeypatch.setattr(Presence, "load", lambda state: bench.presence)

    def hear(name, mark, state="waiting", connected=True):
        report = SimpleNamespace(changes=Changes(state=state, mark=mark))
        bench.presence.sites[name] = SimpleNamespace(connected=connected, report=report)

    bench.hear = hear
    hear("north", "a"), hear("south", "b")
    bench.start()
    assert bench.look() == ["new-model"]
    return bench


def test_it_follows_files_decisions_and_sites_to_a_new_runs_model(bench, frozen):
    bench.real, bench.preset = True, "own-data"
    bench.values |= TINY | frozen | {"fedrnc-sums.exchanges": 3}
    bench.start()
    assert bench.look(4) == ["new-model"]
    bench.add()
    farm.decide(bench.folder, bench.run / "sites/south", ["red/red-64.png,exclude,"])
    farm.add(bench.sites / "west/blue", "blue", 8, 200)
    assert len(bench.look(4)) == 1
    assert (bench.told[-1].sites, bench.told[-1].model) == (
        ["north", "south", "west"],
        2,
    )
    assert [(job.resume, job.gated) for job in bench.jobs] == [(0, 1), (1, 1)]
    fresh = run(bench.folder / "fresh", bench.values, DirectGrid.simulating(3))
    assert result_in(bench.run)["weights_sha256"] == fresh["weights_sha256"]

    (bench.sites / "north/notes.txt").touch()
    assert bench.look() == ["unchanged"]
    shutil.move(bench.sites / "west", bench.folder)  # as a disk that is away
    assert bench.look(4) == ["failed"]
    assert "the folder of west is gone" in bench.told[-1].text

    # A later resume's settings outlast the command's, through a restart too.
    without = bench.values | {"federation.without": "west"}
    run(bench.run, without, DirectGrid.simulating(2), resume=True)
    bench.start()
    assert bench.look(4) in (["new-model"], ["kept-aside"])
    assert bench.jobs[-1].values == {}


def test_looks_without_news_write_nothing_even_after_a_restart(bench):
    bench.start()
    bench.look()
    bench.start()
    assert bench.look(20) == [] and len(bench.jobs) == 1
    assert Record.load(bench.run).doing == "watching for changes"
    files = {f: f.stat().st_ino for f in bench.run.rglob("*")}
    bench.look(1)
    assert files == {f: f.stat().st_ino for f in bench.run.rglob("*")}


def test_it_waits_for_a_copy_to_end_but_not_for_ever(bench):
    bench.start()
    bench.look()
    for _ in range(LONGEST_COPY // EVERY):
        bench.add()
        assert bench.look(1) == []
    assert Record.load(bench.run).doing == "waiting for north to stay unchanged"
    bench.add()
    assert bench.look(1) == ["new-model"]
    bench.add()
    assert (bench.look(1), bench.look(1)) == ([], ["new-model"])


def test_a_lasting_fault_is_told_once_and_tried_ever_more_seldom(bench):
    bench.endings = [Ending(error=f"see /tmp/fedrnc-abc{i:05}.log") for i in range(99)]
    bench.start()
    tried = []
    for minute in range(200):
        count = len(bench.jobs)
        bench.look(1)
        tried += [minute] * (len(bench.jobs) - count)
    assert tried == [1, 2, 4, 8, 16, 32, 64, 124, 184]
    bench.start()
    bench.look()
    assert [outcome.kind for outcome in bench.told] == ["failed"]
    bench.endings = [Ending(error="another fault")]
    bench.add()
    assert bench.look(3) == ["failed", "new-model"]


def test_a_fit_and_an_event_outlast_a_kill(bench):
    def die(outcome):
        raise KeyboardInterrupt

    bench.start()
    bench.look()
    bench.add()
    for bench.endings, tell in ([KeyboardInterrupt], None), ([], die):
        bench.start(tell=tell)
        with pytest.raises(KeyboardInterrupt):
            bench.look()
    bench.start()
    assert bench.look(4) == ["new-model"] and len(bench.jobs) == 3


def test_a_model_that_is_kept_aside_is_told_with_the_reason(bench):
    bench.endings = [made(4, in_use=3, reason="it is worse")]
    bench.start()
    assert bench.look(4) == ["kept-aside"]
    assert bench.told[0].text.startswith("model 4 is kept aside: it is worse")


def test_only_a_new_command_spends_a_budget(bench):
    bench.start({"privacy.epsilon": 4})
    assert bench.look() == ["new-model"]
    bench.add()
    assert bench.look(100) == ["needs-budget"]
    bench.add()
    bench.start({"privacy.epsilon": 4})
    assert bench.look(100) == ["needs-budget"] and len(bench.jobs) == 1
    bench.start({"privacy.epsilon": 6})
    assert bench.look(100) == ["new-model"] and len(bench.jobs) == 2


def test_it_leaves_the_folder_to_another_run_and_to_one_watcher(bench):
    bench.start()
    with exclusive(bench.run):
        assert bench.look(3) == []
    assert bench.look(1) == ["new-model"] and not is_watched(bench.run)
    with only_watcher(bench.run):
        assert is_watched(bench.run)
        with pytest.raises(UserError, match="is being watched already"):
            bench.watcher.watch()


def test_deployed_sites_changes_arrivals_and_removals_start_a_fit(deployed):
    deployed.hear("north", "", "copying")
    assert deployed.look(5) == []
    deployed.hear("north", "c")
    assert deployed.look(5) == ["new-model"]
    deployed.hear("west", "d", connected=False)
    assert deployed.look(5) == []
    deployed.hear("west", "d")
    assert deployed.look(5) == ["new-model"]
    del deployed.presence.sites["south"]
    assert deployed.look(5) == ["new-model"]
    assert [one.sites for one in deployed.told[1:]] == [["north"], ["west"], ["south"]]


def test_a_site_that_stays_away_is_told_of_once_and_so_is_its_return(deployed):
    deployed.presence.up = False
    assert deployed.look(3) == []
    deployed.presence.up = True
    deployed.hear("south", "b", connected=False)
    assert deployed.look(3 * PATIENCE // EVERY) == ["waiting"]
    assert deployed.told[-1].sites == ["south"]
    deployed.hear("south", "b")
    assert deployed.look(5) == ["unchanged"] and len(deployed.jobs) == 1


def test_a_site_that_tells_nothing_is_named_once(deployed, caplog):
    deployed.hear("south", "", "untold")
    deployed.look(9)
    assert caplog.text.count("south does not tell of its changes") == 1


def test_a_site_that_lacks_a_model_gets_another_offer(deployed):
    with ModelStore(deployed.run).changing() as catalogue:
        catalogue.told = {"north": None, "removed": None}
    deployed.look(1)
    assert len(deployed.jobs) == 2
    with ModelStore(deployed.run).changing() as catalogue:
        catalogue.told["north"] = catalogue.offer("north")
    deployed.look(100)
    assert len(deployed.jobs) == 2


def test_a_site_that_cannot_take_a_model_is_told_of_once(deployed):
    deployed.endings = [made(1, in_use=1)] * 99
    with ModelStore(deployed.run).changing() as catalogue:
        catalogue.told = {"north": None}
    assert deployed.look(200) == ["failed"] and deployed.told[-1].sites == ["north"]
    with ModelStore(deployed.run).changing() as catalogue:
        catalogue.told["north"] = catalogue.offer("north")
    assert deployed.look(5) == ["unchanged"]
