"""The one list of what gpubox made or uses, and who needs it. `disk`, `prune` and a purge are views of it."""

from __future__ import annotations

import glob
import os
from pathlib import Path
from typing import Collection, Iterable, NamedTuple

from .. import migrate
from ..artifacts import authorship, ledger
from ..runtime import files, ownership
from ..server.instances import holds_any
from ..server.spec import Server
from .claims import Claim, all_claims


class Item(NamedTuple):
    path: str  # with no link among its folders
    makers: set[str]  # the instances that made it; none if it is not known to be gpubox's
    is_named: bool  # by the settings
    claims: list[Claim]

    def user_changes(self) -> str:
        """Say what the user has put into it since. This reads a whole folder."""
        return authorship.user_changes(self.path) if os.path.isdir(self.path) else ""


def is_under(path: str, others: Collection[str]) -> bool:
    return any(str(each) in others for each in (Path(path), *Path(path).parents))


def outermost(paths: Iterable[str]) -> list[str]:
    distinct = set(paths)
    return [path for path in sorted(distinct) if not is_under(os.path.dirname(path), distinct)]


def in_use_or_named(named: dict[str, str]) -> dict[str, str]:
    """Return the named paths, all verified models, and the environments beside a named one, each with its step."""
    found = dict.fromkeys(ledger.verified_files(), migrate.MODEL_STEP)
    for path, step in named.items():
        found.update({str(marker.parent): step for marker in Path(path).glob("env-*/finished")})
    return {path: step for path, step in {**found, **named}.items() if os.path.exists(path)}


def makers_by_path(server: Server, known: dict[str, str]) -> dict[str, set[str]]:
    makers: dict[str, set[str]] = {}
    for stamps in Path(files.STATE).glob("*/stamps"):
        for path in ownership.recorded(stamps.parent.name):
            makers.setdefault(files.real_location(path), set()).add(stamps.parent.name)
    for path, step in known.items():
        if files.real_location(path) not in makers and migrate.was_made(server["unit"], step, path, server["log"]):
            makers[files.real_location(path)] = {server["unit"]}
    return {path: names for path, names in makers.items() if not os.path.islink(path)}


def all_items(server: Server, named: dict[str, str], settings: list[str]) -> list[Item]:
    """List all that gpubox made or uses.

    `named` maps each path that the settings imply to the step that makes it. `settings` lists the paths they need.
    """
    known = in_use_or_named(named)
    makers = makers_by_path(server, known)
    paths = {*makers, *map(files.real_location, known)}
    paths |= {aside for path in paths for aside in glob.glob(f"{glob.escape(path)}.aside-*")}
    named_paths = set(map(files.real_location, named))
    claims = all_claims(server, settings)
    items = []
    for path in sorted(paths):
        needing = [claim for claim in claims if holds_any(path, claim.paths)]
        items.append(Item(path, makers.get(path, set()), path in named_paths, needing))
    return items


def with_records(paths: Iterable[str]) -> list[str]:
    """Add the record that goes with each partial download."""
    listed = list(paths)
    return [*listed, *(f"{path}.json" for path in listed if path.endswith(".part"))]
