"""Tasks that need no host."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpubox.operations.scope import Scope
from gpubox.tasks.command import command, split

if TYPE_CHECKING:
    from gpubox.tasks.request import Request


def _render(request: Request, command: bool = False) -> None:
    """Print the unit, or the bare command line, that the settings make."""
    from gpubox.operations import render

    entry = request.entry()
    text = render.command_line(entry, request.secrets) if command else render.unit(entry, request.secrets)
    request.document = {"command" if command else "unit": text}
    if not request.json:
        request.console.write(text, request.console.out)


def _config(request: Request) -> None:
    """Print a host's effective settings."""
    import yaml

    from gpubox.operations import render

    request.document = request.secrets.redact_settings(render.settings(request.entry()))
    if not request.json:
        shown = yaml.safe_dump(request.for_output(request.document), sort_keys=False, allow_unicode=True)
        request.console.write(shown, request.console.out)


def _fetch(request: Request, only: str = "", force: bool = False, to: str = "") -> None:
    """Fill this machine's cache with the recipe's downloads, verified, for `provision --via controller`."""
    from gpubox.operations import fetch

    request.asks_hub = True
    fetch.fill(
        request.changing().entries(Scope.OFFLINE),
        request.secrets,
        request.console,
        request.results,
        force,
        to,
        split([only]),
    )


render = command(_render, "render", without=("forks",))
config = command(_config, "config", without=("forks",))
fetch = command(_fetch, "fetch", without=("forks",))
