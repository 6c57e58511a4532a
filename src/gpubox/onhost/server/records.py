"""The records of releases. A release is a launch with its program and model, in a folder named by its inputs."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Sequence, TypedDict, cast

from .. import migrate
from ..artifacts import artifact, program
from ..artifacts.artifact import Artifact
from ..artifacts.model_traits import Task
from ..runtime import files, redaction
from ..system import processes, systemd, units
from . import access, engine_key, environment_file, isolation, remembered
from .isolation import Placement
from .spec import Address, Endpoint, ExpectedValue, Server, endpoint_of

NAME = r"[0-9a-f]{12}|hand-[0-9a-f]{7}"
RECORDS = ("release.json", remembered.FILE, "secrets.env")
SCRATCH_FORMS = ("{}", "{}.new", ".{}.new")


class Launch(TypedDict):
    """How a server is started. gpubox renders a unit from this, and parses only a hand-written unit into one."""

    command: list[str]
    environment: dict[str, str]  # with secrets masked
    workdir: str
    user: str
    log: str
    endpoint: Endpoint  # the engine's own
    listen: Address  # serve.host and serve.port
    network: str  # serve.network


class Release(Launch):
    id: str
    recipe: str
    unit: str  # without what `isolation` adds
    program: str  # the digest of the program's inputs, "" if unknown
    binary: str  # the release's copy of the program, "" if it runs from elsewhere
    commit: str
    by_hand: bool
    artifacts: dict[str, Artifact]  # "program" and "model", as far as they are known
    task: Task  # what its model is for
    promises: list[ExpectedValue]
    uses: list[str]  # the paths that it was made from, which other instances must spare


class History(TypedDict):
    releases: list[str]  # oldest first
    rejected: list[str]  # the `identifiers_of` of the releases that the user rolled back from
    dates: dict[str, float]  # when each was first committed
    adopted: dict[str, str]  # the release of a process that was started by hand, by InvocationID


def launch_of(server: Server, unit: units.Unit) -> Launch:
    """Parse a hand-written unit.

    Of its drop-ins only the command counts, since the rest stays in force under any release.
    """
    argv = engine_key.without(server["key"], unit.expanded_argv)
    own = unit._replace(drop_ins={})
    environment = units.environment(unit.text)
    environment.pop(units.RELEASE, None)
    for _, name in re.findall(environment_file.FILE_LINE, unit.text):  # only root can read it, so use release.json
        hidden = files.load(folder(server, name) / "release.json").get("environment", {})
        environment = {**hidden, **environment}
    endpoint = endpoint_of(server, argv)
    listen: Address = {"host": endpoint["host"], "port": endpoint["port"]}
    return {
        "command": argv,
        "environment": redaction.redact_variables(environment),
        "workdir": unit.workdir,
        "user": own.last("User"),
        "log": own.log,
        "endpoint": endpoint,
        "listen": listen,
        "network": isolation.PRIVATE,
    }


def folder(server: Server, name: str) -> Path:
    return Path(server["state"], "releases", name)


def find(server: Server, name: str) -> Release | None:
    record = files.load(folder(server, name) / "release.json") if name else None
    if not record:
        return None
    return cast(Release, migrate.release(record, server["unit"], lambda argv: endpoint_of(server, argv)))


def committed(server: Server) -> list[str]:
    """List the releases by their folders, oldest first. One that is younger than the link `current` is only staged."""
    link = folder(server, "current")
    if not link.is_symlink():
        return []
    times = {path.parent.name: path.stat().st_mtime for path in link.parent.glob("*/release.json")}
    earlier = [name for name in sorted(times, key=times.__getitem__) if times[name] <= link.lstat().st_mtime]
    return [*(name for name in earlier if name not in (link.name, link.resolve().name)), link.resolve().name]


def history(server: Server) -> History:
    record = files.load(f"{server['state']}/history.json") or {"releases": committed(server)}
    return cast(History, {"releases": [], "rejected": [], "dates": {}, "adopted": {}, **record})


def store_history(server: Server, past: History) -> None:
    files.store(f"{server['state']}/history.json", past)


def identifiers_of(release: Release | None) -> set[str]:
    """Return its id, commit, and program and settings digests. A rollback rejects those that its target lacks."""
    if not release:
        return set()
    return {release["id"], release["program"], release["commit"], settings_digest(release)} - {""}


def settings_digest(release: Release) -> str:
    """Return a digest of all that the name is made from, but for the values of secrets, which a run may not know."""
    unit = release["unit"].replace(release["id"], "")
    return files.digest(release["program"], unit, release["environment"], release["listen"], release["network"])


def placement_of(server: Server, release: Release, closed: bool) -> Placement:
    listen = release["listen"]
    engine: Address = {"host": release["endpoint"]["host"], "port": release["endpoint"]["port"] or listen["port"]}
    has_socket = closed or server["opens_ports"] or engine != listen
    return Placement(release["network"] if has_socket else "", closed, engine, listen)


def unit_text(server: Server, release: Release, closed: bool) -> str:
    return isolation.block(server, placement_of(server, release, closed)) + release["unit"]


def named_in(server: Server, unit: units.Unit) -> Release | None:
    """Return the release that the unit names, whether or not the unit has been edited."""
    return find(server, units.environment(unit.text).get(units.RELEASE, ""))


def without_placement(server: Server, unit: units.Unit) -> units.Unit:
    """Return the unit without what belongs to the host and not to a release: its isolation, and any key."""
    text = migrate.without_key(isolation.without_block(unit.text))
    if release := named_in(server, unit):
        text = migrate.before_loopback(text, release["command"], [server["host_flags"], server["port_flags"]])
    return unit._replace(text=engine_key.unit_without_key(server["key"], unit._replace(text=text)))


def comparable(unit: str, release: Release) -> str:
    """Return the unit's text without the release's own variables, wherever the unit has them."""
    variables = units.environment(unit).items()
    own = [name for name, value in variables if release["environment"].get(name) in (value, redaction.MASK)]
    rest = re.sub(environment_file.FILE_LINE, "", units.without(unit, own))
    return re.sub(" +", " ", rest)


def unit_of(server: Server) -> units.Unit:
    """Read the server's unit. A release's unit that a power cut truncated counts as missing, not as edited."""
    unit = units.on_disk(server["unit"])
    if installed(server, unit):
        return unit
    text = without_placement(server, unit).text.rstrip("\0")
    texts = [form for each in kept(server) for form in (each["unit"], migrate.as_first_written(each["unit"]))]
    is_remnant = text not in texts and any(whole.startswith(text) for whole in (*texts, isolation.HEADER))
    return unit._replace(text="") if is_remnant else unit


def installed(server: Server, unit: units.Unit) -> Release | None:
    """Return the release that the unit is, or None if somebody has edited the unit."""
    release = named_in(server, unit)
    if not release or unit.overriding:
        return None
    return (
        release
        if comparable(without_placement(server, unit).text, release) == comparable(release["unit"], release)
        else None
    )


def launched(server: Server, state: systemd.State) -> Release | None:
    """Return the release that the running process came from."""
    name = processes.environment(state.pid).get(units.RELEASE, "")
    return find(server, history(server)["adopted"].get(state.invocation, name))


def kept(server: Server) -> list[Release]:
    """Return the kept releases, oldest first."""
    return list(filter(None, (find(server, name) for name in history(server)["releases"])))


def dates(server: Server) -> dict[str, float]:
    """Return when each kept release was first committed. Where the history does not say, its record's time counts."""
    past = history(server)
    found = {}
    for name in past["releases"]:
        if written := files.mtime_ns(folder(server, name) / "release.json"):
            found[name] = past["dates"].get(name, written / 1e9)
    return found


def exposed(server: Server) -> list[Release]:
    """Return the releases whose units show the user's variables."""
    found = []
    for release in kept(server):
        record = files.load(folder(server, release["id"]) / "release.json")
        if migrate.may_show_variables(record) and environment_file.user_variables(release["unit"]):
            found.append(release)
    return found


def model_of(release: Release | None) -> Artifact:
    artifacts = release["artifacts"] if release else {}
    return artifacts.get("model") or artifact.unknown("")


def is_intact(release: Release | None) -> bool:
    return bool(release and program.is_intact(release["artifacts"]["program"]))


def stage(server: Server, release: Release, origin: str) -> None:
    """Make the release's folder, with its own copy of the program.

    Releases of one program share that copy by hard links. So damage strikes them all, and all are repaired.
    """
    if binary := release["binary"]:
        sharing = with_same_program(server, release)
        intact_copy = next((other["binary"] for other in sharing if is_intact(other)), "")
        release["artifacts"]["program"] = program.copy(intact_copy or origin, binary, link=bool(intact_copy))
        for other in sharing:
            if other["id"] != release["id"] and not is_intact(other):
                other["artifacts"]["program"] = program.copy(binary, other["binary"], link=True)
                store_without_variables(server, other)
    store(server, release)


def with_same_program(server: Server, release: Release) -> list[Release]:
    """Return the stored releases that have a copy of the same program, as one file."""
    found = []
    for other in filter(None, (find(server, release["id"]), *kept(server))):
        is_one_file = other["binary"] and len(other["artifacts"]["program"]["files"]) == 1
        if is_one_file and release["program"] and other["program"] == release["program"]:
            found.append(other)
    return found


def store(server: Server, release: Release) -> None:
    files.store(folder(server, release["id"]) / "release.json", release, version=2)


def store_without_variables(server: Server, release: Release) -> None:
    """Store a release whose unit still has variables in it, after moving them into its file."""
    release["unit"] = environment_file.move_variables_out(server["state"], release["id"], release["unit"])
    store(server, release)


def commit(server: Server, release: Release, closed: bool, rejecting: Sequence[Release] = ()) -> None:
    """Make the release the one that the host boots with. At no moment in between would a closed server boot open."""
    placement = placement_of(server, release, closed)
    path = units.own_path(server["unit"])
    isolation.install(server, placement)
    files.write(path, unit_text(server, release, closed))
    access.store(server, placement)
    migrate.forget_key(server["state"])
    record_as_current(server, release, rejecting)


def record_as_current(server: Server, release: Release, rejecting: Sequence[Release] = ()) -> None:
    name = release["id"]
    past = history(server)
    past["dates"] = {name: time.time(), **dates(server)}
    past["releases"] = [*(other for other in past["releases"] if other != name), name]
    past["rejected"] = sorted(set(past["rejected"]).union(*map(identifiers_of, rejecting)) - identifiers_of(release))
    store_history(server, past)
    files.remove(folder(server, "current"))
    folder(server, "current").symlink_to(name)


def own_files(server: Server, name: str) -> list[str]:
    """List what gpubox has put in a release's folder. If its record is lost, the other releases give the names."""
    if not re.fullmatch(NAME, name):
        return []
    known = filter(None, (find(server, name), *kept(server)))
    programs = {Path(path).name for release in known for path in release["artifacts"]["program"]["files"]}
    names = [form.format(each) for each in (*RECORDS, *programs) for form in SCRATCH_FORMS]
    return files.existing([str(folder(server, name) / each) for each in names])


def remove(server: Server, name: str) -> None:
    if own := own_files(server, name):
        for path in own:
            files.remove(path)
        files.remove_if_empty(folder(server, name))


def trim(server: Server, count: int) -> None:
    """Keep only so many releases. Those that were rolled back from go first."""
    past = history(server)
    running = launched(server, systemd.state(server["unit"]))
    staying = sorted(past["releases"], key=lambda name: name not in past["rejected"])[-count:]
    past["releases"] = [name for name in past["releases"] if name in staying]
    store_history(server, past)
    for old in folder(server, "current").parent.iterdir():
        if old.name not in (*staying, "current", running and running["id"]):
            remove(server, old.name)
