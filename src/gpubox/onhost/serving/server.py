"""What the host needs to know about an engine, and the process that is serving now."""

from __future__ import annotations

from typing import Any, NamedTuple, TypedDict

from ..runtime import files
from ..system import processes, units


class Server(TypedDict):
    unit: str
    state: str  # the folder of its releases, stamps and jobs
    log: str
    other_logs: list[str]  # glob patterns
    host: str  # the engine's defaults, for a command line that leaves them out
    port: int
    model: str
    model_flags: list[str]  # the flags that name the model to clients, the first winning
    request: dict[str, Any]  # a small chat request that proves it works
    expect: str  # text that the answer must hold
    alive: str  # patterns of log lines that show the engine working, and that suggest it has died
    dying: str
    start_seconds: float


class Process(NamedTuple):
    """Where a server listens, read from its own command line."""

    host: str
    port: int
    model: str
    key: str

    @property
    def address(self) -> str:
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)


def process_of(server: Server, argv: list[str]) -> Process:
    port = units.option(argv, "--port")
    return Process(
        units.option(argv, "--host", default=server["host"]),
        int(port) if port.isdigit() else server["port"],
        units.option(argv, *server["model_flags"], default=server["model"]),
        units.option(argv, "--api-key"),
    )


def command_of(server: Server, pid: int) -> list[str]:
    """A process's command line. One that has retitled itself, as gunicorn can, is known by its release's."""
    argv = processes.argv(pid)
    if len(list(filter(None, argv))) != 1:
        return argv
    environment = processes.environment(pid)
    release = files.load(f"{server['state']}/releases/{environment.get(units.RELEASE)}/release.json")
    key = ["--api-key", environment["GPUBOX_API_KEY"]] if "GPUBOX_API_KEY" in environment else []
    return [*units.Unit("", release["unit"], {}).argv, *key] if release else argv


def live(server: Server, state: units.State) -> Process:
    return process_of(server, command_of(server, state.pid))


def log_path(server: Server) -> str:
    kind, _, path = units.on_disk(server["unit"]).last("StandardOutput").partition(":")
    return path.replace("%%", "%") if kind in ("append", "file", "truncate") else server["log"]


def proof_stamp(server: Server) -> str:
    return f"{server['state']}/stamps/verify.json"


def key_file(server: Server) -> str:
    return f"{server['state']}/api-key.env"


def watchdog_files(server: Server) -> tuple[str, str]:
    """Its code and its standing order."""
    return f"{server['state']}/watch.pyz", f"{server['state']}/watch.json"


def trial_key_file(server: Server) -> str:
    return f"{files.VOLATILE}/{server['unit']}-api-key.env"
