"""A caller's voices are its own: no route, socket or cache key shows them to anyone else."""

import io
import os
import re
from contextlib import ExitStack
from types import SimpleNamespace as Bag

import httpx
import pytest
import soundfile
from starlette.testclient import TestClient
from wyoming.info import Describe

from e2e.server import data_url
from tests.oracle import HIGH, LOW
from tests.server.drivers import (
    DRIVERS,
    PATIENCE,
    Cartesia,
    OmniSocket,
    Realtime,
    RefusedError,
    Wyoming,
    serving,
)
from tests.server.echo import RAW
from tests.server.host import CuedClient, app_on
from tests.voices.test_store_permissions import assert_private, store  # noqa: F401
from tests.voices.test_voice_store import stock_server
from voxcpm2_talker.cli import main
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER
from voxcpm2_talker.server.config import MediaPolicy
from voxcpm2_talker.server.routes import BATCH, FINGERPRINT, SPEECH, VOICES
from voxcpm2_talker.step.plan import cache_salt
from voxcpm2_talker.voices import Voices

# Cartesia's routes take an unknown UUID for one of Cartesia's own voices, and speak in another.
NAMES = "secret", "0a0a0a0a-0a0a-0a0a-0a0a-0a0a0a0a0a0a"
# Routes whose replies depend on no voice. A new route belongs here or in `requests_for`.
WITHOUT_VOICES = {"/health", "/ping", "/ready", "/version", "/load", "/metrics", "/access-token"}
WITHOUT_VOICES |= {"/docs", "/docs/oauth2-redirect", "/redoc", "/openapi.json"}
WITHOUT_VOICES |= {"/v1/models", "/v1/usage"}
RANDOM_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@pytest.fixture
def team(keys, tmp_path):
    """Starts a server for `ann`, `ben` and the administrator `ops`, each with a client."""
    secrets = {"ann": keys.add("ann"), "ben": keys.add("ben"), "ops": keys.add("ops", "--admin")}
    with ExitStack() as stack:

        def start(wyoming_caller="ann", **settings):
            engine = CuedClient()
            settings |= {"key_file": keys.path, "media": MediaPolicy(folder=tmp_path)}
            host = stack.enter_context(serving(engine, wyoming_caller=wyoming_caller, **settings))
            options = {"base_url": host.url, "timeout": PATIENCE, "trust_env": False}
            clients = {
                name: httpx.Client(headers=bearer(key), verify=False, **options)
                for name, key in secrets.items()
            }
            clients = {name: stack.enter_context(http) for name, http in clients.items()}
            return Bag(host=host, engine=engine, keys=secrets, **clients)

        yield start


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def upload(http, name, clip=LOW, **fields):
    form = {"name": name, "consent": "signed"} | fields
    return http.post(VOICES, data=form, files={"audio_sample": clip.read_bytes()})


def listed(http):
    return {voice["name"]: voice for voice in http.get(VOICES).json()["uploaded_voices"]}


def prompt_of(server, http, **fields):
    http.post(SPEECH, json={"input": "One."} | fields).raise_for_status()
    return server.engine.asked[-1]


def requests_for(name):
    """Returns httpx's options for each way to ask a route about a voice, deletion last."""
    speech = {"input": "One.", "voice": name}
    tagged = {"input": f'<speak><voice name="{name}">One.</voice></speak>'}
    cartesia = {"json": {"transcript": "One.", "voice": {"id": name}, "output_format": RAW}}
    expecting = {"json": speech, "headers": {"X-Expected-Fingerprint": "0"}}
    return {
        ("POST", SPEECH): [{"json": speech}, {"json": tagged}, expecting],
        ("POST", BATCH): [{"json": {"items": [speech]}}, {"json": {"items": [tagged]}}],
        ("POST", "/tts/bytes"): [cartesia],
        ("POST", "/tts/sse"): [cartesia],
        ("GET", "/voices"): [{}, {"params": {"q": name}}, {"params": {"is_owner": True}}],
        ("GET", "/voices/"): [{}],
        ("GET", "/voices/{name}"): [{}],
        ("GET", FINGERPRINT): [{"params": {"voice": name}}],
        ("GET", VOICES): [{}],
        ("GET", f"/open-webui{VOICES}"): [{}],
        ("GET", VOICES + "/{name}/audio"): [{}],
        ("DELETE", VOICES + "/{name}"): [{}],
    }


def observe(server, caller, name):
    """Returns each reply that a caller gets about a voice, with the clips that were spoken."""
    seen = {}

    def note(way, ask, *arguments):
        server.engine.asked.clear()
        try:
            reply = ask(*arguments)
        except RefusedError as error:
            reply = error.status, str(error)
        seen[way] = RANDOM_ID.sub("", repr(reply)), [p.reference_hash for p in server.engine.asked]

    def over(driver, talk):
        with driver(server.host, server.keys[caller], voice=name) as client:
            return talk(client)

    def update_session(client):
        client.receive()
        client.send(type="session.update", session={"audio": {"output": {"voice": name}}})
        event = client.receive()
        return event["type"], event.get("error", {}).get("message")

    def describe(client):
        client.client.send(Describe())
        return client.receive().data

    def request(method, path, options):
        reply = getattr(server, caller).request(method, path.format(name=name), **options)
        return reply.status_code, reply.text if "json" in reply.headers["content-type"] else None

    for driver in DRIVERS:
        note(driver.__name__, over, driver, lambda client: client.say("One."))
    note("session.update", over, Realtime, update_session)
    note("describe", over, Wyoming, describe)
    for (method, path), ways in requests_for(name).items():
        for number, options in enumerate(ways):
            note((method, path, number), request, method, path, options)
    return seen


def routes_in(router):
    for route in router.routes:
        if included := getattr(route, "original_router", None):
            yield from routes_in(included)
        else:
            yield from ((way, route.path) for way in getattr(route, "methods", ["socket"]))


def test_every_route_is_tried_as_the_wrong_caller():
    tried = {*requests_for("a"), ("POST", VOICES)}
    tried |= {("socket", each.route.partition("?")[0]) for each in (OmniSocket, Cartesia, Realtime)}
    routes = {route for route in routes_in(app_on()) if route[1] not in WITHOUT_VOICES}
    assert routes == tried - {("GET", f"/open-webui{VOICES}")}


@pytest.mark.parametrize("stranger", ["ben", "ops"])
def test_no_reply_to_another_caller_depends_on_a_private_voice(team, stranger, monkeypatch):
    monkeypatch.setenv("VOXCPM2_TALKER_MAX_PRIVATE_VOICES", str(len(NAMES)))
    monkeypatch.setenv("SPEAKER_MAX_UPLOADED", str(len(NAMES)))
    monkeypatch.setenv("VLLM_OMNI_SPEAKER_REGISTRATION_POLICY", "immutable")
    server = team(wyoming_caller=stranger)
    before = [observe(server, stranger, name) for name in NAMES]
    for name in NAMES:
        upload(server.ann, name).raise_for_status()
    assert "limit of 2" in upload(server.ann, "third").text
    assert [observe(server, stranger, name) for name in NAMES] == before
    for name in NAMES:
        upload(getattr(server, stranger), name, HIGH, consent="theirs").raise_for_status()
    assert [voice["consent"] for voice in listed(server.ann).values()] == ["signed"] * 2


@pytest.mark.parametrize("name", NAMES)
def test_every_reply_to_the_owner_does(team, name):
    server = team()
    before = observe(server, "ann", name)
    upload(server.ann, name).raise_for_status()
    own = prompt_of(server, server.ann, ref_audio=data_url(LOW)).reference_hash
    server.engine.asked.clear()
    after = observe(server, "ann", name)
    unchanged = [way for way in before if before[way] == after[way]]
    assert not unchanged
    assert [after[driver.__name__][1] for driver in DRIVERS] == [[own]] * len(DRIVERS)


def test_a_private_voice_hides_any_other_for_its_caller_alone(team, monkeypatch):
    monkeypatch.setenv("VOXCPM2_TALKER_VOICES", f'{{"mapped": "{HIGH}"}}')
    server = team()
    upload(server.ops, "saved", HIGH).raise_for_status()
    low = prompt_of(server, server.ann, ref_audio=data_url(LOW)).reference_hash
    for name in ("saved", "mapped", "alloy"):
        shared = prompt_of(server, server.ann, voice=name).reference_hash
        upload(server.ann, name.upper()).raise_for_status()
        assert prompt_of(server, server.ann, voice=name).reference_hash == low != shared
        assert prompt_of(server, server.ben, voice=name).reference_hash == shared
        server.ann.delete(f"{VOICES}/{name}").raise_for_status()
        assert prompt_of(server, server.ann, voice=name).reference_hash == shared
    assert "reserved" in upload(server.ann, "Default").text
    assert "reserved" in upload(server.ops, "mapped").text


def test_only_an_administrator_manages_a_shared_voice(team):
    server = team()
    upload(server.ops, "all").raise_for_status()
    upload(server.ann, "own").raise_for_status()

    def rights(http):
        return {n: (v["is_owner"], v["is_shared"], v["consent"]) for n, v in listed(http).items()}

    assert rights(server.ann) == {"all": (False, True, ""), "own": (True, False, "signed")}
    assert rights(server.ops) == {"all": (True, True, "signed")}
    assert [voice["id"] for voice in server.ann.get("/voices?is_owner=1").json()["data"]] == ["own"]
    for http, status in ((server.ann, 403), (server.ops, 200)):
        assert http.get(f"{VOICES}/all/audio").status_code == status
        assert http.delete(f"{VOICES}/all").status_code == status


def test_a_new_administrators_private_voice_stays_private(team, keys):
    upload(team().ann, "own").raise_for_status()
    keys.run("set", "ann", "--admin")
    server = team()
    for name in ("own", "all"):
        upload(server.ann, name, HIGH).raise_for_status()
    assert list(listed(server.ben)) == ["all"]
    exported = server.ann.get(f"{VOICES}/own/audio").content
    assert soundfile.info(io.BytesIO(exported)).frames == soundfile.info(HIGH).frames


def test_callers_share_a_cache_key_only_for_a_shared_voices_name(team):
    server = team()
    callers = server.ann, server.ben, server.ops
    upload(server.ops, "all").raise_for_status()
    for http in callers[:2]:
        upload(http, "own").raise_for_status()

    def salts(clients, **fields):
        return [cache_salt(prompt_of(server, http, **fields)) for http in clients]

    (shared,) = set(salts(callers, voice="all"))
    sent = salts(callers, ref_audio=data_url(LOW))
    assert len({shared, *sent}) == 4
    assert salts(callers, voice="all", ref_audio=data_url(LOW)) == sent
    assert salts(callers[:2], voice="own") == sent[:2]
    assert len(set(salts(callers, voice="alloy"))) == 1


def test_a_file_url_cannot_tell_whether_a_private_voice_exists(team, store):  # noqa: F811
    server = team()
    upload(server.ann, "secret").raise_for_status()
    (path,) = store.glob("callers/ann/*")
    body = {"input": "One.", "ref_audio": path.as_uri()}
    with_it = server.ben.post(SPEECH, json=body)
    assert main(["voices", "purge", "--caller=ann"]) == 0
    assert (with_it.status_code, with_it.text) == (400, server.ben.post(SPEECH, json=body).text)


def test_whatever_has_no_caller_finds_no_private_voice(team, store, vllm_omni):  # noqa: F811
    upload(team().ann, "secret").raise_for_status()
    assert_private(store)
    assert not Voices(DEMO_FOLDER).saved() and not stock_server().uploaded_speakers
    assert not listed(TestClient(app_on()))
    assert not listed(TestClient(app_on(api_keys=["k"]), headers=bearer("k")))


def test_opening_the_store_closes_the_private_folders(team, store):  # noqa: F811
    upload(team().ann, "secret").raise_for_status()
    for path in (store, *store.rglob("*")):
        path.chmod(path.stat().st_mode | 0o055)
    app_on()
    assert_private(store)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_the_folders_that_root_adds_belong_to_the_stores_owner(store):  # noqa: F811
    store.mkdir()
    os.chown(store, 1234, 1234)
    assert main(["voices", "add", "a", "--lora=mine", "--consent=y", "--caller=ann"]) == 0
    assert [path.stat().st_uid for path in store.rglob("*")] == [1234] * 3


def test_an_operator_lists_and_deletes_a_callers_voices(team, capsys):
    def voices(*arguments, status=0):
        capsys.readouterr()
        assert main(["voices", *arguments]) == status
        return capsys.readouterr()[status]

    server = team()
    for http, name in ((server.ann, "a"), (server.ann, "b"), (server.ben, "a"), (server.ops, "s")):
        upload(http, name).raise_for_status()
    assert voices("callers") == "ann\t2\nben\t1\n"
    assert (voices("list"), voices("list", "--caller=ann")) == ("s\t\n", "a\t\nb\t\n")
    voices("remove", "a", "--caller=ann")
    assert list(listed(server.ann)) == ["s", "b"]
    voices("purge", "--caller=ann")
    assert (list(listed(server.ann)), list(listed(server.ben))) == (["s"], ["s", "a"])
    assert "has no voices" in voices("purge", "--caller=ann", status=1)
    for name in ("..", "", "ben/..", "anonymous"):
        assert "name" in voices("purge", f"--caller={name}", status=1)
    assert "cannot go with" in voices("list", "--caller=ben", "--url", server.host.url, status=1)
    assert voices("callers") == "ben\t1\n"
