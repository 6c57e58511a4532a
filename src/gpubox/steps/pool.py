"""The box's place in a pool. No recipe lists this step: each gets it if gateway.pool is set."""

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpubox.diagnosis.checks import Finding, warning
from gpubox.onhost.gateway.state import AUTO, PoolSettings
from gpubox.onhost.pool import floating, membership, overview, record
from gpubox.onhost.pool.membership import Facts
from gpubox.onhost.system import apt
from gpubox.remote.calls import Call, call
from gpubox.step import Context, Host, IndexDownloads, Job, Plan, Question, Step
from gpubox.steps.gateway import NEW_POOL_AUTHORITY
from gpubox.steps.service import Service

POOL_STEP = overview.JOB


@dataclass
class Pool(Step[Facts]):
    """Join the pool that gateway.pool names, or with none leave it."""

    name: str
    service: Service

    folder = "/var/lib"

    def __post_init__(self) -> None:
        self.needs = [self.service]
        self.frontend = self.service.frontend

    @property
    def missing_setting(self) -> str:
        gateway = self.service.engine.host.gateway
        if not gateway.pool:
            return "gateway.address floats among the members of a pool, so it needs gateway.pool"
        if gateway.pool_name and not self.frontend["pool"]:
            return "a pool needs gateway.port, such as 8443; to leave the pool, set gateway.pool to none"
        return ""

    def probe(self, host: Host) -> Call[Facts]:
        return call(membership.inspect, self.frontend["pool"])

    def plan(self, facts: Facts, context: Context) -> Plan:
        wanted = facts["wanted"]
        if not wanted:
            return self.leaving(facts, context.host)
        findings = [*self.obstacles(facts, wanted, context), *self.address_obstacles(facts, wanted)]
        if reason := self.reason(facts, wanted, context):
            findings += self.firewall_advice(facts, wanted)
            return Plan(reason, self.job(wanted, context.host), findings=findings)
        names = sorted(member["name"] for member in record.joined(facts["record"]).values())
        return Plan(f"{wanted['name']}: {', '.join(names)}", findings=findings)

    def reason(self, facts: Facts, wanted: PoolSettings, context: Context) -> str:
        joined = facts["state"]["pool"]
        reasons = {
            f"join the pool {wanted['name']}": not (joined and facts["has_secrets"]),
            "take the new settings": joined != wanted,
            f"write {', '.join(facts['damaged'])}": facts["damaged"],
            "tell the other members what it serves": not facts["is_described"],
            "take the pool's authority": not facts["uses_authority"],
            "start the balancer": not facts["balances"],
            "set up keepalived": not facts["floats"],
            "check it afresh": context.force,
        }
        return next((reason for reason, applies in reasons.items() if applies), "")

    def job(self, wanted: PoolSettings, host: Host) -> Job:
        packages = floating.PACKAGES if wanted["address"] else []
        work = call(membership.join, wanted, box_of(host), host.network_options)
        return Job(work, root=True, stoppable=False, from_indexes=IndexDownloads(call(apt.missing, packages)))

    def leaving(self, facts: Facts, host: Host) -> Plan:
        name = facts["record"]["name"]
        if not (name or facts["state"]["pool"]):
            return Plan("in no pool")
        if others := other_pools(facts, host):
            return Plan(f"the box stays in the pool {name}, for the instance {next(iter(others))}")
        message = "the box keeps the pool's keys as they are now, and learns of no later revocation"
        findings = [warning(self.name, message, "see them with {inv} keys")]
        if self.frontend["tls"] == AUTO:
            findings.append(warning(self.name, "it gets an authority of its own", "give its clients {inv} keys --ca"))
        job = Job(call(membership.leave), root=True, stoppable=False)
        return Plan(f"leave the pool {name}", job, findings=findings)

    def question(self, facts: Facts, context: Context) -> Question | None:
        if not (facts["wanted"] and self.plan(facts, context).job):
            return None
        arguments = self.service.server, self.frontend, context.host.address.lower()
        applies = call(membership.needs_new_authority, *arguments)
        return Question(NEW_POOL_AUTHORITY, applies, on_yes=call(membership.allow_new_authority, *arguments))

    def obstacles(self, facts: Facts, wanted: PoolSettings, context: Context) -> Iterator[Finding]:
        joined = facts["state"]["pool"]
        if joined and joined["name"] != wanted["name"]:
            message = f"the box is in the pool {joined['name']}, and can be in only one"
            yield Finding(self.name, message, "leave that first: {inv} provision --set gateway.pool=none")
        if not is_for_peers(wanted["peer_address"]) or wanted["peer_address"] == wanted["address"]:
            message = f"the other members cannot reach this box at {wanted['peer_address']}"
            yield Finding(self.name, message, "set gateway.peer_address to its own address")
        if facts["port_owner"]:
            message = f"port {wanted['peer_port']} is held by {facts['port_owner']}"
            yield Finding("port", message, "choose another gateway.peer_port")
        if not (facts["has_secrets"] or facts["has_openssl"]):
            yield Finding(self.name, "a pool needs openssl on the box", "sudo apt-get install openssl")
        for name, other in other_pools(facts, context.host).items():
            if other != self.frontend["pool"] and not context.overrules:
                message = f"the instance {name} has other settings for the box's pool"
                yield Finding(self.name, message, "give both the same; to change them, add --force for the first")
            backend = facts["state"]["backends"][name]
            model = self.service.engine.model_id()
            its_models = [each["id"] for each in backend["models"]]
            if backend["frontend"]["port"] != self.frontend["port"] and model in its_models:
                message = f"the instance {name} gives the pool a model named {model} too, and a box can give only one"
                fix = "serve all the cards from one instance, or give the model another name"
                yield Finding(self.name, message, fix)

    def address_obstacles(self, facts: Facts, wanted: PoolSettings) -> Iterator[Finding]:
        address = wanted["address"]
        if not address:
            return
        fix = "choose an unused address on the subnet that all members are on"
        if not facts["interface"]:
            yield Finding(self.name, f"gateway.address {address} is on none of the box's subnets", fix)
        elif facts["has_address"] or address in record.present(facts["record"]):
            yield Finding(self.name, f"gateway.address {address} is a box's own address", fix)
        if self.frontend["host"] not in ("0.0.0.0", "::"):
            message = f"the gateway listens only on {self.frontend['host']}, and so not on gateway.address"
            yield Finding(self.name, message, "take out serve.host")

    def firewall_advice(self, facts: Facts, wanted: PoolSettings) -> Iterator[Finding]:
        if facts["firewall"]["enabled"] and facts["firewall"]["refuses"]:
            commands = [f"sudo ufw allow {wanted['peer_port']}/tcp"]
            if wanted["address"]:
                commands.append(f"sudo ufw allow to {floating.GROUP}")
            yield warning(self.name, "ufw is on, and may keep the other members out", " && ".join(commands))


def is_for_peers(written: str) -> bool:
    address = ipaddress.ip_address(written)
    is_special = address.is_loopback or address.is_link_local or address.is_unspecified or address.is_multicast
    return not (is_special or "%" in written)


def box_of(host: Host) -> membership.Box:
    return {"name": host.name or host.address, "reached_as": host.address.lower()}


def other_pools(facts: Facts, host: Host) -> dict[str, PoolSettings]:
    """Return the pool settings of the box's other instances that have any."""
    pools = {name: backend["frontend"]["pool"] for name, backend in facts["state"]["backends"].items()}
    return {name: pool for name, pool in pools.items() if pool and name != host.instance}


def with_pool(steps: list[Step[Any]], service: Service) -> list[Step[Any]]:
    """Put it after the service, so that a box is sent requests only once it can answer them."""
    place = steps.index(service) + 1
    return [*steps[:place], Pool(POOL_STEP, service), *steps[place:]]
