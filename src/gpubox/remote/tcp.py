"""TCP: the connection under Fabric, and a loopback port for the programs that a link starts."""

import contextlib
import socket
import threading
from collections.abc import Callable

from gpubox.remote.agent import LinkLost
from gpubox.remote.ssh_config import Destination


def dial(destination: Destination) -> socket.socket:
    try:
        connection = socket.create_connection((destination.address, destination.port), destination.timeout)
    except OSError as error:
        raise LinkLost(f"cannot connect to {destination.name}: {error}") from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class Listener:
    """Hands each connection to `serve`, in a thread of its own."""

    def __init__(self, serve: Callable[[socket.socket], None]) -> None:
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.serve = serve
        self.port: int = self.socket.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.serve, args=[self.socket.accept()[0]], daemon=True).start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # closing alone would not wake the thread
        self.socket.close()
