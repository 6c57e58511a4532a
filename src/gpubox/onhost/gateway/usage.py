"""How much each key has been used, from the gateway's log and its rotated copies."""

from __future__ import annotations

import contextlib
import glob
import gzip
import re
import time
import zlib
from typing import Iterable, Iterator, NamedTuple, TypedDict

from . import api_keys, routing
from .state import LOG

TIME = "%FT%TZ"
TIMESTAMP = re.compile(r"[\d-]{10}T[\d:]{8}Z")


class Request(NamedTuple):
    time: str
    person: str
    status: str
    prompt_tokens: int
    answer_tokens: int
    is_uncounted: bool  # an engine answered it, and no token counts were seen


class Use(TypedDict):
    name: str
    revoked: bool  # then it is the sum of all the earlier keys of this name
    made: str | None
    last_used: str | None
    requests: int
    prompt_tokens: int
    answer_tokens: int
    uncounted: int  # answers


def requests_in(lines: Iterable[str]) -> Iterator[Request]:
    for line in lines:
        fields = line.lstrip("\0").split()  # a power cut may have left zeros before it
        if len(fields) < 8 or not TIMESTAMP.fullmatch(fields[0]):  # HAProxy logs its reloads too
            continue
        timestamp, person, _, method, _, status, backend, _, *counts = fields
        if len(counts) == 2 and "".join(counts).isdecimal():
            yield Request(timestamp, person, status, int(counts[0]), int(counts[1]), is_uncounted=False)
        else:
            is_answer = method == "POST" and status == "200" and not backend.endswith(routing.quick_backend(""))
            yield Request(timestamp, person, status, 0, 0, is_uncounted=is_answer)


def logged() -> Iterator[Request]:
    for path in glob.glob(f"{LOG}*"):
        opener = gzip.open if path.endswith(".gz") else open
        with contextlib.suppress(OSError, EOFError, zlib.error), opener(path, "rt", errors="replace") as lines:
            yield from requests_in(map(str, lines))


def unused(name: str, made: str = "", revoked: bool = False) -> Use:
    return Use(
        name=name,
        revoked=revoked,
        made=made or None,
        last_used=None,
        requests=0,
        prompt_tokens=0,
        answer_tokens=0,
        uncounted=0,
    )


def of_keys(seconds: float | None) -> list[Use]:
    """Return each key's use at this gateway in the last so many seconds, or else in all of its logs."""
    key_store = api_keys.load()
    since = time.strftime(TIME, time.gmtime(max(0, time.time() - seconds))) if seconds else ""
    working = {name: unused(name, key["made"]) for name, key in sorted(key_store["keys"].items())}
    revoked = {name: unused(name, revoked=True) for name in sorted(key_store["revoked"].values())}
    for request in logged():
        use = working.get(request.person)
        if not use or request.time < (use["made"] or ""):  # an earlier key may have had the name
            use = revoked.get(request.person)
        if not use:
            continue
        use["last_used"] = max(request.time, use["last_used"] or "")
        if request.time >= since:
            use["requests"] += 1
            use["prompt_tokens"] += request.prompt_tokens
            use["answer_tokens"] += request.answer_tokens
            use["uncounted"] += request.is_uncounted
    return [*working.values(), *revoked.values()]
