"""The batch route takes no seed, so this needs a model that stops by itself."""

from e2e.server import ROUTE, body


def test_each_item_says_how_it_ended(demo):
    items = [body("hello world"), body("hello", voice="nobody"), body("hello", max_new_tokens=2)]
    results = demo.http.post(f"{ROUTE}/batch", json={"items": items}).json()["results"]
    assert [result.get("finish_reason") for result in results] == ["stop", None, "length"]
