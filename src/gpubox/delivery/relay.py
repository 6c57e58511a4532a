"""The relay's near end: what a host's apt and pip ask for by URL is fetched into the cache, and answered from there."""

import base64
import hashlib
import re
import secrets
import zipfile
import zlib
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from gpubox.delivery.cache import FIX, Cache, lock
from gpubox.delivery.via_controller import PIECE, send_file
from gpubox.onhost.net import relay, web
from gpubox.onhost.net.download import Downloader
from gpubox.onhost.net.part import Item, Part
from gpubox.onhost.runtime import files, redaction
from gpubox.onhost.runtime.errors import Failure
from gpubox.report.events import Progressed

PACKAGE = r"\.(deb|whl|zip|tar\.gz)$"  # large, so its download resumes
FIXED = r"\.(deb|whl|zip)$|/by-hash/"  # never changed once it is published


def bare(url: str) -> str:
    """As the server knows it. apt writes a login both there and in a header."""
    return redaction.split_login(relay.original(url)).url


def name_of(url: str) -> str:
    """The same for every spelling of a URL, and with no secret in it."""
    return unquote(redaction.public_url(relay.original(url)))


class Relay:
    """One host's. `fresh` has the lists and index pages that this run has fetched, for any host."""

    def __init__(self, cache: Cache, fresh: set[str]) -> None:
        self.cache = cache
        self.fresh = fresh
        self.token = secrets.token_hex(16)
        self.logins: dict[str, str] = {}  # by server, as the host's programs have sent them
        self.passed: list[Item] = []

    def answer(self, channel: Any, head: str) -> None:
        request = re.match(r"GET (http://\S+) ", head)
        if login_in(head, "Proxy-Authorization") != f"gpubox:{self.token}" or not request:
            return refuse(channel, "403 Only apt and pip go by this controller, and by no HTTPS port but 443")
        url = bare(request[1])
        if login := login_in(head, "Authorization"):
            self.logins[urlsplit(url).netloc] = quote(login, safe=":")
        try:
            item = self.item(url)
        except Failure as failure:
            status = re.search(r"HTTP (?!429)(4\d\d)", failure.message)
            return refuse(channel, f"{status[1] if status else 502} On the controller: {failure.message}")
        finally:
            self.cache.emit(Progressed(self.cache.step, None))
        self.passed.append(item)
        if url.endswith("/"):
            return send_page(channel, self.cache.path(item))
        send_file(channel, self.cache.path(item))

    def item(self, url: str) -> Item:
        name = name_of(url)
        cache = self.cache
        with lock(name):
            kept = cache.carried("url", name)
            if kept and (cache.is_offline or self.is_current(name)):
                return kept[0]
            if cache.is_offline:
                raise Failure("HTTP 404: it is not in the cache")
            path = self.package(self.source(url)) if re.search(PACKAGE, name) else self.page(self.source(url))
            if not is_sound(name, path):
                path.unlink()
                raise Failure(f"what came for {name} is damaged, or is something else")
            cache.carry([item := cache.adopt(path, name)], "url", name)
            self.fresh.add(name)
            return item

    def is_current(self, name: str) -> bool:
        """A host that asks for a list again may have found fault with it."""
        if re.search(FIXED, name):
            return name in self.fresh or self.cache.refreshed is None
        return name in self.fresh and all(item["path"] != name for item in self.passed)

    def source(self, url: str) -> web.Source:
        url = bare(url)
        login = self.logins.get(urlsplit(url).netloc)
        return web.Source(url.replace("://", f"://{login}@", 1) if login else url)

    def package(self, source: web.Source) -> Path:
        """Its hash is not known here. apt and pip check that."""
        name = name_of(source.url)
        item: Item = {"path": name.rpartition("/")[2], "size": None, "hash": hashlib.sha256(name.encode()).hexdigest()}
        part = Part(self.cache.path(item), item)
        client = self.cache.client
        Downloader(client, FIX, "").transfer(part, web.Retry(client, [source], item["path"], FIX))
        files.remove(part.record)
        return part.path

    def page(self, source: web.Source) -> Path:
        """One attempt. apt and pip try again themselves, and apt goes on without a repository that is dead."""
        scratch = self.cache.root / f"fetching-{files.digest(name_of(source.url))}"
        try:
            with self.cache.client.get(source) as response, scratch.open("wb") as file:
                file.writelines(response.body)
        except web.AttemptFailed as setback:
            files.remove(scratch)
            raise Failure(f"{source.name}: {setback}") from None
        return scratch

    def foresee(self, url: str, item: Item) -> None:
        """Fetch a package whose hash apt has told, over several connections."""
        with lock(name_of(url)):
            self.cache.obtain(self.cache.downloader(), item, [self.source(url)])
            if not self.cache.is_offline:
                self.cache.carry([item], "url", name_of(url))
                self.fresh.add(name_of(url))


def is_sound(name: str, path: Path) -> bool:
    """As far as can be told here. What is not would stay in the cache, or take the place of a good copy."""
    if by_hash := re.search(r"/by-hash/(MD5|SHA1|SHA256|SHA512)\w*/(\w+)$", name):
        return hashlib.new(by_hash[1].lower(), path.read_bytes()).hexdigest() == by_hash[2]
    if name.endswith("/InRelease"):
        return b"-----END PGP SIGNATURE-----" in path.read_bytes()
    if name.endswith((".whl", ".zip")):
        try:
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        except (zipfile.BadZipFile, zlib.error, EOFError):
            return False
    return True


def login_in(head: str, header: str) -> str:
    found = re.search(rf"(?im)^{header}: Basic ([a-z0-9+/]+)", head)
    return base64.b64decode(found[1] + "==").decode(errors="replace") if found else ""


def refuse(channel: Any, status: str) -> None:
    channel.sendall(
        f"HTTP/1.0 {' '.join(status.split())[:300]}\r\nContent-Length: 0\r\n\r\n".encode("ascii", "replace")
    )


def send_page(channel: Any, path: Path) -> None:
    """An index page, with links that lead back here."""
    page = relay.relayed(path.read_text("utf-8", "replace")).encode()
    channel.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n" % len(page))
    for start in range(0, len(page), PIECE):
        channel.sendall(page[start : start + PIECE])
