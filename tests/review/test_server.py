"""Who may use the review's server, and what it gives out."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from fedrnc.review.verdicts import StoredSite
from tests.pictures import gradient, put
from tests.review.conftest import MANY


@pytest.fixture
def client(north, serve):
    with httpx.Client(base_url=serve(north), trust_env=False) as client:
        client.headers["Origin"] = f"http://127.0.0.1:{client.base_url.port}"
        yield client


def post(client, file, label, seen="none", **options):
    decision = {"file": file, "label": label, "seen": seen}
    return client.post("decisions?since=-1", json=[decision], **options)


def test_it_needs_the_token_its_host_and_its_origin(client, north):
    assert client.get("").status_code == 200
    bare = str(client.base_url.copy_with(path="/"))
    for path in ("", "wrong/", "decisions?since=0", "docs", "é/"):
        assert client.get(bare + path).status_code == 403
    for headers in (
        {"Host": "evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert client.get("", headers=headers).status_code == 403
        assert post(client, MANY[0], "x", headers=headers).status_code == 403
    del client.headers["Origin"]
    assert post(client, MANY[0], "x").status_code == 403
    assert StoredSite(north).log.read() == []


def test_it_serves_only_images_that_the_site_knows(client, north):
    root = StoredSite(north).root
    put(root.parent / "secret.png", gradient())
    put(root / "1/red/later.png", gradient())
    for file in ("../secret.png", str(root.parent / "secret.png"), "1/red/later.png"):
        assert (
            client.get("picture", params={"file": file, "side": 64}).status_code == 404
        )
    known = {"file": MANY[1], "side": 64}
    before = client.get("picture", params=known).content
    (root / MANY[1]).unlink()
    (root / MANY[1]).symlink_to(root.parent / "secret.png")
    assert client.get("picture", params=known).content == before


def test_of_decisions_at_once_none_is_lost_and_a_stale_one_is_named(client, north):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda file: post(client, file, "blue"), MANY))
    assert len(StoredSite(north).log.read()) == len(MANY)
    answer = post(client, MANY[0], "red").json()
    assert answer["stale"] == [MANY[0]]
    answer = post(
        client, MANY[0], "red", answer["decisions"][MANY[0]]["version"]
    ).json()
    assert (answer["stale"], answer["decisions"][MANY[0]]["before"]) == ([], "blue")
    assert post(client, MANY[0], "x" * 201).status_code == 422
    assert post(client, "other.png", "x").json()["missing"] == ["other.png"]


def test_it_waits_for_the_first_run_and_listens_where_it_is_told(
    north, command, monkeypatch, capsys
):
    bound = []

    def run(_, sockets):
        with sockets[0] as connection:
            bound.append(connection.getsockname()[0])

    monkeypatch.setattr("uvicorn.Server.run", run)
    monkeypatch.setattr("time.sleep", lambda _: north.rename("state"))
    assert command("review state --serve --wait --host 127.0.0.2") == 0
    assert "Waiting for the first run" in capsys.readouterr().out
    assert bound == ["127.0.0.2"]
