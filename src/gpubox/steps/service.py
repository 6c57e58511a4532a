"""A systemd service that runs a release."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from gpubox.onhost.artifacts.artifact import Artifact
from gpubox.onhost.runtime.files import digest
from gpubox.onhost.serving import adoption, hiding, key_style, service, successor
from gpubox.onhost.serving.releases import Release
from gpubox.onhost.serving.server import Watch, endpoint_of
from gpubox.onhost.system import card_order, units
from gpubox.remote.calls import Call, call
from gpubox.steps import front, service_checks
from gpubox.steps.drift import Drift, installed_settings
from gpubox.steps.engines import Command, Engine, Paths
from gpubox.steps.step import GB, Context, Host, Job, Needs, Plan, Requirements, Step, paths_of
from gpubox.steps.templates import SHARED, template, unit_template
from gpubox.steps.watch import watch_of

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
        if not self.engine.key.keys() & {"flag", "variable"}:
            raise ValueError(f"{type(self.engine).__name__}.key must name the flag or the variable for an API key")
        self.settings, self.server = self.engine.serve, self.engine.basics() | self.engine.server()
        self.front = front.wanted(self.engine.host, self.settings)
        self.is_watched = bool(self.server["dying"] or self.engine.host.alerts.command)
        self.templates = {
            path.format(unit=self.server["unit"]): name
            for path, name in SUPPORT.items()
            if self.is_watched or "watch" not in name
        }

    @property
    def ports(self) -> list[int]:
        """Those that the engine opens."""
        moved = {self.settings.port: self.front["engine_port"]} if self.front else {}
        return [moved.get(port, port) for port in self.engine.ports()]

    def support(self, host: Host) -> dict[str, str]:
        return {path: template(SHARED / name)(server=self.server, host=host) for path, name in self.templates.items()}

    def key(self, host: Host) -> str | None:
        """The key that this run gives the server. None keeps the host's, and "" removes it."""
        if self.settings.auth == "none":
            return ""
        given = host.secrets.known("api")
        return given and key_style.spelt(self.server["key"], given)

    @property
    def copies(self) -> bool:
        return self.engine.copied and not self.in_place

    def with_libraries(self, command: Command) -> Command:
        if not self.in_place:
            return command
        folders = filter(None, (self.in_place, command.environment.get("LD_LIBRARY_PATH")))
        return replace(command, environment={**command.environment, "LD_LIBRARY_PATH": ":".join(folders)})

    def unit(self, host: Host, paths: Paths, name: str) -> tuple[str, str]:
        """The path of the program's copy in the release of this name, if it has one, and the release's unit."""
        command = self.with_libraries(self.engine.command(paths))
        binary = f"{host.state}/releases/{name}/{PurePosixPath(command.argv[0]).name}" if self.copies else ""
        return binary, template(host.template or unit_template([host.recipe]))(
            server=self.server,
            user=host.user,
            release=name,
            argv=[binary or command.argv[0], *command.argv[1:]],
            environment=command.environment,
            workdir=self.engine.workdir,
        )

    def release(self, context: Context) -> Release:
        """The wanted release, named by its program and its unit."""
        engine, host, paths = self.engine, context.host, paths_of(context.earlier)
        built, model = context.earlier[engine.program_step], context.earlier.get(engine.model_step)
        source = context.earlier.get(engine.source)
        copy, text = self.unit(host, paths, "current")
        name = digest(built.identity, (copy, card_order.without_it(text)))  # so the releases of 0.1.0 keep their names
        binary, unit = self.unit(host, paths, name)
        unit, _ = hiding.split(host.state, name, unit)
        command, written = engine.command(paths), units.Unit("", unit, {})
        program: Artifact = {"content": built.identity, "path": built.path, "files": {}, "since": 0}
        return {
            "workdir": written.workdir,
            "user": written.last("User"),
            "log": written.log,
            "command": [binary or command.argv[0], *command.argv[1:]],
            "environment": hiding.shown(command.environment),
            "endpoint": endpoint_of(self.server, command.argv),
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
        key = "" if self.front else self.key(host) or ""
        return call(
            service.inspect,
            self.server,
            list(self.templates),
            self.ports,
            key,
            hiding.secrets_of(self.settings.environment),
            self.engine.promises(),
        )

    def plan(self, facts: service.Facts, context: Context) -> Plan:
        if facts["foreign"]:
            return Plan(
                f"{self.server['unit']}.service is another program's", findings=[service_checks.taken(self, facts)]
            )
        host, release = context.host, self.release(context)
        drift = self.drift(facts, host, release)
        restart = drift.restart_reason(self.running_program(facts, context))
        reason = restart or drift.mending_reason(self.support(host), self.watch(context, release))
        reason = reason or ("remove what is left of the gateway" if front.has_leftovers(facts, host) else "")
        findings = [
            *service_checks.obstacles(self, facts, context),
            *front.obstacles(facts, host, self.key(host), release["endpoint"]["model"]),
            *(() if context.force else drift.decisions()),
            *service_checks.cautions(self, facts, drift.keyed),
        ]
        owns = [self.server["log"]]
        if not reason:
            return Plan(f"release {release['id']} is running", identity=release["id"], findings=findings, owns=owns)
        return Plan(
            reason,
            self.cutover(context, release, bool(restart)),
            identity="" if restart else release["id"],
            present=bool(facts["process"]),
            findings=findings,
            diff=drift.diff(),
            safeguard=self.adoption(facts, context, release),
            owns=owns,
        )

    def watch(self, context: Context, release: Release) -> Watch | None:
        return watch_of(self.engine, release, context.earlier) if self.is_watched else None

    def drift(self, facts: service.Facts, host: Host, release: Release) -> Drift:
        """Settings that say nothing of the gateway leave the engine where it is."""
        port, key = facts["loopback"] if host.gateway.port is None else 0, self.key(host)
        if self.front:
            port = self.front["engine_port"]
        keyed = facts["keyed"] if key is None else bool(key)
        return Drift(self.engine, self.server, facts, release, keyed or bool(port), port)

    def running_program(self, facts: service.Facts, context: Context) -> str:
        """The digest of the running program's inputs, if it is known."""
        process, built = facts["process"], context.earlier[self.engine.program_step]
        if process and process["release"]:
            return process["release"]["program"]
        runs_the_build = process and process["executable"] == built.path and not built.job
        return built.identity if runs_the_build else ""

    def cutover(self, context: Context, release: Release, restart: bool) -> Job:
        from gpubox.onhost.serving import cutover  # an unchanged run is spared its import

        host, paths = context.host, paths_of(context.earlier)
        change: cutover.Change = {
            "release": release,
            "origin": paths[self.engine.program_step],
            "support": self.support(host),
            "user": host.user,
            "workdir": self.engine.workdir,
            "key": self.key(host),
            "secrets": hiding.split(host.state, release["id"], self.unit(host, paths, release["id"])[1])[1],
            "front": self.front,
            "watch": self.watch(context, release),
            "alert": host.alerts.command or "",
            "keep": self.settings.keep_releases,
            "force": context.force,
            "restart": restart,
        }
        work = call(cutover.install, self.server, change, self.needs_of(paths, release["command"]))
        requires = Requirements(disk=GB // 2 if self.copies else 0)
        return Job(work, root=True, stoppable=False, packages=["logrotate"], requires=requires)

    def needs_of(self, paths: Paths, command: list[str]) -> successor.Needs:
        gpu_check = self.engine.gpu_check(paths) if self.engine.uses_gpus(command) else []
        return {"models": self.engine.models_in(command), "gpu_check": gpu_check}

    def adoption(self, facts: service.Facts, context: Context, wanted: Release) -> Job | None:
        if facts["release"] or not facts["unit"]:
            return None
        program, name = self.running_program(facts, context), PurePosixPath(wanted["binary"]).name
        work = call(adoption.adopt, self.server, name, program, program and wanted["commit"], self.key(context.host))
        return Job(work, root=True, stoppable=False)

    def export(self, facts: service.Facts) -> dict[str, Any]:
        return {**installed_settings(self.engine, facts), **front.installed_settings(facts, self.engine.host)}
