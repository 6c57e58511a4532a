"""The unit, the command line and the settings, from the settings alone."""

import shlex
from pathlib import Path
from typing import Any

import msgspec

from gpubox.onhost.serving import hiding, key_style, loopback
from gpubox.onhost.serving.server import key_file
from gpubox.runner.plan import require_settings
from gpubox.runner.target import from_settings, service_of
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets
from gpubox.steps.recipe import Recipe


def own_home(entry: Entry[Recipe]) -> str:
    return str(Path.home()) if entry.settings.ssh.address == "local" else ""


def unit(entry: Entry[Recipe], secrets: Secrets) -> str:
    """On the host the unit names its release. Here it names `current`, the link to the live one."""
    host, steps = from_settings(entry, secrets, own_home(entry))
    require_settings(steps, steps)
    service = service_of(steps)
    _, text = service.unit(host, {step.name: step.result for step in steps}, "current")
    text, _ = hiding.split(service.server["state"], "current", text)
    text = loopback.moved(service.server, text, service.front["engine_port"] if service.front else 0)
    is_keyed = service.front or service.key(host)
    return key_style.with_key(service.server["key"], text, key_file(service.server)) if is_keyed else text


def command_line(entry: Entry[Recipe], secrets: Secrets) -> str:
    host, steps = from_settings(entry, secrets, own_home(entry) or ("" if entry.settings.ssh.user else "~"))
    require_settings(steps, steps)
    service = service_of(steps)
    command = service.with_libraries(service.engine.by_hand({step.name: step.result for step in steps}))

    def word(text: str) -> str:
        return f"~/{shlex.quote(text[2:])}" if text.startswith("~/") else shlex.quote(text)

    variables = [f"{name}={word(value)}" for name, value in command.environment.items()]
    words, style, key = list(map(word, command.argv)), service.server["key"], '"$GPUBOX_API_KEY"'
    if service.key(host):
        variables += [f"{style['variable']}={key}"] if "variable" in style else []
        words += key_style.arguments(style, key)
    return " ".join([*variables, *words]) + "\n"


def settings(entry: Entry[Recipe]) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(entry.settings))
    shown |= {"recipe": entry.given["recipe"], "instance": entry.settings.instance_name}
    if not entry.name:
        shown["ssh"]["address"] = None
    return shown
