"""HAProxy in front of the engine. It is no part of a recipe: any gains it with gateway.port."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import time
from typing import Any

from gpubox.diagnosis.checks import Finding, warning
from gpubox.onhost.gateway import certificates, haproxy, people, state
from gpubox.onhost.gateway.probe import Fitness
from gpubox.onhost.gateway.state import Front
from gpubox.onhost.runtime.files import day
from gpubox.onhost.serving import membership
from gpubox.onhost.system import apt
from gpubox.remote.calls import Call, call
from gpubox.steps.front import sharing
from gpubox.steps.service import Service
from gpubox.steps.step import Context, Host, Job, Plan, Step


@dataclass
class Gateway(Step[Fitness]):
    """Put HAProxy in front of the engine, with a key for each person and TLS."""

    name: str
    service: Service
    front: Front

    folder = "/var/lib"

    def __post_init__(self) -> None:
        if not (self.service.server["host_flags"] and self.service.server["port_flags"]):
            raise ValueError("a gateway needs an engine whose table has the flags for its host and its port")

    def probe(self, host: Host) -> Call[Fitness]:
        return call(membership.inspect, self.service.server, self.front)

    def plan(self, facts: Fitness, context: Context) -> Plan:
        host, front = context.host, self.front
        findings = [*self.clashes(facts, context), *self.cautions(facts, host)]
        if not (reason := self.reason(facts, context)):
            tls = "no TLS" if not front["tls"] else f"a certificate until {day(self.ends(facts))}"
            ready = "" if facts["loopback"] else "ready for the service step to open "
            return Plan(f"{ready}port {front['port']}, with {tls}", findings=findings)
        order: membership.Order = {
            "front": front,
            "address": host.address.lower(),
            "hashes": host.gateway.keys,
            "key": self.service.key(host) or "",
            "login": host.user,
            "force": context.force,
        }
        work = call(membership.prepare, self.service.server, order, host.web)
        job = Job(work, root=True, stoppable=False, installs=call(apt.missing, haproxy.PACKAGES))
        takes_files = state.is_own(front) and (context.force or not facts["certified"])
        sound = call(certificates.require_sound, *front["tls"]) if takes_files else None
        return Plan(reason, job, findings=findings, precondition=sound)

    def ends(self, facts: Fitness) -> float:
        made = facts["gateway"]["state"]["certificates"].get(state.source_of(self.front))
        return made["ends"] if made else 0

    def reason(self, facts: Fitness, context: Context) -> str:
        """An engine that must move first, to loopback or off the port, joins the gateway in the service's cutover."""
        gateway, host = facts["gateway"], context.host
        member, known = gateway["state"]["members"].get(host.instance), gateway["people"]
        can_open = facts["loopback"] not in (0, self.front["port"])
        is_open = member and {**member["front"], "engine_port": self.front["engine_port"]} == self.front
        # The service's key is spelt for the engine, and is none with serve.auth. Clients send the variable as it is.
        given = host.secrets.known("api") if self.service.key(host) and facts["loopback"] else None
        reasons = {
            "install HAProxy": not facts["installed"],
            "read the keys, which are closed to this user": not known,
            f"write {', '.join(facts['damaged'])}": facts["damaged"],
            "take a new certificate": not facts["certified"],
            "add the inventory's keys": known and people.are_new(known, host.gateway.keys),
            "take GPUBOX_API_KEY": known and given and not people.name_of(known, people.hashed(given)),
            "take the new settings": can_open and not is_open,
            "start HAProxy": can_open and not gateway["running"],
            "check it afresh": context.force,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def clashes(self, facts: Fitness, context: Context) -> Iterator[Finding]:
        front, port = self.front, self.front["port"]
        owners = [f"the instance {other['name']}" for other in context.neighbours if other["port"] == port]
        owners += ["the engine itself"] if port in self.service.ports else []
        if owner := next(iter(owners), facts["stranger"]):
            yield Finding("port", f"port {port} is held by {owner}", "choose another gateway.port")
        for name, other in sharing(facts["gateway"]["state"]["members"], context.host, port).items():
            if (other["front"]["host"], other["front"]["tls"]) != (front["host"], front["tls"]) and not context.force:
                message = f"the instance {name} shares port {port}, with another gateway.tls or serve.host"
                yield Finding(self.name, message, "give both the same; to change it for all of them, add --force")

    def cautions(self, facts: Fitness, host: Host) -> Iterator[Finding]:
        front, known, now = self.front, facts["gateway"]["people"], facts["gateway"]["state"]
        for name, key_hash in host.gateway.keys.items():
            if known and key_hash in known["revoked"]:
                yield warning(self.name, f"{name}'s key in gateway.keys stays revoked", "take it out of the inventory")
            elif known and name in known["keys"] and not people.name_of(known, key_hash):
                fix = f"to take the inventory's, first: {{inv}} keys --revoke {name}"
                yield warning(self.name, f"{name} has another key on this host than in gateway.keys", fix)
        if self.service.settings.auth == "none":
            yield warning(self.name, "the gateway wants a key whatever serve.auth is", "take out serve.auth")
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
    assert service.front
    gateway, place = Gateway("gateway", service, service.front), steps.index(service)
    service.needs = [*service.needs, gateway]
    return [*steps[:place], gateway, *steps[place:]]
