"""Holding, refusing, ending and letting in requests, by HAProxy's socket. None of this writes to the disk.

A hold points a backend at a closed port, where each request is tried again every second.
"""

from __future__ import annotations

import re
import time
from typing import Collection

from . import config, haproxy, routing


def set_hold(instance: str, state: str) -> None:
    for backend in (instance, routing.quick_backend(instance)):
        haproxy.tell(f"set server {backend}/hold state {state}")


def announce(instance: str) -> None:
    """Have a pool's health checks say that a hold is coming. Requests still reach the engine."""
    set_hold(instance, "ready")


def hold(instance: str) -> None:
    """Make new requests wait, and those in the queue too, so that they all end when the hold does."""
    announce(instance)
    haproxy.tell(f"set server {instance}/engine state drain")
    haproxy.tell(f"set maxconn server {instance}/hold {config.MOST_HELD}")  # makes HAProxy dequeue requests


def refuse(instance: str) -> None:
    """Answer new and queued requests with 503. No health check undoes it."""
    hold(instance)
    haproxy.tell(f"set server {instance}/engine state maint")
    set_hold(instance, "maint")


def let_in(instance: str, slots: int, is_up: bool) -> None:
    engine = f"{instance}/engine"
    limit = f"set maxconn server {engine} {slots}"
    haproxy.tell(limit, f"set server {engine} state ready", f"set server {engine} health {'up' if is_up else 'down'}")
    haproxy.tell(limit)  # again, so that it takes from the queue
    set_hold(instance, "maint")


def end_requests(key_hashes: Collection[str]) -> None:
    """End the requests that came with these keys, waiting or in progress, in every worker."""
    for worker in haproxy.workers() if key_hashes else ():
        table = haproxy.ask_master(f"@!{worker} show table {config.REQUESTS}")
        tracked = re.findall(r"key=(\w+)/(\S+) use=[1-9]", table)
        clients = {client for key_hash, client in tracked if key_hash in key_hashes}
        streams = re.findall(r"(?m)^(0x\w+): .*? src=(\S+)", haproxy.ask_master(f"@!{worker} show sess"))
        for stream, client in streams:
            if client in clients:
                haproxy.ask_master(f"@!{worker} shutdown session {stream}")


def wait_until_idle(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while re.search(r" use=[1-9]", haproxy.tell(f"show table {config.REQUESTS}")) and time.monotonic() < deadline:
        time.sleep(0.5)
