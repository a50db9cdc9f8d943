"""The batch route, whose items are requests like any other."""

import base64

import pytest

from e2e.replies import decoded
from e2e.server import ROUTE, body, from_wav
from tests.oracle import assert_same_audio


def post(demo, items, **shared):
    return demo.http.post(f"{ROUTE}/batch", json={"items": items} | shared)


def test_each_item_says_how_it_ended(demo):
    items = [body("hello world"), body("hello", voice="nobody"), body("hello", max_new_tokens=2)]
    batch = post(demo, items).json()
    whole, refused, capped = results = batch["results"]
    assert [result.get("finish_reason") for result in results] == ["stop", None, "length"]
    assert (batch["total"], batch["succeeded"], batch["failed"]) == (3, 2, 1)
    assert refused == {"index": 1, "status": "error", "error": refused["error"]}
    assert "unknown voice" in refused["error"]
    assert (whole["media_type"], capped["usage"]["output_tokens"]) == ("audio/wav", 2)


def test_an_item_keeps_its_seed_and_extra_params_and_is_cut(demo):
    shared = {"seed": 1, "voice": "alloy", "extra_params": {"cfg_value": 1.5}}
    own = [
        {"text": "hello world"},
        {"text": "hello world", "seed": 2, "voice": "onyx"},
        {"text": "Good morning. Thank you.", "segment_chars": 15},
    ]
    results = post(demo, [body(**item) for item in own], **shared).json()["results"]
    for item, result in zip(own, results, strict=True):
        want = demo.speak(**{"seed": 1, "voice": "alloy", "cfg_value": 1.5} | item)
        assert_same_audio(from_wav(base64.b64decode(result["audio_data"])), want)


def test_the_model_name_sets_the_conventions(demo):
    items = [body("hello"), body("hello", response_format="aac")]
    results = post(demo, items, model="tts-1").json()["results"]
    found = [decoded(base64.b64decode(result["audio_data"]))[1:] for result in results]
    assert found == [(24_000, "mp3"), (24_000, "aac")]


def test_a_field_that_a_batch_lacks_is_named_and_a_bad_value_ends_one_item(demo):
    items = [
        {"input": "hello", "model": "other", "speaker": "onyx", "duration_seconds": 3},
        {"input": "hello", "sample_rate": 12_345},
        {"input": "hello", "extra_params": {"cfg": 2}},
    ]
    response = post(demo, items, stream=True, input="world", voice="alloy", seed=0)
    spoken, bad_rate, bad_key = response.json()["results"]
    samples = from_wav(base64.b64decode(spoken["audio_data"]))
    assert_same_audio(samples, demo.speak("hello", voice="onyx", seed=0))
    assert "sample_rate" in bad_rate["error"] and "'cfg'" in bad_key["error"]
    names = "stream, input, items.model, items.duration_seconds"
    assert response.headers["x-ignored-fields"] == names


@pytest.mark.parametrize(
    ("items", "shared", "status", "cause"),
    [
        ([], {}, 400, "at least one"),
        ([{"input": "hello"}] * 33, {}, 400, "maximum of 32"),
        ([{}], {"input": "hello"}, 400, "input"),
        ([{"input": "hello", "speed": 9}], {}, 400, "speed"),
        ([{"input": "hello"}], {"model": "other"}, 404, "other"),
    ],
)
def test_a_bad_batch_is_refused_whole(demo, items, shared, status, cause):
    response = post(demo, items, **shared)
    assert response.status_code == status and cause in response.json()["error"]["message"]
