"""Finding a wheel on a Python package index, by its file's name."""

from __future__ import annotations

import html
import re
from urllib.parse import unquote, urldefrag, urljoin

from .part import Item
from .web import AttemptFailed, Client, Retry, Source

FIX = "on a bad network try again, or set network.pip_mirror or network.proxy, or use --via controller"
ABSENT_FIX = "set network.pip_mirror to an index that has it"


def project_of(wheel: str) -> str:
    return re.sub(r"[_.]+", "-", wheel.partition("-")[0]).lower()


def sources(client: Client, index: str, wheel: Item) -> list[Source]:
    """Read the project's page, and return the wheel's link there."""

    def find_link(page: Source) -> list[Source]:
        with client.get(page) as response:
            text = b"".join(response.body).decode(errors="replace")
        links = [urldefrag(html.unescape(link)).url for link in re.findall(r"""href=["']([^"']+)""", text)]
        for link in links:
            if unquote(link.partition("?")[0].rpartition("/")[2]) == wheel["path"]:
                return [Source(urljoin(page.url, link))]
        lists_wheels = any(".whl" in link for link in links)  # otherwise it may be a passing error page
        raise AttemptFailed("its page does not list that file", final=lists_wheels, answered=True)

    page = Source(f"{index.rstrip('/')}/{project_of(wheel['path'])}/")
    return Retry(client, [page], wheel["path"], FIX, ABSENT_FIX).run(find_link)
