"""`uninstall --purge`: what gpubox made for an instance, unless somebody needs it or has put something in it."""

from __future__ import annotations

import glob
import os
import re
from typing import TypedDict

from ..artifacts import authorship, in_use
from ..gateway import api_keys, certificates, state
from ..releases import control
from ..runtime import backups, stamps
from ..server import access, instances, records
from ..server.instances import holds_any
from ..server.spec import Server
from . import items
from .items import Item, is_under, outermost

NOT_OURS = "yours, or not known to be gpubox's"
ROTATED = r"(\.\d+(\.gz)?)?"


class Survey(TypedDict):
    doomed: list[str]
    spared: dict[str, str]  # with the reason
    theirs: list[str]  # those of them that nothing needs


def claimant(item: Item, instance: str) -> str:
    """Who needs it once this instance is gone. Of what is a person's anyway, only another instance is told."""
    others = [claim for claim in item.claims if claim.instance != instance and (item.makers or claim.instance)]
    names = [f"the instance {claim.instance}" for claim in others if claim.instance] + [claim.who for claim in others]
    return f"{names[0]} needs it" if names else ""


def stake(item: Item) -> str:
    """Why it is a person's."""
    if not item.makers:
        return NOT_OURS
    work = item.user_changes()
    return f"it holds {work}" if work else ""


def of_releases(server: Server) -> tuple[list[str], list[str]]:
    """Their files, and their folders."""
    link = records.folder(server, "current")
    folders = [path for path in link.parent.glob("*") if path != link]
    own = [path for folder in folders for path in records.own_files(server, folder.name)]
    return [*own, str(link), f"{server['state']}/history.json"], [*map(str, folders), str(link.parent)]


def of_gateway(server: Server) -> list[str]:
    """Its keys, its authority and its logs go with the last instance that has been behind it."""
    neighbours = [other["name"] for other in instances.others(server["unit"], server["recipe"])]
    with_releases = [name for name in neighbours if in_use.stored_releases(name)]
    if any(map(access.has_gateway, with_releases)) or (with_releases and not access.has_gateway(server["unit"])):
        return []
    records = [state.RECORD, state.PEOPLE_MAP, state.ROUTES_MAP, state.SIGNATURES, api_keys.RECORD]
    logs = [path for path in glob.glob(f"{state.LOG}*") if re.fullmatch(re.escape(state.LOG) + ROTATED, path)]
    return [*records, backups.record_of(state.FOLDER), *certificates.own_files(), *logs]


def holds_only(folder: str, doomed: set[str]) -> bool:
    """An empty folder inside it, or a mount point, is somebody's too."""
    folders = [top for top, _, _ in os.walk(folder) if not is_under(top, doomed)]
    if not folders or not all(holds_any(each, doomed) and not os.path.ismount(each) for each in folders):
        return False
    return all(is_under(path, doomed) for path in authorship.entries(folder))


def survey(server: Server, named: dict[str, str]) -> Survey:
    """`named` has the step of each path that the settings lead to."""
    instance = server["unit"]
    ended = {instance, os.path.basename(stamps.PURGED)}  # what purged instances have left goes with the next
    own = [item for item in items.survey(server, named, []) if item.is_named or item.makers & ended]
    needed = {item.path: claimant(item, instance) for item in own}
    reasons = {item.path: needed[item.path] or stake(item) for item in own}
    release_files, release_folders = of_releases(server)
    doomed = {*(path for path, reason in reasons.items() if not reason), *release_files, *of_gateway(server)}
    doomed = set(filter(os.path.lexists, items.with_records(doomed)))
    unowned = [path for path, reason in reasons.items() if reason == NOT_OURS and not os.path.islink(path)]
    for folder in (*unowned, *release_folders, certificates.TLS):
        if holds_only(folder, doomed):
            doomed.add(folder)
    spared = [path for path in outermost(reasons.keys() - doomed) if not is_under(path, doomed)]
    return {
        "doomed": outermost(doomed),
        "spared": {path: reasons[path] for path in spared},
        "theirs": [path for path in spared if not needed[path]],
    }


def uninstall(server: Server, support: dict[str, str], named: dict[str, str], agreed: list[str], shared: bool) -> str:
    """A person may have put something there while the question was open, so all is looked at again."""
    doomed = [path for path in survey(server, named)["doomed"] if is_under(path, agreed)]
    return control.uninstall(server, support, doomed, shared)
