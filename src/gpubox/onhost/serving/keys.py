"""Finding the API key. It belongs to the host, not to a release, and lives in a file that only root can read."""

from __future__ import annotations

import re

from ..runtime.errors import NEEDS_PERSON, Failure
from ..system import systemd, units
from . import api, hiding, key_store, key_style, loopback, releases
from .running import live
from .server import Access, Server, key_file

LOST = "the server has had an API key, which cannot be found"
FIX = "give it again in GPUBOX_API_KEY, or set serve.auth=none to do without"
REPLACED = "GPUBOX_API_KEY holds a key that has since been replaced on this host"
REPLACED_FIX = "unset it or give the present key; to go back to the old one, add --force"


def variables(unit: units.Unit) -> dict[str, str]:
    """All that the unit sets: in its own file, in drop-ins, and in files that this user can read."""
    found = units.environment(unit.whole)
    for path in units.settings(unit.whole, "EnvironmentFile"):
        found.update(units.variables_in(path.lstrip("-")))
    return found


def holders(server: Server, unit: units.Unit) -> set[str]:
    """The names of those variables that hold the key."""
    named = [value.strip("${}") for value in units.options(unit.argv, *key_style.flags(server["key"])) if "$" in value]
    return {*named, *key_style.variables(server["key"])} - {""}


def is_in(server: Server, unit: units.Unit) -> bool:
    """The unit gives its server a key."""
    in_command = re.findall(key_style.in_line(server["key"]), unit.last("ExecStart"))
    return (
        ("variable" in server["key"] and key_file(server) in units.settings(unit.whole, "EnvironmentFile"))
        or any(value not in ('""', "''") for value in in_command)
        or any(map(variables(unit).get, holders(server, unit)))
    )


def is_wanted(server: Server, unit: units.Unit) -> bool:
    return key_store.has_key(server) or is_in(server, unit)


def removed(server: Server, unit: units.Unit) -> str:
    """The unit's text without the variables that hold the key."""
    return units.without(unit.text, holders(server, unit))


def masked(server: Server, unit: units.Unit) -> str:
    def mask(found: re.Match[str]) -> str:
        return f"{found[0][: found.start(1) - found.start()]}${{{key_style.OURS}}}"

    text = units.without(removed(server, unit), hiding.secrets_of(units.environment(unit.text)))
    return re.sub(key_style.in_line(server["key"]), mask, text)


def of_person(server: Server, unit: units.Unit) -> str:
    """The key that somebody has put into the unit, or into a file that it names."""
    theirs = unit._replace(text=unit.text.replace(f"EnvironmentFile={key_file(server)}\n", ""))
    known = variables(theirs)
    argv = [re.sub(r"^\$(\w+)$|\$\{(\w+)\}", lambda at: known.get(at[1] or at[2], ""), word) for word in unit.argv]
    return key_style.given(server["key"], argv, known, unit.workdir)


def find(server: Server) -> str | None:
    """The key that the host has, wherever it is kept: "" if it has none, and None if that is lost."""
    unit, state = releases.unit_of(server), systemd.state(server["unit"])
    process, is_ours = live(server, state), bool(releases.installed(server, unit))
    # A person's server may take its key in a way that we cannot see, so it is asked.
    if not (is_wanted(server, unit) or process.key or (state.running and not is_ours and api.wants_key(process))):
        return ""
    stored, theirs = key_store.read(server), of_person(server, unit)
    running = process.key if key_store.could_be_current(server, process.key) else ""
    return next(filter(None, [*([stored, theirs] if is_ours else [theirs, stored]), running]), None)


def present(server: Server, otherwise: str | None = None) -> str:
    """A server that had a key never comes up without."""
    key = otherwise if (found := find(server)) is None else found
    if key is None:
        raise Failure(LOST, FIX, code=NEEDS_PERSON)
    return key


def access(server: Server, otherwise: str | None = None) -> Access:
    return Access(present(server, otherwise), loopback.port_of(server))


def chosen(server: Server, given: str | None, force: bool) -> str:
    """The key for a new release. None means the host's."""
    if given and not force and key_store.was_replaced(server, given):
        raise Failure(REPLACED, REPLACED_FIX, code=NEEDS_PERSON)
    return present(server) if given is None else given
