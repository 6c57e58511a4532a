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
from ..net.web import Client, NetworkOptions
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
    stamp: str, wanted: Wanted, path: str, network: NetworkOptions, force: bool, manifest: Manifest | None = None
) -> None:
    """Find or download the model. A `manifest`, from a peer or from the controller, spares asking the hub."""
    ledger = Ledger(stamp, wanted, path)
    downloader = Downloader(Client(network), hub.FIX, "model.sha256")
    if not force:
        downloader.hashes = {tuple(entry["signature"]): entry["hash"] for entry in ledger.known.values()}
    pinned = hub.pinned(wanted)
    if pinned and ledger.find(pinned, downloader):
        return
    if not (force or downloader.cache):  # the controller has only the files of its own manifest
        manifest = ledger.asked.get(ledger.request) or manifest
    manifest = manifest or hub.resolve(downloader.client, wanted)
    ledger.remember(manifest)
    if not ledger.find(manifest, downloader):
        download(ledger, downloader, manifest)


def download(ledger: Ledger, downloader: Downloader, manifest: Manifest) -> None:
    place = ledger.choose(manifest)
    layout = ledger.layout(manifest, place)
    expected_hashes = ledger.users_expect(manifest, place)
    is_loaded = bool(processes.naming(ledger.entry(manifest, place)))
    for item, file in layout:
        if not file.exists():
            link_twin(ledger, downloader, item, file)
    require_space(place, sum(lacking(item, file) for item, file in layout))
    downloader.bytes_in_all = hub.total_size(manifest["files"])
    for (item, file), (_, usual_file) in zip(layout, ledger.layout(manifest, ledger.home)):
        origins = hub.sources(ledger.wanted, manifest, item["path"])
        if not (file.exists() or file == usual_file or ledger.verified_hash(usual_file)):
            downloader.resume(item, origins, usual_file, file, in_use=True)
        may_be_loaded = bool(expected_hashes[file]) and files.size(file) >= (item["size"] or 0)
        downloader.obtain(item, origins, file, in_use=is_loaded or may_be_loaded)
        downloader.bytes_before += item["size"] or 0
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
