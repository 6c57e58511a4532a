"""The API key. It belongs to the host, not to a release, and lives in a file that only root can read."""

from __future__ import annotations

import re

from ..runtime import files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..system import units
from .server import Server, key_file, live


def write(path: str, key: str) -> None:
    files.write(path, 'GPUBOX_API_KEY="' + re.sub(r'(["\\`$])', r"\\\1", key) + '"\n', mode=0o600)


def in_environment(unit: units.Unit) -> dict[str, str]:
    """Those of a person's variables that hold the key."""
    named = units.option(unit.argv, "--api-key").strip("${}")
    return {
        name: value for name, value in units.environment(unit.text).items() if name == named or name.endswith("API_KEY")
    }


def is_wanted(unit: units.Unit) -> bool:
    return bool(re.search(r"""--api-key[= ]+(?!""|'')""", unit.last("ExecStart")) or any(in_environment(unit).values()))


def removed(unit: units.Unit) -> str:
    """The unit's text without the variables that hold the key."""
    secret = in_environment(unit)

    def rest(line: re.Match[str]) -> str:
        given = units.environment(line[0])
        kept = [units.assignment(name, value) for name, value in given.items() if name not in secret]
        return line[0] if len(kept) == len(given) else f"Environment={' '.join(kept)}\n" * bool(kept)

    return re.sub(r"(?m)^[ \t]*Environment[ \t]*=.*\n?", rest, unit.text)


def masked(unit: units.Unit) -> str:
    return re.sub(units.KEY_FLAG, " --api-key ${GPUBOX_API_KEY}", removed(unit))


def present(server: Server, otherwise: str | None = None) -> str:
    """The key that the host has, wherever it is kept. A server that had one never comes up without."""
    unit = units.on_disk(server["unit"])
    if not is_wanted(unit):
        return ""
    flag = units.option(unit.argv, "--api-key")
    stored = re.sub(r"\\(.)", r"\1", files.read(key_file(server)).partition("=")[2].strip()[1:-1])
    places = [
        stored if flag == "${GPUBOX_API_KEY}" else "",
        "" if flag.startswith("$") else flag,
        *in_environment(unit).values(),
        live(server, units.state(server["unit"])).key,
    ]
    key = next(filter(None, places), otherwise)
    if key is None:
        fix = "give it again in GPUBOX_API_KEY, or set serve.auth=none to do without"
        raise Failure("the unit takes an API key, which cannot be found", fix, code=NEEDS_PERSON)
    return key
