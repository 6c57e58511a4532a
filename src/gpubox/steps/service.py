"""A systemd service that runs a release."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from msgspec import structs

from gpubox.engine import frontend, service_checks
from gpubox.engine.drift import Drift
from gpubox.engine.engine import Engine, Paths
from gpubox.engine.installed import cards_of, installed_settings
from gpubox.engine.release_builder import ReleaseBuilder
from gpubox.engine.templates import SHARED, template
from gpubox.onhost.gateway.state import Frontend
from gpubox.onhost.releases import adoption, cutover, precheck, service
from gpubox.onhost.runtime import redaction
from gpubox.onhost.runtime.files import digest
from gpubox.onhost.server import isolation
from gpubox.onhost.server.records import Release, settings_digest
from gpubox.onhost.server.spec import Server, Watch
from gpubox.remote.calls import Call, call
from gpubox.step import GB, Context, Host, Job, Needs, Plan, Requirements, Step, paths_of

ROUTE = r"(\*|[A-Z]+) /[\w./*-]*"
SUPPORT = {
    "/etc/logrotate.d/{unit}": "logrotate.j2",
    "/etc/needrestart/conf.d/gpubox-{unit}.conf": "needrestart.conf.j2",
    "/etc/systemd/system/{unit}-watch.service": "watch.service.j2",
    "/etc/systemd/system/{unit}-watch.timer": "watch.timer.j2",
}


@dataclass
class Service(Step[service.Facts]):
    """Install the unit and switch to the wanted release."""

    name: str
    engine: Engine
    needs: Needs = ()

    folder = "/var/lib"
    affects_server = uses_gpus = True
    in_place = ""  # a folder of the program and its libraries that never changes, so that releases need no copy

    def __post_init__(self) -> None:
        for route in (*self.engine.routes.queued, *self.engine.routes.quick):
            if not re.fullmatch(ROUTE, route, re.ASCII):
                raise ValueError(f"{type(self.engine).__name__}.routes has {route!r}, which is not METHOD /PATH")
        self.drop_secrets()
        self.settings = self.engine.serve
        self.server = self.engine.basics() | self.engine.server()
        self.front = frontend.wanted(self.engine.host, self.settings)
        self.templates = {path.format(unit=self.server["unit"]): name for path, name in SUPPORT.items()}

    def drop_secrets(self) -> None:
        """Take out the secret variables that the settings give as `none`."""
        serve = self.engine.serve
        self.named_variables = set(serve.environment)
        kept = {name: value for name, value in serve.environment.items() if not redaction.is_removal(name, value)}
        if kept != serve.environment:
            self.engine = replace(self.engine, serve=structs.replace(serve, environment=kept))

    def front_for(self, facts: service.Facts) -> Frontend | None:
        """What it asks of the gateway on this host. None for a server that needs no key."""
        return self.front if frontend.needs_key(self.engine.host, self.settings, facts["auth"]) else None

    def server_for(self, context: Context) -> Server:
        """What a job that proves the server is told of it."""
        return {**self.server, "any_answer": "answer" in context.skipped_checks}

    def builder(self, closed: bool, held: dict[str, str] | None = None) -> ReleaseBuilder:
        return ReleaseBuilder(self.engine, self.server, closed, self.in_place, held or {})

    def builder_for(self, facts: service.Facts) -> ReleaseBuilder:
        held = {name: shown for name, shown in facts["secrets"].items() if name not in self.named_variables}
        return self.builder(bool(self.front_for(facts)), held)

    def release(self, facts: service.Facts, context: Context) -> Release:
        """The wanted one. Without the secrets that its name depends on, it is the installed one if all else agrees."""
        builder = self.builder_for(facts)
        installed = facts["release"]
        process = facts["process"]
        if builder.held and installed and (not process or process["variables_match"]):
            same = builder.release(context, installed["id"])
            if settings_digest(same) == settings_digest(installed):
                return same
        return builder.release(context)

    def support(self, host: Host) -> dict[str, str]:
        return {path: template(SHARED / name)(server=self.server, host=host) for path, name in self.templates.items()}

    def probe(self, host: Host) -> Call[service.Facts]:
        """Only the host can tell whether the server is to be closed, so the ports of both cases are asked about."""
        closed = self.builder(closed=True)
        ports = sorted({*closed.ports(), *self.builder(closed=False).ports()})
        return call(
            service.inspect, self.server, list(self.templates), ports, closed.variables(), self.engine.promises()
        )

    def plan(self, facts: service.Facts, context: Context) -> Plan:
        if facts["foreign"]:
            return Plan(
                f"{self.server['unit']}.service is another program's", findings=[service_checks.taken(self, facts)]
            )
        host = context.host
        wanted_front = self.front_for(facts)
        release = self.release(facts, context)
        drift = Drift(self.engine, self.server, facts, release, wanted_front)
        restart = drift.restart_reason(self.running_program(facts, context))
        reason = restart or drift.mending_reason(self.support(host), self.watch(context, release))
        if not reason and self.has_old_front(facts, context):
            reason = "give the gateway its new settings"
        findings = [
            *service_checks.obstacles(self, facts, context),
            *frontend.obstacles(facts, host, self.settings, release["endpoint"]["model"]),
            *(() if context.force else drift.decisions()),
            *service_checks.cautions(self, facts),
        ]
        owns = [self.server["log"]]
        if not reason:
            kept = " and ".join(self.builder_for(facts).kept_secrets(paths_of(context.earlier)))
            detail = f"release {release['id']} is running" + (f", with the host's own {kept}" if kept else "")
            return Plan(detail, identity=release["id"], findings=findings, owns=owns)
        return Plan(
            reason,
            self.cutover(context, drift, bool(restart)),
            identity="" if restart else release["id"],
            present=bool(facts["process"]),
            findings=findings,
            owns=owns,
        )

    def may_restart(self, context: Context) -> bool:
        """For the step before it: whether the server is to be restarted, or that depends on work still to be done."""
        facts: service.Facts = context.facts[self.name]
        drift = Drift(self.engine, self.server, facts, self.release(facts, context), self.front_for(facts))
        has_work = any(plan.job for name, plan in context.earlier.items() if name in self.dependencies)
        return has_work or bool(drift.restart_reason(self.running_program(facts, context)))

    def has_old_front(self, facts: service.Facts, context: Context) -> bool:
        """Whether the gateway's step has left it to this one to change the front."""
        member = frontend.own_member(facts, context.host)
        gateway = context.earlier.get("gateway")
        return bool(member and gateway and not gateway.job and member["front"] != self.front)

    def watch(self, context: Context, release: Release) -> Watch:
        return {"cards": cards_of(self.engine, release, context.earlier), "health": digest(self.engine.health)}

    def running_program(self, facts: service.Facts, context: Context) -> str:
        """The digest of the running program's inputs, if it is known."""
        process = facts["process"]
        built = context.earlier[self.engine.program_step]
        if process and process["release"]:
            return process["release"]["program"]
        runs_the_build = process and process["executable"] == built.path and not built.job
        return built.identity if runs_the_build else ""

    def cutover(self, context: Context, drift: Drift, restart: bool) -> Job:
        host = context.host
        paths = paths_of(context.earlier)
        release = drift.wanted
        builder = self.builder_for(drift.facts)
        change: cutover.Change = {
            "release": release,
            "origin": paths[self.engine.program_step],
            "support": self.support(host),
            "user": host.user,
            "workdir": self.engine.workdir,
            "key": host.secrets.known("api"),
            "variables": builder.hidden_variables(paths, release["id"]),
            "kept_secrets": builder.kept_secrets(paths),
            "front": drift.front,
            "may_open": self.settings.auth == "none",
            "watch": self.watch(context, release),
            "alert": host.alerts.command,
            "keep": self.settings.keep_releases,
            "force": context.force,
            "restart": restart,
        }
        work = call(cutover.install, self.server_for(context), change, self.needs_of(paths, release["command"]))
        requires = Requirements(disk=GB // 2 if builder.copies else 0)
        return Job(work, root=True, stoppable=False, packages=["logrotate", "iproute2"], requires=requires)

    def needs_of(self, paths: Paths, command: list[str]) -> precheck.Needs:
        gpu_check = self.engine.gpu_check(paths) if self.engine.uses_gpus(command) else []
        return {"models": self.engine.models_in(command), "gpu_check": gpu_check}

    def drift(self, facts: service.Facts, context: Context) -> Drift:
        return Drift(self.engine, self.server, facts, self.release(facts, context), self.front_for(facts))

    def root_check(self, facts: service.Facts, context: Context) -> Call[None] | None:
        if self.plan(facts, context).job and self.drift(facts, context).placement.is_private:
            return call(isolation.require_namespaces)
        return None

    def diff(self, facts: service.Facts, context: Context) -> list[str]:
        return self.drift(facts, context).diff()

    def adoption(self, facts: service.Facts, context: Context) -> Job | None:
        """Return the job that saves a hand-written unit as a release. It runs before any step that affects it."""
        if facts["release"] or facts["foreign"] or not facts["unit"]:
            return None
        wanted = self.release(facts, context)
        program = self.running_program(facts, context)
        commit = wanted["commit"] if program else ""
        adopt = call(adoption.adopt, self.server, PurePosixPath(wanted["binary"]).name, program, commit)
        return Job(adopt, root=True, stoppable=False)

    def export(self, facts: service.Facts) -> dict[str, Any]:
        settings = installed_settings(self.engine, facts)
        if "serve" in settings:
            settings["serve"]["auth"] = "none" if facts["auth"] == "none" else "key"
            settings["serve"]["network"] = facts["launch"]["network"]
        return settings | frontend.installed_settings(facts, self.engine.host)
