"""A systemd service that runs a release."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from gpubox.diagnosis.checks import Finding, warning
from gpubox.onhost.runtime.files import digest
from gpubox.onhost.serving import cutover, releases, service
from gpubox.onhost.serving.server import key_file
from gpubox.onhost.system import units
from gpubox.remote.calls import Call, call
from gpubox.steps.engine import Command, Engine, Paths
from gpubox.steps.step import GB, Context, Host, Job, Needs, Plan, Requirements, Step
from gpubox.steps.templates import SHARED, template, unit_template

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

    def __post_init__(self) -> None:
        self.settings, self.server = self.engine.serve, self.engine.server()
        self.templates = {
            path.format(unit=self.server["unit"]): name
            for path, name in SUPPORT.items()
            if self.server["dying"] or "watch" not in name
        }

    def support(self, host: Host) -> dict[str, str]:
        return {path: template(SHARED / name)(server=self.server, host=host) for path, name in self.templates.items()}

    def release(self, host: Host, paths: Paths, program: str, commit: str = "", name: str = "") -> releases.Release:
        """The wanted release. Its name comes from its inputs, unless one is given."""
        command, server = self.engine.command(paths), self.server

        def rendered(name: str) -> tuple[str, str]:
            binary = f"{host.state}/releases/{name}/{PurePosixPath(command.argv[0]).name}" if self.engine.copied else ""
            argv = [binary or command.argv[0], *command.argv[1:]]
            values = {"release": name, "argv": argv, "environment": command.environment, "workdir": self.engine.workdir}
            return binary, template(host.template or unit_template([host.recipe]))(
                server=server, user=host.user, **values
            )

        name = name or digest(program, rendered("current"))
        binary, unit = rendered(name)
        return {"id": name, "unit": unit, "program": program, "binary": binary, "commit": commit, "by_hand": False}

    def probe(self, host: Host) -> Call[service.Facts]:
        return call(
            service.inspect, self.server, list(self.templates), self.engine.ports(), host.secrets.known("api") or ""
        )

    def plan(self, facts: service.Facts, context: Context) -> Plan:
        host, built = context.host, context.earlier[self.engine.program]
        paths = {name: plan.path for name, plan in context.earlier.items()}
        wanted, server = self.engine.command(paths), self.server
        commit = context.earlier[self.engine.source].identity if self.engine.source else ""
        release = self.release(host, paths, built.identity, commit)
        key = "" if self.settings.auth == "none" else host.secrets.known("api")
        keyed = facts["keyed"] if key is None else bool(key)
        unit = units.with_key(release["unit"], key_file(server)) if keyed else release["unit"]

        running = facts["launched"]["program"] if facts["launched"] else ""
        if not facts["launched"] and facts["executable"] == built.path and not built.job:
            running = built.identity  # a hand-built server that runs the very build which is wanted
        support = self.support(host)
        restart = self.restart_reason(facts, wanted, release, running, keyed)
        reason = restart or self.mending_reason(facts, unit, support)
        findings = [*self.objections(facts, wanted, release, context.force), *self.cautions(facts, keyed)]
        owns = [f"{host.state}/{part}" for part in ("releases", "stamps", "history.json")] + [server["log"]]
        if not reason:
            return Plan(f"release {release['id']} is running", identity=release["id"], findings=findings, owns=owns)

        change: cutover.Change = {
            "release": release,
            "origin": built.path,
            "support": support,
            "user": host.user,
            "workdir": self.engine.workdir,
            "key": key,
            "restart": bool(restart),
        }
        adoption = call(
            releases.adopt,
            server,
            PurePosixPath(built.path).name if self.engine.copied else "",
            running,
            commit if running else "",
            key,
        )
        return Plan(
            reason,
            Job(
                call(cutover.install, server, change, self.engine.gpu_check(paths)),
                root=True,
                stoppable=False,
                packages=["logrotate"],
                requires=Requirements(disk=GB // 2 if self.engine.copied else 0),
            ),
            identity="" if restart else release["id"],
            present=bool(facts["process"]),
            findings=findings,
            diff=[*self.changed_settings(facts, wanted), *changes(facts["unit"], unit)] if facts["unit"] else [],
            safeguard=Job(adoption, root=True, stoppable=False) if facts["unit"] and not facts["release"] else None,
            owns=owns,
        )

    def restart_reason(
        self, facts: service.Facts, wanted: Command, release: releases.Release, running: str, keyed: bool
    ) -> str:
        """Compare the running process with the wanted one."""
        if not facts["process"]:
            return "start the service" if facts["unit"] else "install and start the service"
        launched = facts["launched"]["unit"] if facts["launched"] else facts["unit"]
        now = Command(facts["process"], {k: v for k, v in units.environment(launched).items() if k != units.RELEASE})
        reasons = {
            "a new program": not running or running != release["program"],
            "another model": self.engine.model_in(now.argv) != self.engine.model_in(wanted.argv),
            "new flags": self.engine.read(now)["serve"] != self.engine.read(wanted)["serve"],
            "another user": units.settings(launched, "User") != units.settings(release["unit"], "User"),
            "another log": units.settings(launched, "StandardOutput")
            != units.settings(release["unit"], "StandardOutput"),
            "a change of API key": facts["process_keyed"] != keyed or (keyed and not facts["key_matches"]),
            "a dead engine": "service_unavailable" in facts["dying"],
            "an unfinished cutover": facts["on_trial"],
        }
        found = [reason for reason, holds in reasons.items() if holds]
        return f"restart for {' and '.join(found)}" if found else ""

    def mending_reason(self, facts: service.Facts, unit: str, support: dict[str, str]) -> str:
        stale = [path for path, text in support.items() if facts["support"][path] != text] + facts["missing_files"]
        reasons = {
            "update the unit, with no restart": facts["unit"] != unit or not facts["release"],
            "put back the release's program": not facts["intact"],
            f"write {', '.join(stale)}": stale,
            "enable the service": not facts["enabled"],
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def objections(
        self, facts: service.Facts, wanted: Command, release: releases.Release, force: bool
    ) -> Iterator[Finding]:
        """A person's decisions, which only --force overrules."""
        if facts["unreadable"]:
            message = "the unit is closed to this user, so its flags cannot be compared with the wanted ones"
            yield Finding("service", message, f"sudo chmod 644 {units.SYSTEM}/{self.server['unit']}.service")
        if force:
            return
        if releases.marks(release).intersection(facts["rejected"]):
            fix = "change the settings to those of the release that runs ({inv} export), or put it back with --force"
            yield Finding(
                "service", "this run would put back a release, program or commit that somebody rolled back from", fix
            )
        elif facts["argv"] and not (facts["release"] and not facts["release"]["by_hand"]):
            theirs, ours = self.export(facts), self.engine.read(wanted)
            keep = {part: {k: v for k, v in theirs[part].items() if ours[part].get(k) != v} for part in theirs}
            if any(keep.values()):
                keep["serve"] |= {k: theirs["serve"][k] for k in ("extra_args",) if "profile" in keep["serve"]}
                lines = [f"- {units.command_line(facts['argv'][1:])}", f"+ {units.command_line(wanted.argv[1:])}"]
                message = "the unit was written or edited by hand, and its flags differ from the wanted ones"
                fix = "to overrule it, add --force. To keep it, put this in the inventory:"
                yield Finding("service", message, fix, evidence=lines, keep={k: v for k, v in keep.items() if v})

    def changed_settings(self, facts: service.Facts, wanted: Command) -> list[str]:
        """In a diff, one changed flag is lost in a long line."""
        old, new = self.export(facts).get("serve", {}), self.engine.read(wanted)["serve"]
        return [f"serve.{key}: {old[key]} -> {new[key]}" for key in new if old.get(key, new[key]) != new[key]]

    def cautions(self, facts: service.Facts, keyed: bool) -> Iterator[Finding]:
        for port, owner in facts["strangers"]:
            yield Finding("port", f"port {port} is held by {owner}", "stop it, or choose another port")
        if not keyed and not self.settings.is_local and self.settings.auth != "none":
            message = f"anyone who can reach port {self.settings.port} can use the server"
            yield warning("api-key", message, "set GPUBOX_API_KEY, or serve.auth=none if that is meant")
        yield from self.engine.warnings()

    def export(self, facts: service.Facts) -> dict[str, Any]:
        return self.engine.read(Command(facts["argv"], facts["environment"])) if facts["argv"] else {}


def changes(old: str, new: str) -> list[str]:
    lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=0))[2:]
    return [line for line in lines if not line.startswith("@@")]
