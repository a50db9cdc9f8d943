"""Cartesia's `/voices` and `/access-token`. e2e/demo/test_frameworks.py reads them with its SDK."""

import pytest
from starlette.testclient import TestClient

from tests.oracle import LOW
from tests.server.host import app_on


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKER_SAMPLES_DIR", str(tmp_path))


def test_voices_come_in_pages_and_say_nothing_of_consent():
    http = TestClient(app_on())
    form = {"name": "Anna", "consent": "secret", "speaker_description": "Warm"}
    http.post("/v1/audio/voices", data=form, files={"audio_sample": LOW.read_bytes()})

    def ids(**query):
        return [voice["id"] for voice in http.get("/voices", params=query).json()["data"]]

    assert ids() == [n for n in http.get("/v1/audio/voices").json()["voices"] if n != "default"]
    assert ids(limit=2, starting_after="alloy") == ["anna", "ash"]
    assert ids(limit=1, ending_before="ash") == ids(q="WARM") == ids(is_owner=True) == ["anna"]
    assert ids(starting_after=ids()[-1]) == []
    assert http.get("/voices/?limit=1", follow_redirects=False).json()["next_page"] == "alloy"
    anna = http.get("/voices/ANNA")
    assert anna.json()["name"] == "Anna" and "secret" not in anna.text
    assert http.get("/voices/nobody").status_code == 404
    assert http.get("/voices?limit=0").json()["error"]["param"] == "limit"


def test_only_cartesias_routes_take_its_header():
    http = TestClient(app_on(api_keys=["k"]))
    assert http.get("/voices").status_code == 401
    for route, status in (("/voices", 200), ("/voices/alloy", 200), ("/v1/audio/voices", 401)):
        assert http.get(route, headers={"X-API-Key": "k"}).status_code == status


def test_a_token_is_given_only_where_it_would_work():
    assert TestClient(app_on()).post("/access-token", json={}).json()["token"]
    refused = TestClient(app_on(api_keys=["k"])).post("/access-token", headers={"X-API-Key": "k"})
    assert refused.status_code == 403 and "API key" in refused.json()["error"]["message"]
