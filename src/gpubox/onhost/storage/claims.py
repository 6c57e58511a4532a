"""Who needs which paths."""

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
    instance: str  # the one that it ends with; "" for a person's unit or program
    paths: list[str]


def named_by(unit: units.Unit) -> list[str]:
    return [*instances.named_in(unit), *unit.arguments_as_paths]


def needs_of(release: dict[str, Any], state: Path) -> list[str]:
    """One of gpubox 0.1.0 does not say what it was made from. That may be anything but another model."""
    models = ledger.verified_copies()
    built_on = [path for path in instances.stamped(state) if path not in (*models, *ledger.files_of(models))]
    return [*(release.get("uses") or built_on), *named_by(units.Unit("", release.get("unit", ""), {}))]


def verified_since_release(state: Path) -> list[str]:
    committed = files.mtime_ns(state / "history.json")
    models = ledger.verified_files(state.name)
    return [path for path in models if files.mtime_ns(path) > committed]


def of_instance(state: Path, has_settings: bool) -> Iterator[Claim]:
    """Without its settings, what it is to have next is told by what it has fetched."""
    name = state.name
    kept = instances.release_records(state)
    kept.pop("current", None)
    for release_name, release in kept.items():
        yield Claim(f"{name} release {release_name}", name, needs_of(release, state))
    if not kept:
        yield Claim(f"{name}, which has no release yet", name, instances.stamped(state))
    elif not has_settings:
        yield Claim(f"{name}'s next release", name, verified_since_release(state))
    for job_name, job in jobs.reports(name).items():
        if job["running"] and job["place"]:
            yield Claim(f"{name}'s job {job_name}", name, [job["place"]])


def instances_by_unit() -> dict[str, str]:
    """The instance of each server's unit and each job's."""
    found = {state.name: state.name for state in jobs.states()}
    for job in Path(files.STATE).glob("*/jobs/*"):
        instance = job.parents[1].name
        found[os.path.splitext(jobs.unit_of(instance, job.name))[0]] = instance
    return found


def as_written(server: Server, settings: list[str]) -> Iterator[Claim]:
    instance = server["unit"]
    owners = {**instances_by_unit(), instance: instance}
    for state in jobs.states():
        yield from of_instance(state, has_settings=state.name == instance)
    for name, unit in units.local(instance, server["recipe"]).items():
        yield Claim(f"{name}.service", owners.get(name, ""), named_by(unit))
    for pid in processes.everyone():
        yield Claim("a running program", owners.get(processes.unit_of(pid), ""), processes.paths_of(pid))
    yield Claim("these settings", instance, settings)
    yield Claim("the step cuda", instance, list(files.under(cuda.CACHE)))


def real_paths(paths: list[str], models: dict[str, list[str]]) -> list[str]:
    """Where the paths lead, with all files of a model of which one, or the folder, is named."""
    found = set()
    for path in paths:
        with contextlib.suppress(OSError):  # a link under /proc may be closed to this user
            found |= in_use.real([path])
    return [*found, *(file for entry in found & models.keys() for file in models[entry])]


def all_claims(server: Server, settings: list[str]) -> list[Claim]:
    """By real path. `settings` are the paths that this instance's settings need."""
    copies = ledger.verified_copies()
    models = {os.path.realpath(entry): list(map(os.path.realpath, copy["files"])) for entry, copy in copies.items()}
    return [claim._replace(paths=real_paths(claim.paths, models)) for claim in as_written(server, settings)]
