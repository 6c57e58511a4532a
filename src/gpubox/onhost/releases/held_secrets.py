"""The secret variables that a server has. A run whose settings do not name them leaves them as they are."""

from __future__ import annotations

import re

from ..runtime import redaction
from ..runtime.errors import NEEDS_PERSON, Failure
from ..server import records
from ..server.records import Launch
from ..server.running import process_of
from ..server.spec import Server
from ..system import processes, systemd, units


def redacted(server: Server, launch: Launch) -> dict[str, str]:
    """Return each secret variable as a mask or a reference. If the unit is gone, those of the last release count."""
    launches = [launch] if launch["command"] else records.kept(server)
    variables = launches[-1]["environment"] if launches else {}
    return {name: value for name, value in variables.items() if is_placeholder(value)}


def is_placeholder(value: str) -> bool:
    return value == redaction.MASK or bool(re.search(redaction.REFERENCE, value))


def values(server: Server, names: list[str]) -> dict[str, str]:
    """Read the values from the unit's files, which only root can, or else from the running process."""
    unit = records.unit_of(server)
    known = processes.environment(process_of(server, systemd.state(server["unit"])).pid)
    if unit.text:
        known.update(unit.variables)
    elif kept := records.kept(server):
        known.update(units.Unit("", kept[-1]["unit"], {}).variables)
    lost = [name for name in names if name not in known]
    if lost:
        message = f"the host has lost the value of serve.environment.{lost[0]}"
        raise Failure(message, "give it again, or set it to none", code=NEEDS_PERSON)
    return {name: known[name] for name in names}
