"""Where a model goes, and which copies of it are verified.

The ledger is the model step's stamp. It records the manifest that each request resolved to, and each verified copy with
the signatures of its files.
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
    """Return a digest of the model's files, which is the same wherever they are."""
    return files.digest(sorted((item["path"], item["hash"]) for item in manifest["files"]))


class Ledger:
    """A place is where a copy goes: the model's one file, its folder, or the folder of a repository's GGUF files.

    `home` is the usual place.
    """

    def __init__(self, stamp: str, wanted: Wanted, path: str) -> None:
        self.stamp = stamp
        self.wanted = wanted
        self.home = Path(path)
        shared = stamps.merged(stamp)
        self.own = {"asked": {}, "copies": {}, **files.load(stamp)}
        self.manifests: dict[str, Manifest] = {**shared.get("asked", {}), **self.own["asked"]}  # by request
        self.copies: dict[str, dict[str, Any]] = {**shared.get("copies", {}), **self.own["copies"]}
        self.known = files_of(self.copies)
        self.request = files.digest(hub.identity(wanted))

    def known_manifest(self) -> Manifest | None:
        return hub.pinned(self.wanted) or self.manifests.get(self.request)

    def remember(self, manifest: Manifest) -> None:
        self.own["asked"][self.request] = manifest
        files.store(self.stamp, self.own)

    def layout(self, manifest: Manifest, place: Path) -> list[tuple[Item, Path]]:
        """Pair each of the model's files with its path at this place."""
        return [(item, place if self.wanted["file"] else place / item["path"]) for item in manifest["files"]]

    def entry(self, manifest: Manifest, place: Path) -> str:
        """Return the path that the engine is given. The copy is recorded under it."""
        return str(place / manifest["files"][0]["path"] if self.wanted["gguf"] else place)

    def places(self, manifest: Manifest) -> tuple[Path, Path]:
        """Return the usual place, and the one beside it for when that is taken."""
        suffix = self.home.suffix if self.wanted["file"] else ""
        stem = self.home.name[: len(self.home.name) - len(suffix)]
        return self.home, self.home.with_name(f"{stem}.{content(manifest)}{suffix}")

    def is_intact(self, manifest: Manifest, place: Path) -> bool:
        """Whether a verified copy is there unchanged, of this model or of another."""
        known = self.copies.get(self.entry(manifest, place), {}).get("files", {})
        return bool(known) and all(files.signature(path) == entry["signature"] for path, entry in known.items())

    def is_recorded(self, manifest: Manifest, place: Path) -> bool:
        """Whether this very model has been verified there."""
        return bool(self.copies.get(self.entry(manifest, place), {}).get("content") == content(manifest))

    def since(self, manifest: Manifest, place: Path) -> float:
        """Return when this content came to the place. The same content, downloaded again, keeps its time."""
        if self.is_recorded(manifest, place):
            return float(self.copies[self.entry(manifest, place)].get("since", 0))
        written = [path.stat().st_mtime for _, path in self.layout(manifest, place) if path.exists()]
        return min(time.time(), max(written, default=0))

    def verified_hash(self, path: Path) -> str:
        """Return the file's hash, if it has been verified and has not changed since."""
        known = self.known.get(str(path))
        return str(known["hash"]) if known and known["signature"] == files.signature(path) else ""

    def expected_hashes(self, manifest: Manifest, place: Path) -> dict[Path, set[str]]:
        """Return, for each file, the hashes that releases and running servers expect of it."""
        in_use = InUse(Path(self.stamp).parents[1].name)
        entry = self.entry(manifest, place)
        return {path: in_use.expected(path, entry) for _, path in self.layout(manifest, place)}

    def would_disturb(self, manifest: Manifest, place: Path) -> bool:
        """Whether the model cannot go here without changing a file that somebody depends on."""
        expected = self.expected_hashes(manifest, place)
        for item, path in self.layout(manifest, place):
            is_expected_other = expected[path] - {UNKNOWN, item["hash"]}
            may_be_other = UNKNOWN in expected[path] and self.verified_hash(path) != item["hash"]
            if path.exists() and (is_expected_other or may_be_other):
                return True
        return False

    def holds_another(self, manifest: Manifest, place: Path) -> bool:
        if not self.wanted["gguf"]:
            return self.is_intact(manifest, place)
        return any(self.verified_hash(path) not in ("", item["hash"]) for item, path in self.layout(manifest, place))

    def choose(self, manifest: Manifest) -> Path:
        """Return the place where the model is, or where it can go without disturbing anybody."""
        home, beside = self.places(manifest)
        recorded = [place for place in (home, beside) if self.is_recorded(manifest, place)]
        for place in recorded:
            if self.is_intact(manifest, place):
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
        """Return the copies that this instance has verified, their files, and its partial downloads."""
        partial = []
        for manifest in self.own["asked"].values():
            for place in self.places(manifest):
                partial += [str(Part(path, item).path) for item, path in self.layout(manifest, place)]
        return [*self.own["copies"], *files_of(self.own["copies"]), *filter(os.path.exists, partial)]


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
