"""Anybody can read a unit, so the owner's variables go into a file beside its release that only root can read."""

from __future__ import annotations

import re
from typing import Container

from ..runtime import backups, files, redaction
from ..system import card_order, units

FILE_LINE = r"(?m)^EnvironmentFile=(\S*/releases/([^/\s]+)/secrets\.env)\n"


def path_of(state: str, release: str) -> str:
    return f"{state}/releases/{release}/secrets.env"


def shown(environment: dict[str, str]) -> dict[str, str]:
    return {name: redaction.MASK if redaction.is_secret(name, value) else value for name, value in environment.items()}


def owners_variables(unit: str) -> dict[str, str]:
    """All that a unit sets, less the two that gpubox puts into any."""
    variables = units.environment(unit)
    variables.pop(units.RELEASE, None)
    if variables.get(card_order.VARIABLE) == card_order.BY_BUS:
        del variables[card_order.VARIABLE]
    return variables


def moved_out(unit: str, names: Container[str], path: str) -> str:
    """The unit, taking these variables from the file."""
    rest = re.sub(FILE_LINE, "", units.without(unit, names))
    return re.sub(units.START_LINE, lambda start: f"EnvironmentFile={path}\n{start[0]}", rest, count=1)


def hide(state: str, release: str, unit: str) -> str:
    """Write the variables of a person's unit, or an old release's, into the release's file. Returns the rest."""
    variables = owners_variables(unit)
    for path, _ in re.findall(FILE_LINE, unit):
        variables.update(units.variables_in(path))
    if not variables:
        return unit
    write(state, release, variables)
    return moved_out(unit, variables, path_of(state, release))


def write(state: str, release: str, variables: dict[str, str]) -> None:
    if variables:
        path = path_of(state, release)
        text = units.variables_text(variables)
        if units.variables_in(path) != variables:
            backups.keep_if_edited(state, path, text)
        files.write(path, text, mode=0o600)


def is_written(state: str, release: str, variables: dict[str, str]) -> bool:
    """As far as a user who cannot read the file can tell."""
    return files.size(path_of(state, release)) >= len(units.variables_text(variables).encode())
