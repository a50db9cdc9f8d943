"""Word times in a header, behind nginx's default buffer."""

import json

import httpx

from e2e.test_rollout import needs_nginx, proxy_for
from tests.server.drivers import serving
from tests.server.host import CuedClient


@needs_nginx
def test_the_header_is_sent_for_as_long_as_it_fits(tmp_path):
    sizes = []
    with (
        serving(CuedClient()) as host,
        proxy_for([host.port] * 2, tmp_path) as proxy,
        httpx.Client(base_url=proxy.url, timeout=120, trust_env=False) as http,
    ):
        for words in range(80, 105, 2):
            body = {"input": "a " * words, "word_timestamps": True, "unknown": 1}
            answer = http.post("/v1/audio/speech", json=body | {"response_format": "pcm"})
            assert answer.status_code == 200, (words, proxy.log)
            if header := answer.headers.get("X-Word-Timestamps"):
                assert len(json.loads(header)) == words
                sizes.append(len(header))
    assert max(sizes) > 3400
    assert answer.headers["X-Word-Timestamps-Omitted"].startswith("oversize")
    assert "X-Word-Timestamps-Omitted" in answer.headers["Access-Control-Expose-Headers"]
