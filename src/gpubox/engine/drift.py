"""How a host's service differs from the wanted one, and what a person has decided about it."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpubox.diagnosis.checks import Finding
from gpubox.engine import frontend
from gpubox.engine.engine import Command, Engine
from gpubox.engine.installed import by_bus, installed_settings, settings_of, with_address
from gpubox.onhost.gateway import api_keys
from gpubox.onhost.gateway.state import Frontend
from gpubox.onhost.monitor import alerts
from gpubox.onhost.releases import service
from gpubox.onhost.server import access, engine_api, records
from gpubox.onhost.server.isolation import Placement
from gpubox.onhost.server.records import Launch, Release
from gpubox.onhost.server.spec import Server, Watch
from gpubox.onhost.system import card_order, units

CLOCK_TICK = 0.05  # a process's start is known only this well


@dataclass
class Drift:
    engine: Engine
    server: Server
    facts: service.Facts
    wanted: Release
    front: Frontend | None  # None for a server that is to need no key

    @property
    def placement(self) -> Placement:
        return records.placement_of(self.server, self.wanted, closed=bool(self.front))

    @property
    def unit(self) -> str:
        return records.unit_text(self.server, self.wanted, closed=bool(self.front))

    def restart_reason(self, program: str) -> str:
        """Compare the running process, whose program has these inputs, with the wanted one."""
        engine = self.engine
        wanted = self.wanted
        process = self.facts["process"]
        if not process:
            return "start the service" if self.facts["unit"] else "install and start the service"
        now: Launch = process["release"] or self.facts["launch"]
        flags = by_bus(engine, self.running(process), process)
        reasons = {
            "a new program": not program or program != wanted["program"],
            "another model": self.has_another_model(process),
            "a frozen process": process["frozen"],
            "new flags": flags != settings_of(engine, wanted)["serve"] or not process["variables_match"],
            "another user": now["user"] != wanted["user"],
            "another log": now["log"] != wanted["log"],
            "a move behind the gateway": self.front and (process["keyed"] or not process["closed"]),
            "an end to its key": not self.front and (process["closed"] or self.facts["auth"] == "engine"),
            "another network": process["closed"] == bool(self.front) and process["network"] != self.placement.network,
            "a dead engine": engine_api.says(self.server["dead"], process["dying"]),
            "an unfinished cutover": self.facts["on_trial"],
        }
        found = [reason for reason, holds in reasons.items() if holds]
        return f"restart for {' and '.join(found)}" if found else ""

    def running(self, process: service.Running) -> dict[str, Any]:
        """The `serve` settings that the process was started with."""
        now: Launch = process["release"] or self.facts["launch"]
        serve: dict[str, Any] = self.engine.read(Command(process["command"], now["environment"]))["serve"]
        return with_address(serve, now)

    def has_another_model(self, process: service.Running) -> bool:
        """By its path; by its content, if its release names that; or by its having loaded before the content came."""
        loaded = records.model_of(process["release"])
        wanted = records.model_of(self.wanted)
        return (
            self.engine.models_in(process["command"]) != self.engine.models_in(self.wanted["command"])
            or len({loaded["content"], wanted["content"]} - {""}) > 1
            or process["started"] + CLOCK_TICK < wanted["since"]
        )

    def mending_reason(self, support: dict[str, str], watch: Watch) -> str:
        facts = self.facts
        keep = self.engine.serve.keep_releases
        stale = [path for path, text in support.items() if facts["support"][path] != text] + facts["missing_files"]
        host = self.engine.host
        key = host.secrets.known("api")
        known = facts["gateway"]["people"]
        stale += facts["watchdog_damage"]
        reasons = {
            "update the unit, with no restart": facts["unit"] != self.unit or not facts["release"],
            "put back the release's program": not facts["intact"],
            f"write {', '.join(stale)}": stale,
            "take GPUBOX_API_KEY": self.front and key and not api_keys.name_of(known, api_keys.hashed(key)),
            "record whether it needs a key": facts["recorded"]["auth"] != (access.KEY if self.front else access.NONE),
            "remove what is left of the gateway": not self.front and frontend.has_leftovers(facts, host),
            "update the watchdog": facts["watch"] != watch,
            "update the alerts": alerts.differ(facts["alerts"], host.alerts.command, host.user),
            "keep its settings from the host's other users": facts["exposed"],
            f"drop all but the last {keep} of {facts['kept']} releases (serve.keep_releases)": facts["kept"] > keep,
            "enable the service": not facts["enabled"],
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def decisions(self) -> Iterator[Finding]:
        """A rollback or a hand edit that this run would undo."""
        release = self.facts["release"]
        if records.marks(self.wanted).intersection(self.facts["rejected"]):
            message = "this run would put back a release, program or commit that somebody rolled back from"
            fix = "change the settings to those of the release that runs ({inv} export), or put it back with --force"
            yield Finding("service", message, fix)
        elif (not release or release["by_hand"]) and (keep := self.to_keep()):
            theirs, ours = (units.command_line(each["command"][1:]) for each in (self.facts["launch"], self.wanted))
            message = "the unit was written or edited by hand, and its flags differ from the wanted ones"
            fix = "to overrule it, add --force. To keep it, put this in the inventory:"
            yield Finding("service", message, fix, evidence=[f"- {theirs}", f"+ {ours}"], keep=keep)
        elif keep := self.to_stay():
            message = "the cards are now numbered as nvidia-smi does, which would move the server to other cards"
            fix = "to move it, add --force. To keep it on its cards, put this in the inventory:"
            yield Finding("service", message, fix, keep={"serve": keep})
        elif release:
            old, new = (settings_of(self.engine, each)["serve"] for each in (release, self.wanted))
            yield from self.engine.objections(old, new)

    def to_stay(self) -> dict[str, Any]:
        """The settings that keep the running server on its cards, where the same ones as before would not."""
        process = self.facts["process"]
        wanted = settings_of(self.engine, self.wanted)["serve"]
        if not process or self.wanted["environment"].get(card_order.VARIABLE) != card_order.BY_BUS:
            return {}
        running = self.running(process)
        if running.get("devices") != wanted.get("devices"):
            return {}
        return {key: value for key, value in by_bus(self.engine, running, process).items() if value != running[key]}

    def to_keep(self) -> dict[str, Any]:
        """The settings that would make the wanted flags the installed ones."""
        theirs = installed_settings(self.engine, self.facts)
        ours = settings_of(self.engine, self.wanted)
        keep = {part: {k: v for k, v in theirs[part].items() if ours.get(part, {}).get(k) != v} for part in theirs}
        if self.engine.base_setting in keep.get("serve", {}):  # the other flags are told relative to it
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
