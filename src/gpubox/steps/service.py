"""A systemd service that runs a release."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from msgspec import structs

from gpubox.onhost.artifacts.artifact import Artifact
from gpubox.onhost.gateway.state import Front
from gpubox.onhost.runtime import masks
from gpubox.onhost.runtime.files import digest
from gpubox.onhost.serving import adoption, cutover, hiding, isolation, service, successor
from gpubox.onhost.serving.releases import Release
from gpubox.onhost.serving.server import Watch, endpoint_of
from gpubox.onhost.system import card_order, units
from gpubox.remote.calls import Call, call
from gpubox.settings import references
from gpubox.settings.common import is_address
from gpubox.steps import front, service_checks
from gpubox.steps.drift import Drift, installed_settings
from gpubox.steps.engines import Command, Engine, Paths
from gpubox.steps.step import GB, Context, Host, Job, Needs, Plan, Requirements, Step, paths_of
from gpubox.steps.templates import SHARED, template, unit_template
from gpubox.steps.watch import watch_of

ROUTE = r"(\*|[A-Z]+) /[\w./*-]*"
SHIFT = 10000  # of an engine's port on loopback, to one that is not given to outgoing connections
FIRST_EPHEMERAL = 32768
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
    disturbs = uses_gpus = True
    in_place = ""  # a folder of the program and its libraries that never changes, so that releases need no copy

    def __post_init__(self) -> None:
        for route in (*self.engine.routes.queued, *self.engine.routes.quick):
            if not re.fullmatch(ROUTE, route, re.ASCII):
                raise ValueError(f"{type(self.engine).__name__}.routes has {route!r}, which is not METHOD /PATH")
        self.settings, self.server = self.engine.serve, self.engine.basics() | self.engine.server()
        self.front = front.wanted(self.engine.host, self.settings)
        self.is_watched = bool(self.server["dying"] or self.engine.host.alerts.command)
        self.templates = {
            path.format(unit=self.server["unit"]): name
            for path, name in SUPPORT.items()
            if self.is_watched or "watch" not in name
        }

    def front_for(self, facts: service.Facts) -> Front | None:
        """What it asks of the gateway on this host. None for a server that needs no key."""
        return self.front if front.needs_key(self.engine.host, self.settings, facts["auth"]) else None

    def is_isolated(self, closed: bool) -> bool:
        return closed or self.server["opens_ports"]

    def addressed(self, closed: bool) -> Engine:
        """The engine, told where to listen. In a network of its own it can have the very address that clients use."""
        serve = self.settings
        if self.is_isolated(closed) and serve.network == isolation.HOST:
            port = serve.port + SHIFT if serve.port + SHIFT < FIRST_EPHEMERAL else serve.port % SHIFT + SHIFT
            serve = structs.replace(serve, host="127.0.0.1", port=port)
        elif self.is_isolated(closed) and not is_address(serve.host):  # it could not look up a name there
            serve = structs.replace(serve, host="127.0.0.1")
        return self.engine if serve is self.settings else replace(self.engine, serve=serve)

    def ports(self, closed: bool) -> list[int]:
        """Those that it takes on the host, besides the gateway's."""
        is_private = self.is_isolated(closed) and self.settings.network == isolation.PRIVATE
        of_engine = [] if is_private else self.addressed(closed).ports()
        return of_engine if closed else list(dict.fromkeys([self.settings.port, *of_engine]))

    def support(self, host: Host) -> dict[str, str]:
        return {path: template(SHARED / name)(server=self.server, host=host) for path, name in self.templates.items()}

    @property
    def copies(self) -> bool:
        return self.engine.copied and not self.in_place

    def with_libraries(self, command: Command) -> Command:
        if not self.in_place:
            return command
        folders = filter(None, (self.in_place, command.environment.get("LD_LIBRARY_PATH")))
        return replace(command, environment={**command.environment, "LD_LIBRARY_PATH": ":".join(folders)})

    def variables(self) -> dict[str, str]:
        """serve.environment as the engine gets it, and the secrets that the engine's flags refer to."""
        flags = [*self.settings.extra_args, *getattr(self.settings, "unchecked_args", ())]
        in_flags = {masks.PREFIX + name: masks.reference(name) for name in references.names_in(" ".join(flags))}
        in_command = self.with_libraries(Command([], self.settings.environment)).environment
        own = {name: in_command[name] for name in self.settings.environment}
        return {name: masks.filled(value) for name, value in (own | in_flags).items()}

    def hidden_variables(self, unit: str) -> dict[str, str]:
        """Those that stay out of this unit: the owner's, and any secret that the recipe itself sets."""
        secrets = {name: value for name, value in units.environment(unit).items() if masks.is_secret(name, value)}
        return secrets | self.variables()

    def unit(self, host: Host, paths: Paths, name: str, closed: bool) -> tuple[str, str]:
        """The path of the program's copy in the release of this name, if it has one, and the release's whole unit."""
        command = self.with_libraries(self.addressed(closed).command(paths))
        binary = f"{host.state}/releases/{name}/{PurePosixPath(command.argv[0]).name}" if self.copies else ""
        return binary, template(host.template or unit_template([host.recipe]))(
            server=self.server,
            user=host.user,
            release=name,
            argv=[binary or command.argv[0], *command.argv[1:]],
            environment=command.environment,
            workdir=self.engine.workdir,
        )

    def public_unit(self, host: Host, paths: Paths, name: str, closed: bool) -> str:
        """The release's unit as it is written, for anybody to read."""
        _, unit = self.unit(host, paths, name, closed)
        hidden = self.hidden_variables(unit)
        return hiding.moved_out(unit, hidden, hiding.path_of(host.state, name)) if hidden else unit

    def release_name(self, context: Context, closed: bool) -> str:
        """By its program, its unit, and any secrets that the unit refers to."""
        built = context.earlier[self.engine.program_step]
        copy, text = self.unit(context.host, paths_of(context.earlier), "current", closed)
        name = digest(built.identity, (copy, card_order.without_it(text)))  # so the releases of 0.1.0 keep their names
        is_all_in_the_unit = self.variables().keys() == self.settings.environment.keys() and "${env:" not in text
        if is_all_in_the_unit and self.addressed(closed) is self.engine:
            return name
        return digest(name, self.variables(), self.settings.host, self.settings.network)

    def release(self, context: Context, closed: bool) -> Release:
        engine, host, paths = self.addressed(closed), context.host, paths_of(context.earlier)
        built, model = context.earlier[engine.program_step], context.earlier.get(engine.model_step)
        source = context.earlier.get(engine.source)
        name = self.release_name(context, closed)
        binary, _ = self.unit(host, paths, name, closed)
        unit = self.public_unit(host, paths, name, closed)
        command, written = engine.command(paths), units.Unit("", unit, {})
        program: Artifact = {"content": built.identity, "path": built.path, "files": {}, "since": 0}
        return {
            "workdir": written.workdir,
            "user": written.last("User"),
            "log": written.log,
            "command": [binary or command.argv[0], *command.argv[1:]],
            "environment": hiding.shown(command.environment),
            "endpoint": endpoint_of(engine.basics() | engine.server(), command.argv),
            "listen": {"host": self.settings.host, "port": self.settings.port},
            "network": self.settings.network if self.is_isolated(closed) else isolation.PRIVATE,
            "id": name,
            "recipe": host.recipe,
            "unit": unit,
            "program": built.identity,
            "binary": binary,
            "commit": source.identity if source else built.values.get("commit", ""),
            "by_hand": False,
            "artifacts": {"program": program, **({"model": model.artifact} if model and model.artifact else {})},
            "promises": engine.promises(),
            "uses": sorted({path for plan in context.earlier.values() for path in plan.paths}),
        }

    def probe(self, host: Host) -> Call[service.Facts]:
        ports = sorted({*self.ports(closed=True), *self.ports(closed=False)})
        return call(service.inspect, self.server, list(self.templates), ports, self.variables(), self.engine.promises())

    def plan(self, facts: service.Facts, context: Context) -> Plan:
        if facts["foreign"]:
            return Plan(
                f"{self.server['unit']}.service is another program's", findings=[service_checks.taken(self, facts)]
            )
        host, wanted_front = context.host, self.front_for(facts)
        release = self.release(context, closed=bool(wanted_front))
        drift = Drift(self.engine, self.server, facts, release, wanted_front)
        restart = drift.restart_reason(self.running_program(facts, context))
        reason = restart or drift.mending_reason(self.support(host), self.watch(context, release))
        findings = [
            *service_checks.obstacles(self, facts, context),
            *front.obstacles(facts, host, self.settings, release["endpoint"]["model"]),
            *(() if context.force else drift.decisions()),
            *service_checks.cautions(self, facts),
        ]
        owns = [self.server["log"]]
        if not reason:
            return Plan(f"release {release['id']} is running", identity=release["id"], findings=findings, owns=owns)
        makes_namespace = drift.placement.network == isolation.PRIVATE
        return Plan(
            reason,
            self.cutover(context, release, wanted_front, bool(restart), ["iproute2"] if makes_namespace else []),
            identity="" if restart else release["id"],
            present=bool(facts["process"]),
            findings=findings,
            diff=drift.diff(),
            safeguard=self.adoption(facts, context, release),
            precondition=call(isolation.require_namespaces) if makes_namespace else None,
            owns=owns,
        )

    def watch(self, context: Context, release: Release) -> Watch | None:
        return watch_of(self.engine, release, context.earlier) if self.is_watched else None

    def running_program(self, facts: service.Facts, context: Context) -> str:
        """The digest of the running program's inputs, if it is known."""
        process, built = facts["process"], context.earlier[self.engine.program_step]
        if process and process["release"]:
            return process["release"]["program"]
        runs_the_build = process and process["executable"] == built.path and not built.job
        return built.identity if runs_the_build else ""

    def cutover(
        self, context: Context, release: Release, wanted_front: Front | None, restart: bool, packages: list[str]
    ) -> Job:
        host, paths = context.host, paths_of(context.earlier)
        _, unit = self.unit(host, paths, release["id"], closed=bool(wanted_front))
        change: cutover.Change = {
            "release": release,
            "origin": paths[self.engine.program_step],
            "support": self.support(host),
            "user": host.user,
            "workdir": self.engine.workdir,
            "key": host.secrets.known("api"),
            "variables": self.hidden_variables(unit),
            "front": wanted_front,
            "may_open": self.settings.auth == "none",
            "watch": self.watch(context, release),
            "alert": host.alerts.command or "",
            "keep": self.settings.keep_releases,
            "force": context.force,
            "restart": restart,
        }
        work = call(cutover.install, self.server, change, self.needs_of(paths, release["command"]))
        requires = Requirements(disk=GB // 2 if self.copies else 0)
        return Job(work, root=True, stoppable=False, packages=["logrotate", *packages], requires=requires)

    def needs_of(self, paths: Paths, command: list[str]) -> successor.Needs:
        gpu_check = self.engine.gpu_check(paths) if self.engine.uses_gpus(command) else []
        return {"models": self.engine.models_in(command), "gpu_check": gpu_check}

    def adoption(self, facts: service.Facts, context: Context, wanted: Release) -> Job | None:
        if facts["release"] or not facts["unit"]:
            return None
        program, name = self.running_program(facts, context), PurePosixPath(wanted["binary"]).name
        work = call(adoption.adopt, self.server, name, program, program and wanted["commit"])
        return Job(work, root=True, stoppable=False)

    def export(self, facts: service.Facts) -> dict[str, Any]:
        settings = installed_settings(self.engine, facts)
        if "serve" in settings:
            settings["serve"]["auth"] = "none" if facts["auth"] == "none" else "key"
            settings["serve"]["network"] = facts["launch"]["network"]
        return settings | front.installed_settings(facts, self.engine.host)
