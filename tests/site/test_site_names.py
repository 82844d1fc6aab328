"""A site may be named as people name places. No name gets out of a path or a page."""

import shlex
import unicodedata

import pytest

from fedrnc.base.errors import UserError
from fedrnc.data_prep.own.survey import site_folders
from fedrnc.protocol.messages import JoinReply
from fedrnc.site.store.folders import StateFolders
from tests import farm
from tests.grid import DirectGrid

MARKUP, COMMA = '=<b>[1]* $(x) 100% "a"', "Leeds, St James's"
NAMES = ["St Anne's", "Charité (Mitte)", "east & co", "दिल्ली", COMMA, MARKUP]
QUICK = {"method": "fedavg", "train.rounds": 1, "train.epochs": 1}
BAD = ["", "..", "../up", "a/b", "a\\b", "C:x", "a\nb", "\x1b[2J", "a\u202eb", "x" * 65]


@pytest.fixture
def sites(tmp_path):
    for name in NAMES:
        for colour in ("red", "blue"):  # macOS may store an accent apart
            folder = tmp_path / "sites" / unicodedata.normalize("NFD", name)
            farm.add(folder / colour, colour, 5)
    return tmp_path


def test_a_simulation_checks_trains_and_reports_on_them(sites, command, capsys):
    assert command("check sites --sites") == 0
    printed = capsys.readouterr().out
    assert all(f"Site {name}: 10 images" in printed for name in NAMES)
    result = farm.train(sites, QUICK | {"federation.without": "Charité (Mitte)"})
    assert {*result["doubts"]} == {*NAMES} - {"Charité (Mitte)"}
    page = (sites / "run/report.html").read_text(encoding="utf-8")
    assert "=&lt;b&gt;[1]" in page and "<b>[1]" not in page
    with pytest.raises(UserError) as refusal:
        StateFolders.find(sites / "run")
    example = str(refusal.value).partition("such as ")[2]
    assert shlex.split(example) == [str(sites / "run/sites" / MARKUP)]


def test_a_name_with_a_comma_is_left_out_or_forgotten(sites, frozen):
    values = frozen | {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 2}
    with pytest.raises(UserError, match=r"did you mean Leeds\\, St James's\?"):
        farm.train(sites, values | {"federation.without": COMMA})
    values |= {"federation.without": ["east & co"]}
    values |= {"federation.forget": "Leeds\\, St James's,St Anne's"}
    farm.train(sites, values, DirectGrid.simulating(4))
    values |= {"federation.forget": ["Charité (Mitte)"]}
    result = farm.train(sites, values, DirectGrid.simulating(3), resume=True)
    assert {*result["forgotten"]} == {COMMA, "St Anne's", "Charité (Mitte)"}
    assert {*result["doubts"]} == {"दिल्ली", MARKUP}


@pytest.mark.parametrize("name", BAD)
def test_no_site_can_give_the_server_a_name_that_escapes(name):
    with pytest.raises(ValueError, match="name"):
        JoinReply(name=name, tasks=[])


def test_a_folder_that_cannot_name_a_site_is_refused_with_the_cause(tmp_path):
    (tmp_path / "a\nb").mkdir()
    with pytest.raises(UserError, match=r"folder 'a\\nb'; it has a control code"):
        site_folders(tmp_path)
