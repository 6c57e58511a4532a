"""What a purge may remove: what gpubox made, unless somebody still needs it or has put something of theirs in it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterator, TypedDict

from ..runtime import commands, files, jobs, made, stamps
from . import instances, logs, releases
from .instances import holds_any
from .server import Server

THEIRS = "yours, or not known to be gpubox's"


class Survey(TypedDict):
    doomed: list[str]
    spared: dict[str, str]  # with the reason


def files_under(folder: str) -> Iterator[str]:
    return (os.path.join(top, name) for top, _, names in os.walk(folder) for name in names)


def was_made_unrecorded(server: Server, step: str, path: str) -> bool:
    """gpubox 0.1.0 kept no record. These prove its work: its way of cloning, its first log line, its job's times."""
    if os.path.exists(f"{path}/.git"):
        return path in files.load(f"{server['state']}/stamps/{step}.json") and not os.path.exists(
            f"{path}/.git/packed-refs"
        )
    if path == server["log"]:
        with open(path, "rb") as log:
            return log.read(len(logs.START)) == logs.START.encode()
    folder = jobs.folder_of(server["unit"], step)
    job, notes = files.load(folder / "job.json"), " ".join(files.load(folder / "progress.json").get("notes", []))
    if not job or "place" in job or "resuming" in notes:
        return False
    began, ended = (folder / "job.json").stat().st_mtime, max(each.stat().st_mtime for each in folder.iterdir())
    is_unpacked = path in files.load(f"{server['state']}/stamps/{step}.json") or os.path.exists(f"{path}/finished")
    return (is_unpacked or os.path.isfile(path)) and began <= os.stat(path).st_mtime <= ended + 1


def survey(server: Server, wanted: dict[str, list[str]], models: list[str]) -> Survey:
    """`wanted` has the paths that each step stands for, and `models` those that the settings or the unit name."""
    everyones, name = made.recorded("*"), server["unit"]
    named = {path: step for step, paths in wanted.items() for path in paths if os.path.lexists(path)}
    ours = {*made.recorded(name), *made.recorded(os.path.basename(stamps.LEFT))}
    ours |= {path for path, step in named.items() if path in everyones or was_made_unrecorded(server, step, path)}
    ours |= {f"{path}.json" for path in ours if path.endswith(".part") and os.path.exists(f"{path}.json")}

    served = [path for each in releases.kept(server) for path in each["artifacts"].get("model", {"files": {}})["files"]]
    claims = {
        f"the instance {other['name']} needs it": other["keeps"] for other in instances.others(name, server["recipe"])
    }
    claims["it holds your own model"] = [
        path for path in (*served, *models) if os.path.isfile(path) and path not in ours
    ]
    spared = {
        path: why
        for path in ours
        for why, paths in claims.items()
        if holds_any(re.sub(r"(?<=\.part)\.json$", "", path), paths)
    }
    builds = list(stamps.merged(f"{server['state']}/stamps/configure.json"))
    for path in ours - set(spared):
        if os.path.exists(f"{path}/.git") and not has_only_ours(path, builds):
            spared[path] = "it holds edits, commits or files of yours"

    doomed = ours - set(spared)
    for path in set(named) - ours:
        # A folder that holds nothing else goes with them.
        if (
            os.path.isdir(path)
            and holds_any(path, doomed)
            and all(is_under(each, doomed) for each in files_under(path))
        ):
            doomed.add(path)
        else:
            spared[path] = next(
                (why for why, paths in claims.items() if "instance" in why and holds_any(path, paths)), THEIRS
            )
    state = [f"{server['state']}/{part}" for part in ("releases", "history.json", "stamps")]
    return {
        "doomed": [path for path in sorted(doomed) if not is_under(os.path.dirname(path), doomed)]
        + files.existing(state),
        "spared": {
            path: why
            for path, why in sorted(spared.items())
            if not is_under(path, doomed) and not is_under(os.path.dirname(path), set(spared))
        },
    }


def is_under(path: str, others: set[str]) -> bool:
    return any(str(each) in others for each in (Path(path), *Path(path).parents))


def has_only_ours(path: str, builds: list[str]) -> bool:
    """Whether a clone holds nothing of a person's. Ours have no branch, and beside the source only these builds."""
    git = ["git", "-C", path, f"--git-dir={path}/.git", f"--work-tree={path}"]
    refs, status = (
        commands.ask(*git, "for-each-ref", "--format=%(refname)"),
        commands.ask(*git, "status", "--porcelain", "-z", "--ignored"),
    )
    extra = [entry[3:] for entry in status.text.split("\0") if entry]
    return (
        not (refs.code or status.code or "commit" in re.findall(r"\t(\w+)", files.read(f"{path}/.git/logs/HEAD")))
        and all(ref.startswith("refs/gpubox/") for ref in refs.lines)
        and all(os.path.normpath(f"{path}/{name}") in builds for name in extra)
    )
