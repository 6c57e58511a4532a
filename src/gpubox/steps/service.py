"""A systemd service that runs a release."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from msgspec import structs

from gpubox.engine import gateway_rules, service_checks
from gpubox.engine.drift import Drift
from gpubox.engine.engine import Engine, Paths
from gpubox.engine.installed import cards_of, installed_settings
from gpubox.engine.release_builder import ReleaseBuilder
from gpubox.engine.sizing import Serving
from gpubox.engine.templates import SHARED, prepare, template
from gpubox.onhost.artifacts.model_traits import Traits
from gpubox.onhost.gateway.state import Frontend
from gpubox.onhost.releases import adoption, cutover, precheck, service
from gpubox.onhost.runtime import redaction
from gpubox.onhost.runtime.files import digest
from gpubox.onhost.server import isolation
from gpubox.onhost.server.records import Release, settings_digest
from gpubox.onhost.server.spec import Server, Watch
from gpubox.remote.calls import Call, call
from gpubox.settings.common import Serve
from gpubox.step import GB, Context, Host, Job, Needs, Plan, Requirements, Step, paths_of

GATEWAY_STEP = "gateway"
ROUTE = r"(\*|[A-Z]+) /[\w./*-]*"
SUPPORT_FILES = {  # the templates of the files that go with the unit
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
    affects_server = True
    uses_gpus = True
    program_folder = ""  # a folder of the program and its libraries that never changes, so that releases need no copy

    def __post_init__(self) -> None:
        for route in (*self.engine.routes.queued, *self.engine.routes.quick):
            if not re.fullmatch(ROUTE, route, re.ASCII):
                raise ValueError(f"{type(self.engine).__name__}.routes has {route!r}, which is not METHOD /PATH")
        held_steps = filter(None, (self.engine.runs, self.engine.serves))
        self.needs = [*self.needs, *(step for step in held_steps if step not in self.needs)]
        self.named_variables = set(self.engine.serve.environment)
        self.engine = without_removed_secrets(self.engine)
        self.engine_as_given = self.engine
        self.server = self.engine.server()
        self.frontend = gateway_rules.wanted_frontend(self.engine.host, self.settings)
        self.templates = {path.format(unit=self.server["unit"]): name for path, name in SUPPORT_FILES.items()}

    @property
    def settings(self) -> Serve:
        return self.engine.serve

    def suit(self, traits: Traits | None, given: Collection[str], earlier: Serving) -> None:
        """Add to the user's settings, which `given` names: what the model calls for, and what was chosen earlier."""
        engine = self.engine_as_given
        if traits:
            engine = with_settings(engine, engine.suited_to(traits, given))
        self.engine = with_settings(engine, engine.kept_from(earlier))

    def probe(self, host: Host) -> Call[service.Facts]:
        prepare([host.template, *(SHARED / name for name in SUPPORT_FILES.values())])  # while the host answers
        # Only the host can tell whether the server needs a key, so the ports of both cases are looked at.
        builder = self.builder(behind_gateway=True)
        ports = sorted({*builder.ports(), *self.builder(behind_gateway=False).ports()})
        variables = builder.user_variables()
        return call(service.inspect, self.server, list(self.templates), ports, variables, self.engine.promises())

    def plan(self, facts: service.Facts, context: Context) -> Plan:
        if facts["foreign"]:
            finding = service_checks.foreign_unit(self.server["unit"], facts)
            return Plan(f"{self.server['unit']}.service is another program's", findings=[finding])
        builder = self.builder_for(facts)
        drift = self.drift(facts, context)
        findings = list(service_checks.findings(drift, builder.ports(), context))
        plan = Plan("", identity=drift.wanted["id"], findings=findings, owns=[self.server["log"]])
        is_running = bool(facts["process"])
        if reason := drift.restart_reason(self.running_program(facts, context)):
            job = self.cutover(drift, context, restart=True)
            return replace(plan, detail=reason, job=job, identity="", present=is_running)
        if reason := self.repair_reason(drift, context):
            return replace(plan, detail=reason, job=self.cutover(drift, context, restart=False), present=is_running)
        detail = f"release {drift.wanted['id']} is running"
        if kept := builder.kept_secrets(paths_of(context.earlier)):
            detail += f", with the host's own {' and '.join(kept)}"
        return replace(plan, detail=detail)

    def root_check(self, facts: service.Facts, context: Context) -> Call[None] | None:
        if self.plan(facts, context).job and self.drift(facts, context).placement.is_private:
            return call(isolation.require_namespaces)
        return None

    def diff(self, facts: service.Facts, context: Context) -> list[str]:
        return self.drift(facts, context).diff()

    def export(self, facts: service.Facts) -> dict[str, Any]:
        settings = installed_settings(self.engine, facts)
        if "serve" in settings:
            settings["serve"]["auth"] = "none" if facts["auth"] == "none" else "key"
            settings["serve"]["network"] = facts["launch"]["network"]
        return settings | gateway_rules.installed_settings(facts, self.engine.host)

    def frontend_for(self, facts: service.Facts) -> Frontend | None:
        """Return where the gateway is to listen for it on this host, or None if it is to need no key."""
        return self.frontend if gateway_rules.needs_key(self.engine.host, self.settings, facts["auth"]) else None

    def server_for(self, context: Context) -> Server:
        return {**self.server, "any_answer": "answer" in context.skipped_checks}

    def builder(self, behind_gateway: bool) -> ReleaseBuilder:
        return ReleaseBuilder(self.engine, self.server, behind_gateway, self.program_folder, held_secrets={})

    def builder_for(self, facts: service.Facts) -> ReleaseBuilder:
        held = {name: value for name, value in facts["secrets"].items() if name not in self.named_variables}
        return replace(self.builder(bool(self.frontend_for(facts))), held_secrets=held)

    def wanted_release(self, facts: service.Facts, context: Context) -> Release:
        """Return the release to run. If only the host's own secrets would change its name, keep the installed name."""
        builder = self.builder_for(facts)
        installed = facts["release"]
        has_same_variables = not facts["process"] or facts["process"]["variables_match"]
        if builder.held_secrets and installed and has_same_variables:
            release = builder.release(context, installed["id"])
            if settings_digest(release) == settings_digest(installed):
                return release
        return builder.release(context)

    def drift(self, facts: service.Facts, context: Context) -> Drift:
        wanted = self.wanted_release(facts, context)
        return Drift(self.engine, self.server, facts, wanted, self.frontend_for(facts), self.engine_as_given.serve)

    def running_program(self, facts: service.Facts, context: Context) -> str:
        """Return the digest of the running program's inputs, or "" if that is unknown."""
        process = facts["process"]
        if not process:
            return ""
        if process["release"]:
            return process["release"]["program"]
        built = context.of(self.engine.runs)
        return built.identity if process["executable"] == built.path and not built.job else ""

    def may_restart(self, context: Context) -> bool:
        """Tell an earlier step whether the server will be restarted, or whether that depends on work still to do."""
        facts: service.Facts = context.facts[self.name]
        if any(plan.job for name, plan in context.earlier.items() if name in self.dependencies):
            return True
        return bool(self.drift(facts, context).restart_reason(self.running_program(facts, context)))

    def repair_reason(self, drift: Drift, context: Context) -> str:
        if reason := drift.repair_reason(self.support_files(context.host), self.watch(context, drift.wanted)):
            return reason
        backend = gateway_rules.own_backend(drift.facts, context.host)
        gateway = context.earlier.get(GATEWAY_STEP)
        if backend and backend["frontend"] != self.frontend and gateway and not gateway.job:
            return "give the gateway its new settings"  # the gateway's step has left that to this one
        return ""

    def support_files(self, host: Host) -> dict[str, str]:
        return {path: template(SHARED / name)(server=self.server, host=host) for path, name in self.templates.items()}

    def watch(self, context: Context, release: Release) -> Watch:
        return {"cards": cards_of(self.engine, release, context.earlier), "health": digest(self.engine.health)}

    def prerequisites(self, paths: Paths, command: list[str]) -> precheck.Prerequisites:
        gpu_check = self.engine.gpu_check(paths) if self.engine.uses_gpus(command) else []
        return {"models": self.engine.models_in(command), "gpu_check": gpu_check}

    def cutover(self, drift: Drift, context: Context, restart: bool) -> Job:
        host = context.host
        paths = paths_of(context.earlier)
        builder = self.builder_for(drift.facts)
        change: cutover.Change = {
            "release": drift.wanted,
            "origin": paths[self.engine.runs.name],
            "support": self.support_files(host),
            "key": host.secrets.known("api"),
            "variables": builder.hidden_variables(paths),
            "kept_secrets": builder.kept_secrets(paths),
            "frontend": drift.frontend,
            "may_open": self.settings.auth == "none",
            "watch": self.watch(context, drift.wanted),
            "alert": host.alerts.command,
            "box": host.name,
            "settings": host.to_remember,
            "keep": self.settings.keep_releases,
            "force": context.force,
            "restart": restart,
        }
        return Job(
            call(cutover.install, self.server_for(context), change, self.prerequisites(paths, drift.wanted["command"])),
            root=True,
            stoppable=False,
            packages=["logrotate", "iproute2"],
            requires=Requirements(disk=GB // 2 if builder.copies_program else 0),
        )

    def adoption(self, facts: service.Facts, context: Context) -> Job | None:
        """Return the job that saves a hand-written unit as a release. It runs before any step that affects it."""
        if facts["release"] or facts["foreign"] or not facts["unit"]:
            return None
        wanted = self.wanted_release(facts, context)
        program = self.running_program(facts, context)
        commit = wanted["commit"] if program else ""
        adopt = call(adoption.adopt, self.server, PurePosixPath(wanted["binary"]).name, program, commit)
        return Job(adopt, root=True, stoppable=False)


def without_removed_secrets(engine: Engine) -> Engine:
    """Take out the secret variables that the settings give as `none`."""
    variables = engine.serve.environment
    kept = {name: value for name, value in variables.items() if not redaction.is_removal(name, value)}
    return with_settings(engine, {} if kept == variables else {"environment": kept})


def with_settings(engine: Engine, changes: dict[str, Any]) -> Engine:
    return replace(engine, serve=structs.replace(engine.serve, **changes)) if changes else engine
