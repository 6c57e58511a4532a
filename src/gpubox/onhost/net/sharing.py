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
    """A busybox httpd. It lists no folder, so only somebody who knows the token finds a file."""

    def __init__(self, port: int, proxy: str) -> None:
        address = own_address()
        port = usable_port(address, port)
        host_and_port = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        token = secrets.token_hex(16)
        scratch = tempfile.mkdtemp(prefix="gpubox-peers-")
        self.url = f"http://{host_and_port}/{token}"
        self.folder = Path(scratch, "www", token)
        self.folder.mkdir(parents=True)
        try:
            program = busybox(scratch, proxy)
        except Failure:
            shutil.rmtree(scratch)
            raise
        self.process = subprocess.Popen(
            ["sh", "-c", SERVE, scratch, program, host_and_port, str(MOST_SECONDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        wait_for(address, port)


def usable_port(address: str, port: int) -> int:
    """Check that the port is free. For port 0, find one that is."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        with socket.create_server((address, port), family=family) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        raise Failure(f"cannot listen on {address}: {error.strerror}", "check network.peer_port") from None


def own_address() -> str:
    """Return the address that SSH came in on, unless that was through a tunnel."""
    of_ssh = os.environ.get("SSH_CONNECTION", "").split()[2:3]
    addresses = [*of_ssh, *commands.run("hostname", "-I").text.split()]
    return next((address for address in addresses if not address.startswith(("127.", "::1"))), "127.0.0.1")


def busybox(folder: str, proxy: str) -> str:
    """Return the host's busybox. If it has none, unpack the package here, which changes nothing and needs no root."""
    if "httpd" in commands.run("busybox", "--list").lines:
        return "busybox"
    script = "apt-get download busybox && dpkg-deb --extract busybox_*.deb package"
    commands.stream(commands.in_folder(folder, ["sh", "-c", script]), silence=30, environment=through(proxy))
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
    """Serve each of these paths as URL/HASH, and return the URL."""
    serving = server(port, proxy)
    if serving.process.poll() is not None:
        raise Failure(f"a host serves for {MOST_SECONDS // 3600} hours at most", "run again")
    for name, path in wanted.items():
        with contextlib.suppress(FileExistsError):
            (serving.folder / name).symlink_to(path)
    return serving.url
