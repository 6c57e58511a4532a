"""Holding, refusing and letting in the requests for one instance."""

from __future__ import annotations

import time

from ..runtime.meter import meter
from ..system import processes
from . import haproxy
from .state import Member

NOWHERE = 1  # a port on which nothing listens


def direct(instance: str, port: int, is_up: bool) -> None:
    orders = ["state ready", f"addr 127.0.0.1 port {port}", f"health {'up' if is_up else 'down'}"]
    haproxy.tell(*(f"set server {instance}/engine {order}" for order in orders))


def shut(instance: str, hold: bool) -> None:
    """Keep new requests from the engine. They wait, or else get a 503."""
    haproxy.tell(f"disable health {instance}/engine")
    direct(instance, NOWHERE, is_up=hold)
    if not hold:  # or a health check that is under way could mark it up again
        haproxy.tell(f"set server {instance}/engine state maint")


def drain(member: Member, seconds: float) -> None:
    """Wait for the answers in progress. HAProxy's own counts would include the requests that it holds."""
    deadline = time.monotonic() + seconds
    while count := processes.connections_to(member["front"]["engine_port"]):
        if time.monotonic() > deadline:
            return meter.note(f"cutting {count} answers that have not ended in {seconds:g} s (gateway.drain)")
        meter.progress(f"waiting for {count} answers in progress")
        time.sleep(0.1)


def await_quiet(members: list[Member], seconds: float) -> None:
    deadline, ports = time.monotonic() + seconds, [member["front"]["engine_port"] for member in members]
    while any(map(processes.connections_to, ports)) and time.monotonic() < deadline:
        time.sleep(0.5)


def let_in(instance: str, member: Member, is_up: bool) -> None:
    haproxy.tell(f"set maxconn server {instance}/engine {member['slots']}")
    direct(instance, member["front"]["engine_port"], is_up)
    haproxy.tell(f"enable health {instance}/engine")
