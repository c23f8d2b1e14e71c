"""The tests' own ports."""

import socket

from tests import ports


def test_a_port_is_given_once_and_can_be_listened_on(monkeypatch):
    given = ports.free_port()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        crowded = [given, taken.getsockname()[1]] * 499 + [ports.free_port()] * 2
        ports._claims.pop().close()
        monkeypatch.setattr(ports, "PORTS", crowded)
        assert ports.free_port() == crowded[-1]
    socket.create_server(("127.0.0.1", given)).close()
