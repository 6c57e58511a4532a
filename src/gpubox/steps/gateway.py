"""HAProxy in front of the engine. It is no part of a recipe: any has it unless serve.auth is none."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import time
from typing import Any

from gpubox.diagnosis.checks import Finding, warning
from gpubox.onhost.gateway import certificates, haproxy, people, state
from gpubox.onhost.runtime.files import day
from gpubox.onhost.serving import membership
from gpubox.onhost.serving.membership import Facts
from gpubox.onhost.system import apt
from gpubox.remote.calls import Call, call
from gpubox.steps.front import forgotten_port, needs_key, sharing
from gpubox.steps.service import Service
from gpubox.steps.step import Context, Host, Job, Plan, Step


@dataclass
class Gateway(Step[Facts]):
    """Put HAProxy in front of the engine, to check keys and to queue requests."""

    name: str
    service: Service

    folder = "/var/lib"

    def __post_init__(self) -> None:
        self.front = self.service.front

    def probe(self, host: Host) -> Call[Facts]:
        return call(membership.inspect, self.service.server, self.front)

    def plan(self, facts: Facts, context: Context) -> Plan:
        host, front = context.host, self.front
        if not needs_key(host, self.service.settings, facts["auth"]):
            return Plan("none, since the server is open")
        if forgotten := list(forgotten_port(facts["gateway"]["state"]["members"].get(host.instance), host)):
            return Plan("it has a port of its own", findings=forgotten)
        findings = [*self.clashes(facts, context), *self.cautions(facts, host)]
        if not (reason := self.reason(facts, context)):
            tls = "no TLS" if not front["tls"] else f"a certificate until {day(self.ends(facts))}"
            ready = "" if facts["can_open"] else "ready for the service step to open "
            return Plan(f"{ready}port {front['port']}, with {tls}", findings=findings)
        order: membership.Order = {
            "front": front,
            "address": host.address.lower(),
            "hashes": host.gateway.keys,
            "force": context.force,
        }
        work = call(membership.prepare, self.service.server, order, host.web)
        job = Job(work, root=True, stoppable=False, installs=call(apt.missing, haproxy.PACKAGES))
        takes_files = state.is_own(front) and (context.force or not facts["certified"])
        sound = call(certificates.require_sound, *front["tls"]) if takes_files else None
        return Plan(reason, job, findings=findings, precondition=sound)

    def ends(self, facts: Facts) -> float:
        made = facts["gateway"]["state"]["certificates"].get(state.source_of(self.front))
        return made["ends"] if made else 0

    def reason(self, facts: Facts, context: Context) -> str:
        """An engine that must be restarted first joins the gateway in the service's cutover."""
        gateway, host = facts["gateway"], context.host
        member, known = gateway["state"]["members"].get(host.instance), gateway["people"]
        can_open = facts["can_open"]
        is_open = member and member["front"] == self.front and member["routes"] == self.service.server["routes"]
        reasons = {
            "install HAProxy": not facts["installed"],
            f"write {', '.join(facts['damaged'])}": facts["damaged"],
            "take a new certificate": not facts["certified"],
            "add the inventory's keys": people.are_new(known, host.gateway.keys),
            "take the new settings": can_open and not is_open,
            "start HAProxy": can_open and not facts["answers"],
            "check it afresh": context.force,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def clashes(self, facts: Facts, context: Context) -> Iterator[Finding]:
        front, port = self.front, self.front["port"]
        owners = [f"the instance {other['name']}" for other in context.neighbours if other["port"] == port]
        owners += ["the engine itself"] if port in self.service.builder(closed=True).ports() else []
        if owner := next(iter(owners), facts["stranger"]):
            yield Finding(
                "port",
                f"port {port} is held by {owner}",
                f"choose another {'gateway' if front['own_port'] else 'serve'}.port",
            )
        for name, other in sharing(facts["gateway"]["state"]["members"], context.host, port).items():
            if not (front["own_port"] or other["front"]["own_port"]):
                fix = "choose another serve.port; or, to share the port, set gateway.port to it and gateway.tls to none"
                yield Finding("port", f"port {port} is held by the instance {name}", fix)
            elif (other["front"]["host"], other["front"]["tls"]) != (front["host"], front["tls"]) and not context.force:
                message = f"the instance {name} shares port {port}, with another gateway.tls or serve.host"
                yield Finding(self.name, message, "give both the same; to change it for all of them, add --force")

    def cautions(self, facts: Facts, host: Host) -> Iterator[Finding]:
        front, known, now = self.front, facts["gateway"]["people"], facts["gateway"]["state"]
        for name, key_hash in host.gateway.keys.items():
            if key_hash in known["revoked"]:
                yield warning(self.name, f"{name}'s key in gateway.keys stays revoked", "take it out of the inventory")
            elif name in known["keys"] and not people.name_of(known, key_hash):
                fix = f"to take the inventory's, first: {{inv}} keys --revoke {name}"
                yield warning(self.name, f"{name} has another key on this host than in gateway.keys", fix)
        if self.service.settings.auth == "none":
            yield warning(self.name, "the gateway wants a key whatever serve.auth is", "take out serve.auth")
        if isinstance(host.gateway.tls, dict) and not front["own_port"]:
            yield warning(self.name, "the server has no TLS, since gateway.port is not set", "set gateway.port")
        if front["tls"] == state.AUTO:
            names = certificates.names_for(now, [front, *(each["front"] for each in now["members"].values())])
            if now["address"] and host.address.lower() not in names:
                message = f"the certificate is for {', '.join(names)}, and not for {host.address}"
                yield warning(self.name, message, "if clients use that address, add it to gateway.names")
        elif state.is_own(front) and facts["certified"] and self.ends(facts) < time() + certificates.NOTICE:
            message = f"the certificate {front['tls'][0]} lasts only until {day(self.ends(facts))}"
            yield warning(self.name, message, "renew it, then: {inv} gateway --force")


def with_gateway(steps: list[Step[Any]], service: Service) -> list[Step[Any]]:
    """It comes before the service, so that all is ready when the engine moves."""
    gateway, place = Gateway("gateway", service), steps.index(service)
    service.needs = [*service.needs, gateway]
    return [*steps[:place], gateway, *steps[place:]]
