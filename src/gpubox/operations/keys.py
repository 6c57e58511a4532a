"""People's keys for the gateway, and its authority."""

import re
import time
from collections.abc import Sequence

from gpubox.onhost.gateway import api_keys, certificates, usage
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.operations.control import report_outcome
from gpubox.remote.calls import call
from gpubox.report.events import Note, Result, Table
from gpubox.runner.target import Target
from gpubox.settings.common import PERSON

UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
TITLES = ["NAME", "MADE", "LAST USED", "REQUESTS", "PROMPT TOKENS", "ANSWER TOKENS", "UNCOUNTED"]
UNCOUNTED = (
    "UNCOUNTED answers are missing from the tokens: those that were cut off, streams that did not ask for their usage,"
    " and all under HAProxy 2.4"
)


def require_name(name: str) -> None:
    if not re.fullmatch(PERSON[0], name):
        raise Failure(f"{name!r} is not {PERSON[1]}", code=USAGE)


def add(target: Target, name: str, key: str) -> None:
    """Send the host the key's hash. Like `revoke`, this takes no lock, so that it need not wait for a build."""
    began = time.monotonic()
    target.session.as_root(call(api_keys.add, name, api_keys.hashed(key), target.host.user))
    target.result.data["key"] = key
    report_outcome(target, "keys", f"{name} can come in", began)


def revoke(target: Target, name: str) -> None:
    began = time.monotonic()
    worked = target.session.as_root(call(api_keys.revoke, name, target.host.user))
    report_outcome(target, "keys", f"{name}'s key is revoked", began, "changed" if worked else "ok")


def period_seconds(written: str) -> int:
    found = re.fullmatch(r"([1-9][0-9]{0,5})([mhdw])", written)
    if not found:
        raise Failure(f"--since takes a period such as 30m, 12h, 7d or 4w, not {written!r}", code=USAGE)
    return int(found[1]) * UNIT_SECONDS[found[2]]


def row_of(use: usage.Use) -> list[str]:
    counts = use["requests"], use["prompt_tokens"], use["answer_tokens"], use["uncounted"]
    return [use["name"], use["made"] or "-", use["last_used"] or "never", *map(str, counts)]


def show(target: Target, seconds: int | None) -> None:
    uses = target.session.as_root(call(usage.report, target.host.user, seconds))
    target.result.data["keys"] = uses
    none = Note("nobody has a key; to add one: {inv} keys --add NAME")
    target.emit(Table([TITLES, *map(row_of, uses)]) if uses else none)
    if any(use["uncounted"] for use in uses):
        target.emit(Note(UNCOUNTED))


def authority(target: Target) -> None:
    target.result.data["ca"] = target.session.as_root(call(certificates.authority))


def printed(results: Sequence[Result]) -> str:
    """Return the new key, or the authorities as one bundle."""
    texts = (f"{result.data[part].strip()}\n" for result in results for part in ("key", "ca") if part in result.data)
    return "".join(dict.fromkeys(texts))
