"""The machine where the command is typed, as a host."""

import socket
import subprocess
from collections.abc import Callable
from typing import Any

from gpubox.remote.agent import Stream
from gpubox.remote.tcp import Listener


class LocalLink:
    def execute(self, argv: list[str]) -> Stream:
        ours, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            subprocess.Popen(["env", *argv], stdin=end, stdout=end, stderr=end, start_new_session=True)
        return ours

    def listen(self, serve: Callable[[Any], None], port: int) -> int:
        return Listener(serve).port

    def close(self) -> None:
        """Each command ends when its stream closes, and the listener with the program."""
