"""The lab's HTTP plumbing: one server for every name, which misbehaves on request and counts its bytes."""

import base64
import contextlib
import select
import socket
import ssl
import struct
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from .content import Blob, Bytes

UPLINK = threading.Lock()


@dataclass
class Reply:
    status: int = 200
    body: Blob = field(default_factory=lambda: Bytes(b""))
    headers: dict = field(default_factory=dict)
    ranges: bool = False
    slice_status: int = 206


@dataclass
class Fault:
    """What to do to requests whose host + path contains `where`, `times` times, after letting `skip` pass."""

    where: str
    times: float = float("inf")
    skip: int = 0
    status: int = 0  # answer this instead, with `headers` and an HTML page
    headers: dict = field(default_factory=dict)
    delay: float = 0  # seconds before the answer begins
    cut: int | None = None  # close after this many bytes
    reset: int | None = None
    stall: int | None = None
    hold: int | None = None  # after this many bytes, wait for release()
    rate: int = 0  # bytes a second, on each connection
    uplink: int = 0  # bytes a second, on all connections together
    free_at: float = 0  # when the uplink has carried what it was given
    login: str = ""  # answer 401 to a request without this USER:PASSWORD
    no_range: bool = False
    corrupt: bool = False
    junk: bool = False  # answer 200 with an error message, and no header that gives it away
    hits: int = 0
    released: threading.Event = field(default_factory=threading.Event)

    def wait_for_uplink(self, size):
        with UPLINK:
            self.free_at = due = max(self.free_at, time.monotonic() - 0.05) + size / self.uplink
        time.sleep(max(0, due - time.monotonic()))

    def release(self):
        self.released.set()


@dataclass
class Request:
    method: str
    url: str
    query: dict
    headers: dict
    body: bytes
    at: float
    sent: int = 0
    open: bool = True


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_CONNECT(self):
        world = self.server.world
        world.proxied.append(self.path)
        with socket.create_connection((world.address, 443)) as far:
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)
        self.close_connection = True

    def do_GET(self):
        world, target = self.server.world, urlsplit(self.path)
        if target.netloc:
            world.proxied.append(target.netloc)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = {key: values[0] for key, values in parse_qs(target.query).items()}
        request = Request(
            self.command, self.headers["Host"] + unquote(target.path), query, self.headers, body, time.monotonic()
        )
        world.requests.append(request)
        fault = world.fault_for(request.url)
        try:
            time.sleep(fault.delay)
            if fault.junk:
                self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"error": "busy"}')
                self.close_connection = True
                return
            if (
                fault.login
                and self.headers["Authorization"] != f"Basic {base64.b64encode(fault.login.encode()).decode()}"
            ):
                reply = Reply(401, headers={"WWW-Authenticate": 'Basic realm="lab"'})
            elif fault.status:
                page = Bytes(b"<!DOCTYPE html><html><body>Please try again later.</body></html>")
                reply = Reply(fault.status, page, {"Content-Type": "text/html", **fault.headers})
            else:
                reply = world.answer(request)
            self.send(request, reply, fault)
        finally:
            request.open = False

    do_HEAD = do_POST = do_GET

    def send(self, request, reply, fault):
        status, size, headers = reply.status, reply.body.size, dict(reply.headers)
        start, end = 0, size
        if reply.ranges and not fault.no_range and (wanted := self.headers.get("Range")):
            first, last = wanted.removeprefix("bytes=").split("-")
            status, start, end = reply.slice_status, int(first), min(size, int(last or size) + 1)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            if start >= size:
                status, start, end, headers["Content-Range"] = 416, 0, 0, f"bytes */{size}"
        self.send_response(status)
        for name, value in {**headers, "Content-Length": end - start}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        stop = next((n for n in (fault.cut, fault.reset, fault.stall) if n is not None), size)
        step = max(1, (fault.rate or fault.uplink) // 50) if fault.rate or fault.uplink else 1 << 20
        began = time.monotonic()
        for chunk in reply.body.chunks(start, min(end, start + stop)):
            for at in range(0, len(chunk), step):
                piece = chunk[at : at + step]
                self.wfile.write(bytes(piece[:-1]) + bytes([piece[-1] ^ 1]) if fault.corrupt else piece)
                request.sent += len(piece)
                if fault.hold is not None and request.sent >= fault.hold:
                    paused = time.monotonic()
                    fault.released.wait()
                    began += time.monotonic() - paused
                if fault.uplink:
                    fault.wait_for_uplink(len(piece))
                if fault.rate:
                    time.sleep(max(0, began + request.sent / fault.rate - time.monotonic()))
        if start + stop < end:
            self.close_connection = True
            if fault.stall is not None:
                select.select([self.connection], [], [], 120)
            if fault.reset is not None:
                time.sleep(0.2)
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.connection.close()


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, world, port, certificate=None):
        super().__init__((world.address, port), Handler)
        self.world = world
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_bind(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)  # without the base class's reverse DNS look-up

    def finish_request(self, request, address):
        with contextlib.suppress(OSError):  # clients hang up, and tests make them
            super().finish_request(request, address)
