"""Keeping a model, one file or a folder of them, without disturbing one that a server depends on.

The ledger records the manifest that each request resolved to, and each verified copy with its files' signatures.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any, TypedDict

from ..net import hub
from ..net.download import Downloader
from ..net.hub import Manifest, Wanted
from ..net.transfer import Item, Part, require_space
from ..net.web import Client, Network, Source
from ..runtime import files, stamps
from ..system import processes
from .artifact import Artifact, File, unknown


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


class Ledger:
    def __init__(self, stamp: str, wanted: Wanted, path: str) -> None:
        self.stamp, self.wanted, self.home = stamp, wanted, Path(path)
        record, self.own = stamps.merged(stamp), {"asked": {}, "copies": {}, **files.load(stamp)}
        self.asked: dict[str, Manifest] = {**record.get("asked", {}), **self.own["asked"]}
        self.copies: dict[str, dict[str, Any]] = record.get("copies", {})
        self.request = files.digest(hub.identity(wanted))

    def remember(self, manifest: Manifest) -> None:
        self.own["asked"][self.request] = manifest
        files.store(self.stamp, self.own)

    def layout(self, manifest: Manifest, place: Path) -> list[tuple[Item, Path]]:
        return [(item, place if self.wanted["file"] else place / item["path"]) for item in manifest["files"]]

    def places(self, manifest: Manifest) -> tuple[Path, Path]:
        """The usual name, and the one beside it for when that is taken."""
        suffix = self.home.suffix if self.wanted["file"] else ""
        stem = self.home.name[: len(self.home.name) - len(suffix)]
        return self.home, self.home.with_name(f"{stem}.{content(manifest)}{suffix}")

    def intact(self, place: Path) -> bool:
        known = self.copies.get(str(place), {}).get("files", {})
        return bool(known) and all(files.signature(path) == entry["signature"] for path, entry in known.items())

    def choose(self, manifest: Manifest) -> Path:
        home, beside = self.places(manifest)
        for place in (home, beside):
            if self.copies.get(str(place), {}).get("content") == content(manifest):
                return place
        loaded = home.exists() and any(home.stat().st_mtime < start for start in processes.naming(str(home)))
        return beside if loaded or self.intact(home) else home

    def find(self, manifest: Manifest, downloader: Downloader) -> bool:
        """Look for a whole copy, and record it."""
        for place in self.places(manifest):
            if all(downloader.is_whole(item, file) for item, file in self.layout(manifest, place)):
                self.record(manifest, place)
                return True
        return False

    def record(self, manifest: Manifest, place: Path) -> None:
        self.own["copies"][str(place)] = {
            "content": content(manifest),
            "repo": self.wanted["repo"],
            "revision": manifest["commit"],
            "file": self.wanted["file"],
            "files": {
                str(path): {"signature": files.signature(path), "hash": item["hash"]}
                for item, path in self.layout(manifest, place)
            },
        }
        files.store(self.stamp, self.own)


def content(manifest: Manifest) -> str:
    return files.digest(sorted((item["path"], item["hash"]) for item in manifest["files"]))


def lacking(item: Item, path: Path) -> int:
    present = (files.signature(path) or [0])[0]
    return max(0, min(Part(path, item).lacking, (item["size"] or 0) - present))


def inspect(stamp: str, wanted: Wanted, path: str) -> Facts:
    ledger = Ledger(stamp, wanted, path)
    parts = (str(part) for part in ledger.home.parent.glob("*.part*") if part.name.startswith(ledger.home.stem))
    ours = [place for place in (*ledger.own["copies"], *parts) if os.path.lexists(place)]
    manifest = hub.pinned(wanted) or ledger.asked.get(ledger.request)
    if not manifest:
        return {
            "path": path,
            "verified": False,
            "size": wanted["size"],
            "lacking": wanted["size"] or 0,
            "artifact": unknown(path),
            "ours": ours,
        }
    place = ledger.choose(manifest)
    verified = ledger.intact(place) and ledger.copies[str(place)]["content"] == content(manifest)
    size = sum(item["size"] or 0 for item in manifest["files"])
    if not verified and not any(lacking(*pair) for pair in ledger.layout(manifest, ledger.home)):
        place = place if ledger.intact(ledger.home) else ledger.home  # all there, and likely right
    missing = 0 if verified else sum(lacking(*pair) for pair in ledger.layout(manifest, place))
    listed: dict[str, File] = {
        str(file): {"size": item["size"], "hash": item["hash"]} for item, file in ledger.layout(manifest, place)
    }
    artifact: Artifact = {"content": content(manifest), "path": str(place), "files": listed}
    return {
        "path": str(place),
        "verified": verified,
        "size": size,
        "lacking": missing,
        "artifact": artifact,
        "ours": ours,
    }


def check(stamp: str, wanted: Wanted, path: str, network: Network) -> None:
    ledger = Ledger(stamp, wanted, path)
    if manifest := hub.pinned(wanted) or ledger.asked.get(ledger.request):
        ledger.find(manifest, Downloader(Client(network), hub.FIX, "model.sha256"))


def ensure(
    stamp: str, wanted: Wanted, path: str, network: Network, force: bool, delivery: Delivery | None = None
) -> None:
    ledger, client = Ledger(stamp, wanted, path), Client(network)
    downloader = Downloader(client, hub.FIX, "model.sha256")
    known = {name: entry for copy in ledger.copies.values() for name, entry in copy["files"].items()}
    if not force:
        downloader.hashes = {tuple(entry["signature"]): entry["hash"] for entry in known.values()}

    given = hub.pinned(wanted)
    if given and ledger.find(given, downloader):
        return
    earlier = None if force else ledger.asked.get(ledger.request)
    manifest = delivery["manifest"] if delivery else earlier or hub.resolve(client, wanted)
    ledger.remember(manifest)
    if ledger.find(manifest, downloader):
        return
    place = ledger.choose(manifest)
    layout, in_use = ledger.layout(manifest, place), bool(processes.naming(str(place)))
    twins = {entry["hash"]: Path(name) for name, entry in known.items()}
    for item, file in layout:
        twin = twins.get(item["hash"], ledger.home / item["path"])
        if not file.exists() and downloader.is_whole(item, twin):
            file.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # on another file system: then it is downloaded
                os.link(twin, file)
    require_space(place, sum(lacking(*pair) for pair in layout))
    downloader.total = sum(item["size"] or 0 for item, _ in layout)
    for item, file in layout:
        sources = (
            [Source(f"{delivery['url']}/{item['hash']}")] if delivery else hub.sources(wanted, manifest, item["path"])
        )
        downloader.obtain(item, sources, file, in_use)
        downloader.before += item["size"] or 0
    ledger.record(manifest, place)


def describe(stamp: str, path: str) -> dict[str, Any]:
    """The settings that name the model at this path. One that we have not verified is hashed now."""
    copy = stamps.merged(stamp).get("copies", {}).get(path, {})
    origin = {key: copy[key] for key in ("repo", "revision", "file") if copy.get(key)}
    if not os.path.isfile(path):
        return origin
    entry = copy.get("files", {}).get(path, {})
    if entry.get("signature") != files.signature(path) or len(entry["hash"]) != 64:
        entry = {"hash": files.sha256(path)}
    return {**origin, "size": os.path.getsize(path), "sha256": entry["hash"]}
