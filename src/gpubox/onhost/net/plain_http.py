"""Asking the host's own servers, such as an engine or the gateway."""

from __future__ import annotations

import http.client
import json
import socket
import ssl
from typing import NamedTuple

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
