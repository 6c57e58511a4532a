"""All that gpubox knows of what earlier releases left on a host.

0.1.0 and 0.2.0 both stored format 1. Their records are read as they are and completed here in memory, so a probe works
on an old box before anything is written. A record gets format 2 when a run next writes it.

Any module may call this one. So that this makes no cycle, it imports only the helpers for files, secrets and units.
"""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import Any, Callable, Mapping

from .runtime import files, redaction
from .runtime.errors import NEEDS_PERSON, Failure
from .system import units

# Records of releases. 0.1.0 stored only a unit's text and its program's path.

UNKNOWN_ENDPOINT = {"host": "", "port": 0, "model": ""}


def release(
    record: dict[str, Any],
    instance: str,
    endpoint_of: Callable[[list[str]], Mapping[str, Any]] = lambda _: UNKNOWN_ENDPOINT,
) -> dict[str, Any]:
    """Complete a release.json. `endpoint_of` reads the engine's address from its command."""
    if "command" not in record:
        record = {**release_from_unit(record, instance, endpoint_of), **record}
    endpoint = record["endpoint"]
    return {
        "listen": {"host": endpoint["host"], "port": endpoint["port"]},  # clients used the engine's own address
        "network": "private",
        "task": "chat",
        **record,
        "environment": redaction.redact_variables(record["environment"]),
    }


def release_from_unit(
    record: dict[str, Any], instance: str, endpoint_of: Callable[[list[str]], Mapping[str, Any]]
) -> dict[str, Any]:
    unit = units.Unit("", record["unit"], {})
    environment = units.environment(unit.text)
    environment.pop(units.RELEASE, None)
    binary = record["binary"]
    program_files = {binary: {"size": None, "hash": ""}} if binary else {}
    return {
        "command": unit.argv,
        "environment": environment,
        "workdir": unit.workdir,
        "user": unit.last("User"),
        "log": unit.log,
        "endpoint": endpoint_of(unit.argv),
        "recipe": instance,
        "artifacts": {"program": {"content": "", "path": binary, "files": program_files, "since": 0}},
        "promises": [],
        "uses": [],
    }


def may_show_variables(record: dict[str, Any]) -> bool:
    """Whether a stored release is of format 1, whose unit had serve.environment in it."""
    return "listen" not in record


def as_first_written(unit: str) -> str:
    """Return a release's unit as 0.1.0 wrote it, before it set the order of the cards."""
    return unit.replace("Environment=CUDA_DEVICE_ORDER=PCI_BUS_ID\n", "")


def checkpoint(record: dict[str, Any], stamps: str) -> dict[str, Any]:
    """Complete way-back.json. The step that fetched into a clone was always named source."""
    return {"stamp": f"{stamps}/source.json", **record}


# API keys. In format 1 an engine checked a key itself, and its unit took that key from a file.

KEY_FILE = "api-key.env"
KEY_MARKER = "keyed.json"
KEY_HASHES = "key-hashes.json"
KEY_LINES = r"""(?m)^(EnvironmentFile=\S*/api-key\.env|ExecStartPre=\+/bin/sh -c '\[ -n "\$\$.*)(\n|\Z)"""
KEY_FLAG = r" \S+ \$\{GPUBOX_API_KEY\}"


def has_had_key(state: str) -> bool:
    return Path(state, KEY_MARKER).exists() or Path(state, KEY_FILE).exists()


def has_key_file(state: str) -> bool:
    return bool(files.size(Path(state, KEY_FILE)))


def stored_key(state: str) -> str:
    """Return the engine's key, or "" if its file is gone or was cut short. Only root can read it."""
    path = f"{state}/{KEY_FILE}"
    if not files.read(path).endswith("\n"):
        return ""
    return next(iter(units.variables_in(path).values()), "")


def keys_in(environment: dict[str, str]) -> list[str]:
    """Return the key in a running engine's variables, from where its flag took it."""
    key = environment.get("GPUBOX_API_KEY")
    return [key] if key else []


def was_replaced(state: str, key: str) -> bool:
    """Whether a run has replaced this key, or the user has put another into the file."""
    record = files.load(Path(state, KEY_HASHES))
    key_hash = hashlib.sha256(f"{Path(state).name}\0{key}".encode()).hexdigest()
    was_overwritten = stored_key(state) not in ("", key) and key_hash == record.get("current")
    return was_overwritten or key_hash in record.get("replaced", [])


def require_key_in_force(state: str, unit: str) -> None:
    """Refuse to start an engine that has had a key, and would now start without it."""
    if has_had_key(state) and not (stored_key(state) and re.search(KEY_LINES, unit)):
        message = "the file of the server's API key is damaged, or its unit no longer takes it, so it was left as it is"
        fix = "this takes the key from GPUBOX_API_KEY or from the running server: {inv} provision"
        raise Failure(message, fix, code=NEEDS_PERSON)


def without_key(unit: str) -> str:
    """Return the unit without the lines and the flag by which it took the key from its file."""
    if not re.search(KEY_LINES, unit):
        return unit
    return re.sub(KEY_FLAG, "", re.sub(KEY_LINES, "", unit))


def forget_key(state: str) -> None:
    for name in (KEY_FILE, KEY_MARKER, LOOPBACK_MARKER):
        files.remove(Path(state, name))


# 0.2.0's gateway. An engine behind it kept its own key, and its unit was edited to listen on loopback.

LOOPBACK = "GPUBOX_LOOPBACK"
LOOPBACK_MARKER = "loopback.json"
GATEWAY_UNIT = "a94dfceb5403"  # the digest of its text
ROUTES = {"queued": ["* /v1/*"], "quick": ["GET /v1/models"]}


def gateway(record: dict[str, Any]) -> dict[str, Any]:
    """Complete gateway.json. Each engine wants its own key until it has been restarted."""
    for instance, backend in record.pop("members", {}).items():
        backend["frontend"] = backend.pop("front")
        if backend["frontend"].pop("engine_port", None):
            backend["frontend"]["own_port"] = True
            backend.update(routes=ROUTES, keyed=True)
        record["backends"][instance] = backend
    for backend in record["backends"].values():
        backend.setdefault("tasks", ["chat", "embedding", "reranking"])  # unknown, so it may have any
        backend["frontend"].setdefault("limits", {})
        backend["frontend"].setdefault("pool", None)
    return record


def is_old_gateway_config(text: str, instance: str) -> bool:
    """Whether HAProxy still reaches this instance by a port, and not by its socket."""
    return f"{files.VOLATILE}/{instance}.sock" not in text


def is_old_gateway_unit(text: str) -> bool:
    return files.digest(text) == GATEWAY_UNIT


def loopback_port_in(environment: dict[str, str]) -> int:
    written = environment.get(LOOPBACK, "")
    return int(written) if written.isdigit() else 0


def loopback_port(instance: str) -> int:
    """Return the port of an engine that is still behind the gateway as 0.2.0 put it there, and otherwise 0."""
    in_unit = loopback_port_in(units.environment(files.read(units.own_path(instance))))
    return in_unit or int(files.load(Path(files.STATE, instance, LOOPBACK_MARKER)).get("port", 0))


def before_loopback(unit: str, command: list[str], address_flags: list[list[str]]) -> str:
    """Return the unit with the address that its release's command has, if it was moved to loopback."""
    if not loopback_port_in(units.environment(unit)):
        return unit
    for names in address_flags:
        value = units.flag_value(command, *names)
        flag = "|".join(map(re.escape, names))
        unit = re.sub(rf"( (?:{flag})[= ])\S+", rf"\g<1>{value}" if value else "", unit)
    return units.without(unit, [LOOPBACK])


# The watchdog, which runs its own copy of the code.


def watchdog_settings(order: dict[str, Any]) -> Any:
    """Return the second argument of the call in watch.json. 0.1.0's call had only the first."""
    _, arguments, _ = order.get("call", ["", [], {}])
    return arguments[1] if len(arguments) > 1 else None


def refresh_watchdogs(own_code: Callable[[], bytes]) -> None:
    """Give this version's code to the watchdogs of 0.2.0, whose own would refuse records of format 2."""
    for path in Path(files.STATE).glob("*/watch.json"):
        name, arguments, _ = files.load(path).get("call", ["", [], {}])
        if name == "serving.watchdog:check" and "routes" not in arguments[0]:
            arguments[0].update(routes=ROUTES, login="root", opens_ports=False, progress="", any_answer=False)
            arguments[0].update(task_flags={}, flag_variables={}, shows_all_progress=False)
            files.write(path.with_name("watch.pyz"), own_code())
            files.store(path, {"call": ["monitor.watchdog:check", arguments, {}]})


# What 0.1.0 made. It kept no record of that, so the times of its jobs have to show it.

MODEL_STEP = "model"
FOLDER_STEPS = ("cutlass", "python", "packages", "source", "configure", "build")
FIRST_LOG_LINE = b"gpubox: starting"


def span_stamp(instance: str, step: str) -> Path:
    return Path(files.STATE, instance, "stamps", f"span-{step}.json")


def job_span(instance: str, step: str) -> list[float]:
    """Return when 0.1.0's last job for this step began and ended, or nothing if that is unknown."""
    folder = Path(files.STATE, instance, "jobs", step)
    job = files.load(folder / "job.json")
    has_resumed = "resuming" in " ".join(files.load(folder / "progress.json").get("notes", []))  # the user's download
    if not job or "place" in job or has_resumed:
        return list(files.load(span_stamp(instance, step)).get("span", []))
    return [(folder / "job.json").stat().st_mtime, max(path.stat().st_mtime for path in folder.iterdir()) + 1]


def save_job_span(instance: str, step: str) -> None:
    """Call this before a new job replaces the folder of 0.1.0's."""
    if span := job_span(instance, step):
        files.store(span_stamp(instance, step), {"span": span})


def folder_job_spans(instance: str) -> list[tuple[int, int]]:
    """Return when 0.1.0 was filling folders, in nanoseconds. Its jobs did not say which folders."""
    spans = filter(None, (job_span(instance, step) for step in FOLDER_STEPS))
    return [(int(start * 1e9), int(end * 1e9)) for start, end in spans]


def was_made(instance: str, step: str, path: str, log: str) -> bool:
    """Whether 0.1.0 made this path. Its way of cloning, its first log line or its job's times can prove that."""
    is_stamped = path in files.load(Path(files.STATE, instance, "stamps", f"{step}.json"))
    if os.path.exists(f"{path}/.git"):
        return is_stamped and not os.path.exists(f"{path}/.git/packed-refs")
    if path == log:
        with open(path, "rb") as file:
            return file.read(len(FIRST_LOG_LINE)) == FIRST_LOG_LINE
    span = job_span(instance, step)
    is_finished = is_stamped or os.path.exists(f"{path}/finished") or os.path.isfile(path)
    return bool(span) and is_finished and span[0] <= os.stat(path).st_mtime <= span[1]


# Files that 0.1.0 wrote outside its own folders.

URL_WITH_LOGIN = r"https?://[^/\s]+@\S+"
DRIVER_PIN = """\
# Written by gpubox: NVIDIA's repository supplies the toolkit, and never replaces or upgrades the driver.
Package: nvidia-* libnvidia-* libxnvctrl* xserver-xorg-video-nvidia-* cuda-drivers*
Pin: release l=NVIDIA CUDA
Pin-Priority: -1
"""


def is_old_driver_pin(path: str) -> bool:
    """Whether the file is 0.1.0's apt pin, whole or cut short. That pin also held back the container toolkit."""
    return files.read(path) == DRIVER_PIN or files.is_remnant(path, DRIVER_PIN)


def apt_lists_with_logins() -> list[Path]:
    """Return the apt lists in which 0.1.0 left a mirror's login for anybody to read."""
    folders = [Path("/etc/apt"), Path("/etc/apt/sources.list.d")]
    written = list(folders[1].glob("cuda-*-x86_64.list"))
    for folder in folders:
        written += [backup.with_suffix("").with_suffix("") for backup in folder.glob("*.gpubox.orig")]
        written += folder.glob("*.gpubox-mirror.bak")
    return [path for path in written if re.search(URL_WITH_LOGIN, files.read(path))]


def hide_apt_logins(move_login: Callable[[str], str]) -> None:
    """Take the logins out of those lists. `move_login` stores one safely, and returns its URL without it."""
    for path in apt_lists_with_logins():
        files.write(path, re.sub(URL_WITH_LOGIN, lambda url: move_login(url[0]), files.read(path)))


def files_with_git_login(stamp: str, clone: str) -> list[str]:
    """Return the files in which 0.1.0 left the login of source.url for anybody to read."""
    if not os.path.exists(stamp):
        return []
    paths = [stamp, f"{stamp}.previous", f"{clone}/.git/config", f"{clone}/.git/FETCH_HEAD"]
    with_login = [path for path in paths if redaction.public_url(files.read(path)) != files.read(path)]
    return [path for path in with_login if os.stat(path).st_mode & 0o044]


def hide_git_login(stamp: str, clone: str) -> None:
    """Take the login out of the stamps. Git's own files keep it, closed to others, so that `git pull` still works."""
    for path in files_with_git_login(stamp, clone):
        if not path.startswith(stamp):
            os.chmod(path, 0o600)
            continue
        record = files.load(path)
        for entry in record.values():
            entry["url"] = redaction.public_url(entry["url"])
        files.store(path, record)
