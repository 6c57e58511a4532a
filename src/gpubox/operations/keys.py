"""People's keys for the gateway, and its authority."""

import re
import threading
import time
from collections.abc import Sequence

from gpubox.onhost.gateway import api_keys, certificates, usage
from gpubox.onhost.pool import keys
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.operations.control import report_outcome
from gpubox.recipe import Recipe
from gpubox.remote.calls import call
from gpubox.report.events import Note, Result, Table
from gpubox.runner.first_key import new_key
from gpubox.runner.other_hosts import ask_each
from gpubox.runner.target import Target
from gpubox.settings.common import PERSON
from gpubox.settings.inventory import Entry

UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
TITLES = ["NAME", "MADE", "LAST USED", "REQUESTS", "PROMPT TOKENS", "ANSWER TOKENS", "UNCOUNTED"]
UNCOUNTED = (
    "UNCOUNTED answers are missing from the tokens: those that were cut off, streams that did not ask for their usage,"
    " and all under HAProxy 2.4"
)


def checked_name(name: str) -> str:
    if not re.fullmatch(PERSON[0], name):
        raise Failure(f"{name!r} is not {PERSON[1]}", code=USAGE)
    return name


class Addition:
    """One key for each name, on all the hosts of a command."""

    def __init__(self, names: list[str], entries: Sequence[Entry[Recipe]]) -> None:
        self.keys = {name: new_key() for name in names}
        self.entries = entries
        self.lock = threading.Lock()
        self.earlier: dict[str, str] | None = None

    def unfinished(self, target: Target) -> dict[str, str]:
        """Return the hashes of those names' keys that an earlier command gave to only some of the hosts."""
        with self.lock:
            if self.earlier is None:
                answers = ask_each(self.entries, target, call(api_keys.load)) if self.entries[1:] else []
                stores = [answer for answer in answers if not isinstance(answer, Failure)]
                self.earlier = on_only_some(list(self.keys), stores)
            return self.earlier

    def add(self, target: Target) -> None:
        """Send the host the keys' hashes. Like `revoke`, this takes no lock, so that it need not wait for a build."""
        began = time.monotonic()
        earlier = self.unfinished(target)
        new = {name: key for name, key in self.keys.items() if name not in earlier}
        hashes = earlier | {name: api_keys.hashed(key) for name, key in new.items()}
        for warning in target.session.as_root(call(keys.add, hashes, target.host.user)):
            target.warn(warning)
        target.result.data["new_keys"] = new
        if new and len(self.keys) == 1:
            (target.result.data["key"],) = new.values()
        for name in earlier:
            target.emit(Note(f"{name} keeps the key that was made earlier"))
        report_outcome(target, "keys", f"added for {', '.join(self.keys)}", began)

    def printed(self, results: Sequence[Result]) -> str:
        """Return the keys that any host has taken. If several were asked for, each follows its name."""
        taken = {name: key for result in results for name, key in result.data.get("new_keys", {}).items()}
        return "".join(f"{name} {key}\n" if len(self.keys) > 1 else f"{key}\n" for name, key in taken.items())


def on_only_some(names: list[str], stores: list[api_keys.KeyStore]) -> dict[str, str]:
    hashes = {}
    for name in names:
        held = [store["keys"][name]["hash"] for store in stores if name in store["keys"]]
        if 0 < len(held) < len(stores):
            hashes[name] = held[0]
    return hashes


def revoke(target: Target, name: str) -> None:
    began = time.monotonic()
    worked, warnings = target.session.as_root(call(keys.revoke, name, target.host.user))
    for warning in warnings:
        target.warn(warning)
    report_outcome(target, "keys", f"{name}'s key is revoked", began, "changed" if worked else "ok")


def period_seconds(written: str) -> int:
    found = re.fullmatch(r"([1-9][0-9]{0,5})([mhdw])", written)
    if not found:
        raise Failure(f"--since takes a period such as 30m, 12h, 7d or 4w, not {written!r}", code=USAGE)
    return int(found[1]) * UNIT_SECONDS[found[2]]


def row_of(use: usage.Use) -> list[str]:
    counts = use["requests"], use["prompt_tokens"], use["answer_tokens"], use["uncounted"]
    made = "revoked" if use["revoked"] else use["made"] or "-"
    return [use["name"], made, use["last_used"] or "never", *map(str, counts)]


def show(target: Target, seconds: int | None, shown_by: dict[str, Target]) -> None:
    """Show each key's use. The table of a pool is shown once, by the host that `shown_by` then has for it."""
    report = target.session.as_root(call(keys.report, target.host.user, seconds))
    uses = [use for use in report["uses"] if not use["revoked"]]
    target.result.data["keys"] = uses
    if seconds:  # the use in a period includes that of people who have left
        revoked = [use for use in report["uses"] if use["revoked"] and use["requests"]]
        target.result.data["revoked_keys"] = revoked
        uses = [*uses, *revoked]
    if report["pool"] and shown_by.setdefault(report["pool"], target) is not target:
        return
    if report["pool"]:
        target.emit(Note(f"summed over the pool {report['pool']}"))
    for warning in report["warnings"]:
        target.warn(warning)
    none = Note("nobody has a key; to add one: {inv} keys --add NAME")
    target.emit(Table([TITLES, *map(row_of, uses)]) if uses else none)
    if any(use["uncounted"] for use in uses):
        target.emit(Note(UNCOUNTED))


def authority(target: Target) -> None:
    target.result.data["ca"] = target.session.as_root(call(certificates.authority))


def bundle(results: Sequence[Result]) -> str:
    """Return the hosts' authorities, each once."""
    return "".join(dict.fromkeys(result.data.get("ca", "") for result in results))
