"""The one way in which a file is downloaded: by its hash, from a list of sources.

A file has its final name only once its hash is right. The sources are, in order:

1. the job's stores, such as other hosts. One that fails is given up quickly;
2. the controller's cache, if the job has been given it; or else the file's origins on the internet.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from pathlib import Path
from typing import Iterator, Sequence

from ..runtime import files, ownership
from ..runtime.errors import FAILED, Failure
from .part import UNKNOWN, Item, Part, require_space
from .transfer import HEAD, MIB, Transfer, checked_body, hasher, start_of_range
from .web import Client, Response, Retry, Source

# A job's variables. Each URL serves a file as URL/HASH.
STORES = "GPUBOX_JOB_STORES"
CACHE = "GPUBOX_JOB_CACHE"


@contextlib.contextmanager
def open_store(method: str, url: str, headers: dict[str, str], stall: float) -> Iterator[Response]:
    from .urllib_client import by_urllib  # heavy, and most runs have no store

    with by_urllib("", method, url, headers, stall) as response:
        response.headers.pop("content-type", "")  # busybox calls every slice text/html
        yield response


# A store is on the local network: no proxy leads to it, and one that is silent for a while is gone.
STORE_CLIENT = Client({"connections": 2, "patience": 12, "apt_mirror": ""}, open_store)


class Downloader:
    """`fix` and `refusal_fix` are as for `Retry`. `hash_setting` names the setting with the expected hash."""

    def __init__(self, client: Client, fix: str, hash_setting: str, refusal_fix: str = "") -> None:
        self.client = client
        self.fix = fix
        self.hash_setting = hash_setting
        self.refusal_fix = refusal_fix
        self.stores = os.environ.get(STORES, "").split()
        self.cache = os.environ.get(CACHE, "")
        self.hashes: dict[tuple[int, ...], str] = {}  # by signature, so that no file is read twice
        # For the progress bar of a download of many files:
        self.bytes_before = 0
        self.bytes_in_all = 0

    def obtain(self, item: Item, origins: Sequence[str | Source], target: Path, in_use: bool = False) -> None:
        """Make the target hold the item. A target that is `in_use` is only read, until the new file is whole."""
        if self.is_whole(item, target):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if os.path.lexists(target) and not self.resume(item, origins, target, target, in_use):
                self.set_aside(target, in_use)
            if not self.try_stores(item, target):
                self.download(item, self.sources(item, origins), target)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            mount, _ = files.file_system(target)
            message = f"the disk filled up: no space left on {mount} for {target.name}"
            raise Failure(message, "make room and run again: the download resumes") from None

    def sources(self, item: Item, origins: Sequence[str | Source]) -> list[Source]:
        if self.cache:
            return [Source(f"{self.cache}/{item['hash']}")]
        return [Source(origin) if isinstance(origin, str) else origin for origin in origins]

    def retry(self, item: Item, sources: list[Source]) -> Retry:
        return Retry(self.client, sources, item["path"], self.fix, self.refusal_fix)

    def is_whole(self, item: Item, path: Path) -> bool:
        signature = tuple(files.signature(path) or ())
        if not signature or item["size"] not in (None, signature[0]) or aria2_file(path).exists():
            return False
        if len(self.hashes.get(signature, "")) != len(item["hash"]):  # not hashed yet, or by the other algorithm
            self.hashes[signature] = self.hash_file(item, path)
        return self.hashes[signature] == item["hash"]

    def hash_file(self, item: Item, path: Path) -> str:
        size = files.size(path)
        state = hasher(item["hash"], size)
        with open(path, "rb") as file:
            while block := file.read(MIB):
                state.update(block)
                self.client.meter.progress("verifying", file.tell(), size, "B")
        return state.hexdigest()

    def resume(self, item: Item, origins: Sequence[str | Source], found: Path, target: Path, in_use: bool) -> bool:
        """Start the target from a user's unfinished download, if `found` is the beginning of the item."""
        part = Part(target, item)
        size = files.size(found)
        is_short = found.is_file() and size < (item["size"] or 0) and not aria2_file(found).exists()
        is_ahead = size >= part.size - part.lacking
        if not (is_short and is_ahead and self.begins_alike(item, origins, found)):
            return False
        self.client.meter.note(f"resuming the {files.size_text(size)} already in {found}")
        files.remove(part.path)
        if in_use:
            require_space(target, part.size)
            files.remove(part.record)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(found, part.path)
        part.missing = [[size, part.size]]
        part.inherited = not in_use
        part.save()
        if not in_use:
            found.replace(part.path)
        return True

    def begins_alike(self, item: Item, origins: Sequence[str | Source], path: Path) -> bool:
        with open(path, "rb") as file:
            head = file.read(HEAD)

        def compare(source: Source) -> bool:
            with self.client.get(source, f"0-{HEAD - 1}") as response:
                start_of_range(response, item["size"])
                return next(checked_body(response.body, item)).startswith(head)

        return self.retry(item, self.sources(item, origins)).run(compare)

    def set_aside(self, target: Path, in_use: bool) -> None:
        kept = files.aside_name(target)
        if in_use:
            os.link(target, kept)
        else:
            target.rename(kept)
        ownership.follow(target, kept)
        if aria2_file(target).exists():
            aria2_file(target).rename(aria2_file(kept))
        self.client.meter.note(f"{target} was not the wanted file, nor its start; it is kept as {kept}")

    def try_stores(self, item: Item, target: Path) -> bool:
        """Try the job's stores in turn. What arrived before one failed is kept for the next source."""
        while self.stores:
            source = Source(f"{self.stores[0]}/{item['hash']}")
            try:
                if self.attempt(item, Retry(STORE_CLIENT, [source], item["path"], ""), target) == item["hash"]:
                    return True
                problem = f"{source.name}: wrong bytes"
            except Failure as failure:
                if failure.code != FAILED:
                    raise
                problem = "; ".join(failure.evidence)
            self.client.meter.note(f"{problem}; going on without it")
            del self.stores[0]
        return False

    def download(self, item: Item, sources: list[Source], target: Path) -> None:
        """Download the item. After a wrong hash, try once more, starting with the next source."""
        if self.attempt(item, self.retry(item, sources), target) == item["hash"]:
            return
        self.client.meter.note(f"{item['path']} has the wrong hash; downloading it once more, from the start")
        rotated = sources[1:] + sources[:1]
        found = self.attempt(item, self.retry(item, rotated), target)
        if found != item["hash"]:
            check = ""
            if self.hash_setting:
                check = f"if you set {self.hash_setting}, check it against the publisher's own page. Otherwise "
            message = f"{item['path']} has the wrong hash, twice: expected {item['hash']}, got {found}"
            raise Failure(message, f"{check}something on the way alters the file; {self.fix}")

    def attempt(self, item: Item, retry: Retry, target: Path) -> str:
        """Fill the partial file, and return its hash. If that is right, the file becomes the target."""
        part = Part(target, item)
        if not part.inherited:
            part.path.touch()
            ownership.note(part.path, may_change=True)
        found = self.transfer(part, retry)
        if found == item["hash"]:
            if not part.inherited or ownership.was_noted(target):  # a download that the user began is theirs
                ownership.note(target, now_at=part.path)
            part.rename(target)
            self.hashes[tuple(files.signature(target) or ())] = found
            return found
        if part.inherited:
            kept = files.aside_name(target)
            part.rename(kept)
            ownership.follow(target, kept)
            self.client.meter.note(f"the resumed file has the wrong hash; it is kept as {kept}")
        files.remove(part.path)
        files.remove(part.record)
        return found

    def transfer(self, part: Part, retry: Retry) -> str:
        def progress(done: int) -> None:
            total = self.bytes_in_all or (part.size if part.size < UNKNOWN else 0)
            label = "downloading" if part.lacking else "verifying"
            self.client.meter.progress(label, self.bytes_before + done, total, "B")

        if part.size < UNKNOWN:
            require_space(part.path.parent / Path(part.item["path"]).name, part.lacking)
        return Transfer(part, retry).run(progress)


def aria2_file(path: Path) -> Path:
    """Return the path of aria2c's control file. While that exists, the file has holes, whatever its size."""
    return path.with_name(path.name + ".aria2")
