from e2e.server import assert_idle_connections_are_closed


def test_idle_connections_are_closed(server):
    assert_idle_connections_are_closed(server)
