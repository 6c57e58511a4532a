"""Releases: what was run, on what, and how, each in a folder named by its inputs."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any, Sequence, TypedDict, cast

from ..artifacts import artifact, program
from ..artifacts.artifact import Artifact
from ..runtime import files
from ..system import card_order, processes, systemd, units
from . import hiding, key_store, key_style, loopback
from .server import Access, Endpoint, Promise, Server, endpoint_of, key_file


class Launch(TypedDict):
    """How a server is started, without its key."""

    command: list[str]
    environment: dict[str, str]  # with secrets masked
    workdir: str
    user: str
    log: str
    endpoint: Endpoint


class Release(Launch):
    id: str
    recipe: str
    unit: str  # before the host's `Access` is put into it
    program: str  # the digest of the program's inputs, "" if unknown
    binary: str  # the release's copy of the program, "" if it runs from elsewhere
    commit: str
    by_hand: bool
    artifacts: dict[str, Artifact]  # "program" and "model", as far as they are known
    promises: list[Promise]
    uses: list[str]  # the paths that it was made from, which other instances must spare


class History(TypedDict):
    releases: list[str]  # oldest first
    rejected: list[str]  # the releases that a person rolled back from, and their programs and commits
    dates: dict[str, float]  # when each was first committed
    adopted: dict[str, str]  # the release of a process that was started by hand, by InvocationID


def launch_of(server: Server, unit: units.Unit) -> Launch:
    """Of drop-ins only the command counts here, since the rest of them stays in force under any release."""
    argv, own = key_style.without(server["key"], unit.argv), unit._replace(drop_ins={})
    return {
        "command": argv,
        "environment": hiding.shown(
            {name: value for name, value in units.environment(unit.text).items() if name != units.RELEASE}
        ),
        "workdir": unit.workdir,
        "user": own.last("User"),
        "log": own.log,
        "endpoint": endpoint_of(server, argv),
    }


def upgraded(server: Server, record: dict[str, Any]) -> Release:
    """gpubox 0.1 stored only the unit's text and the program's path, so the rest is read from those."""
    if "command" not in record:
        known = {
            "artifacts": {"program": artifact.unknown(record["binary"])},
            "promises": [],
            "uses": [],
            "recipe": server["unit"],
        }
        record = {**launch_of(server, units.Unit("", record["unit"], {})), **known, **record}
    return cast(Release, record)


def folder(server: Server, name: str) -> Path:
    return Path(server["state"], "releases", name)


def find(server: Server, name: str) -> Release | None:
    record = files.load(folder(server, name) / "release.json") if name else None
    return upgraded(server, record) if record else None


def committed(server: Server) -> list[str]:
    """The releases as their folders tell them, oldest first. One that is younger than the link is only staged."""
    link = folder(server, "current")
    if not link.is_symlink():
        return []
    times = {path.parent.name: path.stat().st_mtime for path in link.parent.glob("*/release.json")}
    earlier = [name for name in sorted(times, key=times.__getitem__) if times[name] <= link.lstat().st_mtime]
    return [*(name for name in earlier if name not in (link.name, link.resolve().name)), link.resolve().name]


def history(server: Server) -> History:
    record = files.load(f"{server['state']}/history.json") or {"releases": committed(server)}
    return cast(History, {"releases": [], "rejected": [], "dates": {}, "adopted": {}, **record})


def marks(release: Release | None) -> set[str]:
    """What a release is known by. Rolling back rejects those that the earlier release does not share."""
    return {release["id"], release["program"], release["commit"]} - {""} if release else set()


def unit_text(server: Server, release: Release, keyed: bool, port: int = 0) -> str:
    """`port` is the one on loopback, behind the gateway."""
    text = loopback.moved(server, release["unit"], port)
    return key_style.with_key(server["key"], text, key_file(server)) if keyed else text


def texts_of(server: Server, release: Release) -> list[str]:
    """Its unit with no key and with one; and as gpubox 0.1.0 wrote those, with no guard and no order of cards."""
    if port := loopback.port_of(server):
        return [unit_text(server, release, True, port)]
    keyed, guard = unit_text(server, release, True), key_style.lines(server["key"], key_file(server))[-1]
    texts = [release["unit"], keyed, keyed.replace(f"{guard}\n", "")]
    return [*texts, *map(card_order.without_it, texts)]


def unit_of(server: Server) -> units.Unit:
    """The unit on disk. What is left of a release's unit that was cut short is nobody's edit, and counts as none."""
    unit = units.on_disk(server["unit"])
    if installed(server, unit):
        return unit
    texts = [text for release in kept(server) for text in texts_of(server, release)]
    is_remnant = unit.text not in texts and any(text.startswith(unit.text.rstrip("\0")) for text in texts)
    return unit._replace(text="") if is_remnant else unit


def installed(server: Server, unit: units.Unit) -> Release | None:
    """The release that the unit is, to the letter."""
    release = find(server, units.environment(unit.text).get(units.RELEASE, ""))
    return release if release and unit.text in texts_of(server, release) and not unit.overriding else None


def launched(server: Server, state: systemd.State) -> Release | None:
    """The release that the running process came from."""
    name = processes.environment(state.pid).get(units.RELEASE, "")
    return find(server, history(server)["adopted"].get(state.invocation, name))


def kept(server: Server) -> list[Release]:
    """Oldest first."""
    return list(filter(None, (find(server, name) for name in history(server)["releases"])))


def dates(server: Server) -> dict[str, float]:
    """Of the kept releases. gpubox 0.1.0 noted none, so there it is that of the record."""
    past = history(server)
    written = {name: files.signature(folder(server, name) / "release.json") for name in past["releases"]}
    return {name: past["dates"].get(name, signature[1] / 1e9) for name, signature in written.items() if signature}


def exposed(server: Server) -> list[Release]:
    """Those that gpubox 0.1.0 stored with a secret in their unit."""
    return [release for release in kept(server) if hiding.secrets_of(units.environment(release["unit"]))]


def model_of(release: Release | None) -> Artifact:
    return (release and release["artifacts"].get("model")) or artifact.unknown("")


def is_intact(release: Release | None) -> bool:
    return bool(release and program.is_intact(release["artifacts"]["program"]))


def stage(server: Server, release: Release, origin: str) -> None:
    """Make the release's folder, with its own copy of the program.

    Releases of one program share that copy, so damage strikes them all, and all are mended.
    """
    others = filter(None, (find(server, release["id"]), *kept(server)))
    twins = [other for other in others if release["program"] and other["program"] == release["program"]]
    twins = [twin for twin in twins if twin["binary"] and len(twin["artifacts"]["program"]["files"]) == 1]
    whole = next((twin["binary"] for twin in twins if is_intact(twin)), "")
    if binary := release["binary"]:
        release["artifacts"]["program"] = program.copy(whole or origin, binary, link=bool(whole))
        for twin in twins:
            if twin["id"] != release["id"] and not is_intact(twin):
                twin["artifacts"]["program"] = program.copy(binary, twin["binary"], link=True)
                store(server, twin)
    store(server, release)


def store(server: Server, release: Release) -> None:
    """Any secret that is still in its unit is taken out first."""
    release["unit"], secrets = hiding.split(server["state"], release["id"], release["unit"])
    hiding.write(server["state"], release["id"], secrets)
    files.store(folder(server, release["id"]) / "release.json", release)


def commit(server: Server, release: Release, access: Access, rejecting: Sequence[Release] = ()) -> None:
    """Make the release the one that the host boots with."""
    name, past, unit = release["id"], history(server), server["unit"]
    if access.key:
        key_store.write(server, access.key, replaces=not access.loopback)
    files.write(units.own_path(unit), unit_text(server, release, bool(access.key), access.loopback))
    loopback.remember(server, access.loopback)
    if not access.key:
        key_store.remove(server)
    past["dates"] = {name: time.time(), **dates(server)}
    past["releases"] = [*(other for other in past["releases"] if other != name), name]
    past["rejected"] = sorted(set(past["rejected"]).union(*map(marks, rejecting)) - marks(release))
    files.store(f"{server['state']}/history.json", past)
    files.remove(folder(server, "current"))
    folder(server, "current").symlink_to(name)


def trim(server: Server, count: int) -> None:
    """Keep the last few. Those that were rolled back from go first."""
    past, running = history(server), launched(server, systemd.state(server["unit"]))
    staying = sorted(past["releases"], key=lambda name: name not in past["rejected"])[-count:]
    past["releases"] = [name for name in past["releases"] if name in staying]
    files.store(f"{server['state']}/history.json", past)
    for old in folder(server, "current").parent.iterdir():
        if old.name not in (*staying, "current", running and running["id"]):
            files.remove(old)
