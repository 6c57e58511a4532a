"""Who needs which paths: releases, units, jobs, running programs and the settings."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from ..artifacts import in_use, ledger
from ..runtime import files, jobs
from ..server import instances
from ..server.spec import Server
from ..system import cuda, processes, units


class Claim(NamedTuple):
    who: str
    instance: str  # the claim lapses when this instance is purged; "" for the user's own unit or program
    paths: list[str]


def launch_paths(command: list[str], workdir: str, log: str) -> list[str]:
    return [*instances.absolute_paths(command, workdir, log), *units.paths_in(command, workdir)]


def release_paths(release: dict[str, Any], state: Path) -> list[str]:
    """Return the paths that a release needs. If it lists none, assume its instance's stamped paths except models."""
    made_from = release["uses"]
    if not made_from:
        models = {*ledger.verified_copies(), *ledger.verified_files()}
        made_from = [path for path in instances.stamped(state) if path not in models]
    return [*made_from, *launch_paths(release["command"], release["workdir"], release["log"])]


def verified_since_release(state: Path) -> list[str]:
    committed = files.mtime_ns(state / "history.json")
    return [path for path in ledger.verified_files(state.name) if files.mtime_ns(path) > committed]


def of_instance(state: Path, has_settings: bool) -> Iterator[Claim]:
    """Yield an instance's claims. If its settings are unknown, also claim the models fetched since its last release."""
    name = state.name
    releases = in_use.stored_releases(name)
    for release in releases:
        yield Claim(f"{name} release {release['id']}", name, release_paths(release, state))
    if not releases:
        yield Claim(f"{name}, which has no release yet", name, instances.stamped(state))
    elif not has_settings:
        yield Claim(f"{name}'s next release", name, verified_since_release(state))
    for job_name, job in jobs.reports(name).items():
        if job["running"] and job["place"]:
            yield Claim(f"{name}'s job {job_name}", name, [job["place"]])


def instances_by_unit() -> dict[str, str]:
    """Return the instance that each server's unit and each job's unit belongs to."""
    found = {state.name: state.name for state in jobs.states()}
    for job in Path(files.STATE).glob("*/jobs/*"):
        instance = job.parents[1].name
        found[os.path.splitext(jobs.unit_of(instance, job.name))[0]] = instance
    return found


def unresolved_claims(server: Server, settings: list[str]) -> Iterator[Claim]:
    instance = server["unit"]
    owners = {**instances_by_unit(), instance: instance}
    for state in jobs.states():
        yield from of_instance(state, has_settings=state.name == instance)
    for name, unit in units.local(instance, server["recipe"]).items():
        yield Claim(f"{name}.service", owners.get(name, ""), launch_paths(unit.argv, unit.workdir, unit.log))
    for pid in processes.all_pids():
        yield Claim("a running program", owners.get(processes.unit_of(pid), ""), processes.paths_of(pid))
    yield Claim("these settings", instance, settings)
    yield Claim("the step cuda", instance, list(files.under(cuda.CACHE)))


def real_paths(paths: list[str], models: dict[str, list[str]]) -> list[str]:
    """Resolve the paths. One that names a model stands for all of that model's files."""
    found = set()
    for path in paths:
        with contextlib.suppress(OSError):  # this user may not be allowed to read a link under /proc
            found |= in_use.real_paths([path])
    return [*found, *(file for entry in found & models.keys() for file in models[entry])]


def all_claims(server: Server, settings: list[str]) -> list[Claim]:
    """Return the claims by real path. `settings` are the paths that this instance's settings need."""
    copies = ledger.verified_copies()
    models = {os.path.realpath(entry): list(map(os.path.realpath, copy["files"])) for entry, copy in copies.items()}
    return [claim._replace(paths=real_paths(claim.paths, models)) for claim in unresolved_claims(server, settings)]
