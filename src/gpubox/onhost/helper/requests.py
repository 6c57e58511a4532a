"""Answering one request from HAProxy. systemd starts this for each, with the connection as standard input."""

from __future__ import annotations

import socket
import socketserver
from http.server import BaseHTTPRequestHandler

from . import metrics


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        """Answer /metrics, which is all that a client's request can be."""
        self.reply(metrics.text(), "text/plain; version=0.0.4; charset=utf-8")

    def reply(self, text: str, content_type: str) -> None:
        body = text.encode()
        self.send_response_only(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def answer() -> None:
    Handler(socket.socket(fileno=0), ("", 0), socketserver.BaseServer(("", 0), Handler))
