"""What stops the service step, and what it warns of."""

import re
from collections.abc import Iterator

from gpubox.diagnosis import firewall
from gpubox.diagnosis.checks import Finding, warning
from gpubox.engine import decisions, gateway_rules
from gpubox.engine.drift import Drift
from gpubox.onhost.releases import service
from gpubox.onhost.runtime import redaction
from gpubox.onhost.server import isolation
from gpubox.onhost.system import units
from gpubox.settings.common import INSTANCE
from gpubox.step import Context


def foreign_unit(instance: str, facts: service.Facts) -> Finding:
    message = f"{instance}.service runs another program, {facts['foreign']}, and is never taken over"
    return Finding("instance", message, "set instance to another name")


def findings(drift: Drift, ports: list[int], context: Context) -> Iterator[Finding]:
    """Yield all findings. `ports` are those that the server is to take on the host."""
    yield from of_unit(drift)
    yield from of_other_servers(drift)
    yield from of_shared_resources(drift, ports, context)
    model = drift.wanted["endpoint"]["model"]
    yield from gateway_rules.findings(drift.facts, context.host, drift.engine.serve, model, drift.wanted["task"])
    if not context.force:
        yield from decisions.findings(drift)
    yield from warnings(drift)


def of_unit(drift: Drift) -> Iterator[Finding]:
    if drift.facts["unreadable"]:
        message = "this user cannot read the unit, so its flags cannot be compared with the wanted ones"
        yield Finding("service", message, f"sudo chmod 644 {units.own_path(drift.server['unit'])}")
    for name in drift.facts["secrets"]:
        if drift.engine.serve.environment.get(name) == redaction.NONE:
            message = f"none removes only a secret, so serve.environment.{name} would be set to the text none"
            fix = f"to remove it, provision once with --set \"serve.environment.{name}=''\", and then without it"
            yield Finding("service", message, fix)


def of_other_servers(drift: Drift) -> Iterator[Finding]:
    """Refuse to install a server beside one that gpubox does not manage, since that is rarely what is meant."""
    for other in drift.facts["unmanaged"]:
        name = other.removesuffix(".service")
        is_adoptable = name != other and re.fullmatch(INSTANCE, name)
        way = f"to take it over, add --instance {name}" if is_adoptable else "it cannot be taken over, so stop it first"
        message = f"{drift.server['program']} runs here already, as {other}"
        yield Finding("other-server", message, f"{way}; or, to run both, add --skip-check other-server")


def of_shared_resources(drift: Drift, ports: list[int], context: Context) -> Iterator[Finding]:
    """Find a port or a log that somebody else has."""
    owners = dict(drift.facts["port_owners"])
    for name, backend in gateway_rules.backends_of(drift.facts).items():
        owners[backend["frontend"]["port"]] = f"the instance {name}"
    for other in context.neighbours:
        owners[other["port"]] = f"the instance {other['name']}"
    owners.pop(gateway_rules.released_port(drift.facts, context.host, drift.frontend), None)
    for port, owner in owners.items():
        if port in ports:
            yield Finding("port", f"port {port} is held by {owner}", "choose another port, or remove what holds it")
    for other in context.neighbours:
        if other["log"] == drift.server["log"]:
            yield Finding("service", f"{other['log']} is the log of the instance {other['name']}", "set serve.log")


def warnings(drift: Drift) -> Iterator[Finding]:
    facts = drift.facts
    engine = drift.engine
    if drift.frontend and facts["process"] and facts["auth"] in ("none", "left open"):
        yield warning("api-key", "the server has been open, and now every client needs a key", "hand the key out")
    if engine.serve.network == isolation.HOST and engine.exposure():
        other_ports = [port for port in engine.ports() if port != engine.serve.port]
        client_port = gateway_rules.wanted_frontend(engine.host, engine.serve)["port"]
        fix = "they change with each start, so take out serve.network, or let a firewall pass only the ports you need"
        if other_ports:
            fix = firewall.to_close(facts["firewall"], other_ports, client_port)
        yield warning("exposure", engine.exposure(), fix)
    if facts["alerts"]["lost"] and not engine.host.alerts.command:
        yield warning("alerts", "the host's alerts.command is damaged, so no alert is sent", "give it again")
