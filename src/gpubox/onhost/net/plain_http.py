"""HTTP by the standard library, for the little that is read before a bare host has curl."""

from __future__ import annotations

import base64
import contextlib
import http.client
import urllib.request as request
from typing import Iterator
from urllib.parse import urljoin, urlsplit

from ..runtime import redaction
from .web import AttemptFailed, Response

MOST_HOPS = 10


@contextlib.contextmanager
def by_urllib(proxy: str, method: str, url: str, headers: dict[str, str], stall: float) -> Iterator[Response]:
    """Like curl, it drops a token when the host changes."""

    opener = request.OpenerDirector()  # with these handlers alone, it returns every status and opens no file
    proxies = request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {})
    for handler in (proxies, request.HTTPHandler(), request.HTTPSHandler(), request.UnknownHandler()):
        opener.add_handler(handler)
    url, user, password = redaction.split_login(url)
    if user:
        headers = {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}", **headers}
    try:
        for _ in range(MOST_HOPS):
            with opener.open(request.Request(url, headers=headers, method=method), timeout=stall) as answer:
                seen = {name.lower(): value for name, value in answer.headers.items()}
                if not (300 <= answer.status < 400 and "location" in seen):
                    yield Response(answer.status, seen, iter(lambda: answer.read(1 << 18), b""))
                    return
            earlier = url
            url = urljoin(url, seen["location"])
            if urlsplit(url)[:2] != urlsplit(earlier)[:2]:
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
    except (OSError, http.client.HTTPException) as error:
        raise AttemptFailed(str(getattr(error, "reason", error))) from None
    raise AttemptFailed("too many redirects", answered=True)
