"""The keys that a server brings to the gateway: GPUBOX_API_KEY, or those that its engine has checked until now."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

from .. import migrate
from ..runtime import files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from ..runtime.probe_cache import cached
from ..server import access, engine_api, engine_key, records
from ..server.running import process_of
from ..server.spec import Server
from ..system import systemd
from . import api_keys, state
from .api_keys import DEFAULT

LOST = "the server has had an API key, which cannot be found"
FIX = "give it again in GPUBOX_API_KEY, or set serve.auth=none to do without"
REPLACED = "GPUBOX_API_KEY holds a key that has since been replaced on this host"
REPLACED_FIX = "unset it or give the present key; to go back to the old one, add --force"

Auth = Literal[
    "new",  # there is no server
    "gateway",  # it is behind the gateway
    "engine",  # its engine checks a key
    "none",  # its owner has it open
    "unknown",  # it is hand-built and shows no key, but is down or gives no answer
    "left open",  # an earlier gpubox set it up with no key, and the user has not yet chosen whether it needs one
]


def engine_wants_key(server: Server) -> bool | None:
    """Whether the engine checks a key itself.

    A hand-built one is asked, since its key may not be in sight. If it gives no answer, return None.
    """
    unit = records.unit_of(server)
    service = systemd.state(server["unit"])
    process = process_of(server, service)
    if process.keys or engine_key.is_in(server["key"], unit) or migrate.has_key_file(server["state"]):
        return True
    if migrate.has_had_key(server["state"]) and records.history(server)["releases"]:
        return True
    release = records.installed(server, unit)
    if release and (not release["by_hand"] or access.recorded(server["unit"])["auth"]):
        return False
    return engine_api.wants_key(process) if service.running else None


@cached
def auth_of(server: Server) -> Auth:
    """Say who checks this server's keys now."""
    instance = server["unit"]
    if access.has_gateway(instance):
        return "gateway"
    wants_key = engine_wants_key(server)
    if wants_key:
        return "engine"
    if access.recorded(instance)["auth"] == access.NONE:
        return "none"
    if not (records.unit_of(server).text or systemd.state(instance).running):
        return "new"
    if records.history(server)["releases"]:
        return "left open"
    return "unknown" if wants_key is None else "none"


def of_engine(server: Server) -> list[str]:
    """Return the keys that the engine checks, wherever they are kept, as far as this user can read them."""
    style = server["key"]
    unit = records.unit_of(server)
    in_unit = engine_key.of_unit(style, unit._replace(text=migrate.without_key(unit.text)))
    stored = engine_key.split(style, migrate.stored_key(server["state"]))
    running = process_of(server, systemd.state(server["unit"])).keys
    return (in_unit or stored) if stored else list(dict.fromkeys([*running, *in_unit]))


def numbered_hashes(name: str, keys: list[str]) -> dict[str, str]:
    """Return the hashes of the keys, as NAME, NAME.2 and so on."""
    return {name if number == 1 else f"{name}.{number}": api_keys.hashed(key) for number, key in enumerate(keys, 1)}


def hashes_of_engine(server: Server) -> dict[str, str]:
    return numbered_hashes(DEFAULT, of_engine(server))


def require_current(server: Server, given: str, force: bool) -> None:
    """Refuse a key that has been revoked or replaced here, unless with --force."""
    known = api_keys.load()
    key_hash = api_keys.hashed(given)
    is_old = key_hash in known["revoked"] or migrate.was_replaced(server["state"], given)
    if key_hash in known["revoked"] and state.load()["pool"]:  # the other members would revoke it again
        raise Failure(REPLACED, "unset it, or give the present key or a new one", code=NEEDS_PERSON)
    if is_old and not api_keys.name_of(known, key_hash) and not force:
        raise Failure(REPLACED, REPLACED_FIX, code=NEEDS_PERSON)


def name_for(server: Server) -> str:
    """Return the name for a server's own key: `default`, or `default-INSTANCE` if another server's has that name."""
    instance = server["unit"]
    known = api_keys.load()
    own = f"{DEFAULT}-{instance}"
    if own in known["keys"]:
        return own
    if DEFAULT not in known["keys"] or access.has_gateway(instance):
        return DEFAULT
    hashes = hashes_of_engine(server).values()
    is_anothers = bool(hashes) and known["keys"][DEFAULT]["hash"] not in hashes
    has_neighbours = any(path.parents[1].name != instance for path in Path(files.STATE).glob("*/releases/current"))
    return own if is_anothers or has_neighbours else DEFAULT


def admit(name: str, keys: list[str]) -> None:
    """Register the keys that are new under this name. If any is new, revoke the name's earlier keys."""
    with api_keys.edited() as known:
        new = [key for key in keys if not api_keys.name_of(known, api_keys.hashed(key))]
        if new:
            numbered = [each for each in known["keys"] if re.fullmatch(rf"{name}\.\d+", each)]
            for earlier in (*numbered, *api_keys.names_under(known, name)):
                api_keys.revoke_in(known, earlier)
        api_keys.put(known, numbered_hashes(name, new))


def import_engine_keys(server: Server, may_be_lost: bool = False) -> None:
    """Give the gateway the keys that the engine has checked until now, if it has checked any."""
    if auth_of(server) != "engine":
        return
    had = of_engine(server)
    revoked = api_keys.load()["revoked"]
    if not (had or may_be_lost):
        raise Failure(LOST, FIX, code=NEEDS_PERSON)
    working = [key for key in had if api_keys.hashed(key) not in revoked]
    if working != had:
        meter.note("this server's API key was revoked or replaced at the gateway, and stays so")
    admit(name_for(server), working)
