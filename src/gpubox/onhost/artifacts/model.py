"""Downloading and verifying a model, of one file or many, without disturbing one that a server depends on."""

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
from . import model_config, model_traits
from .artifact import Artifact, File, Offer, unknown
from .ledger import Ledger, content
from .model_traits import Traits


class Facts(TypedDict):
    path: str  # where the model is, or will go
    verified: bool
    size: int | None
    lacking: int
    artifact: Artifact
    ours: list[str]  # verified copies and partial files
    traits: Traits | None  # of a model that is there


def lacking(item: Item, path: Path) -> int:
    """Return how many bytes of the file have yet to be downloaded."""
    present = files.size(path)
    return max(0, min(Part(path, item).lacking, (item["size"] or 0) - present))


def inspect(stamp: str, wanted: Wanted, path: str) -> Facts:
    ledger = Ledger(stamp, wanted, path)
    manifest = ledger.known_manifest()
    if not manifest:
        size = wanted["size"]
        return Facts(
            path=path,
            verified=False,
            size=size,
            lacking=size or 0,
            artifact=unknown(path),
            ours=ledger.ours(),
            traits=None,
        )
    place = ledger.choose(manifest)
    verified = ledger.is_intact(manifest, place) and ledger.is_recorded(manifest, place)
    is_all_at_home = not any(lacking(item, file) for item, file in ledger.layout(manifest, ledger.home))
    if is_all_at_home and not verified and not ledger.is_intact(manifest, ledger.home):
        place = ledger.home  # nobody has verified those files, and they are likely the right ones
    layout = ledger.layout(manifest, place)
    artifact = Artifact(
        content=content(manifest),
        path=ledger.entry(manifest, place),
        files={str(file): File(size=item["size"], hash=item["hash"]) for item, file in layout},
        since=ledger.since(manifest, place),
    )
    return {
        "path": artifact["path"],
        "verified": verified,
        "size": hub.total_size(manifest["files"]),
        "lacking": 0 if verified else sum(lacking(item, file) for item, file in layout),
        "artifact": artifact,
        "ours": ledger.ours(),
        "traits": traits_of(wanted, artifact["path"], verified),
    }


def traits_of(wanted: Wanted, path: str, verified: bool) -> Traits | None:
    if wanted["gguf"]:
        return model_traits.of_file(path)
    return model_config.of_folder_if_sound(path) if wanted["safetensors"] and verified else None


def offer(stamp: str, wanted: Wanted, path: str) -> Offer:
    ledger = Ledger(stamp, wanted, path)
    facts = inspect(stamp, wanted, path)
    listed = facts["artifact"]["files"] if facts["verified"] else {}
    manifest = ledger.manifests.get(ledger.request) or hub.pinned(wanted)
    return {
        "kind": ledger.request,
        "files": {file["hash"]: path for path, file in listed.items()},
        "manifest": manifest,
    }


def check(stamp: str, wanted: Wanted, path: str, network: NetworkOptions) -> None:
    """Look for a whole copy on the disk, and record it. Nothing is downloaded."""
    ledger = Ledger(stamp, wanted, path)
    if manifest := ledger.known_manifest():
        ledger.find(manifest, Downloader(Client(network), hub.FIX, "model.sha256"))


def ensure(
    stamp: str, wanted: Wanted, path: str, network: NetworkOptions, force: bool, manifest: Manifest | None = None
) -> None:
    """Find or download the model. A `manifest`, from a peer or from the controller, spares asking the hub."""
    ledger = Ledger(stamp, wanted, path)
    downloader = Downloader(Client(network), hub.FIX, "model.sha256", hub.NAME_FIX)
    if not force:
        downloader.hashes = {tuple(entry["signature"]): entry["hash"] for entry in ledger.known.values()}
    pinned = hub.pinned(wanted)
    if pinned and ledger.find(pinned, downloader):
        return
    if not (force or downloader.cache):  # the controller has only the files of its own manifest
        manifest = ledger.manifests.get(ledger.request) or manifest
    manifest = manifest or hub.resolve(downloader.client, wanted)
    ledger.remember(manifest)
    if not ledger.find(manifest, downloader):
        download(ledger, downloader, manifest)


def download(ledger: Ledger, downloader: Downloader, manifest: Manifest) -> None:
    place = ledger.choose(manifest)
    layout = ledger.layout(manifest, place)
    expected_hashes = ledger.expected_hashes(manifest, place)
    is_loaded = processes.is_in_any_command(ledger.entry(manifest, place))
    for item, file in layout:
        if not file.exists():
            link_existing(ledger, downloader, item, file)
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


def link_existing(ledger: Ledger, downloader: Downloader, item: Item, file: Path) -> None:
    """Spare a download if the very file is here: in another copy, or where the user would have saved it."""
    candidates = [Path(name) for name, entry in ledger.known.items() if entry["hash"] == item["hash"]]
    candidates += [ledger.home / item["path"], ledger.home.parent.parent / Path(item["path"]).name]
    for candidate in candidates:
        if downloader.is_whole(item, candidate):
            file.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # on another file system it is downloaded after all
                os.link(candidate, file)
                ownership.note(file)
            return


def describe(stamp: str, path: str) -> dict[str, Any]:
    """Return the settings that name the model at this path. One that was never verified is hashed now."""
    copy = stamps.merged(stamp).get("copies", {}).get(path, {})
    origin = {key: copy[key] for key in ("repo", "revision", "file", "mmproj") if copy.get(key)}
    if not os.path.isfile(path):
        return origin
    entry = copy.get("files", {}).get(path, {})
    if entry.get("signature") != files.signature(path) or len(entry["hash"]) != 64:
        entry = {"hash": files.sha256(path)}
    return {**origin, "size": os.path.getsize(path), "sha256": entry["hash"]}
