"""A site with something in every view, and its review server."""

import shutil
from dataclasses import replace
from functools import cache
from threading import Thread

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.review.decisions import take_decisions
from fedrnc.review.server import Review, listening
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.store.plan import Plan
from fedrnc.site.store.state import SiteState
from tests import farm
from tests.pictures import put
from tests.programs import wait_for
from tests.review.pages import decided, saved, written

MANY = [f"1/red/blue-{i}.png" for i in range(30)]
FEW = [f"1/007/green-{i}.png" for i in range(2)]
ODD = [f"1/red/{colour}-{i}.png" for colour in ("grey", "green") for i in range(50, 53)]


@pytest.fixture(scope="session")
def judged_farm(tmp_path_factory):
    """The verdicts are set here, so that the pages' tests do not depend on training."""
    folder = tmp_path_factory.mktemp("judged")
    root = folder / "sites/north"
    for name, colour, count, start in [
        ("red", "red", 6, 0),
        ("red", "blue", 30, 0),
        ("red", "grey", 3, 50),
        ("red", "green", 3, 50),
        ("007", "green", 2, 0),
        ("007", "grey", 3, 0),
        ("blue", "blue", 4, 60),
        (farm.FORMULA, "green", 4, 60),
    ]:
        farm.add(root / "1" / name, colour, count, start)
    shutil.copy(root / "1/red/red-5.png", root / "1/blue/copy.png")
    wide = np.asarray(farm.square("blue").resize((900, 300)))
    put(root / MANY[0], Image.fromarray(wide))
    farm.train(folder, {"method": "replay", "train.rounds": 1, "data.hold-out": 0})

    state = SiteState.load(folder / "run/sites/north")
    ledger, files = state.ledger, [sample.file for sample in state.samples]
    ledger.suggested[:], ledger.score[:], ledger.rival[:] = ledger.given, 0.01, NO_CLASS
    index = state.header.classes.index
    for some, label, top in [
        (MANY, index("blue"), 1),
        (FEW, index(farm.FORMULA), 0.99),
        (ODD, NO_CLASS, 0.98),
    ]:
        rows = [files.index(file) for file in some]
        ledger.suggested[rows], ledger.score[rows] = (
            label,
            np.linspace(top, 0.9, len(rows)),
        )
    ledger.rival[files.index("1/red/red-0.png")] = index("blue")
    state.save(folder / "run/sites/north")
    return folder


@pytest.fixture
def north(judged_farm, tmp_path):
    """The state folder of a copy of that site, with no decision yet."""
    shutil.copytree(judged_farm, tmp_path / "my farm")
    plan = Plan.load(state := tmp_path / "my farm/run/sites/north")
    outline = plan.outline.model_copy(update={"root": tmp_path / "my farm/sites/north"})
    replace(plan, outline=outline).save(state)
    return state


@pytest.fixture
def serve():
    """Starts the review of a state folder, and returns its address. `stop` ends all."""
    servers = []

    def start(folder, root=None):
        address, server, connection = listening(Review(folder, root), 0)
        thread = Thread(target=server.run, args=[[connection]])
        servers.append((server, thread))
        thread.start()
        wait_for(lambda: server.started)
        return address

    def stop():
        for server, thread in servers:
            server.should_exit = True
            thread.join()

    start.stop = stop
    yield start
    stop()


@pytest.fixture(params=["served", "file"])
def either(request, north, serve, tab):
    """Opens a tab, and hands in what was decided in one."""
    address = cache(lambda: (serve if request.param == "served" else written)(north))

    def hand_in(page):
        if request.param == "served":
            expect(page.locator("#saved")).to_have_text("All saved")
        else:
            take_decisions(StoredSite(north), saved(page, north))
        return decided(north)

    return lambda: tab(address()), hand_in
