"""Calling another member. Both ends show the pool's own certificate, which only its members have."""

from __future__ import annotations

import contextlib
import functools
import http.client
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, TypeVar

from ..gateway import certificates
from ..gateway.state import POOL_IDENTITY
from ..net.plain_http import ERRORS
from ..runtime.errors import Failure
from .record import Member

R = TypeVar("R")
CONNECT_SECONDS = 3
ANSWER_SECONDS = 100
IDENTITY_DAYS = 100 * 365
MOST_AT_ONCE = 32


def new_identity() -> str:
    extensions = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,digitalSignature,keyCertSign"]
    return certificates.create("gpubox pool", IDENTITY_DAYS, [*extensions, "extendedKeyUsage=serverAuth,clientAuth"])


@functools.lru_cache(maxsize=None)
def tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=POOL_IDENTITY)
    context.check_hostname = False  # all members have the one certificate
    context.load_cert_chain(POOL_IDENTITY)
    return context


def request(address: str, port: int, path: str, body: str | None) -> str:
    """POST the body, or GET if there is none, and return the reply."""
    try:
        connection = http.client.HTTPSConnection(address, port, timeout=CONNECT_SECONDS, context=tls_context())
        with contextlib.closing(connection):
            connection.connect()
            connection.sock.settimeout(ANSWER_SECONDS if body else CONNECT_SECONDS)
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            reply = response.read().decode(errors="replace")
    except ERRORS as error:
        raise Failure(str(error)) from None
    if response.status != 200:
        raise Failure(f"HTTP {response.status}: {reply[:200]}")
    return reply


def digest_at(address: str, port: int) -> str:
    """Return the digest of what the member knows. Its HAProxy answers this by itself."""
    return request(address, port, "/digest", None)


def call(address: str, port: int, path: str, argument: object) -> Any:
    return json.loads(request(address, port, path, json.dumps(argument)))


def ask_each(members: dict[str, Member], ask: Callable[[str, int], R]) -> tuple[dict[str, R], dict[str, str]]:
    """Ask the members side by side. Return their answers and the others' errors, both by address."""
    answers = {}
    errors = {}
    with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
        futures = {address: threads.submit(ask, address, member["port"]) for address, member in members.items()}
    for address, future in futures.items():
        try:
            answers[address] = future.result()
        except Failure as failure:
            errors[address] = failure.message
    return answers, errors
