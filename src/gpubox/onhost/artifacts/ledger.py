"""Where a model goes, and which copies of it are verified.

The ledger records the manifest that each request resolved to, and each verified copy with its files' signatures.
"""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

from ..net import hub
from ..net.download import Downloader
from ..net.hub import Manifest, Wanted
from ..net.part import Item, Part
from ..runtime import files, stamps
from .in_use import UNKNOWN, InUse


def content(manifest: Manifest) -> str:
    return files.digest(sorted((item["path"], item["hash"]) for item in manifest["files"]))


class Ledger:
    """A place is the model's one file, its folder, or the folder that a repository's GGUF models share."""

    def __init__(self, stamp: str, wanted: Wanted, path: str) -> None:
        self.stamp = stamp
        self.wanted = wanted
        self.home = Path(path)
        shared = stamps.merged(stamp)
        self.own = {"asked": {}, "copies": {}, **files.load(stamp)}
        self.asked: dict[str, Manifest] = {**shared.get("asked", {}), **self.own["asked"]}
        self.copies: dict[str, dict[str, Any]] = {**shared.get("copies", {}), **self.own["copies"]}
        self.known = files_of(self.copies)
        self.request = files.digest(hub.identity(wanted))

    def remember(self, manifest: Manifest) -> None:
        self.own["asked"][self.request] = manifest
        files.store(self.stamp, self.own)

    def layout(self, manifest: Manifest, place: Path) -> list[tuple[Item, Path]]:
        return [(item, place if self.wanted["file"] else place / item["path"]) for item in manifest["files"]]

    def entry(self, manifest: Manifest, place: Path) -> str:
        """The path that the engine is given, by which the copy is known."""
        return str(place / manifest["files"][0]["path"] if self.wanted["gguf"] else place)

    def places(self, manifest: Manifest) -> tuple[Path, Path]:
        """The usual name, and the one beside it for when that is taken."""
        suffix = self.home.suffix if self.wanted["file"] else ""
        stem = self.home.name[: len(self.home.name) - len(suffix)]
        return self.home, self.home.with_name(f"{stem}.{content(manifest)}{suffix}")

    def intact(self, manifest: Manifest, place: Path) -> bool:
        """A verified copy is there, of this model or another."""
        known = self.copies.get(self.entry(manifest, place), {}).get("files", {})
        return bool(known) and all(files.signature(path) == entry["signature"] for path, entry in known.items())

    def recorded(self, manifest: Manifest, place: Path) -> bool:
        return bool(self.copies.get(self.entry(manifest, place), {}).get("content") == content(manifest))

    def since(self, manifest: Manifest, place: Path) -> float:
        """When this content came to the place. The same content, downloaded again, keeps its time."""
        if self.recorded(manifest, place):
            return float(self.copies[self.entry(manifest, place)].get("since", 0))
        written = [path.stat().st_mtime for _, path in self.layout(manifest, place) if path.exists()]
        return min(time.time(), max(written, default=0))

    def verified_hash(self, path: Path) -> str:
        """Its hash, if it has been verified and has not changed since."""
        known = self.known.get(str(path))
        return str(known["hash"]) if known and known["signature"] == files.signature(path) else ""

    def users_expect(self, manifest: Manifest, place: Path) -> dict[Path, set[str]]:
        in_use = InUse(Path(self.stamp).parents[1].name)
        entry = self.entry(manifest, place)
        return {path: in_use.expected(path, entry) for _, path in self.layout(manifest, place)}

    def would_disturb(self, manifest: Manifest, place: Path) -> bool:
        """Whether the model cannot go here without changing a file that somebody depends on."""
        expected = self.users_expect(manifest, place)
        for item, path in self.layout(manifest, place):
            is_expected_other = expected[path] - {UNKNOWN, item["hash"]}
            may_be_other = UNKNOWN in expected[path] and self.verified_hash(path) != item["hash"]
            if path.exists() and (is_expected_other or may_be_other):
                return True
        return False

    def holds_another(self, manifest: Manifest, place: Path) -> bool:
        if not self.wanted["gguf"]:
            return self.intact(manifest, place)
        return any(self.verified_hash(path) not in ("", item["hash"]) for item, path in self.layout(manifest, place))

    def choose(self, manifest: Manifest) -> Path:
        home, beside = self.places(manifest)
        recorded = [place for place in (home, beside) if self.recorded(manifest, place)]
        for place in recorded:
            if self.intact(manifest, place):
                return place
        if self.would_disturb(manifest, home):
            return beside
        if recorded:
            return recorded[0]
        return beside if self.holds_another(manifest, home) else home

    def find(self, manifest: Manifest, downloader: Downloader) -> bool:
        """Look for a whole copy, and record it."""
        for place in self.places(manifest):
            if all(downloader.is_whole(item, file) for item, file in self.layout(manifest, place)):
                self.record(manifest, place)
                return True
        return False

    def record(self, manifest: Manifest, place: Path) -> None:
        choice = self.wanted["gguf"]
        self.own["copies"][self.entry(manifest, place)] = {
            "content": content(manifest),
            "since": self.since(manifest, place),
            "repo": self.wanted["repo"],
            "revision": manifest["commit"],
            "file": manifest["files"][0]["path"] if choice else self.wanted["file"],
            "mmproj": choice and choice["projector"],
            "files": {
                str(path): {"signature": files.signature(path), "hash": item["hash"]}
                for item, path in self.layout(manifest, place)
            },
        }
        files.store(self.stamp, self.own)

    def ours(self) -> list[str]:
        """The copies that this instance has verified, their files, and what it has begun to download here."""
        places = [(manifest, place) for manifest in self.own["asked"].values() for place in self.places(manifest)]
        parts = [str(Part(path, item).path) for each in places for item, path in self.layout(*each)]
        return [*self.own["copies"], *files_of(self.own["copies"]), *filter(os.path.exists, parts)]


def files_of(copies: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the signature and the hash of each file of these copies, by path."""
    return {path: entry for copy in copies.values() for path, entry in copy["files"].items()}


def verified_copies(instance: str = "*") -> dict[str, dict[str, Any]]:
    """Return the copies of models that this instance, or any, has verified, whatever their steps are named."""
    copies = {}
    for stamp in stamps.of_instance(instance):
        copies.update(stamp.get("copies", {}))
    return copies


def verified_files(instance: str = "*") -> dict[str, Any]:
    return files_of(verified_copies(instance))
