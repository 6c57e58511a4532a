"""What a purge may remove: what gpubox made, unless somebody still needs it or has put something of theirs in it."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path
from typing import TypedDict

from ..artifacts import archive, git
from ..gateway import state as gateway
from ..runtime import files, jobs, made, stamps
from . import access, instances, logs, releases
from .instances import Neighbour, holds_any
from .server import Server

THEIRS = "yours, or not known to be gpubox's"


class Survey(TypedDict):
    doomed: list[str]
    spared: dict[str, str]  # with the reason


def was_made_unrecorded(server: Server, step: str, path: str) -> bool:
    """gpubox 0.1.0 kept no record. These prove its work: its way of cloning, its first log line, its job's times."""
    if os.path.exists(f"{path}/.git"):
        return path in files.load(f"{server['state']}/stamps/{step}.json") and not os.path.exists(
            f"{path}/.git/packed-refs"
        )
    if path == server["log"]:
        with open(path, "rb") as log:
            return log.read(len(logs.START)) == logs.START.encode()
    if not (span := jobs.unrecorded_span(server["unit"], step)):
        return False
    is_unpacked = path in files.load(f"{server['state']}/stamps/{step}.json") or os.path.exists(f"{path}/finished")
    return (is_unpacked or os.path.isfile(path)) and span[0] <= os.stat(path).st_mtime <= span[1]


def made_by_us(server: Server, named: dict[str, str]) -> set[str]:
    """All that this instance or a purged one made, and of the named paths those that any instance did."""
    anyones = made.recorded("*")
    ours = {*made.recorded(server["unit"]), *made.recorded(os.path.basename(stamps.LEFT))}
    return ours | {path for path, step in named.items() if path in anyones or was_made_unrecorded(server, step, path)}


def claimant(path: str, neighbours: list[Neighbour]) -> str:
    return next(
        (f"the instance {other['name']} needs it" for other in neighbours if holds_any(path, other["keeps"])), ""
    )


def persons_stake(server: Server, path: str, steps: list[str], own_models: list[str]) -> str:
    builds = list(stamps.merged(f"{server['state']}/stamps/configure.json"))
    if holds_any(path, own_models):
        return "it holds your own model"
    if os.path.exists(f"{path}/.git") and not has_only_ours(path, builds):
        return "it holds edits, commits or files of yours"
    if any(archive.is_altered(f"{server['state']}/stamps/{step}.json", path) for step in steps):
        return "it holds edits or files of yours"
    return ""


def holds_only(folder: str, doomed: set[str]) -> bool:
    return holds_any(folder, doomed) and all(is_under(path, doomed) for path in files.under(folder))


def outermost(paths: set[str]) -> list[str]:
    return [path for path in sorted(paths) if not is_under(os.path.dirname(path), paths)]


def of_gateway(server: Server, neighbours: list[Neighbour]) -> list[str]:
    """Its keys, its authority and its logs go with the last instance that has been behind it."""
    with_releases = [other["name"] for other in neighbours if os.path.exists(f"{files.STATE}/{other['name']}/releases")]
    if any(map(access.has_gateway, with_releases)) or (with_releases and not access.has_gateway(server["unit"])):
        return []
    held = [str(path) for path in Path(files.GATEWAY).glob("*") if path.name != "saved"]
    return sorted([*held, *glob.glob(f"{gateway.LOG}*")]) if held else []


def survey(server: Server, wanted: dict[str, list[str]], models: list[str]) -> Survey:
    """`wanted` has the paths that each step stands for, and `models` those that the settings or the unit name."""
    named = {path: step for step, paths in wanted.items() for path in paths if os.path.lexists(path)}
    ours, neighbours = made_by_us(server, named), instances.others(server["unit"], server["recipe"])
    for release in releases.kept(server):
        models += releases.model_of(release)["files"]
    own_models = [path for path in models if os.path.isfile(path) and path not in ours]

    reasons = {
        path: claimant(path, neighbours) or persons_stake(server, path, list(wanted), own_models) for path in ours
    }
    reasons.update({path: claimant(path, neighbours) or THEIRS for path in named if path not in ours})
    doomed = {path for path, reason in reasons.items() if not reason}
    doomed |= {path for path in named if reasons[path] == THEIRS and holds_only(path, doomed)}
    doomed |= {f"{path}.json" for path in doomed if path.endswith(".part")}
    state = [f"{server['state']}/{part}" for part in ("releases", "history.json", "stamps")]
    return {
        "doomed": files.existing([*outermost(doomed), *state, *of_gateway(server, neighbours)]),
        "spared": {path: reasons[path] for path in outermost(set(reasons) - doomed) if not is_under(path, doomed)},
    }


def is_under(path: str, others: set[str]) -> bool:
    return any(str(each) in others for each in (Path(path), *Path(path).parents))


def has_only_ours(path: str, builds: list[str]) -> bool:
    """Whether a clone holds nothing of a person's. Ours have no branch, and beside the source only these builds."""
    refs = git.ask(path, "for-each-ref", "--format=%(refname)")
    status = git.ask(path, "status", "--porcelain", "-z", "--ignored")
    extra = [entry[3:] for entry in status.text.split("\0") if entry]
    moves = set(re.findall(r"\t([\w-]+)", files.read(f"{path}/.git/logs/HEAD")))
    return (
        not (refs.code or status.code or moves - {"checkout", "reset"})
        and all(ref.startswith("refs/gpubox/") for ref in refs.lines)
        and all(os.path.normpath(f"{path}/{name}") in builds for name in extra)
    )
