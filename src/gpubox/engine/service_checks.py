"""What stands in a service's way, and what its owner should know of it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpubox.diagnosis import firewall
from gpubox.diagnosis.checks import Finding, warning
from gpubox.engine import frontend
from gpubox.onhost.releases import service
from gpubox.onhost.runtime import redaction
from gpubox.onhost.server import isolation
from gpubox.onhost.system import systemd
from gpubox.step import Context

if TYPE_CHECKING:
    from gpubox.steps.service import Service


def taken(step: "Service", facts: service.Facts) -> Finding:
    message = f"{step.server['unit']}.service runs another program, {facts['foreign']}, and is never taken over"
    return Finding("instance", message, "set instance to another name")


def obstacles(step: "Service", facts: service.Facts, context: Context) -> Iterator[Finding]:
    """What --force does not overrule."""
    if facts["unreadable"]:
        message = "the unit is closed to this user, so its flags cannot be compared with the wanted ones"
        yield Finding("service", message, f"sudo chmod 644 {systemd.SYSTEM}/{step.server['unit']}.service")
    for name in facts["secrets"]:
        if step.settings.environment.get(name) == redaction.NONE:
            message = f"serve.environment.{name} would get the value none, since its name is not that of a secret"
            yield Finding("service", message, "to clear it, set it to ''. It is gone once you then leave it out")
    wanted_front = step.front_for(facts)
    ports = set(step.builder_for(facts).ports()) - {frontend.port_given_up(facts, context.host, wanted_front)}
    owners = dict(facts["strangers"])
    owners |= {member["front"]["port"]: f"the instance {name}" for name, member in frontend.members(facts).items()}
    owners |= {other["port"]: f"the instance {other['name']}" for other in context.neighbours}
    for port, owner in owners.items():
        if port in ports:
            yield Finding("port", f"port {port} is held by {owner}", "choose another port, or remove what holds it")
    for other in context.neighbours:
        if other["log"] == step.server["log"]:
            yield Finding("service", f"{other['log']} is the log of the instance {other['name']}", "set serve.log")


def cautions(step: "Service", facts: service.Facts) -> Iterator[Finding]:
    if step.front_for(facts) and facts["process"] and facts["auth"] in ("none", "left open"):
        yield warning("api-key", "the server has been open, and now every client needs a key", "hand the key out")
    if step.settings.network == isolation.HOST and (message := step.engine.exposure()):
        others = [port for port in step.engine.ports() if port != step.settings.port]
        yield warning("exposure", message, firewall.to_close(facts["firewall"], others, step.front["port"]))
    if facts["alerts"]["lost"] and not step.engine.host.alerts.command:
        yield warning("alerts", "the host's alerts.command is damaged, so no alert is sent", "give it again")
    yield from step.engine.warnings()
