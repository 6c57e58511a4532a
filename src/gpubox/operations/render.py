"""The unit, the command line and the settings, from the settings alone."""

import re
import shlex
from pathlib import Path
from typing import Any

import msgspec

from gpubox.engine import gateway_rules
from gpubox.onhost.runtime import redaction
from gpubox.recipe import Recipe
from gpubox.runner.assemble import from_settings, service_of
from gpubox.runner.plan import require_settings
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets


def own_home(entry: Entry[Recipe]) -> str:
    return str(Path.home()) if entry.settings.ssh.address == "local" else ""


def unit(entry: Entry[Recipe], secrets: Secrets) -> str:
    """Return the unit. It names the release `current`, and lacks the isolation that a host adds."""
    host, steps = from_settings(entry, secrets, own_home(entry))
    require_settings(steps, steps)
    service = service_of(steps)
    closed = gateway_rules.needs_key(host, service.settings, "new")
    return service.builder(closed).unit({step.name: step.result for step in steps}, "current")


def command_line(entry: Entry[Recipe], secrets: Secrets) -> str:
    host, steps = from_settings(entry, secrets, own_home(entry) or ("" if entry.settings.ssh.user else "~"))
    require_settings(steps, steps)
    service = service_of(steps)
    paths = {step.name: step.result for step in steps}
    command = service.engine.shell_command(paths)
    environment = service.builder(behind_gateway=False).with_libraries(command.environment)

    def word(text: str) -> str:
        quoted = f"~/{shlex.quote(text[2:])}" if text.startswith("~/") else shlex.quote(text)
        return re.sub(redaction.REFERENCE, r"""'"$\1"'""", quoted)

    shown = secrets.redact_settings(environment, "environment")
    variables = [f"{name}={value if value == redaction.MASK else word(value)}" for name, value in shown.items()]
    words = list(map(word, command.argv))
    style = service.server["key"]
    key = '"$GPUBOX_API_KEY"'
    if secrets.known("api") and service.settings.auth != "none":  # a server that is started by hand has no gateway
        if "variable" in style:
            variables.append(f"{style['variable']}={key}")
        elif "flag" in style:
            words += [style["flag"], key]
    return " ".join([*variables, *words]) + "\n"


def settings(entry: Entry[Recipe]) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(entry.settings))
    shown |= {"recipe": entry.given["recipe"], "instance": entry.settings.instance_name}
    if not entry.name:
        shown["ssh"]["address"] = None
    return shown
