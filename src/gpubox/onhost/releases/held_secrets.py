"""The secret variables that a server has. A run whose settings do not name them leaves them as they are."""

from __future__ import annotations

import re

from ..runtime import redaction
from ..runtime.errors import NEEDS_PERSON, Failure
from ..server import records
from ..server.records import Launch
from ..server.spec import Server
from ..system import processes, systemd, units


def shown(server: Server, launch: Launch) -> dict[str, str]:
    """Each as a mask or a reference. Where the unit is gone, those of the last release count."""
    last = [launch] if launch["command"] else records.kept(server)[-1:]
    variables = last[0]["environment"] if last else {}
    return {
        name: value
        for name, value in variables.items()
        if value == redaction.MASK or re.search(redaction.REFERENCE, value)
    }


def values(server: Server, names: list[str]) -> dict[str, str]:
    """From the unit's files, which only root can read; or else from the running process."""
    unit = records.unit_of(server)
    known = processes.environment(systemd.state(server["unit"]).pid)
    if unit.text:
        known.update(unit.variables)
    for release in [] if unit.text else records.kept(server)[-1:]:
        known.update(units.Unit("", release["unit"], {}).variables)
    if lost := [name for name in names if name not in known]:
        message = f"the host has lost the value of serve.environment.{lost[0]}"
        raise Failure(message, "give it again, or set it to none", code=NEEDS_PERSON)
    return {name: known[name] for name in names}
