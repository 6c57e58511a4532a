"""Serving files to peers with busybox httpd, for as long as this agent lives."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from ..runtime import commands
from ..runtime.errors import Failure
from .proxies import through

MOST_SECONDS = 6 * 3600
# `cat` reads a pipe from this process, so it ends when this does, however that comes about.
SERVE = '"$1" httpd -f -c /dev/null -h "$0/www" -p "$2" & timeout --foreground "$3" cat; rm -rf "$0"; kill 0'


class Server:
    """It lists no folder, so only somebody who knows the token finds a file."""

    def __init__(self, port: int, proxy: str) -> None:
        address = own_address()
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            with socket.create_server((address, port), family=family) as trial:
                port = trial.getsockname()[1]
        except OSError as error:
            raise Failure(f"cannot listen on {address}: {error.strerror}", "check network.peer_port") from None
        place = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        token = secrets.token_hex(16)
        private = tempfile.mkdtemp(prefix="gpubox-peers-")
        self.url = f"http://{place}/{token}"
        self.folder = Path(private, "www", token)
        self.folder.mkdir(parents=True)
        try:
            argv = ["sh", "-c", SERVE, private, busybox(private, proxy), place, str(MOST_SECONDS)]
        except Failure:
            shutil.rmtree(private)
            raise
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
        wait_for(address, port)


def own_address() -> str:
    """The one that SSH came in by, unless that was a tunnel's."""
    addresses = [*os.environ.get("SSH_CONNECTION", "").split()[2:3], *commands.run("hostname", "-I").text.split()]
    return next((each for each in addresses if not each.startswith(("127.", "::1"))), "127.0.0.1")


def busybox(folder: str, proxy: str) -> str:
    """The host's own; or else its package's, unpacked here, which changes nothing and needs no root."""
    if "httpd" in commands.run("busybox", "--list").lines:
        return "busybox"
    script = "apt-get download busybox && dpkg-deb --extract busybox_*.deb package"
    commands.stream(commands.from_folder(folder, ["sh", "-c", script]), silence=30, environment=through(proxy))
    if not (program := next(Path(folder).glob("package/**/bin/busybox"), None)):
        raise Failure("it has no busybox, and apt could not get one", "on it: sudo apt-get install busybox")
    return str(program)


def wait_for(address: str, port: int) -> None:
    for _ in range(500):
        with contextlib.suppress(OSError), socket.create_connection((address, port), 1):
            return
        time.sleep(0.02)
    raise Failure("busybox httpd did not start", "on it: sudo apt-get install --reinstall busybox")


@functools.lru_cache(maxsize=None)
def server(port: int, proxy: str) -> Server:
    return Server(port, proxy)


def share(wanted: dict[str, str], port: int, proxy: str) -> str:
    """Serve these paths, each under its hash. Returns the URL that the hash follows."""
    serving = server(port, proxy)
    if serving.process.poll() is not None:
        raise Failure(f"a host serves for {MOST_SECONDS // 3600} hours at most", "run again")
    for name, path in wanted.items():
        with contextlib.suppress(FileExistsError):
            (serving.folder / name).symlink_to(path)
    return serving.url
