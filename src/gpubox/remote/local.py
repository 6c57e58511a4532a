"""The machine where the command is typed, as a host."""

import socket
import subprocess
from collections.abc import Callable
from typing import Any

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.remote.agent import Stream


class LocalLink:
    def execute(self, argv: list[str]) -> Stream:
        ours, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            subprocess.Popen(["env", *argv], stdin=end, stdout=end, stderr=end, start_new_session=True)
        return ours

    def listen(self, serve: Callable[[Any], None], port: int) -> int:
        raise Failure("--via controller makes no sense with --host local", code=USAGE)

    def close(self) -> None:
        """Each command ends when its stream closes."""
