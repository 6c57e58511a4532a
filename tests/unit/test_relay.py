"""A job whose only way out is the controller."""

import socket
import threading

import pytest

from gpubox.onhost.net import relay
from gpubox.onhost.runtime.errors import Failure


@pytest.fixture
def port(monkeypatch):
    """The relay's, which refuses connections until it is told to listen."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        monkeypatch.setenv(relay.VARIABLE, f"http://gpubox:token@127.0.0.1:{bound.getsockname()[1]}")
        yield bound


def test_it_waits_for_a_relay_that_comes_back(port):
    threading.Timer(0.2, port.listen).start()
    relay.require_open()
    port.settimeout(1)
    with port.accept()[0] as caller:
        assert caller.recv(1) == b""


def test_it_gives_up_on_a_relay_that_stays_away(port, monkeypatch):
    monkeypatch.setattr(relay, "GRACE_SECONDS", 0)
    with pytest.raises(Failure, match="has been gone"):
        relay.require_open()
