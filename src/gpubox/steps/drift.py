"""How a host's service differs from the wanted one, and what a person has decided about it."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.serving import api, releases, service
from gpubox.onhost.serving.releases import Launch, Release
from gpubox.onhost.serving.server import Server
from gpubox.onhost.system import units
from gpubox.steps.engine import Command, Engine

CLOCK_TICK = 0.05  # a process's start is known only this well


def settings_of(engine: Engine, launch: Launch) -> dict[str, Any]:
    return (
        engine.read(Command(launch["command"], launch["environment"], launch["workdir"])) if launch["command"] else {}
    )


def installed_settings(engine: Engine, facts: service.Facts) -> dict[str, Any]:
    """What the host's unit says. What it leaves to the engine is as the process has it."""
    settings, process = settings_of(engine, facts["launch"]), facts["process"]
    if settings and process:
        chosen = {name.partition(".")[2]: value for name, value in process["reported"].items()}
        port = {"port": process["port"]} if process["port"] and not facts["launch"]["endpoint"]["port"] else {}
        settings["serve"] = {**chosen, **settings["serve"], **port}
    return settings


@dataclass
class Drift:
    engine: Engine
    server: Server
    facts: service.Facts
    wanted: Release
    keyed: bool

    @property
    def unit(self) -> str:
        return releases.unit_text(self.server, self.wanted, self.keyed)

    def restart_reason(self, program: str) -> str:
        """Compare the running process, whose program has these inputs, with the wanted one."""
        engine, wanted, process = self.engine, self.wanted, self.facts["process"]
        if not process:
            return "start the service" if self.facts["unit"] else "install and start the service"
        now: Launch = process["release"] or self.facts["launch"]
        flags = engine.read(Command(process["command"], now["environment"]))
        reasons = {
            "a new program": not program or program != wanted["program"],
            "another model": self.has_another_model(process),
            "a frozen process": process["frozen"],
            "new flags": flags["serve"] != settings_of(engine, wanted)["serve"] or not process["secrets_match"],
            "another user": now["user"] != wanted["user"],
            "another log": now["log"] != wanted["log"],
            "a change of API key": process["keyed"] != self.keyed or (self.keyed and not process["key_matches"]),
            "a dead engine": api.says(self.server["dead"], process["dying"]),
            "an unfinished cutover": self.facts["on_trial"],
        }
        found = [reason for reason, holds in reasons.items() if holds]
        return f"restart for {' and '.join(found)}" if found else ""

    def has_another_model(self, process: service.Running) -> bool:
        """By its path; by its content, if its release names that; or by its having loaded before the content came."""
        loaded, wanted = releases.model_of(process["release"]), releases.model_of(self.wanted)
        return (
            self.engine.models_in(process["command"]) != self.engine.models_in(self.wanted["command"])
            or len({loaded["content"], wanted["content"]} - {""}) > 1
            or process["started"] + CLOCK_TICK < wanted["since"]
        )

    def mending_reason(self, support: dict[str, str]) -> str:
        facts = self.facts
        stale = [path for path, text in support.items() if facts["support"][path] != text] + facts["missing_files"]
        reasons = {
            "update the unit, with no restart": facts["unit"] != self.unit or not facts["release"],
            "put back the release's program": not facts["intact"],
            f"write {', '.join(stale)}": stale,
            "move secrets to where only root can read them": facts["exposed"],
            "enable the service": not facts["enabled"],
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def decisions(self) -> Iterator[Finding]:
        """A rollback or a hand edit that this run would undo."""
        release = self.facts["release"]
        if releases.marks(self.wanted).intersection(self.facts["rejected"]):
            message = "this run would put back a release, program or commit that somebody rolled back from"
            fix = "change the settings to those of the release that runs ({inv} export), or put it back with --force"
            yield Finding("service", message, fix)
        elif (not release or release["by_hand"]) and (keep := self.to_keep()):
            theirs, ours = (units.command_line(each["command"][1:]) for each in (self.facts["launch"], self.wanted))
            message = "the unit was written or edited by hand, and its flags differ from the wanted ones"
            fix = "to overrule it, add --force. To keep it, put this in the inventory:"
            yield Finding("service", message, fix, evidence=[f"- {theirs}", f"+ {ours}"], keep=keep)
        elif release:
            old, new = (settings_of(self.engine, each)["serve"] for each in (release, self.wanted))
            yield from self.engine.objections(old, new)

    def to_keep(self) -> dict[str, Any]:
        """The settings that would make the wanted flags the installed ones."""
        theirs, ours = installed_settings(self.engine, self.facts), settings_of(self.engine, self.wanted)
        keep = {part: {k: v for k, v in theirs[part].items() if ours.get(part, {}).get(k) != v} for part in theirs}
        if "profile" in keep.get("serve", {}):  # the other flags are told relative to it
            keep["serve"]["extra_args"] = theirs["serve"]["extra_args"]
        return {part: values for part, values in keep.items() if values}

    def diff(self) -> list[str]:
        """The changed settings, since one changed flag is lost in a long line, and then the unit's changed lines."""
        if not self.facts["unit"]:
            return []
        old = installed_settings(self.engine, self.facts).get("serve", {})
        new = settings_of(self.engine, self.wanted)["serve"]
        settings = [f"serve.{key}: {old[key]} -> {new[key]}" for key in new if old.get(key, new[key]) != new[key]]
        lines = list(difflib.unified_diff(self.facts["unit"].splitlines(), self.unit.splitlines(), lineterm="", n=0))
        return [*settings, *(line for line in lines[2:] if not line.startswith("@@"))]
