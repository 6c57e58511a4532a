"""Reading what format 1 stored about keys and addresses, and bringing it to format 2.

In format 1 an engine had a key of its own, which its unit took from a file. Behind a gateway its unit was also edited
to listen on loopback.
"""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Any

from .runtime import files, worker
from .system import units

KEY_FILE = "api-key.env"
KEY_MARKER = "keyed.json"
KEY_HASHES = "key-hashes.json"
LOOPBACK_MARKER = "loopback.json"
LOOPBACK = "GPUBOX_LOOPBACK"
KEY_LINES = r"""(?m)^(EnvironmentFile=\S*/api-key\.env|ExecStartPre=\+/bin/sh -c '\[ -n "\$\$.*)(\n|\Z)"""
KEY_FLAG = r" \S+ \$\{GPUBOX_API_KEY\}"
ROUTES = {"queued": ["* /v1/*"], "quick": ["GET /v1/models"]}


def has_key(state: str) -> bool:
    """The marker outlasts the key's own file."""
    return Path(state, KEY_MARKER).exists() or Path(state, KEY_FILE).exists()


def has_key_file(state: str) -> bool:
    return bool(files.size(Path(state, KEY_FILE)))


def stored_key(state: str) -> str:
    """The engine's key, or "" if its file is gone or was cut short. Only root can read it."""
    path = f"{state}/{KEY_FILE}"
    is_whole = files.read(path).endswith("\n")
    return next(iter(units.variables_in(path).values()), "") if is_whole else ""


def keys_in(environment: dict[str, str]) -> list[str]:
    """The variable from which an engine's flag took its key."""
    return list(filter(None, [environment.get("GPUBOX_API_KEY")]))


def was_replaced(state: str, key: str) -> bool:
    """By a run, or by a person who put another key into the file."""
    record = files.load(Path(state, KEY_HASHES))
    stored = stored_key(state)
    key_hash = hashlib.sha256(f"{Path(state).name}\0{key}".encode()).hexdigest()
    was_overwritten = stored not in ("", key) and key_hash == record.get("current")
    return was_overwritten or key_hash in record.get("replaced", [])


def forget_key(state: str) -> None:
    for name in (KEY_FILE, KEY_MARKER, LOOPBACK_MARKER):
        files.remove(Path(state, name))


def loopback_port_in(environment: dict[str, str]) -> int:
    written = environment.get(LOOPBACK, "")
    return int(written) if written.isdigit() else 0


def loopback_port(instance: str) -> int:
    """The port of an engine that is still behind the gateway as format 1 put it there, and otherwise 0."""
    in_unit = loopback_port_in(units.environment(files.read(units.own_path(instance))))
    return in_unit or int(files.load(Path(files.STATE, instance, LOOPBACK_MARKER)).get("port", 0))


def takes_key(unit: str) -> bool:
    return bool(re.search(KEY_LINES, unit))


def without_key(unit: str) -> str:
    """The unit without the lines and the flag by which it took the key from its file."""
    return re.sub(KEY_FLAG, "", re.sub(KEY_LINES, "", unit)) if takes_key(unit) else unit


def before_loopback(unit: str, command: list[str], address_flags: list[list[str]]) -> str:
    """The unit with the address that its release's command has, if it was moved to loopback."""
    if not loopback_port_in(units.environment(unit)):
        return unit
    for names in address_flags:
        value = units.option(command, *names)
        flag = "|".join(map(re.escape, names))
        unit = re.sub(rf"( (?:{flag})[= ])\S+", rf"\g<1>{value}" if value else "", unit)
    return units.without(unit, [LOOPBACK])


def release(record: dict[str, Any]) -> dict[str, Any]:
    """In format 1, clients always used the address in the engine's command."""
    endpoint = record["endpoint"]
    return {"listen": {"host": endpoint["host"], "port": endpoint["port"]}, "network": "private", **record}


def gateway(record: dict[str, Any]) -> dict[str, Any]:
    """Each of format 1's engines wants its own key until it has been restarted."""
    for member in record["members"].values():
        if member["front"].pop("engine_port", None):
            member["front"]["own_port"] = True
            member.update(routes=ROUTES, keyed=True)
    return record


def is_old_gateway_unit(found: str, wanted: str) -> bool:
    return found == re.sub(r"#.*\nLimitNOFILE=.*\n", "", wanted)


def refresh_watchdogs() -> None:
    """Give this code to the watchdogs of gpubox 0.2.0, whose own would refuse records of format 2."""
    for path in Path(files.STATE).glob("*/watch.json"):
        order = files.load(path)
        name, arguments, _ = order.get("call", ["", [], {}])
        if name == "serving.watchdog:check" and "routes" not in arguments[0]:
            files.write(path.with_name("watch.pyz"), worker.own_code())
            arguments[0].update(routes=ROUTES, login="root", opens_ports=False, progress="", any_answer=False)
            files.store(path, {"call": ["monitor.watchdog:check", arguments, {}]})


def checkpoint(record: dict[str, Any], stamps: str) -> dict[str, Any]:
    """Complete way-back.json. The step that fetched into a clone was always named source."""
    return {"stamp": f"{stamps}/source.json", **record}
