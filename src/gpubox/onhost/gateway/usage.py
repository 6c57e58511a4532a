"""How much each key has been used, from the gateway's log and its rotated copies."""

from __future__ import annotations

import contextlib
import glob
import gzip
import zlib
from typing import Iterator, TypedDict

from . import api_keys
from .state import LOG


class Use(TypedDict):
    name: str
    made: str | None
    last_used: str | None
    requests: int


def logged() -> Iterator[list[str]]:
    """Yield the time and the person of each request."""
    for path in glob.glob(f"{LOG}*"):
        opener = gzip.open if path.endswith(".gz") else open
        with contextlib.suppress(OSError, EOFError, zlib.error), opener(path, "rt", errors="replace") as lines:
            yield from (str(line).split(" ", 2)[:2] for line in lines if " " in str(line))


def of_keys(login: str) -> list[Use]:
    api_keys.require_gateway(login)
    with api_keys.edited() as store:  # this also updates HAProxy, so that what is listed is what works
        keys = store["keys"]
    uses = {name: Use(name=name, made=keys[name]["made"] or None, last_used=None, requests=0) for name in sorted(keys)}
    for timestamp, name in logged():
        timestamp = timestamp.lstrip("\0")  # a power cut may have left zeros before it
        use = uses.get(name)
        if use and timestamp >= (use["made"] or ""):  # an earlier key may have had the name
            use["last_used"] = max(timestamp, use["last_used"] or "")
            use["requests"] += 1
    return list(uses.values())
