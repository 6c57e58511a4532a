"""Finding the API key. It belongs to the host, not to a release, and lives in a file that only root can read."""

from __future__ import annotations

import re

from ..runtime import files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..system import units
from . import key_style
from .running import live
from .server import Server, key_file


def in_file(path: str) -> dict[str, str]:
    """The variables of an EnvironmentFile."""

    def unquoted(value: str) -> str:
        quote = value[:1] if value[:1] in ("'", '"') and value.endswith(value[0]) else ""
        return value[1:-1] if quote == "'" else re.sub(r"\\(.)", r"\1", value[1:-1] if quote else value)

    return {name: unquoted(value.strip()) for name, value in re.findall(r"(?m)^[ \t]*(\w+)=(.*)", files.read(path))}


def variables(unit: units.Unit) -> dict[str, str]:
    """All that the unit sets: in its own file, in drop-ins, and in files that this user can read."""
    found = units.environment(unit.whole)
    for path in units.settings(unit.whole, "EnvironmentFile"):
        found.update(in_file(path.lstrip("-")))
    return found


def holders(server: Server, unit: units.Unit) -> set[str]:
    """The names of those variables that hold the key."""
    named = units.option(unit.argv, *key_style.flags(server["key"])).strip("${}")
    written = {name for name in units.environment(unit.text) if name.endswith("API_KEY")}
    return {named, server["key"].get("variable", ""), server["key"].get("file_variable", ""), *written} - {""}


def is_wanted(server: Server, unit: units.Unit) -> bool:
    in_command = re.findall(key_style.in_line(server["key"]), unit.last("ExecStart"))
    return (
        key_file(server) in units.settings(unit.text, "EnvironmentFile")
        or any(value not in ('""', "''") for value in in_command)
        or any(map(variables(unit).get, holders(server, unit)))
    )


def removed(server: Server, unit: units.Unit) -> str:
    """The unit's text without the variables that hold the key."""
    secret = holders(server, unit)

    def rest(line: re.Match[str]) -> str:
        given = units.environment(line[0])
        kept = [units.assignment(name, value) for name, value in given.items() if name not in secret]
        return line[0] if len(kept) == len(given) else f"Environment={' '.join(kept)}\n" * bool(kept)

    return re.sub(r"(?m)^[ \t]*Environment[ \t]*=.*\n?", rest, unit.text)


def masked(server: Server, unit: units.Unit) -> str:
    def mask(found: re.Match[str]) -> str:
        return f"{found[0][: found.start(1) - found.start()]}${{{key_style.OURS}}}"

    return re.sub(key_style.in_line(server["key"]), mask, removed(server, unit))


def present(server: Server, otherwise: str | None = None) -> str:
    """The key that the host has, wherever it is kept. A server that had one never comes up without."""
    unit = units.on_disk(server["unit"])
    if not is_wanted(server, unit):
        return ""
    known = variables(unit)
    argv = [re.sub(r"^\$(\w+)$|\$\{(\w+)\}", lambda at: known.get(at[1] or at[2], ""), word) for word in unit.argv]
    places = [
        key_style.given(server["key"], argv, known, unit.workdir),
        *(known.get(name, "") for name in sorted(holders(server, unit)) if name.endswith("API_KEY")),
        live(server, units.state(server["unit"])).key,
    ]
    key = next(filter(None, places), otherwise)
    if key is None:
        fix = "give it again in GPUBOX_API_KEY, or set serve.auth=none to do without"
        raise Failure("the unit takes an API key, which cannot be found", fix, code=NEEDS_PERSON)
    return key
