"""HAProxy in front of the engine. No recipe lists this step: each gets it, unless serve.auth is none."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from time import time
from typing import Any

from gpubox.diagnosis.checks import Finding, warning
from gpubox.engine.gateway_rules import needs_key, omitted, others_on_port
from gpubox.onhost.gateway import api_keys, certificates, haproxy, registration, state
from gpubox.onhost.gateway.registration import Facts
from gpubox.onhost.pool import authority
from gpubox.onhost.runtime.files import day
from gpubox.onhost.system import apt
from gpubox.remote.calls import Call, call
from gpubox.step import Context, Host, IndexDownloads, Job, Plan, Question, Step
from gpubox.steps.service import GATEWAY_STEP, Service

NEW_AUTHORITY = "the box gets a new authority, and its clients then fail until they are given it: {inv} keys --ca"
NEW_POOL_AUTHORITY = "the pool gets a new authority, and all its clients fail until they are given it: {inv} keys --ca"


@dataclass
class Gateway(Step[Facts]):
    """Put HAProxy in front of the engine, to check keys and to queue requests."""

    name: str
    service: Service

    folder = "/var/lib"

    def __post_init__(self) -> None:
        self.frontend = self.service.frontend

    def probe(self, host: Host) -> Call[Facts]:
        return call(registration.inspect, self.service.server, self.frontend)

    def plan(self, facts: Facts, context: Context) -> Plan:
        host = context.host
        frontend = self.frontend
        if not needs_key(host, self.service.settings, facts["auth"]):
            return Plan("none, since the server is open")
        if left_out := list(omitted(facts["gateway"]["state"]["backends"].get(host.instance), host)):
            return Plan("the settings leave out its port or its pool", findings=left_out)
        findings = [*self.clashes(facts, context), *self.key_warnings(facts, host), *self.tls_warnings(facts, host)]
        opens = self.opens(facts, context)
        plan = Plan("", findings=findings)
        if reason := self.reason(facts, context, opens):
            return replace(plan, detail=reason, job=self.job(context, opens))
        if not opens:
            return replace(plan, detail=f"ready for the service step to open port {frontend['port']}")
        tls = f"a certificate until {day(self.expiry(facts))}" if frontend["tls"] else "no TLS"
        return replace(plan, detail=f"port {frontend['port']}, with {tls}")

    def opens(self, facts: Facts, context: Context) -> bool:
        """Whether this step opens the frontend. Before a cutover that could fail, what clients use stays as it is."""
        backend = facts["gateway"]["state"]["backends"].get(context.host.instance)
        service = self.service
        is_new_frontend = backend and backend["frontend"] != self.frontend
        waits = is_new_frontend and service.name in context.chosen and service.may_restart(context)
        return facts["can_open"] and not waits

    def job(self, context: Context, opens: bool) -> Job:
        host = context.host
        order: registration.Order = {
            "frontend": self.frontend,
            "address": host.address.lower(),
            "hashes": host.gateway.keys,
            "force": context.force,
            "opens": opens,
        }
        work = call(registration.prepare, self.service.server, order, host.network_options)
        return Job(work, root=True, stoppable=False, from_indexes=IndexDownloads(call(apt.missing, haproxy.PACKAGES)))

    def applies(self, facts: Facts, host: Host) -> bool:
        """Whether the server is to be behind the gateway, and the settings say on which port."""
        backend = facts["gateway"]["state"]["backends"].get(host.instance)
        return needs_key(host, self.service.settings, facts["auth"]) and not any(omitted(backend, host))

    def root_check(self, facts: Facts, context: Context) -> Call[None] | None:
        takes_files = state.has_user_certificate(self.frontend) and (context.force or not facts["certified"])
        if not (takes_files and self.applies(facts, context.host)):
            return None
        return call(certificates.require_valid, *self.frontend["tls"])

    def question(self, facts: Facts, context: Context) -> Question | None:
        if self.frontend["tls"] != state.AUTO or facts["certified"] or not self.applies(facts, context.host):
            return None
        arguments = self.service.server, self.frontend, context.host.address.lower()
        applies = call(registration.needs_new_authority, *arguments)
        text = NEW_POOL_AUTHORITY if facts["gateway"]["state"]["pool"] else NEW_AUTHORITY
        return Question(text, applies, on_yes=call(authority.allow_new, *arguments))

    def expiry(self, facts: Facts) -> float:
        certificate = facts["gateway"]["state"]["certificates"].get(state.certificate_key(self.frontend))
        return certificate["ends"] if certificate else 0

    def reason(self, facts: Facts, context: Context, opens: bool) -> str:
        gateway = facts["gateway"]
        host = context.host
        backend = gateway["state"]["backends"].get(host.instance)
        key_store = gateway["key_store"]
        routes = self.service.server["routes"]
        is_open = backend and backend["frontend"] == self.frontend and backend["routes"] == routes
        reasons = {
            "install HAProxy": not facts["installed"],
            f"write {', '.join(facts['damaged'])}": facts["damaged"],
            "note the box's address": self.frontend["tls"] == state.AUTO and not gateway["state"]["address"],
            "take a new certificate": opens and not facts["certified"],
            "add the inventory's keys": api_keys.addable(key_store, host.gateway.keys),
            "take the new settings": opens and not is_open,
            "start HAProxy": facts["can_open"] and not facts["answers"],
            "check it afresh": context.force,
        }
        return next((reason for reason, applies in reasons.items() if applies), "")

    def clashes(self, facts: Facts, context: Context) -> Iterator[Finding]:
        frontend = self.frontend
        port = frontend["port"]
        if owner := self.port_owner(facts, context):
            setting = "gateway.port" if frontend["own_port"] else "serve.port"
            yield Finding("port", f"port {port} is held by {owner}", f"choose another {setting}")
        for name, backend in others_on_port(facts["gateway"]["state"]["backends"], context.host, port).items():
            other = backend["frontend"]
            if not (frontend["own_port"] or other["own_port"]):
                fix = "choose another serve.port; or, to share the port, set gateway.port to it and gateway.tls to none"
                yield Finding("port", f"port {port} is held by the instance {name}", fix)
            elif (other["host"], other["tls"]) != (frontend["host"], frontend["tls"]) and not context.overrules:
                message = f"the instance {name} shares port {port}, with another gateway.tls or serve.host"
                yield Finding(self.name, message, "give both the same; to change it for all of them, add --force")

    def port_owner(self, facts: Facts, context: Context) -> str:
        """Say who has the wanted port, other than the gateway."""
        for other in context.neighbours:
            if other["port"] == self.frontend["port"]:
                return f"the instance {other['name']}"
        if self.frontend["port"] in self.service.builder(behind_gateway=True).ports():
            return "the engine itself"
        return facts["stranger"]

    def key_warnings(self, facts: Facts, host: Host) -> Iterator[Finding]:
        key_store = facts["gateway"]["key_store"]
        working = api_keys.names_by_hash(key_store)
        for name, key_hash in host.gateway.keys.items():
            if key_hash in key_store["revoked"]:
                yield warning(self.name, f"{name}'s key in gateway.keys stays revoked", "take it out of the inventory")
            elif name in key_store["keys"] and key_hash not in working:
                fix = f"to take the inventory's, first: {{inv}} keys --revoke {name}"
                yield warning(self.name, f"{name} has another key on this host than in gateway.keys", fix)
        for name in sorted(host.gateway.limits.people.keys() - key_store["keys"].keys() - host.gateway.keys.keys()):
            message = f"{name} is in gateway.limits.people, and has no key"
            yield warning(self.name, message, f"{{inv}} keys --add {name}")
        if self.service.settings.auth == "none":
            yield warning(self.name, "the gateway wants a key whatever serve.auth is", "take out serve.auth")

    def tls_warnings(self, facts: Facts, host: Host) -> Iterator[Finding]:
        frontend = self.frontend
        now = facts["gateway"]["state"]
        expires_soon = facts["certified"] and self.expiry(facts) < time() + certificates.WARNING_SECONDS
        if isinstance(host.gateway.tls, dict) and not frontend["own_port"]:
            yield warning(self.name, "the server has no TLS, since gateway.port is not set", "set gateway.port")
        if frontend["tls"] == state.AUTO:
            names = certificates.names_for(now, [frontend, *(each["frontend"] for each in now["backends"].values())])
            certificate = now["certificates"].get(state.certificate_key(frontend))
            if certificate and (further := sorted(set(frontend["names"]) - set(certificate["made_from"]))):
                yield warning(self.name, f"{', '.join(further)} may need a new authority", "the run asks first")
            if now["address"] and host.address.lower() not in names:
                message = f"the certificate is for {', '.join(names)}, and not for {host.address}"
                yield warning(self.name, message, "if clients use that address, add it to gateway.names")
        elif state.has_user_certificate(frontend) and expires_soon:
            message = f"the certificate {frontend['tls'][0]} lasts only until {day(self.expiry(facts))}"
            yield warning(self.name, message, "renew it, then: {inv} gateway --force")


def with_gateway(steps: list[Step[Any]], service: Service) -> list[Step[Any]]:
    """Put the gateway before the service, so that all is ready when the engine moves behind it."""
    gateway = Gateway(GATEWAY_STEP, service)
    place = steps.index(service)
    service.needs = [*service.needs, gateway]
    return [*steps[:place], gateway, *steps[place:]]
