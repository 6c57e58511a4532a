"""The balancer's process: what it sees of the members, and giving it a new configuration."""

from __future__ import annotations

import contextlib
import re
import socket
from typing import Literal, NamedTuple

from ..gateway import haproxy, state
from ..gateway.state import BALANCER
from ..runtime import files
from ..runtime.errors import Failure
from . import balancer_config, record
from .record import Record

CONFIG = f"{state.FOLDER}/balancer.cfg"

CopyState = Literal["up", "changing", "engine down", "box down"]


class Seen(NamedTuple):
    """One member's copy of a model."""

    model: str
    address: str
    state: CopyState
    busy: int  # requests from all members, in its slots or waiting there


def statistics() -> list[dict[str, str]]:
    """Return the rows of `show stat`, or none if it does not answer. Any user may ask."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as link:
        link.settimeout(5)
        link.connect(balancer_config.STATS_SOCKET)
        link.sendall(b"show stat\n")
        return haproxy.statistics(link.makefile(errors="replace").read())
    return []


def state_of(row: dict[str, str]) -> CopyState:
    if row["status"].startswith("UP"):
        return "up"
    if row["status"].startswith("NOLB"):
        return "changing"
    return "engine down" if re.search(r"L7(STS|OK)", row["check_status"]) else "box down"


def copies_in(rows: list[dict[str, str]]) -> list[Seen]:
    copies = []
    for row in rows:
        if row["check_status"]:
            from_others = int(row["last_chk"]) if row["last_chk"].isdecimal() else 0
            copies.append(Seen(row["pxname"], row["svname"], state_of(row), int(row["scur"]) + from_others))
    return copies


def waiting_in(rows: list[dict[str, str]]) -> int:
    return sum(int(row["qcur"]) for row in rows if row["svname"] == "BACKEND")


def without_slots(text: str) -> str:
    return re.sub(r" maxconn \d+", "", text)


def set_slots(known: Record) -> None:
    for model, copies in record.copies_by_model(known).items():
        for address, copy in copies.items():
            haproxy.ask_master(f"@1 set maxconn server {model}/{address} {copy['slots']}", BALANCER)


def apply(known: Record) -> None:
    """Make the balancer run on this record. A change of slots alone needs no reload."""
    old = files.read(CONFIG)
    text = balancer_config.text(known)
    if text != old:
        haproxy.check(text, CONFIG)
        files.write(CONFIG, text)
    if not statistics():
        haproxy.restart(BALANCER)
        is_running = bool(statistics())
    elif without_slots(text) != without_slots(old):
        is_running = haproxy.start_or_reload(BALANCER)
    else:
        is_running = True
        if text != old:
            set_slots(known)
    if not is_running:
        files.write(CONFIG, old)
        raise Failure("the pool's balancer could not start", f"see why: journalctl -u {BALANCER}")
