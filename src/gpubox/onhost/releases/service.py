"""The service step's probe: its unit, its release and its process, as they are."""

from __future__ import annotations

import os
import re
import time
from typing import Iterator, TypedDict

from .. import migrate
from ..artifacts.model_traits import Task
from ..gateway import probe, server_keys
from ..monitor import alerts, liveness, watchdog_state
from ..runtime import files, permissions
from ..server import (
    access,
    engine_api,
    engine_key,
    environment_file,
    hand_built,
    instances,
    isolation,
    records,
    remembered,
    spec,
)
from ..server.records import Launch, Release
from ..server.remembered import Remembered
from ..server.running import process_of, variables_of
from ..server.spec import ExpectedValue, Server, Watch, stop_stamp
from ..system import card_order, firewall, processes, systemd, units
from . import adoption, held_secrets


class Running(TypedDict):
    command: list[str]  # without the key
    port: int
    model: str  # its id for clients
    task: Task
    network: str  # as in `isolation.Placement`
    closed: bool  # it was started behind the gateway
    reported: dict[str, int]  # settings, as a person's server gives them
    executable: str  # "" if the process is another user's
    started: float
    uptime: float
    frozen: bool  # by a signal
    release: Release | None  # None for a process that a person started
    keyed: bool  # the engine itself checks a key
    variables_match: bool  # it has the wanted serve.environment
    numbering: card_order.Numbering | None  # None if it numbers the cards as it was told, or as nvidia-smi does
    dying: str  # the log line that suggests a dead engine


class Facts(TypedDict):
    unit: str  # its text, without any key and with secrets masked
    unreadable: bool
    foreign: str  # the other program that a unit of this name runs, if it does
    launch: Launch  # what it starts
    shows_engine: bool  # that is the engine's own command, and not a script's or a container's
    unit_command: list[str]  # what a hand-written unit would start now, if its process has another command
    unmanaged: list[str]  # this engine's processes of no instance. They are looked for only if there is no unit
    secrets: dict[str, str]  # its secret variables, masked
    auth: server_keys.Auth
    recorded: access.Record  # whether the host has it as closed
    key_lost: bool  # the engine has had a key, and it cannot be found
    release: Release | None  # None when the unit is absent, or a person's
    remembered: Remembered | None  # that release's settings
    intact: bool  # the release's program is there
    kept: int  # releases
    rejected: list[str]  # as in `History`
    support: dict[str, str]  # the text of the other files that are written for it
    missing_files: list[str]
    watch: Watch | None  # what the watchdog was last told
    watchdog_damage: list[str]
    alerts: alerts.Facts
    exposed: bool  # a secret or a setting lies where anybody can read it
    enabled: bool
    state: str
    restarts: int
    died: bool  # it has failed, is about to be started again, or has exited though nobody stopped it
    lacks_namespace: bool  # it could not be made, so the engine was not started
    on_trial: bool
    port_owners: list[tuple[int, str]]  # who else holds a wanted port
    firewall: firewall.Facts
    gateway: probe.Facts
    process: Running | None


def foreign_program(server: Server, unit: units.Unit, state: systemd.State) -> str:
    """Name the other program that the unit runs, if it runs another. Scripts that it names are searched too."""
    name = rf"(?<![\w.-]){re.escape(server['program'])}(?![\w.-])" if server["program"] else ""
    release = records.named_in(server, unit)
    if re.search(name, unit.last("ExecStart")) or (release and release["recipe"] == server["recipe"]):
        return ""
    main = processes.argv(state.pid)
    is_ours = any(re.search(name, text) for text in (" ".join(main), *units.scripts_in(unit.argv)))
    return "" if is_ours else "".join((unit.argv or main)[:1])


def inspect_process(
    server: Server, state: systemd.State, variables: dict[str, str], promises: list[ExpectedValue]
) -> Running:
    process = process_of(server, state)
    executable = f"/proc/{process.pid}/exe"
    started = processes.started(process.pid)
    environment = variables_of(server, process.pid)
    is_frozen = processes.is_frozen(server["unit"])
    return {
        "command": process.command,
        "port": process.port,
        "model": process.model or ("" if is_frozen else engine_api.listed_model(process)),
        "task": process.tasks[0],
        "network": process.network,
        "closed": process.closed,
        "reported": {} if process.promises or is_frozen else engine_api.read_settings(process, promises),
        "executable": os.path.realpath(executable) if os.access(executable, os.R_OK) else "",
        "started": started,
        "uptime": time.time() - started,
        "frozen": is_frozen,
        "release": records.launched(server, state),
        "keyed": bool(process.keys),
        "variables_match": variables.items() <= environment.items(),
        "numbering": None if card_order.VARIABLE in environment else card_order.of_server(server["unit"]),
        "dying": liveness.dying_line(server, state.pid),
    }


def redacted_text(server: Server, unit: units.Unit) -> str:
    return environment_file.without_secrets(engine_key.unit_without_key(server["key"], unit))


def missing_files(server: Server, release: Release, variables: dict[str, str]) -> Iterator[str]:
    takes_file = environment_file.path_of(server["state"], release["id"]) in release["unit"]
    if takes_file and not environment_file.is_written(server["state"], release["id"], variables):
        yield environment_file.path_of(server["state"], release["id"])
    if not release["by_hand"] and release["log"] and not os.path.lexists(os.path.dirname(release["log"])):
        yield release["log"]
    yield from isolation.damaged(server, records.placement_of(server, release, access.is_closed(server["unit"])))


def shows_engine(server: Server, launch: Launch, process: Running | None) -> bool:
    """Whether the launch is the engine's. A program of another name counts if it answers as an engine does."""
    has_answered = process and process["command"] == launch["command"] and process["reported"]
    return hand_built.is_program(server, launch["command"]) or bool(has_answered)


def other_command(server: Server, unit: units.Unit, launch: Launch, process: Running | None) -> list[str]:
    """Return the unit's command, if the unit has been edited since its process started and now has another."""
    edited = max(files.mtime_ns(path) for path in (unit.path, *unit.overriding)) / 1e9
    if not process or edited < process["started"] or records.named_in(server, unit):
        return []
    written = adoption.written_launch(server, unit)["command"]
    return written if hand_built.is_program(server, written) and written[1:] != launch["command"][1:] else []


def can_find_key(server: Server, unit: units.Unit, process: Running | None) -> bool:
    if (process and process["keyed"]) or migrate.has_key_file(server["state"]):
        return True
    return engine_key.is_in(server["key"], unit._replace(text=migrate.without_key(unit.text)))


def inspect(
    server: Server, support: list[str], ports: list[int], variables: dict[str, str], promises: list[ExpectedValue]
) -> Facts:
    name = server["unit"]
    unit = records.unit_of(server)
    state = systemd.state(name)
    release = records.installed(server, unit)
    past = records.history(server)
    process = inspect_process(server, state, variables, promises) if state.running else None
    auth = server_keys.auth_of(server)
    launch = release or adoption.launch_of(server, unit)
    secrets = held_secrets.redacted(server, launch)
    all_variables = {**dict.fromkeys(secrets, ""), **variables}
    return {
        "unit": redacted_text(server, unit),
        "unreadable": os.path.exists(unit.path) and not os.access(unit.path, os.R_OK),
        "foreign": foreign_program(server, unit, state),
        "launch": launch,
        "shows_engine": shows_engine(server, launch, process),
        "unit_command": other_command(server, unit, launch, process),
        "unmanaged": [] if unit.text else hand_built.unmanaged(server),
        "secrets": secrets,
        "auth": auth,
        "recorded": access.recorded(name),
        "key_lost": auth == "engine" and not can_find_key(server, unit, process),
        "release": release,
        "remembered": remembered.load(name, release["id"]) if release else None,
        "intact": records.is_intact(release),
        "kept": len(past["releases"]),
        "rejected": past["rejected"],
        "support": {path: files.read(path) for path in support},
        "missing_files": list(missing_files(server, release, all_variables)) if release else [],
        "watch": watchdog_state.installed(server),
        "watchdog_damage": watchdog_state.damage(server),
        "alerts": alerts.inspect(server),
        "exposed": bool(records.exposed(server) or migrate.apt_lists_with_logins() or not permissions.is_private()),
        "enabled": state.enabled,
        "state": f"{state.active} ({state.detail})",
        "restarts": state.restarts,
        "died": state.died and files.load(stop_stamp(server)).get("exited") != state.exited,
        "lacks_namespace": not state.running and isolation.has_failed(name),
        "on_trial": spec.is_on_trial(server),
        "port_owners": [(port, owner) for port in ports if (owner := instances.stranger_on(name, port))],
        "firewall": firewall.inspect(),
        "gateway": probe.inspect(),
        "process": process,
    }
