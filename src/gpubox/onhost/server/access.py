"""Whether a server is closed, which means behind the gateway. That belongs to the host, and outlasts every release."""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict, cast

from .. import migrate
from ..runtime import files
from ..system import systemd, units
from . import isolation
from .isolation import Placement
from .spec import Server

KEY = "key"
NONE = "none"


class Record(TypedDict):
    auth: str  # KEY or NONE; "" before the first decision
    port: int  # the one that the server takes on the host, or 0


def record_path(instance: str) -> Path:
    return Path(files.STATE, instance, "access.json")


def recorded(instance: str) -> Record:
    return cast(Record, {"auth": "", "port": 0, **files.load(record_path(instance))})


def store(server: Server, placement: Placement) -> None:
    record: Record = {"auth": KEY if placement.closed else NONE, "port": placement.host_port}
    files.store(record_path(server["unit"]), record, version=2)


def is_closed(instance: str) -> bool:
    """Whether the host boots with this server behind the gateway. Any one of its three files may say so."""
    paths = [units.own_path(instance), f"{systemd.SYSTEM}/{isolation.drop_in(instance)}"]
    in_units = [units.environment(files.read(path)).get(isolation.AUTH) for path in paths]
    return KEY in (recorded(instance)["auth"], *in_units)


def has_gateway(instance: str) -> bool:
    """Whether the gateway is in front of the server: it is closed, or an earlier release of gpubox put it there."""
    return is_closed(instance) or bool(migrate.loopback_port(instance))
