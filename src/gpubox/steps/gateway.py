"""HAProxy in front of the engine. It is no part of a recipe: any has it unless serve.auth is none."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from time import time
from typing import Any

from gpubox.diagnosis.checks import Finding, warning
from gpubox.engine.frontend import needs_key, omitted_port, others_on_port
from gpubox.onhost.gateway import api_keys, backends, certificates, haproxy, state
from gpubox.onhost.gateway.backends import Facts
from gpubox.onhost.runtime.files import day
from gpubox.onhost.system import apt
from gpubox.remote.calls import Call, call
from gpubox.step import Context, Host, IndexDownloads, Job, Plan, Question, Step
from gpubox.steps.service import Service

NEW_AUTHORITY = "the box gets a new authority, and its clients then fail until they are given it: {inv} keys --ca"


@dataclass
class Gateway(Step[Facts]):
    """Put HAProxy in front of the engine, to check keys and to queue requests."""

    name: str
    service: Service

    folder = "/var/lib"

    def __post_init__(self) -> None:
        self.front = self.service.front

    def probe(self, host: Host) -> Call[Facts]:
        return call(backends.inspect, self.service.server, self.front)

    def plan(self, facts: Facts, context: Context) -> Plan:
        host = context.host
        front = self.front
        if not needs_key(host, self.service.settings, facts["auth"]):
            return Plan("none, since the server is open")
        if forgotten := list(omitted_port(facts["gateway"]["state"]["members"].get(host.instance), host)):
            return Plan("it has a port of its own", findings=forgotten)
        findings = [*self.clashes(facts, context), *self.cautions(facts, host)]
        opens = self.opens(facts, context)
        plan = Plan("", findings=findings)
        if reason := self.reason(facts, context, opens):
            return replace(plan, detail=reason, job=self.job(context, opens))
        if not opens:
            return replace(plan, detail=f"ready for the service step to open port {front['port']}")
        tls = f"a certificate until {day(self.ends(facts))}" if front["tls"] else "no TLS"
        return replace(plan, detail=f"port {front['port']}, with {tls}")

    def opens(self, facts: Facts, context: Context) -> bool:
        """Whether this step opens the front. Before a cutover that could fail, what clients use stays as it is."""
        member = facts["gateway"]["state"]["members"].get(context.host.instance)
        service = self.service
        is_new_front = member and member["front"] != self.front
        waits = is_new_front and service.name in context.chosen and service.may_restart(context)
        return facts["can_open"] and not waits

    def job(self, context: Context, opens: bool) -> Job:
        host = context.host
        order: backends.Order = {
            "front": self.front,
            "address": host.address.lower(),
            "hashes": host.gateway.keys,
            "force": context.force,
            "opens": opens,
        }
        work = call(backends.prepare, self.service.server, order, host.network_options)
        return Job(work, root=True, stoppable=False, from_indexes=IndexDownloads(call(apt.missing, haproxy.PACKAGES)))

    def applies(self, facts: Facts, host: Host) -> bool:
        """Whether the server is to be behind the gateway, and the settings say on which port."""
        backend = facts["gateway"]["state"]["members"].get(host.instance)
        return needs_key(host, self.service.settings, facts["auth"]) and not any(omitted_port(backend, host))

    def root_check(self, facts: Facts, context: Context) -> Call[None] | None:
        takes_files = state.has_user_certificate(self.front) and (context.force or not facts["certified"])
        if not (takes_files and self.applies(facts, context.host)):
            return None
        return call(certificates.require_sound, *self.front["tls"])

    def question(self, facts: Facts, context: Context) -> Question | None:
        if self.front["tls"] != state.AUTO or facts["certified"] or not self.applies(facts, context.host):
            return None
        arguments = self.service.server, self.front, context.host.address.lower()
        applies = call(backends.needs_new_authority, *arguments)
        return Question(NEW_AUTHORITY, applies, on_yes=call(backends.allow_new_authority, *arguments))

    def ends(self, facts: Facts) -> float:
        made = facts["gateway"]["state"]["certificates"].get(state.source_of(self.front))
        return made["ends"] if made else 0

    def reason(self, facts: Facts, context: Context, opens: bool) -> str:
        gateway = facts["gateway"]
        host = context.host
        member = gateway["state"]["members"].get(host.instance)
        known = gateway["people"]
        is_open = member and member["front"] == self.front and member["routes"] == self.service.server["routes"]
        reasons = {
            "install HAProxy": not facts["installed"],
            f"write {', '.join(facts['damaged'])}": facts["damaged"],
            "note the box's address": self.front["tls"] == state.AUTO and not gateway["state"]["address"],
            "take a new certificate": opens and not facts["certified"],
            "add the inventory's keys": api_keys.are_new(known, host.gateway.keys),
            "take the new settings": opens and not is_open,
            "start HAProxy": facts["can_open"] and not facts["answers"],
            "check it afresh": context.force,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def clashes(self, facts: Facts, context: Context) -> Iterator[Finding]:
        front = self.front
        port = self.front["port"]
        owners = [f"the instance {other['name']}" for other in context.neighbours if other["port"] == port]
        owners += ["the engine itself"] if port in self.service.builder(behind_gateway=True).ports() else []
        if owner := next(iter(owners), facts["stranger"]):
            yield Finding(
                "port",
                f"port {port} is held by {owner}",
                f"choose another {'gateway' if front['own_port'] else 'serve'}.port",
            )
        for name, other in others_on_port(facts["gateway"]["state"]["members"], context.host, port).items():
            if not (front["own_port"] or other["front"]["own_port"]):
                fix = "choose another serve.port; or, to share the port, set gateway.port to it and gateway.tls to none"
                yield Finding("port", f"port {port} is held by the instance {name}", fix)
            elif (other["front"]["host"], other["front"]["tls"]) != (front["host"], front["tls"]) and not context.force:
                message = f"the instance {name} shares port {port}, with another gateway.tls or serve.host"
                yield Finding(self.name, message, "give both the same; to change it for all of them, add --force")

    def cautions(self, facts: Facts, host: Host) -> Iterator[Finding]:
        front = self.front
        known = facts["gateway"]["people"]
        now = facts["gateway"]["state"]
        for name, key_hash in host.gateway.keys.items():
            if key_hash in known["revoked"]:
                yield warning(self.name, f"{name}'s key in gateway.keys stays revoked", "take it out of the inventory")
            elif name in known["keys"] and not api_keys.name_of(known, key_hash):
                fix = f"to take the inventory's, first: {{inv}} keys --revoke {name}"
                yield warning(self.name, f"{name} has another key on this host than in gateway.keys", fix)
        if self.service.settings.auth == "none":
            yield warning(self.name, "the gateway wants a key whatever serve.auth is", "take out serve.auth")
        if isinstance(host.gateway.tls, dict) and not front["own_port"]:
            yield warning(self.name, "the server has no TLS, since gateway.port is not set", "set gateway.port")
        if front["tls"] == state.AUTO:
            names = certificates.names_for(now, [front, *(each["front"] for each in now["members"].values())])
            made = now["certificates"].get(state.source_of(front))
            if made and (further := sorted(set(front["names"]) - set(made["made_from"]))):
                yield warning(self.name, f"{', '.join(further)} may need a new authority", "the run asks first")
            if now["address"] and host.address.lower() not in names:
                message = f"the certificate is for {', '.join(names)}, and not for {host.address}"
                yield warning(self.name, message, "if clients use that address, add it to gateway.names")
        elif (
            state.has_user_certificate(front) and facts["certified"] and self.ends(facts) < time() + certificates.NOTICE
        ):
            message = f"the certificate {front['tls'][0]} lasts only until {day(self.ends(facts))}"
            yield warning(self.name, message, "renew it, then: {inv} gateway --force")


def with_gateway(steps: list[Step[Any]], service: Service) -> list[Step[Any]]:
    """It comes before the service, so that all is ready when the engine moves."""
    gateway = Gateway("gateway", service)
    place = steps.index(service)
    service.needs = [*service.needs, gateway]
    return [*steps[:place], gateway, *steps[place:]]
