"""The host's end of the relay. With --via controller-only, the controller is a job's HTTP proxy and only way out."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import time
from urllib.parse import urlsplit

from ..runtime.errors import Failure

VARIABLE = "GPUBOX_JOB_RELAY"
GRACE_SECONDS = 60  # in which a lost connection may come back
RESPONSE_TIMEOUT_SECONDS = 3600  # it answers only once it has the whole file


def address() -> str:
    """Return the relay's URL with this run's token, or "" if the job uses the host's own network."""
    return os.environ.get(VARIABLE, "")


def relayed(text: str) -> str:
    """Change the text's HTTPS URLs to plain ones on port 443. The controller then makes the TLS connection."""
    return re.sub(r"""https://((?:[^/\s@]+@)?[\w.-]+)(?::443)?(?![^/\s"'])""", r"http://\1:443", text)


def original(url: str) -> str:
    """Undo `relayed`."""
    return re.sub(r"^http://([^/]+):443(?=/|$)", r"https://\1", url)


def require_open() -> None:
    """Fail if the relay has gone. It ends with its run, and the next run would have to wait for this job."""
    deadline = time.monotonic() + GRACE_SECONDS
    while address():
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", urlsplit(address()).port)):
            return
        if time.monotonic() > deadline:
            raise Failure(f"the run that relays this job's downloads has been gone for {GRACE_SECONDS} s", "run again")
        time.sleep(1)
