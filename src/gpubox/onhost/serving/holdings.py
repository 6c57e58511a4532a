"""What gpubox holds on a box, what each thing is still needed by, and removing the rest."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from pathlib import Path
from typing import Any, Iterator, TypedDict

from .. import ARCHIVE
from ..artifacts import ledger
from ..runtime import files, jobs, made, stamps
from ..runtime.agent import CODE
from ..runtime.errors import LOCKED, Failure
from ..system import cuda, processes, systemd, units
from . import instances, purge
from .instances import holds_any
from .server import Server

MODEL_STAMP = f"{stamps.LEFT}/stamps/model.json"  # any instance's name for it finds them all
PART = r"\.[0-9a-f]{12}\.part$"


class Holding(TypedDict):
    path: str
    size: int
    needed_by: list[str]  # or what else keeps it. With none, it can be pruned


def size_of(*paths: str) -> int:
    """A file that has several names counts once."""
    names = [name for path in paths for name in (files.under(path) if os.path.isdir(path) else [path])]
    return sum(
        {(each.st_dev, each.st_ino): each.st_size for each in map(os.lstat, filter(os.path.lexists, names))}.values()
    )


def states() -> list[Path]:
    return sorted(path.parent for path in Path(files.STATE).glob("*/jobs"))


def named_by(unit: units.Unit) -> list[str]:
    """Every word of its command may be a path: from its folder on, after a flag's equals sign, or in a list."""
    words = [part for word in unit.argv for part in (word, *re.split("[=,]", word)) if part]
    return [*instances.named_in(unit), *(os.path.join(unit.workdir or "/", word) for word in words)]


def needs_of(release: dict[str, Any], state: Path) -> list[str]:
    """One of gpubox 0.1.0 does not say what it was made from. That may be anything but another model."""
    models = stamps.merged(MODEL_STAMP).get("copies", {})
    built_on = [path for path in instances.stamped(state) if path not in (*models, *ledger.files_of(models))]
    return [*(release.get("uses") or built_on), *named_by(units.Unit("", release.get("unit", ""), {}))]


def downloaded_since_release(state: Path) -> list[str]:
    committed = (files.signature(state / "history.json") or [0, 0])[1]
    models = ledger.verified_files(f"{state}/stamps/model.json")
    return [path for path in models if (files.signature(path) or [0, 0])[1] > committed]


def claims(server: Server, settings: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Who needs which paths."""
    for state in states():
        kept = {path.parent.name: files.load(path) for path in state.glob("releases/*/release.json")}
        kept.pop("current", None)
        yield from ((f"{state.name} release {name}", needs_of(release, state)) for name, release in kept.items())
        if not kept:
            yield f"{state.name}, which has no release yet", instances.stamped(state)
        elif state.name != server["unit"]:  # whose own settings say what it is to have next
            yield f"{state.name}'s next release", downloaded_since_release(state)
    own = {path.stem for path in Path(systemd.SYSTEM).glob("*.service") if not path.is_symlink()}
    for name in sorted({server["unit"], server["recipe"], *own}):
        yield f"{name}.service", named_by(units.on_disk(name))
    yield "a running program", [path for pid in processes.everyone() for path in processes.paths_of(pid)]
    yield "these settings", settings
    yield "the step cuda", list(files.under(cuda.CACHE))


def widened(paths: list[str]) -> set[str]:
    """With what their links lead to, and with all files of a model of which one, or the folder, is named."""
    real = set(paths)
    for path in paths:
        with contextlib.suppress(OSError):  # a link under /proc may be closed to this user
            real.add(os.path.realpath(path))
    copies = stamps.merged(MODEL_STAMP).get("copies", {})
    return real.union(*(copy["files"] for entry, copy in copies.items() if os.path.realpath(entry) in real))


def things(server: Server, named: dict[str, str]) -> tuple[set[str], set[str]]:
    """Those that gpubox made; and those that it has used or set aside, but may not have made."""
    environments = {
        str(each.parent): step for path, step in named.items() for each in Path(path).glob("env-*/finished")
    }
    known = {**dict.fromkeys(ledger.known_files(MODEL_STAMP), "model"), **environments, **named}
    known = {path: step for path, step in known.items() if os.path.lexists(path)}
    ours = {*made.recorded("*"), *purge.made_by_us(server, known)}
    aside = {path for beside in (*ours, *known) for path in glob.glob(f"{glob.escape(beside)}.aside-*")}
    return ours, {path for path in (*known, *aside) if not purge.is_under(path, ours) and not holds_any(path, ours)}


def of_state() -> Iterator[Holding]:
    for state in states():
        yield {"path": str(state), "size": size_of(str(state)), "needed_by": [f"{state.name}'s releases and records"]}
    if os.path.exists(files.GATEWAY):
        yield {"path": files.GATEWAY, "size": size_of(files.GATEWAY), "needed_by": ["the gateway"]}
    for path in glob.glob(f"{CODE}/{'[0-9a-f]' * 12}.pyz"):
        yield {"path": path, "size": size_of(path), "needed_by": ["this gpubox"] if path == ARCHIVE else []}


def survey(server: Server, named: dict[str, str], settings: list[str]) -> list[Holding]:
    """Largest first. `named` has the step of each path of the settings, and `settings` those that they need."""
    ours, theirs = things(server, named)
    needs = [(who, widened(paths)) for who, paths in claims(server, settings)]
    steps = sorted({path.stem for path in Path(files.STATE).glob("*/stamps/*.json") if "made-" not in path.name})
    found = list(of_state())
    for path in (*purge.outermost(ours), *purge.outermost(theirs)):
        keepers = [who for who, paths in needs if holds_any(path, paths) or holds_any(os.path.realpath(path), paths)]
        if path in theirs:
            keepers.append("you: gpubox is not known to have made it")
        elif not keepers and (stake := purge.persons_stake(server, path, steps, [])):
            keepers.append(f"you: {stake}")
        found.append({"path": path, "size": size_of(path), "needed_by": keepers})
    return sorted(found, key=lambda holding: (-holding["size"], holding["path"]))


def require_idle() -> None:
    """What a job is making is in no release yet."""
    for state in states():
        if running := [name for name, job in jobs.reports(state.name).items() if job["running"]]:
            message = f"{state.name}'s job {running[0]} is running, so nothing is removed"
            raise Failure(message, "wait for it, or end it: {inv} cancel", code=LOCKED)


def prune(server: Server, named: dict[str, str], settings: list[str], agreed: list[str]) -> list[Holding]:
    """Remove those of the agreed paths that are still unneeded. This is no job, so that it works on a full disk."""
    require_idle()
    doomed = [each for each in survey(server, named, settings) if each["path"] in agreed and not each["needed_by"]]
    for holding in doomed:
        files.remove(holding["path"])
        if re.search(PART, holding["path"]):
            files.remove(f"{holding['path']}.json")
    return doomed
