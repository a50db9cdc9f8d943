"""`--quantization int8` on the real server."""

from concurrent.futures import ThreadPoolExecutor

from e2e.ear import word_errors, words_of
from e2e.server import running

TEXTS = [
    "Hello, the next train leaves platform four at ten fifteen.",
    "Good morning. The last bus is delayed twenty minutes.",
    "Please wait here: the flight arrives in nine minutes.",
]


def test_requests_in_one_batch_each_say_their_own_words(tmp_path):
    command = ["voxcpm2-talker", "serve", "demo", "--quantization", "int8"]
    with running(command, tmp_path) as server, ThreadPoolExecutor() as pool:
        assert "_int8" in server.log.partition("talker=voxcpm2-talker")[2].splitlines()[0]
        takes = list(pool.map(lambda text: server.stream(text, seed=0), TEXTS))
    errors = sum(map(word_errors, takes, TEXTS))
    assert errors <= 0.2 * sum(len(words_of(text)) for text in TEXTS)
