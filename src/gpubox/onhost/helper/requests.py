"""Answering one request from HAProxy. systemd starts this for each, with the connection as standard input."""

from __future__ import annotations

import json
import socket
import socketserver
from http.server import BaseHTTPRequestHandler
from typing import Any, Callable

from ..gateway import pool_config, usage
from ..pool import keys, sync
from ..runtime.errors import Failure
from . import metrics

CALLS: dict[str, Callable[[Any], object]] = {sync.EXCHANGE: sync.answer, keys.USAGE: usage.of_keys}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        """Answer /metrics, which is all that a client's request can be."""
        self.reply(metrics.text(self.headers[pool_config.PERSON]), "text/plain; version=0.0.4; charset=utf-8")

    def do_POST(self) -> None:
        """Answer another member of the pool."""
        try:
            argument = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.reply(json.dumps(CALLS[self.path](argument)), "application/json")
        except Exception as error:
            self.reply(Failure.of(error).message, "text/plain", status=500)
        sync.take_authority()

    def reply(self, text: str, content_type: str, status: int = 200) -> None:
        body = text.encode()
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def answer() -> None:
    Handler(socket.socket(fileno=0), ("", 0), socketserver.BaseServer(("", 0), Handler))
