"""The one way a file is downloaded: it has its final name only once its hash is right."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from pathlib import Path
from typing import Iterator, Sequence

from ..runtime import files, ownership
from ..runtime.errors import FAILED, Failure
from ..runtime.jobs import STORES
from .part import UNKNOWN, Item, Part, require_space
from .plain_http import by_urllib
from .transfer import HEAD, MIB, Transfer, hasher, locate, vetted
from .web import Client, Response, Retry, Source


@contextlib.contextmanager
def from_store(method: str, url: str, headers: dict[str, str], stall: float) -> Iterator[Response]:
    with by_urllib("", method, url, headers, stall) as response:
        response.headers.pop("content-type", "")  # busybox calls every slice text/html
        yield response


# A store is on the local network: no proxy leads to it, and one that is silent for a while is gone.
NEARBY = Client({"connections": 2, "patience": 12, "apt_mirror": ""}, from_store)


class Downloader:
    """`fix` is the cure for a source that fails, and `pin` the setting that holds the expected hash."""

    def __init__(self, client: Client, fix: str, pin: str) -> None:
        self.client = client
        self.fix = fix
        self.pin = pin
        self.hashes: dict[tuple[int, ...], str] = {}  # by signature, so that no file is read twice
        self.stores = os.environ.get(STORES, "").split()
        self.before = self.total = 0  # this file's place in a many-file download, for the progress bar

    def is_whole(self, item: Item, path: Path) -> bool:
        signature = files.signature(path)
        if not signature or item["size"] not in (None, signature[0]) or control_file(path).exists():
            return False
        if len(self.hashes.get(tuple(signature), "")) != len(item["hash"]):
            state = hasher(item["hash"], signature[0])
            with open(path, "rb") as file:
                for block in iter(lambda: file.read(MIB), b""):
                    state.update(block)
                    self.client.meter.progress("verifying", file.tell(), signature[0], "B")
            self.hashes[tuple(signature)] = state.hexdigest()
        return self.hashes[tuple(signature)] == item["hash"]

    def obtain(self, item: Item, sources: Sequence[Source], target: Path, in_use: bool = False) -> None:
        """Make the target the item. A target that is `in_use` is only ever read, until its successor is whole."""
        if self.is_whole(item, target):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if os.path.lexists(target) and not self.resume(item, sources, target, target, in_use):
                self.set_aside(target, in_use)
            if not self.from_stores(item, target):
                self.fill(item, list(sources), target)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            message = f"the disk filled up: no space left on {files.file_system(target)[0]} for {target.name}"
            raise Failure(message, "make room and run again: the download resumes") from None

    def resume(self, item: Item, sources: Sequence[Source], found: Path, target: Path, in_use: bool) -> bool:
        """Begin the target with what a person has left in `found`, if that is the start of the item."""
        part = Part(target, item)
        size = files.size(found)
        short = found.is_file() and size < (item["size"] or 0) and not control_file(found).exists()
        if not (short and part.size - part.lacking <= size and self.same_head(item, sources, found)):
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

    def set_aside(self, target: Path, in_use: bool) -> None:
        kept = files.aside(target)
        if in_use:
            os.link(target, kept)
        else:
            target.rename(kept)
        ownership.follow(target, kept)
        if control_file(target).exists():
            control_file(target).rename(control_file(kept))
        self.client.meter.note(f"{target} was not the wanted file, nor its start; it is kept as {kept}")

    def same_head(self, item: Item, sources: Sequence[Source], target: Path) -> bool:
        with open(target, "rb") as file:
            ours = file.read(HEAD)

        def compare(source: Source) -> bool:
            with self.client.get(source, f"0-{HEAD - 1}") as response:
                locate(response, item["size"])
                return next(vetted(response.body, item)).startswith(ours)

        return Retry(self.client, sources, item["path"], self.fix).run(compare)

    def from_stores(self, item: Item, target: Path) -> bool:
        """Try the job's stores in turn. What arrived before one failed is kept for the next source."""
        while self.stores:
            source = Source(f"{self.stores[0]}/{item['hash']}")
            try:
                if self.attempt(item, Retry(NEARBY, [source], item["path"], ""), target) == item["hash"]:
                    return True
                trouble = f"{source.name}: wrong bytes"
            except Failure as failure:
                if failure.code != FAILED:
                    raise
                trouble = "; ".join(failure.evidence)
            self.client.meter.note(f"{trouble}; going on without it")
            del self.stores[0]
        return False

    def fill(self, item: Item, sources: list[Source], target: Path) -> None:
        for last_try in (False, True):
            found = self.attempt(item, Retry(self.client, sources, item["path"], self.fix), target)
            if found == item["hash"]:
                return
            if not last_try:
                self.client.meter.note(f"{item['path']} has the wrong hash; downloading it once more, from the start")
                sources = sources[1:] + sources[:1]
        check = f"if you set {self.pin}, check it against the publisher's own page. Otherwise " if self.pin else ""
        raise Failure(
            f"{item['path']} has the wrong hash, twice: expected {item['hash']}, got {found}",
            f"{check}something on the way alters the file; {self.fix}",
        )

    def attempt(self, item: Item, retry: Retry, target: Path) -> str:
        """Fill the partial file, and return its hash. With the right one it becomes the target, and otherwise goes."""
        part = Part(target, item)
        if not part.inherited:
            part.path.touch()
            ownership.note(part.path, grows=True)
        found = self.transfer(part, retry)
        if found == item["hash"]:
            if not part.inherited or ownership.was_noted(target):  # what a person began is theirs
                ownership.note(target, now_at=part.path)
            part.rename(target)
            self.hashes[tuple(files.signature(target) or ())] = found
            return found
        if part.inherited:
            part.rename(kept := files.aside(target))
            ownership.follow(target, kept)
            self.client.meter.note(f"the resumed file has the wrong hash; it is kept as {kept}")
        files.remove(part.path)
        files.remove(part.record)
        return found

    def transfer(self, part: Part, retry: Retry) -> str:
        def progress(done: int) -> None:
            total = self.total or (part.size if part.size < UNKNOWN else 0)
            self.client.meter.progress("downloading" if part.lacking else "verifying", self.before + done, total, "B")

        if part.size < UNKNOWN:
            require_space(part.path.parent / Path(part.item["path"]).name, part.lacking)
        return Transfer(part, retry).run(progress)


def sources_of(urls: Sequence[str], content: str, delivery: str) -> list[Source]:
    """The controller's cache, if a job has been given its URL; or else these."""
    return [Source(f"{delivery}/{content}")] if delivery else [Source(url) for url in urls]


def control_file(path: Path) -> Path:
    """While aria2c's control file exists, the file has holes, whatever its size."""
    return path.with_name(path.name + ".aria2")
