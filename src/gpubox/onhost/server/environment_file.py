"""A release's variables. Anybody can read a unit, so they go into a file beside the release that only root can read."""

from __future__ import annotations

import re
from typing import Container

from ..runtime import backups, files, redaction
from ..system import card_order, units

HEADING = "# serve.environment is in a file that only root can read.\n[Service]\n"
FILE_LINE = rf"(?m)^(?:{re.escape(HEADING)})?EnvironmentFile=(\S*/releases/([^/\s]+)/secrets\.env)\n"


def path_of(state: str, release: str) -> str:
    return f"{state}/releases/{release}/secrets.env"


def added_to(unit: str, path: str) -> str:
    """Make the unit read the file. The line comes last, since systemd lets a later file override an earlier one."""
    if not unit.endswith("\n"):
        unit += "\n"
    return f"{unit}{HEADING}EnvironmentFile={path}\n"


def write(state: str, release: str, variables: dict[str, str]) -> None:
    if not variables:
        return
    path = path_of(state, release)
    text = units.variables_text(variables)
    if units.variables_in(path) != variables:
        backups.keep_if_edited(state, path, text)
    files.write(path, text, mode=0o600)


def is_written(state: str, release: str, variables: dict[str, str]) -> bool:
    """Check the file by its size, which is all that the SSH user can see of it."""
    return files.size(path_of(state, release)) >= len(units.variables_text(variables).encode())


# The rest is for units that were not rendered from a `Launch`, such as a hand-written one.


def user_variables(unit: str) -> dict[str, str]:
    """Return the variables that a unit sets, other than those that gpubox puts into every unit."""
    variables = card_order.without_default(units.environment(unit))
    variables.pop(units.RELEASE, None)
    return variables


def without_secrets(unit: str) -> str:
    variables = units.environment(unit)
    return units.without(unit, [name for name, value in variables.items() if redaction.is_secret(name, value)])


def reading_from(unit: str, names: Container[str], path: str) -> str:
    """Return the unit changed to take these variables from the file."""
    return added_to(re.sub(FILE_LINE, "", units.without(unit, names)), path)


def move_variables_out(state: str, release: str, unit: str) -> str:
    """Write the unit's variables into the release's file, and return the unit changed to read them there."""
    variables = user_variables(unit)
    for path, _ in re.findall(FILE_LINE, unit):
        variables.update(units.variables_in(path))
    if not variables:
        return unit
    write(state, release, variables)
    return reading_from(unit, variables, path_of(state, release))
