"""Keeping a model, one file or many, without disturbing one that a server depends on."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any, TypedDict

from ..net import hub
from ..net.download import Downloader
from ..net.hub import Manifest, Wanted
from ..net.part import Item, Part, require_space
from ..net.web import Client, NetworkOptions, Source
from ..runtime import files, ownership, stamps
from ..system import processes
from .artifact import Artifact, File, Offer, unknown
from .ledger import Ledger, content


class Facts(TypedDict):
    path: str  # where the model is, or will go
    verified: bool
    size: int | None
    lacking: int
    artifact: Artifact
    ours: list[str]  # verified copies and partial files


class Delivery(TypedDict):
    """The controller's cache, served through the SSH connection."""

    url: str
    manifest: Manifest


def lacking(item: Item, path: Path) -> int:
    present = files.size(path)
    return max(0, min(Part(path, item).lacking, (item["size"] or 0) - present))


def inspect(stamp: str, wanted: Wanted, path: str) -> Facts:
    ledger = Ledger(stamp, wanted, path)
    manifest = hub.pinned(wanted) or ledger.asked.get(ledger.request)
    ours = ledger.ours()
    if not manifest:
        size = wanted["size"]
        return {
            "path": path,
            "verified": False,
            "size": size,
            "lacking": size or 0,
            "artifact": unknown(path),
            "ours": ours,
        }
    place = ledger.choose(manifest)
    verified = ledger.intact(manifest, place) and ledger.recorded(manifest, place)
    if not verified and not any(lacking(*pair) for pair in ledger.layout(manifest, ledger.home)):
        place = place if ledger.intact(manifest, ledger.home) else ledger.home  # all there, and likely right
    layout = ledger.layout(manifest, place)
    entry = ledger.entry(manifest, place)
    listed: dict[str, File] = {str(file): {"size": item["size"], "hash": item["hash"]} for item, file in layout}
    return {
        "path": entry,
        "verified": verified,
        "size": sum(item["size"] or 0 for item in manifest["files"]),
        "lacking": 0 if verified else sum(lacking(*pair) for pair in layout),
        "artifact": {
            "content": content(manifest),
            "path": entry,
            "files": listed,
            "since": ledger.since(manifest, place),
        },
        "ours": ours,
    }


def offer(stamp: str, wanted: Wanted, path: str) -> Offer:
    ledger = Ledger(stamp, wanted, path)
    facts = inspect(stamp, wanted, path)
    listed = facts["artifact"]["files"] if facts["verified"] else {}
    manifest = ledger.asked.get(ledger.request) or hub.pinned(wanted)
    return {
        "kind": ledger.request,
        "files": {file["hash"]: path for path, file in listed.items()},
        "manifest": manifest,
    }


def check(stamp: str, wanted: Wanted, path: str, network: NetworkOptions) -> None:
    ledger = Ledger(stamp, wanted, path)
    if manifest := hub.pinned(wanted) or ledger.asked.get(ledger.request):
        ledger.find(manifest, Downloader(Client(network), hub.FIX, "model.sha256"))


def ensure(
    stamp: str,
    wanted: Wanted,
    path: str,
    network: NetworkOptions,
    force: bool,
    delivery: Delivery | None = None,
    manifest: Manifest | None = None,
) -> None:
    """`manifest` is a peer's, which spares asking the hub."""
    ledger = Ledger(stamp, wanted, path)
    client = Client(network)
    downloader = Downloader(client, hub.FIX, "model.sha256")
    if not force:
        downloader.hashes = {tuple(entry["signature"]): entry["hash"] for entry in ledger.known.values()}

    given = hub.pinned(wanted)
    if given and ledger.find(given, downloader):
        return
    earlier = None if force else ledger.asked.get(ledger.request)
    manifest = delivery["manifest"] if delivery else earlier or manifest or hub.resolve(client, wanted)
    ledger.remember(manifest)
    if ledger.find(manifest, downloader):
        return
    place = ledger.choose(manifest)
    layout = ledger.layout(manifest, place)
    expected = ledger.users_expect(manifest, place)
    is_loaded = bool(processes.naming(ledger.entry(manifest, place)))
    for item, file in layout:
        if not file.exists():
            link_twin(ledger, downloader, item, file)
    require_space(place, sum(lacking(*pair) for pair in layout))
    downloader.total = sum(item["size"] or 0 for item, _ in layout)
    for (item, file), (_, at_home) in zip(layout, ledger.layout(manifest, ledger.home)):
        sources = (
            [Source(f"{delivery['url']}/{item['hash']}")] if delivery else hub.sources(wanted, manifest, item["path"])
        )
        if not (file.exists() or file == at_home or ledger.verified_hash(at_home)):
            downloader.resume(item, sources, at_home, file, in_use=True)
        may_load = bool(expected[file]) and files.size(file) >= (item["size"] or 0)
        downloader.obtain(item, sources, file, in_use=is_loaded or may_load)
        downloader.before += item["size"] or 0
    ledger.record(manifest, place)


def link_twin(ledger: Ledger, downloader: Downloader, item: Item, file: Path) -> None:
    """Spare a download if the very file is here: in another copy, or where a person would have saved it."""
    twins = [Path(name) for name, entry in ledger.known.items() if entry["hash"] == item["hash"]]
    twins += [ledger.home / item["path"], ledger.home.parent.parent / Path(item["path"]).name]
    if twin := next((twin for twin in twins if downloader.is_whole(item, twin)), None):
        file.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):  # on another file system: then it is downloaded
            os.link(twin, file)
            ownership.note(file)


def describe(stamp: str, path: str) -> dict[str, Any]:
    """The settings that name the model at this path. One that we have not verified is hashed now."""
    copy = stamps.merged(stamp).get("copies", {}).get(path, {})
    origin = {key: copy[key] for key in ("repo", "revision", "file", "mmproj") if copy.get(key)}
    if not os.path.isfile(path):
        return origin
    entry = copy.get("files", {}).get(path, {})
    if entry.get("signature") != files.signature(path) or len(entry["hash"]) != 64:
        entry = {"hash": files.sha256(path)}
    return {**origin, "size": os.path.getsize(path), "sha256": entry["hash"]}
