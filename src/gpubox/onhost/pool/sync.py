"""Keeping the members alike. A member exchanges all that it knows with each other one whose digest differs.

That is done after each change. A timer does it with only a few, so that a member which was down catches up, and so
that a change on its way round does not make every member call every other.
"""

from __future__ import annotations

import contextlib
import random
from typing import TypedDict

from ..gateway import api_keys, changes, haproxy, pool_config, state, tables
from ..gateway.api_keys import KeyStore
from ..gateway.state import POOL_MAP
from ..runtime import files
from ..runtime.errors import Failure
from ..runtime.meter import meter
from . import authority, balancer, key_merge, link, record
from .record import Member, Record

EXCHANGE = "/exchange"
REFUSALS = f"{files.VOLATILE}/pool-refusals.json"
FEW = 2  # the members with which the timer exchanges
MOST_PASSES = 3  # one learns, the next passes that on, and the third is for members that the first did not know


class Knowledge(TypedDict):
    members: dict[str, Member]
    key_store: KeyStore
    authority: str  # with its key
    authority_ends: float


def knowledge() -> Knowledge:
    known = record.load()
    return {
        "members": known["members"],
        "key_store": api_keys.load(),
        "authority": authority.text(),
        "authority_ends": known["authority_ends"],
    }


def learn(theirs: Knowledge) -> None:
    """Merge another member's knowledge into ours. The keys come first, since a revocation needs no disk space."""
    if theirs["key_store"] != api_keys.load():
        with api_keys.edited() as key_store:
            key_store.update(key_merge.merged(key_store, theirs["key_store"]))
    with record.lock():
        known = record.load()
        record.store({**known, "members": record.merged(known["members"], theirs["members"])})
    authority.keep_later(theirs["authority"], theirs["authority_ends"])


def model_entries(known: Record) -> dict[str, str]:
    first_copies = {model: next(iter(copies.values())) for model, copies in record.copies_by_model(known).items()}
    return tables.model_entries(pool_config.SCOPE, first_copies)


def set_table(entries: dict[str, str]) -> None:
    haproxy.update_table(POOL_MAP, entries)
    if entries != haproxy.table(POOL_MAP):
        files.write(POOL_MAP, haproxy.table_text(entries), mode=0o600)


def apply() -> None:
    """Bring this box's own entry up to date, and make its balancer and its gateway serve what the record says."""
    with record.lock():
        now = state.load()
        if state.pooled(now):
            known = record.with_own_entry(record.load(), now)
            record.store(known)
            balancer.apply(known)
            set_table({**model_entries(known), "digest": files.digest(knowledge())})


def answer(theirs: Knowledge) -> Knowledge:
    """Take this box's part in an exchange that another member has begun."""
    with record.lock():
        learn(theirs)
        apply()
    return knowledge()


def others(known: Record) -> dict[str, Member]:
    pool = state.load()["pool"]
    if not pool:
        return {}
    return {address: member for address, member in record.present(known).items() if address != pool["peer_address"]}


def a_few(digests: dict[str, str]) -> list[str]:
    """Choose members at random, each with another digest."""
    by_digest = {digest: address for address, digest in random.sample(list(digests.items()), len(digests))}
    return list(by_digest.values())[:FEW]


def exchange_with(members: dict[str, Member], ours: Knowledge, with_all: bool) -> tuple[dict[str, str], dict[str, str]]:
    """Return the errors of the members that gave no answer, and of those that answered and then failed."""
    own_digest = files.digest(ours)
    digests, silent = link.ask_each(members, link.digest_at)
    differing = {address: digest for address, digest in digests.items() if digest != own_digest}
    chosen = {address: members[address] for address in (differing if with_all else a_few(differing))}
    replies, refusals = link.ask_each(chosen, lambda address, port: link.call(address, port, EXCHANGE, ours))
    for theirs in {files.digest(reply): reply for reply in replies.values()}.values():
        learn(theirs)
    return silent, refusals


def has_unpublished_change() -> bool:
    """Whether this box has changed something, such as the inventory's keys, since it last published its digest."""
    with record.lock():
        return haproxy.table(POOL_MAP).get("digest") != files.digest(knowledge())


def run(with_all: bool = True) -> dict[str, str]:
    """Exchange with the members. Return why any of them has been left out, by its address."""
    if not state.pooled(state.load()):
        return {}
    errors: dict[str, str] = {}
    refused: dict[str, str] = {}
    for _ in range(MOST_PASSES if with_all else 1):
        ours = refreshed()
        members = {address: member for address, member in others(record.load()).items() if address not in errors}
        silent, refusals = exchange_with(members, ours, with_all)
        errors.update({**silent, **refusals})
        refused.update(refusals)
        if knowledge() == ours:
            break
    files.store(REFUSALS, {"members": refused}, durable=False)
    apply()
    return {address: error for address, error in errors.items() if address in record.joined(record.load())}


def refreshed() -> Knowledge:
    """Return what this box knows, with its own entry up to date. A full disk must not keep a revocation here."""
    with contextlib.suppress(Failure, OSError):
        apply()
    return knowledge()


def take_authority() -> None:
    """Switch to an authority that another member has made, unless a job is changing the gateway."""
    with contextlib.suppress(Failure), state.changing(seconds=0):
        now = state.load()
        if now["pool"] and not authority.is_in_use(now) and authority.can_sign(authority.names_of(now)):
            changes.apply(authority.adopted(now))


def warnings_for(errors: dict[str, str]) -> list[str]:
    members = record.load()["members"]
    return [
        f"{members[address]['name']} has not been told ({error}); it catches up within a minute of its return"
        for address, error in errors.items()
    ]


def tell_others() -> list[str]:
    """Tell the other members of a change, and return the warnings. This raises nothing, since the timer tries again."""
    try:
        return warnings_for(run())
    except (Failure, OSError) as error:
        return [f"the pool could not be brought up to date ({error}); to repair it: {{inv}} provision"]


def after_change() -> None:
    """Tell the other members, and show the warnings as the job's notes."""
    for warning in tell_others():
        meter.note(warning)
