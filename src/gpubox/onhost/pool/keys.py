"""The task `keys` on a box that may be in a pool. Each function returns or holds the warnings about other members."""

from __future__ import annotations

from typing import TypedDict

from ..gateway import api_keys, state, usage
from ..runtime.errors import UNREACHABLE, Failure
from . import link, record, sync

USAGE = "/usage"


class Report(TypedDict):
    uses: list[usage.Use]
    pool: str  # its name, if they are summed over one
    warnings: list[str]


def is_majority(reached: set[str], members: set[str]) -> bool:
    """Whether they are over half, or half with the first member. Any two such sets have a member in common."""
    return 2 * len(reached) + (min(members) in reached) > len(members)


def require_majority(errors: dict[str, str]) -> None:
    members = record.joined(record.load())
    if errors and not is_majority(members.keys() - errors.keys(), set(members)):
        names = ", ".join(members[address]["name"] for address in errors)
        message = f"too few of the pool's members answer to be sure that the name has no key; silent are: {names}"
        fix = "start them; or, if they are gone for good and in no inventory: {inv} provision --only pool --force"
        raise Failure(message, fix, code=UNREACHABLE)


def add(hashes: dict[str, str], login: str) -> list[str]:
    require_majority(sync.run())
    api_keys.add(hashes, login)
    return sync.tell_others()


def add_first(key_hash: str) -> None:
    api_keys.add_first(key_hash)
    sync.tell_others()


def revoke(name: str, login: str) -> tuple[bool, list[str]]:
    """Also say whether a key still worked. The others may have one of that name which this box has yet to learn of."""
    worked = name in api_keys.load()["keys"] and api_keys.revoke(name, login)
    warnings = sync.tell_others()
    if api_keys.revoke(name, login):
        return True, sync.tell_others()
    return worked, warnings


def add_to(total: usage.Use, use: usage.Use) -> None:
    total["last_used"] = max(total["last_used"] or "", use["last_used"] or "") or None
    total["requests"] += use["requests"]
    total["prompt_tokens"] += use["prompt_tokens"]
    total["answer_tokens"] += use["answer_tokens"]
    total["uncounted"] += use["uncounted"]


def report(login: str, seconds: float | None) -> Report:
    api_keys.require_gateway(login)
    with api_keys.edited():  # this updates HAProxy, so that what is listed is what works
        pass
    pool = state.load()["pool"]
    known = record.load()
    members = {address: member for address, member in sync.others(known).items() if member["version"]}
    answers, errors = link.ask_each(members, lambda address, port: link.call(address, port, USAGE, seconds))
    totals = {(use["name"], use["revoked"]): use for use in usage.of_keys(seconds)}
    for use in (use for uses in answers.values() for use in uses):
        total = totals.get((use["name"], use["revoked"]))
        if total:
            add_to(total, use)
    warnings = []
    for address, error in errors.items():
        warnings.append(f"the requests that came to {members[address]['name']} are left out ({error})")
    return {"uses": list(totals.values()), "pool": pool["name"] if pool else "", "warnings": warnings}
