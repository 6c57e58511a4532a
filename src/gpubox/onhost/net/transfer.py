"""Filling a partial file over several connections, hashing it as it fills."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import math
import re
import threading
from typing import Callable, Iterator

from .part import UNKNOWN, Item, Part
from .web import AttemptFailed, Response, Retry, Source

MIB = 1 << 20
HEAD = 64 * 1024


def hasher(like: str, size: int | None) -> hashlib._Hash:
    return hashlib.sha1(b"blob %d\0" % (size or 0)) if len(like) == 40 else hashlib.sha256()


def split(missing: list[list[int]], connections: int) -> list[list[int]]:
    """Cut the gaps into equal pieces that keep every connection busy, small enough for the hash to follow."""
    total = sum(end - start for start, end in missing)
    if total > UNKNOWN // 2:
        return missing
    rounds = math.ceil(total / (connections * 128 * MIB)) or 1
    step = max(MIB, math.ceil(total / (connections * rounds)))
    return [[at, min(at + step, end)] for start, end in missing for at in range(start, end, step)]


def start_of_range(response: Response, size: int | None) -> int | None:
    """Return where in the file the response starts, or None if it is the whole file. Refuse what is not the file.

    Only Content-Range can tell, since ModelScope sends a range with status 200.
    """
    span = re.match(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("content-range", ""))
    length = span[2] if span else response.headers.get("content-length", "")
    total = int(length) if length.isdigit() else None
    if "html" in response.headers.get("content-type", "") and (size is None or total != size):
        raise AttemptFailed("an HTML page in place of the file", answered=True)
    if response.status == 206 and not span:
        raise AttemptFailed("HTTP 206 without Content-Range", answered=True)
    if size is not None and total not in (None, size):
        raise AttemptFailed(f"a file of {total} bytes, not {size}", final=bool(span), answered=True)
    return int(span[1]) if span else None


class Transfer:
    def __init__(self, part: Part, retry: Retry) -> None:
        self.part = part
        self.retry = retry
        self.connections = retry.client.network["connections"]
        part.missing = split(part.gaps(), self.connections)
        self.queue = collections.deque(part.missing)
        self.whole_file_lock = threading.Lock()  # held by the one connection that reads from a server without Range
        self.finished = threading.Event()
        self.errors: list[Exception] = []

    def run(self, progress: Callable[[int], None]) -> str:
        """Fill the part, and return the hash of what it holds."""
        self.part.path.touch()
        for _ in range(min(self.connections, len(self.queue))):
            threading.Thread(target=self.collect_error, args=[self.download_pieces], daemon=True).start()
        saver = threading.Thread(target=self.collect_error, args=[self.save_regularly], daemon=True)
        saver.start()
        try:
            return self.hash_as_it_fills(progress)
        finally:
            self.finished.set()
            saver.join()
            self.part.save()

    def collect_error(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self.errors.append(error)

    def save_regularly(self) -> None:
        while not self.finished.wait(0.25):
            self.part.save()

    def hash_as_it_fills(self, progress: Callable[[int], None]) -> str:
        """Hash the part of the file that has no gap, while the rest arrives."""
        part = self.part
        hashed = 0
        state = hasher(part.item["hash"], part.item["size"])
        buffer = memoryview(bytearray(MIB))
        with open(part.path, "rb", buffering=0) as file:
            while hashed < part.size:
                if self.errors:
                    raise self.errors[0]
                gaps = part.gaps()
                progress(part.size - part.lacking if gaps else hashed)
                ready = min(gaps[0][0] if gaps else part.size, hashed + 32 * MIB)
                if ready == hashed:
                    self.finished.wait(0.01)
                while hashed < ready:
                    count = file.readinto(buffer[: ready - hashed])
                    if not count:
                        return "(the partial file was cut short)"
                    state.update(buffer[:count])
                    hashed += count
        return state.hexdigest()

    def download_pieces(self) -> None:
        while not self.finished.is_set():
            try:
                piece = self.queue.popleft()
            except IndexError:
                return
            self.download_piece(piece)

    def download_piece(self, piece: list[int]) -> None:
        while piece[0] < piece[1] and not self.finished.is_set():
            with contextlib.suppress(Overtaken):
                self.retry.run(lambda source: self.fetch(source, piece), moved=lambda: piece[0])

    def fetch(self, source: Source, piece: list[int]) -> None:
        with self.whole_file_lock:
            start, end = piece
        if start >= end or self.finished.is_set():
            return
        # With the end unknown, all may be here already; asking from the last byte keeps the range valid.
        span = f"{start}-{end - 1}" if end < UNKNOWN else f"{max(0, start - 1)}-"
        with self.retry.client.get(source, span) as response:
            at = start_of_range(response, self.part.item["size"])
            if at is not None:
                self.write(response.body, at)
            elif self.whole_file_lock.acquire(blocking=False):
                try:
                    self.write(checked_body(response.body, self.part.item), 0)
                finally:
                    self.whole_file_lock.release()
            else:
                raise Overtaken
        if piece[0] < piece[1]:
            raise AttemptFailed("the answer ended early", answered=True)

    def write(self, body: Iterator[bytes], at: int) -> None:
        part = self.part
        with open(part.path, "r+b") as file:
            for chunk in body:
                if self.finished.is_set():  # another source may be filling the part by now
                    return
                if part.put(file, at, chunk):
                    self.retry.progressed()
                at += len(chunk)
                if not part.lacking:
                    return
        if part.size == UNKNOWN:
            part.ends_at(at)


class Overtaken(Exception):
    """Another connection is reading the whole file, this piece included."""


def checked_body(body: Iterator[bytes], item: Item) -> Iterator[bytes]:
    """Yield the body, unless its start shows an error page. That may come with status 200 and no telling header."""
    head = b""
    enough = min(HEAD, item["size"] or 64)
    while len(head) < enough and (chunk := next(body, b"")):
        head += chunk
    if len(head) < enough or (looks_like_page(head) and not item["path"].endswith((".html", ".htm", ".md"))):
        raise AttemptFailed("an HTML page or an error message in place of the file", answered=True)
    yield head
    yield from body


def looks_like_page(head: bytes) -> bool:
    return head[:64].lstrip().lower().startswith((b"<!doctype html", b"<html"))
