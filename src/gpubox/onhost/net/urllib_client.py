"""A client for the web that needs no curl: for a host's peers, and for what is read before it has curl."""

from __future__ import annotations

import base64
import contextlib
import urllib.request
from typing import Iterator
from urllib.parse import urljoin, urlsplit

from ..runtime import redaction
from .plain_http import ERRORS
from .web import AttemptFailed, Response

MOST_REDIRECTS = 10


@contextlib.contextmanager
def by_urllib(proxy: str, method: str, url: str, headers: dict[str, str], timeout: float) -> Iterator[Response]:
    """Make one request and follow its redirects. Like curl, drop the token when the host changes."""
    opener = opener_for(proxy)
    url, user, password = redaction.split_login(url)
    if user:
        login = base64.b64encode(f"{user}:{password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", **headers}
    try:
        for redirects in range(MOST_REDIRECTS):
            with opener.open(urllib.request.Request(url, headers=headers, method=method), timeout=timeout) as answer:
                seen = {name.lower(): value for name, value in answer.headers.items()}
                if not (300 <= answer.status < 400 and "location" in seen):
                    chunks = iter(lambda: answer.read(1 << 18), b"")
                    yield Response(answer.status, seen, chunks, bool(redirects))
                    return
            next_url = urljoin(url, seen["location"])
            if urlsplit(next_url)[:2] != urlsplit(url)[:2]:
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
            url = next_url
    except ERRORS as error:
        raise AttemptFailed(str(getattr(error, "reason", error))) from None
    raise AttemptFailed("too many redirects", answered=True)


def opener_for(proxy: str) -> urllib.request.OpenerDirector:
    """Return an opener that passes on every status, follows no redirect and refuses file: URLs."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {}))
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    return opener
