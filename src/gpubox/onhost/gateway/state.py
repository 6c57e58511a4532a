"""The gateway's record, the paths of its files, and the locks for changing them."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import Any, ContextManager, Iterator, TypedDict, cast

from .. import migrate
from ..artifacts.model_traits import Task
from ..runtime import files, posix
from ..runtime.errors import LOCKED, Failure
from ..runtime.meter import meter
from ..server.spec import Routes

UNIT = "gpubox-gateway"
FOLDER = files.GATEWAY
RECORD = f"{FOLDER}/gateway.json"
CONFIG = f"{FOLDER}/haproxy.cfg"
PEOPLE_MAP = f"{FOLDER}/people.map"
ROUTES_MAP = f"{FOLDER}/routes.map"
POOL_MAP = f"{FOLDER}/pool.map"
POOL_IDENTITY = f"{FOLDER}/tls/pool.pem"
SIGNATURES = f"{FOLDER}/signatures.json"
HELPER = "gateway:helper"  # its backend
HELPER_SOCKET = f"{files.VOLATILE}/gateway_helper.sock"
POOL_SYNC = "gpubox-pool"
BALANCER = "gpubox-balancer"
BALANCER_SOCKET = f"/run/{BALANCER}/requests.sock"
ALIVE_SOCKET = f"/run/{UNIT}/alive.sock"
LOG = f"/var/log/{UNIT}.log"
AUTO = ["auto"]
LIMITS = ("concurrent", "per_minute")
_held: set[tuple[int, str]] = set()


class PoolSettings(TypedDict):
    name: str
    address: str  # the floating one, or ""
    peer_address: str  # where the other members reach this box. In a frontend, "" leaves that to gpubox
    peer_port: int


class Frontend(TypedDict):
    """Where the gateway listens for an instance's clients."""

    host: str
    port: int
    tls: list[str]  # AUTO, [] for none, or the paths of a certificate and its key
    names: list[str]  # gateway.names
    drain: float  # gateway.drain
    limits: dict[str, Any]  # gateway.limits, without what is unset
    pool: PoolSettings | None  # the pool whose models this port is to serve
    own_port: bool  # gateway.port is set. Otherwise the address is that of the release that runs


class Backend(TypedDict):
    """An instance behind the gateway."""

    frontend: Frontend
    ready: str  # the route that its health is checked by
    slots: int
    routes: Routes
    tasks: list[Task]
    keyed: bool  # the engine has a key, which is in the table of routes; only an earlier release's engine has one
    models: list[dict[str, Any]]  # as its /v1/models lists them


class Certificate(TypedDict):
    path: str  # with its key
    ends: float
    made_from: list[Any]  # its names, or the signatures of a person's files


class State(TypedDict):
    backends: dict[str, Backend]  # by instance
    certificates: dict[str, Certificate]  # by the `certificate_key` of the frontend that uses each
    authority: str  # the path of the box's own, with its key
    address: str  # the box's, when its first certificate was made
    pool: PoolSettings | None  # the pool that the box has joined


def load() -> State:
    blank: dict[str, Any] = {"backends": {}, "certificates": {}, "authority": "", "address": "", "pool": None}
    return cast(State, migrate.gateway({**blank, **files.load(RECORD)}))


def by_port(state: State) -> dict[int, dict[str, Backend]]:
    ports: dict[int, dict[str, Backend]] = {}
    for name, backend in sorted(state["backends"].items()):
        ports.setdefault(backend["frontend"]["port"], {})[name] = backend
    return ports


def pooled(now: State) -> dict[str, Backend]:
    """Return the instances on the ports that serve the box's pool."""
    ports = {backend["frontend"]["port"] for backend in now["backends"].values() if backend["frontend"]["pool"]}
    return {name: each for name, each in now["backends"].items() if now["pool"] and each["frontend"]["port"] in ports}


def pool_model(model_id: str) -> str:
    """Return the name by which a pool's configuration knows a model."""
    return f"model-{files.digest(model_id)}"


def master_socket(unit: str) -> str:
    return f"/run/{unit}/master.sock"


def script(name: str) -> str:
    return f"{FOLDER}/{name}.lua"


def certificate_key(frontend: Frontend) -> str:
    """Return the key of the frontend's certificate in the record."""
    return " and ".join(frontend["tls"])


def has_user_certificate(frontend: Frontend) -> bool:
    return frontend["tls"] not in ([], AUTO)


def write(path: str, text: str, mode: int = 0o600) -> None:
    """Write a file, and note its signature, by which a user who cannot read it can tell that it is whole."""
    files.write(path, text, mode)
    with lock("signatures"):
        known = {other: signature for other, signature in files.load(SIGNATURES).items() if os.path.exists(other)}
        files.store(SIGNATURES, {**known, path: (files.signature(path) or [])[:2]})


def is_as_written(path: str) -> bool:
    signature = files.signature(path)
    return bool(signature and files.load(SIGNATURES).get(path) == signature[:2])


@contextlib.contextmanager
def lock(name: str, seconds: float = 60) -> Iterator[None]:
    """Take a lock, which ends with the process. The thread that holds it may take it again."""
    if (threading.get_ident(), name) in _held:
        yield
        return
    os.makedirs(files.VOLATILE, exist_ok=True)
    deadline = time.monotonic() + seconds
    with open(os.open(f"{files.VOLATILE}/gateway-{name}", os.O_RDONLY | os.O_CREAT, 0o600)) as file:
        while not posix.try_lock(file.fileno()):
            if time.monotonic() > deadline:
                raise Failure("another job has kept the gateway busy", "see what runs: {inv} status", code=LOCKED)
            meter.progress("waiting for another job to be done with the gateway")
            time.sleep(0.1)
        _held.add((threading.get_ident(), name))
        try:
            yield
        finally:
            _held.remove((threading.get_ident(), name))


def changing(seconds: float = 7200) -> ContextManager[None]:
    """Take the lock for changing the configuration or holding requests. They share one, since a reload ends a hold."""
    return lock("changing", seconds)
