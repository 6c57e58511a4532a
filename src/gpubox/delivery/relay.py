"""The controller's end of the relay: an HTTP proxy for a host's apt and pip, which answers from the cache."""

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
IMMUTABLE_URL = r"\.(deb|whl|zip)$|/by-hash/"  # never changed once it is published


def origin_url(url: str) -> str:
    """Return the URL as its server knows it, with no login. apt sends the login in a header too."""
    return redaction.split_login(relay.original(url)).url


def name_of(url: str) -> str:
    """Return a name that is the same for every spelling of the URL, and holds no secret."""
    return unquote(redaction.public_url(relay.original(url)))


class Relay:
    """The relay of one host. `fetched` has the URLs that this run has fetched, for any host."""

    def __init__(self, cache: Cache, fetched: set[str]) -> None:
        self.cache = cache
        self.fetched = fetched
        self.token = secrets.token_hex(16)
        self.logins: dict[str, str] = {}  # by server, as the host's programs have sent them
        self.served: list[Item] = []

    def answer(self, channel: Any, head: str) -> None:
        request = re.match(r"GET (http://\S+) ", head)
        if login_in(head, "Proxy-Authorization") != f"gpubox:{self.token}" or not request:
            refuse(channel, "403 This proxy serves only apt and pip, and HTTPS only on port 443")
            return
        url = origin_url(request[1])
        if login := login_in(head, "Authorization"):
            self.logins[urlsplit(url).netloc] = quote(login, safe=":")
        try:
            item = self.item(url)
        except Failure as failure:
            status = re.search(r"HTTP (?!429)(4\d\d)", failure.message)
            refuse(channel, f"{status[1] if status else 502} On the controller: {failure.message}")
            return
        finally:
            self.cache.emit(Progressed(self.cache.step, None))
        self.served.append(item)
        send = send_page if url.endswith("/") else send_file
        send(channel, self.cache.path(item))

    def item(self, url: str) -> Item:
        """Return the cache's file for this URL, fetching it if need be."""
        name = name_of(url)
        with lock(name):
            cached = self.cache.items_for("url", name)
            if cached and (self.cache.is_offline or self.is_current(name)):
                return cached[0]
            if self.cache.is_offline:
                raise Failure("HTTP 404: it is not in the cache")
            download = self.package if re.search(PACKAGE, name) else self.page
            path = download(self.source(url))
            if not is_sound(name, path):
                path.unlink()
                raise Failure(f"the download of {name} is corrupt, or is not the requested file")
            item = self.cache.move_in(path, name)
            self.cache.record_items([item], "url", name)
            self.fetched.add(name)
            return item

    def is_current(self, name: str) -> bool:
        """Whether the cache's copy will do. A host that asks for a list a second time may have found it bad."""
        if re.search(IMMUTABLE_URL, name):
            return name in self.fetched or self.cache.refreshed is None
        return name in self.fetched and all(item["path"] != name for item in self.served)

    def source(self, url: str) -> web.Source:
        url = origin_url(url)
        login = self.logins.get(urlsplit(url).netloc)
        return web.Source(url.replace("://", f"://{login}@", 1) if login else url)

    def package(self, source: web.Source) -> Path:
        """Download a package, resuming it. Its hash is not known here, so apt or pip checks that."""
        name = name_of(source.url)
        item: Item = {"path": name.rpartition("/")[2], "size": None, "hash": hashlib.sha256(name.encode()).hexdigest()}
        part = Part(self.cache.path(item), item)
        client = self.cache.client
        Downloader(client, FIX, "").transfer(part, web.Retry(client, [source], item["path"], FIX))
        files.remove(part.record)
        return part.path

    def page(self, source: web.Source) -> Path:
        """Download a list or an index page, in one attempt. apt and pip retry by themselves."""
        scratch = self.cache.root / f"fetching-{files.digest(name_of(source.url))}"
        try:
            with self.cache.client.get(source) as response, scratch.open("wb") as file:
                file.writelines(response.body)
        except web.AttemptFailed as setback:
            files.remove(scratch)
            raise Failure(f"{source.name}: {setback}") from None
        return scratch

    def prefetch(self, url: str, item: Item) -> None:
        """Download a package whose hash apt has given, over several connections."""
        with lock(name_of(url)):
            self.cache.obtain(self.cache.downloader(), item, [self.source(url)])
            if not self.cache.is_offline:
                self.cache.record_items([item], "url", name_of(url))
                self.fetched.add(name_of(url))


def is_sound(name: str, path: Path) -> bool:
    """Check a download as far as that is possible here, so that no bad copy gets into the cache."""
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
    one_line = " ".join(status.split())[:300]
    channel.sendall(f"HTTP/1.0 {one_line}\r\nContent-Length: 0\r\n\r\n".encode("ascii", "replace"))


def send_page(channel: Any, path: Path) -> None:
    """Send an index page, with links that lead back to the relay."""
    page = relay.relayed(path.read_text("utf-8", "replace")).encode()
    channel.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n" % len(page))
    for start in range(0, len(page), PIECE):
        channel.sendall(page[start : start + PIECE])
