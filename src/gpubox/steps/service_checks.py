"""What stands in a service's way, and what its owner should know of it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpubox.diagnosis import firewall
from gpubox.diagnosis.checks import Finding, warning
from gpubox.onhost.serving import keys, service
from gpubox.onhost.system import systemd
from gpubox.steps import front
from gpubox.steps.step import Context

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
    if facts["key_lost"] and step.key(context.host) is None and not facts["loopback"]:
        yield Finding("service", keys.LOST, keys.FIX)
    owners = {other["port"]: f"the instance {other['name']}" for other in context.neighbours}
    for port, owner in (dict(facts["strangers"]) | owners).items():
        if port in step.ports and port != front.port_given_up(facts, context.host):
            yield Finding("port", f"port {port} is held by {owner}", "choose another port, or remove what holds it")
    for other in context.neighbours:
        if other["log"] == step.server["log"]:
            yield Finding("service", f"{other['log']} is the log of the instance {other['name']}", "set serve.log")


def cautions(step: "Service", facts: service.Facts, keyed: bool) -> Iterator[Finding]:
    if not keyed and not step.settings.is_local and step.settings.auth != "none":
        message = f"anyone who can reach port {step.settings.port} can use the server"
        yield warning("api-key", message, "set GPUBOX_API_KEY, or serve.auth=none if that is meant")
    if step.front and facts["process"] and not facts["keyed"]:
        message = "the server has been open, and behind the gateway every client needs a key"
        yield warning("api-key", message, "give one in GPUBOX_API_KEY, or afterwards: {inv} keys --add NAME")
    if message := step.engine.exposure():
        others = [port for port in step.engine.ports() if port != step.settings.port]
        served = step.front["port"] if step.front else step.settings.port
        yield warning("exposure", message, firewall.to_close(facts["firewall"], others, served))
    if facts["watch"] and facts["watch"]["alerts"] and not step.engine.host.alerts.command:
        yield warning("alerts", "these settings have no alerts.command, so the host's goes", "set it to keep it")
    yield from step.engine.warnings()
