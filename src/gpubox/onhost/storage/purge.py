"""`uninstall --purge`: what gpubox made for an instance, unless somebody needs it or has put something in it."""

from __future__ import annotations

import glob
import os
import re
from typing import TypedDict

from ..artifacts import authorship, in_use
from ..gateway import api_keys, certificates, state
from ..pool import authority
from ..releases import control
from ..runtime import backups, stamps
from ..server import access, instances, records
from ..server.instances import holds_any
from ..server.spec import Server
from . import items
from .items import Item, is_under, outermost

NOT_OURS = "yours, or not known to be gpubox's"
ROTATED = r"(\.\d+(\.gz)?)?"


class Selection(TypedDict):
    to_remove: list[str]
    spared: dict[str, str]  # with the reason
    unneeded: list[str]  # those of them that nothing needs


def needed_by(item: Item, instance: str) -> str:
    """Say who needs the item once this instance is gone. Of what is the user's anyway, only another instance counts."""
    for claim in item.claims:
        if claim.instance not in ("", instance):
            return f"the instance {claim.instance} needs it"
    for claim in item.claims:
        if item.makers and not claim.instance:
            return f"{claim.who} needs it"
    return ""


def why_user_owned(item: Item) -> str:
    """Say why the item is the user's, if it is."""
    if not item.makers:
        return NOT_OURS
    work = item.user_changes()
    return f"it holds {work}" if work else ""


def of_releases(server: Server) -> tuple[list[str], list[str]]:
    """Return the files of the releases, and their folders."""
    link = records.folder(server, "current")
    folders = [path for path in link.parent.glob("*") if path != link]
    own = [path for folder in folders for path in records.own_files(server, folder.name)]
    return [*own, str(link), f"{server['state']}/history.json"], [*map(str, folders), str(link.parent)]


def of_gateway(server: Server) -> list[str]:
    """Return the gateway's keys, authority and logs, if this is the last instance that has been behind it."""
    neighbours = [other["name"] for other in instances.others(server["unit"], server["recipe"])]
    with_releases = [name for name in neighbours if in_use.stored_releases(name)]
    if any(map(access.has_gateway, with_releases)) or (with_releases and not access.has_gateway(server["unit"])):
        return []
    stored = [state.RECORD, state.PEOPLE_MAP, state.ROUTES_MAP, state.SIGNATURES, api_keys.RECORD]
    stored += [state.POOL_IDENTITY, authority.PATH, authority.PROPOSED]
    logs = [path for path in glob.glob(f"{state.LOG}*") if re.fullmatch(re.escape(state.LOG) + ROTATED, path)]
    return [*stored, backups.record_of(state.FOLDER), *certificates.own_files(), *logs]


def holds_only(folder: str, to_remove: set[str]) -> bool:
    """Whether all that is in the folder is to go. An empty folder or a mount point inside it is somebody's too."""
    folders = [top for top, _, _ in os.walk(folder) if not is_under(top, to_remove)]
    if not folders or not all(holds_any(each, to_remove) and not os.path.ismount(each) for each in folders):
        return False
    return all(is_under(path, to_remove) for path in authorship.entries(folder))


def select(server: Server, named: dict[str, str]) -> Selection:
    """Decide what a purge removes. `named` has the step of each path that the settings lead to."""
    instance = server["unit"]
    purged = {instance, os.path.basename(stamps.PURGED)}  # what purged instances have left goes with the next
    own = [item for item in items.all_items(server, named, []) if item.is_named or item.makers & purged]
    reasons = {item.path: needed_by(item, instance) or why_user_owned(item) for item in own}
    in_use_by_others = {item.path for item in own if any(claim.instance != instance for claim in item.claims)}
    release_files, release_folders = of_releases(server)
    to_remove = {*(path for path, reason in reasons.items() if not reason), *release_files, *of_gateway(server)}
    to_remove = set(filter(os.path.lexists, items.with_records(to_remove)))
    unowned = [path for path, reason in reasons.items() if reason == NOT_OURS and not os.path.islink(path)]
    for folder in (*unowned, *release_folders, certificates.TLS):
        if holds_only(folder, to_remove):
            to_remove.add(folder)
    spared = [path for path in outermost(reasons.keys() - to_remove) if not is_under(path, to_remove)]
    return {
        "to_remove": outermost(to_remove),
        "spared": {path: reasons[path] for path in spared},
        "unneeded": [path for path in spared if path not in in_use_by_others],
    }


def uninstall(server: Server, support: dict[str, str], named: dict[str, str], agreed: list[str], shared: bool) -> str:
    """Uninstall, and remove the `agreed` paths that still qualify. The user may have added files during the prompt."""
    to_remove = [path for path in select(server, named)["to_remove"] if is_under(path, agreed)]
    return control.uninstall(server, support, to_remove, shared)
