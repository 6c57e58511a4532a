"""The unit, the command line and the settings, from the settings alone."""

import shlex
from pathlib import Path
from typing import Any

import msgspec

from gpubox.onhost.serving.logs import clean
from gpubox.onhost.serving.server import key_file
from gpubox.onhost.system import units
from gpubox.runner.target import offline, service_of
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets
from gpubox.steps.recipe import Recipe


def own_home(entry: Entry[Recipe]) -> str:
    return str(Path.home()) if entry.settings.ssh.address == "local" else ""


def unit(entry: Entry[Recipe], secrets: Secrets) -> str:
    """On the host the unit names its release. Here it names `current`, the link to the live one."""
    host, steps = offline(entry, secrets, own_home(entry))
    service = service_of(steps)
    text = service.release(host, {step.name: step.result for step in steps}, "", name="current")["unit"]
    return (
        units.with_key(text, key_file(service.server))
        if secrets.known("api") and service.settings.auth != "none"
        else text
    )


def command_line(entry: Entry[Recipe], secrets: Secrets) -> str:
    _, steps = offline(entry, secrets, own_home(entry) or ("" if entry.settings.ssh.user else "~"))
    service = service_of(steps)
    command = service.engine.by_hand({step.name: step.result for step in steps})

    def word(text: str) -> str:
        return f"~/{shlex.quote(text[2:])}" if text.startswith("~/") else shlex.quote(text)

    key = ["--api-key", '"$GPUBOX_API_KEY"'] if secrets.known("api") and service.settings.auth != "none" else []
    return (
        " ".join(
            [*(f"{name}={word(value)}" for name, value in command.environment.items()), *map(word, command.argv), *key]
        )
        + "\n"
    )


def settings(entry: Entry[Recipe]) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(entry.settings))
    shown["recipe"] = entry.given["recipe"]
    if not entry.name:
        shown["ssh"]["address"] = None
    if shown["network"]["proxy"]:
        shown["network"]["proxy"] = clean(shown["network"]["proxy"])
    return shown
