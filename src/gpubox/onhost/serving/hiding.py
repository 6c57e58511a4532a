"""A unit can be read by anybody, so its secret variables go into a file beside its release that only root can read."""

from __future__ import annotations

import re

from ..runtime import files, masks
from ..system import units


def path_of(state: str, release: str) -> str:
    return f"{state}/releases/{release}/secrets.env"


def shown(environment: dict[str, str]) -> dict[str, str]:
    return {name: masks.MASK if masks.is_secret(name, value) else value for name, value in environment.items()}


def secrets_of(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if masks.is_secret(name, value)}


def split(state: str, release: str, unit: str) -> tuple[str, dict[str, str]]:
    """The unit, taking its secrets from the release's file; and those secrets."""
    secrets = secrets_of(units.environment(unit))
    if not secrets:
        return unit, {}
    line = f"EnvironmentFile={path_of(state, release)}"
    return re.sub(units.START_LINE, lambda start: f"{line}\n{start[0]}", units.without(unit, secrets), count=1), secrets


def write(state: str, release: str, secrets: dict[str, str]) -> None:
    if secrets:
        files.write(path_of(state, release), units.variables_text(secrets), mode=0o600)


def is_written(state: str, release: str, secrets: dict[str, str]) -> bool:
    """As far as a user who cannot read the file can tell."""
    return files.size(path_of(state, release)) >= len(units.variables_text(secrets).encode())
