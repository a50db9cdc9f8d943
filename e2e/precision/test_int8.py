"""A preset and `--quantization int8` on the real server, with a context fitted to its cache."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest

from e2e.ear import word_errors, words_of
from e2e.endings import assert_it_fails_with_its_engine
from e2e.server import assert_is_quiet, start_up_log, started
from voxcpm2_talker.presets import REALTIME

TEXTS = [
    "Hello, the next train leaves platform four at ten fifteen.",
    "Good morning. The last bus is delayed twenty minutes.",
    "Please wait here: the flight arrives in nine minutes.",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    command = ["voxcpm2-talker", "serve", "demo", "--preset", "realtime", "--quantization", "int8"]
    command += ["--max-model-len", -1, "--kv-cache-memory-bytes", 2_000_000, "--hang-seconds", 8]
    folder = tmp_path_factory.mktemp("int8")
    with started(command, folder, logs_steps=False, OMP_NUM_THREADS="2") as server:
        server.first_log = start_up_log(server)
        yield server


def test_it_starts_with_a_short_log_and_no_error(server):
    assert_is_quiet(server.first_log)


def test_requests_in_one_batch_each_say_their_own_words(server):
    assert "_int8" in server.log.partition("talker=voxcpm2-talker")[2].splitlines()[0]
    with ThreadPoolExecutor() as pool:
        generations = list(pool.map(lambda text: server.stream(text, seed=0), TEXTS))
    errors = sum(map(word_errors, generations, TEXTS))
    assert errors <= 0.2 * sum(len(words_of(text)) for text in TEXTS)


def test_the_preset_fills_in_what_a_request_leaves_open(server):
    told = server.http.get("/version").json()
    assert (told["preset"], told["quantization"]) == ("realtime", "int8")
    spelled_out = asdict(REALTIME.solver)
    left_open, same, other = (
        server.speak(TEXTS[0], seed=0, max_new_tokens=3, **fields)
        for fields in ({}, spelled_out, spelled_out | {"solver": "euler"})
    )
    assert np.array_equal(left_open, same) and not np.array_equal(left_open, other)
    refusal = server.post("One.", solver="heun")
    assert refusal.status_code == 400 and "euler" in refusal.text


def test_a_prompt_past_the_fitted_context_is_refused_by_name(server):
    response = server.post("one " * 2000, segment_chars=0)
    assert response.status_code == 400 and "context" in response.text


@pytest.mark.ends_server("server")
def test_a_frozen_engine_ends_the_server_with_a_failure(server):
    assert_it_fails_with_its_engine(server, "suspend")
    assert "has hung for 8 s" in server.log
