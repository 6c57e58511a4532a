"""HTTP by the standard library: for the host's own servers, its peers, and what is read before it has curl."""

from __future__ import annotations

import base64
import contextlib
import http.client
import json
import socket
import ssl
import urllib.request
from typing import Iterator, NamedTuple
from urllib.parse import urljoin, urlsplit

from ..runtime import redaction
from .web import AttemptFailed, Response

MOST_REDIRECTS = 10
ERRORS = (OSError, http.client.HTTPException)


class LocalServer(NamedTuple):
    """A server on this host, such as an engine or the gateway."""

    host: str  # the address that it listens on
    port: int
    unix_socket: str = ""  # the way in, if its address is in another network namespace
    key: str = ""
    tls: bool = False

    def send(self, path: str, body: object = None, seconds: float = 3) -> http.client.HTTPResponse:
        """POST the body as JSON, or GET if there is none."""
        headers = {"Content-Type": "application/json", "Connection": "close"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        connection = self.connect(seconds)
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
        return connection.getresponse()

    def request(self, path: str, body: object = None, seconds: float = 3) -> tuple[int, str]:
        """Return the status and the text. Status 0 means no answer."""
        try:
            with self.send(path, body, seconds) as response:
                return response.status, response.read().decode(errors="replace")
        except ERRORS as error:
            return 0, str(error)

    def connect(self, seconds: float) -> http.client.HTTPConnection:
        address = local_address(self.host)
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # only the gateway has TLS, and it is sent no secret
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            return http.client.HTTPSConnection(address, self.port, timeout=seconds, context=context)
        connection = http.client.HTTPConnection(address, self.port, timeout=seconds)
        if self.unix_socket:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(seconds)
            connection.sock.connect(self.unix_socket)
        return connection


def local_address(host: str) -> str:
    """Return where this machine reaches a server that listens on this address."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


@contextlib.contextmanager
def by_urllib(proxy: str, method: str, url: str, headers: dict[str, str], timeout: float) -> Iterator[Response]:
    """Make one request and follow its redirects. Like curl, drop the token when the host changes."""
    opener = opener_for(proxy)
    url, user, password = redaction.split_login(url)
    if user:
        login = base64.b64encode(f"{user}:{password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", **headers}
    try:
        for redirects in range(MOST_REDIRECTS):
            with opener.open(urllib.request.Request(url, headers=headers, method=method), timeout=timeout) as answer:
                seen = {name.lower(): value for name, value in answer.headers.items()}
                if not (300 <= answer.status < 400 and "location" in seen):
                    chunks = iter(lambda: answer.read(1 << 18), b"")
                    yield Response(answer.status, seen, chunks, bool(redirects))
                    return
            next_url = urljoin(url, seen["location"])
            if urlsplit(next_url)[:2] != urlsplit(url)[:2]:
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
            url = next_url
    except ERRORS as error:
        raise AttemptFailed(str(getattr(error, "reason", error))) from None
    raise AttemptFailed("too many redirects", answered=True)


def opener_for(proxy: str) -> urllib.request.OpenerDirector:
    """Return an opener that passes on every status, follows no redirect and refuses file: URLs."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {}))
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    return opener
