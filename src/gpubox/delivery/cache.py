"""The controller's cache of verified downloads: files/HASH, and a record of what each request resolved to."""

import contextlib
import os
import shutil
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import filelock
import platformdirs
import requests

from gpubox.diagnosis.reading import Explained
from gpubox.onhost.artifacts import pip
from gpubox.onhost.net import git_fetch, hub, package_index, web
from gpubox.onhost.net.download import Downloader
from gpubox.onhost.net.part import Item, Part, require_space
from gpubox.onhost.runtime import commands, files, redaction
from gpubox.report.events import Emit, Note, Progressed

FIX = "check this machine's network, or set https_proxy here"
# File hashes by (size, mtime, inode). Kept for one run only, since a disk can corrupt a file and leave its mtime alone.
HASHES: dict[tuple[int, ...], str] = {}


def folder() -> Path:
    return Path(os.environ.get("GPUBOX_CACHE") or platformdirs.user_cache_dir("gpubox", appauthor=False))


def file_of(content: str) -> Path:
    return folder() / "files" / content


def record_of(*request: object) -> Path:
    return folder() / "requests" / f"{files.digest(*request)}.json"


def lock(*thing: object) -> filelock.BaseFileLock:
    """Return a file lock, so that only one host or run fetches `thing`. With no argument, the shared download lock."""
    return filelock.FileLock(folder() / (f"locks/{files.digest(*thing)}" if thing else "lock"))


@contextlib.contextmanager
def by_requests(method: str, url: str, headers: dict[str, str], stall: float) -> Iterator[web.Response]:
    """Make one request. This is the controller's HTTP client."""
    try:
        with requests.request(method, url, headers=headers, stream=True, timeout=stall) as response:
            seen: dict[str, str] = {}
            for hop in (*response.history, response):
                seen = web.headers_after_hop(seen, hop.headers.items())
            yield web.Response(response.status_code, seen, response.iter_content(1 << 16), bool(response.history))
    except requests.RequestException as error:
        reason = str(error).rpartition(": ")[2].strip("()")
        raise web.AttemptFailed(f"{type(error).__name__}: {reason[:120]}") from None


class Reporter:
    """Shows the progress and the notes of work that is done on the controller."""

    def __init__(self, step: str, emit: Emit) -> None:
        self.step = step
        self.emit = emit
        self.notes: set[str] = set()

    def progress(self, label: str, done: float = 0, total: float = 0, unit: str = "") -> None:
        self.emit(Progressed(self.step, {"label": f"{label} here", "done": done, "total": total, "unit": unit}))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.add(text)
            self.emit(Note(text, self.step))


class Cache:
    """One step's use of the cache.

    With --force, `refreshed` collects the requests that this run has resolved again.
    """

    is_offline = False

    def __init__(self, network: web.NetworkOptions, step: str, emit: Emit, refreshed: set[Path] | None = None) -> None:
        self.refreshed = refreshed
        self.root = folder()
        self.step = step
        self.emit = emit
        self.lacking: list[str] = []  # what was asked of it offline, and is not in it
        self.client = web.Client(network, by_requests, Reporter(step, emit))
        with contextlib.suppress(OSError):
            (self.root / "files").mkdir(parents=True, exist_ok=True)
        if not os.access(self.root / "files", os.W_OK):
            raise Explained(
                f"the cache {self.root} cannot be written", "set GPUBOX_CACHE to a folder or a copy that can"
            )
        self.lock = lock()

    def remembered(self, *request: object) -> tuple[Path, dict[str, object]]:
        """Return the path of the request's record, and what it resolved to before, unless that is to be refreshed."""
        record = record_of(*request)
        if self.refreshed is not None and record not in self.refreshed:
            self.refreshed.add(record)
            return record, {}
        return record, files.load(record)

    def path(self, item: Item) -> Path:
        return file_of(item["hash"])

    def downloader(self, fix: str = FIX, hash_setting: str = "", refusal_fix: str = "") -> Downloader:
        downloader = Downloader(self.client, fix, hash_setting, refusal_fix)
        downloader.hashes = HASHES
        return downloader

    def has(self, item: Item) -> bool:
        return self.downloader().is_whole(item, self.path(item))

    def obtain(self, downloader: Downloader, item: Item, sources: list[web.Source]) -> None:
        path = self.path(item)
        if path.exists() and not self.has(item):
            self.emit(Note(f"the cache's copy of {item['path']} is damaged, and is fetched again", self.step))
            if files.size(path) >= (item["size"] or 0):  # a shorter one may be resumed
                path.unlink()
        downloader.obtain(item, sources, path)

    def move_in(self, path: Path, name: str) -> Item:
        """Move in a file whose hash was not known beforehand."""
        item: Item = {"path": name, "size": files.size(path), "hash": files.sha256(path)}
        path.replace(self.path(item))
        HASHES[tuple(files.signature(self.path(item)) or ())] = item["hash"]
        return item

    def record_items(self, items: list[Item], *request: object) -> None:
        """Record the files for a request that only a host could make: a URL, a job's wheels, or a program."""
        with lock("records"):
            files.store(record_of(*request), {"carried": items})

    def items_for(self, *request: object) -> list[Item]:
        """Return the files that were recorded for the request, if they are all still here."""
        items: list[Item] = files.load(record_of(*request)).get("carried", [])
        return items if all(map(self.has, items)) else []

    def file(self, urls: list[str], sha256: str, hash_setting: str) -> None:
        item: Item = {"path": redaction.public_url(urls[-1]).rpartition("/")[2], "size": None, "hash": sha256}
        with self.lock:
            self.obtain(self.downloader(hash_setting=hash_setting), item, [web.Source(url) for url in urls])

    def model(self, wanted: hub.Wanted) -> hub.Manifest:
        with self.lock:
            record, known = self.remembered(hub.identity(wanted))
            manifest = cast(hub.Manifest, known) if known else hub.resolve(self.client, wanted)
            files.store(record, manifest)
            absent = [item for item in manifest["files"] if not self.path(item).exists()]
            require_space(self.root / "files", sum(Part(self.path(item), item).lacking for item in absent))
            downloader = self.downloader(hub.FIX, "model.sha256", hub.NAME_FIX)
            downloader.bytes_in_all = hub.total_size(manifest["files"])
            for item in manifest["files"]:
                self.obtain(downloader, item, hub.sources(wanted, manifest, item["path"]))
                downloader.bytes_before += item["size"] or 0
            return manifest

    def wheels(self, wheels: list[Item], index: str) -> None:
        """Fetch the wheels. An empty `index` means the one that pip would use on this machine."""
        with self.lock:
            absent = [wheel for wheel in wheels if not self.has(wheel)]
            if absent and not index:
                index = pip.usual_index(sys.executable)
            require_space(self.root / "files", sum(Part(self.path(wheel), wheel).lacking for wheel in absent))
            downloader = self.downloader("check this machine's network, or set network.pip_mirror")
            downloader.bytes_in_all = hub.total_size(absent)
            for wheel in absent:
                self.obtain(downloader, wheel, package_index.sources(self.client, index, wheel))
                downloader.bytes_before += wheel["size"] or 0

    def commit(self, urls: list[str], ref: str) -> str:
        """Fetch the ref. Return the SHA-256 of a tarball of a bare repository, whose branch `wanted` is the ref."""
        with self.lock:
            record, known = self.remembered(urls[-1], ref)
            if known and self.has(tarball_of(known)):
                return str(known["sha256"])
            bare = self.root / "fetching.git"
            tarball = self.root / "fetching.tar"
            shutil.rmtree(bare, ignore_errors=True)
            commands.check_output("git", "init", "--quiet", "--bare", "--template=", str(bare))
            commit = git_fetch.fetch(self.client, bare, urls, ref)
            commands.check_output("git", "-C", str(bare), "update-ref", "refs/heads/wanted", commit)
            with tarfile.open(tarball, "w") as archive:
                archive.add(bare, ".")
            shutil.rmtree(bare, ignore_errors=True)
            sha256 = self.move_in(tarball, "source")["hash"]
            files.store(record, {"commit": commit, "sha256": sha256})
            return sha256


def tarball_of(record: dict[str, object]) -> Item:
    return {"path": "source", "size": None, "hash": str(record["sha256"])}
