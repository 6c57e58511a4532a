"""Bringing HAProxy to a new state. The caller holds `state.changing()` from reading the old one on."""

from __future__ import annotations

import os
from typing import Callable

from ..runtime import files
from ..runtime.errors import Failure
from ..system import units
from . import certificates, config, haproxy, state, support
from .state import CONFIG, LOG, ROUTES_MAP, SPELLINGS_MAP, UNIT, Front, Member, State


def fronts(now: State) -> list[Front]:
    return [member["front"] for member in now["members"].values()]


def with_member(now: State, instance: str, member: Member | None) -> State:
    """Those who share its port follow it to another address or certificate."""
    members = {name: other for name, other in now["members"].items() if name != instance}
    if member:
        ours = member["front"]
        for name, other in members.items():
            if other["front"]["port"] == ours["port"]:
                members[name] = {**other, "front": {**other["front"], "host": ours["host"], "tls": ours["tls"]}}
        members[instance] = member
    return {**now, "members": members}


def certified(wanted: State) -> State:
    return {**wanted, "certificates": certificates.for_fronts(wanted, fronts(wanted))}


def shape(now: State) -> str:
    """The configuration, less what a running HAProxy can be told."""
    members: dict[str, Member] = {
        name: {**member, "slots": 0, "front": {**member["front"], "engine_port": 0}}
        for name, member in now["members"].items()
    }
    return config.text({**now, "members": members})


def set_tables(now: State, engine_keys: dict[str, str]) -> None:
    """An engine whose key is not given keeps the one that it has."""
    had = haproxy.table(ROUTES_MAP)
    kept = {entry: had[entry] for entry in (f"key:{name}" for name in now["members"]) if entry in had}
    haproxy.set_table(ROUTES_MAP, {**kept, **config.routes(now, engine_keys)})
    haproxy.set_table(SPELLINGS_MAP, config.spellings(now))


def apply(wanted: State, engine_keys: dict[str, str], before_reload: Callable[[], None] = lambda: None) -> None:
    """A reload forgets a hold and strands its requests, so `before_reload` lets them in."""
    now, text = state.load(), config.text(wanted)
    set_tables(wanted, engine_keys)
    before_reload()
    try:
        if wanted["members"]:
            is_as_known = files.read(CONFIG) == config.text(now)
            if text != files.read(CONFIG):
                haproxy.check(text)
            haproxy.configure(text, reload=not is_as_known or shape(now) != shape(wanted))
            units.systemctl("enable", f"{UNIT}.service")
        else:
            haproxy.stop()
    except Failure:
        set_tables(now, {})
        raise
    files.store(state.RECORD, wanted)
    certificates.drop_others(wanted["certificates"])


def renew() -> None:
    """For the timer: the box's own certificate before it ends, and a person's once its files have changed."""
    with state.changing():
        now = state.load()
        if now["members"] and (wanted := certified(now)) != now:
            apply(wanted, {})


def dismantle(purge: bool) -> None:
    """Once nobody is behind it. Its people and its authority stay, unless they are purged."""
    if not state.load()["members"]:
        haproxy.stop()
        support.remove()
        if purge:
            for name in set(os.listdir(state.FOLDER)) - {"saved"}:
                files.remove(f"{state.FOLDER}/{name}")
            files.remove(LOG)
