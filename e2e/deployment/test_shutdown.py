"""How the embedded server ends, with requests in flight and turns open.

On vllm-omni, the tests marked `ends_server` show the same.
"""

from pathlib import Path

from e2e.endings import assert_sigterm_lets_calls_end_and_a_second_does_not
from e2e.server import assert_is_quiet, start_up_log, started


def test_an_embedded_engine_that_hangs_ends_the_server_with_a_failure(endless, tmp_path):
    command = ["python", Path(__file__).with_name("hanging_server.py"), "serve", endless]
    with started([*command, "--engine", "embedded", "--hang-seconds", 3], tmp_path) as server:
        assert "has hung for 3 s" in server.post("Hello.").json()["error"]["message"]
        assert server.process.wait(60) == 1


def test_sigterm_lets_calls_end_and_a_second_does_not(endless, tmp_path):
    command = ["voxcpm2-talker", "serve", endless, "--engine", "embedded", "--drain-seconds", 900]
    with started(command, tmp_path) as server:
        assert_is_quiet(start_up_log(server))
        assert_sigterm_lets_calls_end_and_a_second_does_not(server)
