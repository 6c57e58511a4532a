"""The controller as a job's only way out: a plain HTTP proxy, which keeps what passes."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import time
from urllib.parse import urlsplit

from ..runtime.errors import Failure

VARIABLE = "GPUBOX_JOB_RELAY"
ABSENCE = 60  # seconds, in which a lost link may come back
HOLD_SECONDS = 3600  # it answers only once it has the whole file


def address() -> str:
    """Its URL, with this run's token; or "" if the job has the host's own network."""
    return os.environ.get(VARIABLE, "")


def relayed(text: str) -> str:
    """The text with its HTTPS addresses as the relay takes them. TLS is then between the controller and the server."""
    return re.sub(r"""https://((?:[^/\s@]+@)?[\w.-]+)(?::443)?(?![^/\s"'])""", r"http://\1:443", text)


def original(url: str) -> str:
    return re.sub(r"^http://([^/]+):443(?=/|$)", r"https://\1", url)


def require_open() -> None:
    """The relay ends with its run, and the next run would have to wait for a job that still calls for it."""
    deadline = time.monotonic() + ABSENCE
    while address():
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", urlsplit(address()).port)):
            return
        if time.monotonic() > deadline:
            raise Failure(f"the run that relays this job's downloads has been gone for {ABSENCE} s", "run again")
        time.sleep(1)
