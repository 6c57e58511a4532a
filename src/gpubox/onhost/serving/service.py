"""The service as it is: its unit, its release and its process. Changing it is the cutover's work."""

from __future__ import annotations

import os
import re
import time
from typing import TYPE_CHECKING, Iterator, TypedDict

from ..runtime import files
from ..system import apt_sources, card_order, firewall, processes, systemd, units
from . import adoption, api, hiding, key_store, keys, logs, loopback, releases, trial, watching
from .releases import Launch, Release
from .running import live
from .server import Promise, Server, Watch, key_file, stop_stamp

if TYPE_CHECKING:
    from ..gateway.probe import Facts as GatewayFacts

SCRIPT_BYTES = 1 << 16


class Running(TypedDict):
    command: list[str]  # without the key
    port: int
    loopback: int  # its port, if it is behind the gateway
    reported: dict[str, int]  # settings, as a person's server gives them
    executable: str
    started: float
    uptime: float
    frozen: bool  # by a signal
    release: Release | None  # None for a process that a person started
    keyed: bool
    key_matches: bool
    secrets_match: bool
    numbering: card_order.Numbering | None  # None if it numbers the cards as it was told, or as nvidia-smi does
    dying: str  # the log line that suggests a dead engine


class Facts(TypedDict):
    unit: str  # its text, with any key masked
    unreadable: bool
    foreign: str  # the other program that a unit of this name runs, if it does
    launch: Launch  # what it starts
    keyed: bool
    key_lost: bool  # it is nowhere to be had
    release: Release | None  # None when the unit is absent, or a person's
    intact: bool  # the release's program is there
    kept: int  # releases
    rejected: list[str]
    support: dict[str, str]  # the text of the other files that are written for it
    missing_files: list[str]
    watch: Watch | None  # what the watchdog was last told
    watchdog_damage: list[str]
    exposed: bool  # a secret lies where anybody can read it
    enabled: bool
    state: str
    restarts: int
    died: bool  # it has failed, is about to be started again, or has exited though nobody stopped it
    on_trial: bool
    strangers: list[tuple[int, str]]  # who else holds a wanted port
    firewall: firewall.Facts
    loopback: int  # the engine's port, if it is to be behind the gateway
    gateway: GatewayFacts | None  # None if the box has never had one
    process: Running | None


def foreign_program(server: Server, unit: units.Unit, state: systemd.State) -> str:
    """A person may start the engine through a script, so those that the unit names are read too."""
    name = rf"(?<![\w.-]){re.escape(server['program'])}(?![\w.-])" if server["program"] else ""
    release = releases.find(server, units.environment(unit.text).get(units.RELEASE, ""))
    if re.search(name, unit.last("ExecStart")) or (release and release["recipe"] == server["recipe"]):
        return ""
    main = processes.argv(state.pid)
    scripts = [word for word in unit.argv if os.path.isfile(word) and os.path.getsize(word) < SCRIPT_BYTES]
    is_ours = any(re.search(name, text) for text in (" ".join(main), *map(files.read, scripts)))
    return "" if is_ours else "".join((unit.argv or main)[:1])


def inspect_process(
    server: Server, state: systemd.State, key: str, secrets: dict[str, str], promises: list[Promise]
) -> Running:
    process, executable = live(server, state), f"/proc/{state.pid}/exe"
    started, environment = processes.started(state.pid), processes.environment(state.pid)
    is_frozen = processes.is_frozen(state.pid)
    # Another user's process hides its variables.
    variables = environment if any(environment) else units.environment(units.on_disk(server["unit"]).whole)
    return {
        "command": process.command,
        "port": process.port,
        "loopback": process.loopback,
        "reported": {} if process.promises or is_frozen else api.report(process, promises),
        "executable": os.path.realpath(executable) if os.access(executable, os.R_OK) else "",
        "started": started,
        "uptime": time.time() - started,
        "frozen": is_frozen,
        "release": releases.launched(server, state),
        "keyed": bool(process.key),
        "key_matches": not key or key == process.key,
        "secrets_match": secrets.items() <= environment.items(),
        "numbering": None if card_order.VARIABLE in variables else card_order.of_server(server["unit"]),
        "dying": logs.dying_line(server),
    }


def inspect_gateway() -> GatewayFacts | None:
    if not os.path.exists(files.GATEWAY):
        return None
    from ..gateway import probe  # other boxes are spared its import

    return probe.inspect()


def missing_files(server: Server, release: Release, secrets: dict[str, str], keyed: bool) -> Iterator[str]:
    if secrets and not hiding.is_written(server["state"], release["id"], secrets):
        yield hiding.path_of(server["state"], release["id"])
    if not release["by_hand"] and release["log"] and not os.path.lexists(os.path.dirname(release["log"])):
        yield release["log"]
    if keyed and not key_store.is_as_written(server):
        yield key_file(server)


def inspect(
    server: Server, support: list[str], ports: list[int], key: str, secrets: dict[str, str], promises: list[Promise]
) -> Facts:
    name = server["unit"]
    unit, state = releases.unit_of(server), systemd.state(name)
    release, past = releases.installed(server, unit), releases.history(server)
    process = inspect_process(server, state, key, secrets, promises) if state.running else None
    in_process = bool(process and process["keyed"])
    keyed = in_process or keys.is_wanted(server, unit)
    return {
        "unit": keys.masked(server, unit),
        "unreadable": os.path.exists(unit.path) and not os.access(unit.path, os.R_OK),
        "foreign": foreign_program(server, unit, state),
        "launch": release or adoption.launch_of(server, unit),
        "keyed": keyed,
        "key_lost": keyed and not in_process and key_store.is_empty(server) and bool(release or not unit.text),
        "release": release,
        "intact": releases.is_intact(release),
        "kept": len(past["releases"]),
        "rejected": past["rejected"],
        "support": {path: files.read(path) for path in support},
        "missing_files": list(missing_files(server, release, secrets, keyed)) if release else [],
        "watch": watching.installed(server),
        "watchdog_damage": watching.damage(server),
        "exposed": bool(releases.exposed(server) or apt_sources.with_logins()),
        "enabled": state.enabled,
        "state": f"{state.active} ({state.detail})",
        "restarts": state.restarts,
        "died": state.died and files.load(stop_stamp(server)).get("exited") != state.exited,
        "on_trial": trial.is_on(server),
        "strangers": [(port, owner) for port in ports if (owner := processes.port_owner(port, name)) not in ("", name)],
        "firewall": firewall.inspect(),
        "loopback": loopback.port_of(server),
        "gateway": inspect_gateway(),
        "process": process,
    }
