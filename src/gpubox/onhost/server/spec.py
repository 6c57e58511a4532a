"""What the host is told about a server, and where it keeps that server's files."""

from __future__ import annotations

import os
from typing import Any, TypedDict

from ..artifacts.model_traits import Task
from ..runtime import files
from ..system import units
from .engine_key import KeyStyle


class ExpectedValue(TypedDict):
    """A setting that the running server must confirm: its route's JSON has at least this number at these keys."""

    setting: str
    least: int
    route: str
    keys: list[str | int]
    fix: str


class Address(TypedDict):
    host: str
    port: int  # 0 if only the process can tell


class Endpoint(Address):
    model: str  # the id for clients; "" if only the server can tell


class Server(Endpoint):
    """Its host, port, model and slots are the engine's defaults, for a command that has none of the flags for them."""

    unit: str  # the instance's name
    recipe: str
    program: str  # text that names the engine, in any command that starts it
    state: str  # the folder of its releases, stamps and jobs
    log: str
    other_logs: list[str]  # glob patterns
    host_flags: list[str]  # the first that is given counts
    port_flags: list[str]
    model_flags: list[str]
    flag_variables: dict[str, list[str]]  # the variables that stand for flags, each with its flag's spellings
    slot_flags: list[str]
    task_flags: dict[Task, list[str]]  # the flags that open the routes of each task other than chat
    slots: int  # how many requests it serves at once
    key: KeyStyle
    routes: Routes
    opens_ports: bool  # the engine listens on extra ports, so it is isolated even when it needs no key
    login: str  # the SSH user
    request: dict[str, Any]  # a small chat request that proves it works
    timed: dict[str, Any]  # what `bench` adds to it
    expect: str  # text that the answer must hold
    any_answer: bool  # --skip-check answer
    ready: str  # a route that takes no slot, and gives 200 once the model is loaded
    busy: str  # the pattern of a reply that means: alive, but ask again
    dead: str  # the pattern of a reply or log line that means: dead inside a live process
    alive: str  # patterns of log lines that show the engine working, and that suggest it has died
    dying: str
    progress: str  # a route whose reply changes while it works
    shows_all_progress: bool  # in that reply, so that a stall is certain
    start_seconds: float
    drain: float | None  # gateway.drain; None leaves it to what the gateway was last told


class Cards(TypedDict):
    sdk: str  # Iluvatar's folder, or "" for NVIDIA's cards
    devices: list[int]  # those that serve. With none, no card is looked at


class Watch(TypedDict):
    """What the watchdog is told."""

    cards: Cards
    health: str  # a digest of the engine's `Health`, so that a recipe's change reaches the watchdog


def endpoint_of(server: Server, argv: list[str]) -> Endpoint:
    port = units.flag_value(argv, *server["port_flags"])
    return {
        "host": units.flag_value(argv, *server["host_flags"], default=server["host"]),
        "port": int(port) if port.isdigit() else server["port"],
        "model": units.flag_value(argv, *server["model_flags"], default=server["model"]),
    }


def flagged_tasks(server: Server, argv: list[str]) -> list[Task]:
    return [task for task, flags in server["task_flags"].items() if set(flags).intersection(argv)]


def log_path(server: Server) -> str:
    return units.on_disk(server["unit"]).log or server["log"]


def answer_stamp(server: Server) -> str:
    """Return the file that records the running process's answer to `verify`."""
    return f"{server['state']}/stamps/verify.json"


def load_stamp(server: Server) -> str:
    """Return the file that records how long the last start took."""
    return f"{server['state']}/stamps/load.json"


def stop_stamp(server: Server) -> str:
    """Return the file that records a stop that was asked for."""
    return f"{server['state']}/stamps/stop.json"


def restarts_stamp(server: Server) -> str:
    return f"{server['state']}/restarts.json"


def alerts_file(server: Server) -> str:
    return f"{server['state']}/alerts.json"


class Routes(TypedDict):
    """The routes that clients may use, each as METHOD PATH. In either part, * stands for anything."""

    queued: list[str]  # these take one of the engine's slots
    quick: list[str]


def engine_socket(instance: str) -> str:
    return f"{files.VOLATILE}/{instance}.sock"


def is_on_trial(server: Server) -> bool:
    return os.path.exists(units.trial_path(server["unit"]))
