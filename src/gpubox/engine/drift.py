"""How a host's service differs from the wanted release."""

import difflib
from dataclasses import dataclass
from typing import Any

from gpubox.engine import gateway_rules
from gpubox.engine.engine import Command, Engine
from gpubox.engine.installed import (
    changed_settings,
    installed_settings,
    settings_of,
    with_bus_order,
    with_client_address,
)
from gpubox.onhost.artifacts.artifact import are_known_to_differ
from gpubox.onhost.gateway import api_keys
from gpubox.onhost.gateway.state import Frontend
from gpubox.onhost.monitor import alerts
from gpubox.onhost.releases import service
from gpubox.onhost.server import access, engine_api, environment_file, records
from gpubox.onhost.server.isolation import Placement
from gpubox.onhost.server.records import Launch, Release
from gpubox.onhost.server.spec import Server, Watch
from gpubox.settings.common import Serve

CLOCK_TICK = 0.05  # seconds. A process's start time is known only this well


@dataclass
class Drift:
    engine: Engine
    server: Server
    facts: service.Facts
    wanted: Release
    frontend: Frontend | None  # None for a server that is to need no key
    given: Serve  # before gpubox has added to it

    @property
    def placement(self) -> Placement:
        return records.placement_of(self.server, self.wanted, closed=bool(self.frontend))

    @property
    def wanted_unit(self) -> str:
        """The unit as the probe would show it."""
        unit = records.unit_text(self.server, self.wanted, closed=bool(self.frontend))
        return environment_file.without_secrets(unit)

    @property
    def wanted_serve(self) -> dict[str, Any]:
        return dict(settings_of(self.engine, self.wanted)["serve"])

    def launch_of(self, process: service.Running) -> Launch:
        return process["release"] or self.facts["launch"]

    def running_serve(self, process: service.Running) -> dict[str, Any]:
        """Return the `serve` settings that the process was started with."""
        launch = self.launch_of(process)
        settings = self.engine.read(Command(process["command"], launch["environment"]))
        return with_client_address(settings["serve"], launch)

    def restart_reason(self, running_program: str) -> str:
        """Say why the process must be restarted, if it must. `running_program` is the digest of its inputs."""
        process = self.facts["process"]
        if not process:
            return "start the service" if self.facts["unit"] else "install and start the service"
        launch = self.launch_of(process)
        serve = with_bus_order(self.engine, self.running_serve(process), process)
        keeps_auth = process["closed"] == bool(self.frontend)
        reasons = {
            "a new program": not running_program or running_program != self.wanted["program"],
            "another model": self.has_another_model(process),
            "a frozen process": process["frozen"],
            "new flags": serve != self.wanted_serve or not process["variables_match"],
            "another user": launch["user"] != self.wanted["user"],
            "another log": launch["log"] != self.wanted["log"],
            "a move behind the gateway": self.frontend and (process["keyed"] or not process["closed"]),
            "an end to its key": not self.frontend and (process["closed"] or self.facts["auth"] == "engine"),
            "another network": keeps_auth and process["network"] != self.placement.network,
            "a dead engine": engine_api.matches(self.server["dead"], process["dying"]),
            "an unfinished cutover": self.facts["on_trial"],
        }
        found = [reason for reason, applies in reasons.items() if applies]
        return f"restart for {' and '.join(found)}" if found else ""

    def has_another_model(self, process: service.Running) -> bool:
        loaded = records.model_of(process["release"])
        wanted = records.model_of(self.wanted)
        has_other_path = self.engine.models_in(process["command"]) != self.engine.models_in(self.wanted["command"])
        started_before_the_file_came = process["started"] + CLOCK_TICK < wanted["since"]
        return has_other_path or are_known_to_differ(loaded, wanted) or started_before_the_file_came

    def repair_reason(self, support_files: dict[str, str], watch: Watch) -> str:
        """Name the first thing that must be put right with no restart, if there is any."""
        facts = self.facts
        host = self.engine.host
        keep = self.engine.serve.keep_releases
        stale = [path for path, text in support_files.items() if facts["support"][path] != text]
        stale += [*facts["missing_files"], *facts["watchdog_damage"]]
        key = host.secrets.known("api")
        reasons = {
            "update the unit, with no restart": facts["unit"] != self.wanted_unit or not facts["release"],
            "put back the release's program": not facts["intact"],
            f"write {', '.join(stale)}": stale,
            "take GPUBOX_API_KEY": self.frontend and key and not self.gateway_has(key),
            "record whether it needs a key": facts["recorded"]["auth"]
            != (access.KEY if self.frontend else access.NONE),
            "remove what is left of the gateway": not self.frontend and gateway_rules.has_leftovers(facts, host),
            "update the watchdog": facts["watch"] != watch,
            "update the alerts": alerts.differ(facts["alerts"], host.alerts.command, host.user, host.name),
            "keep its settings from the host's other users": facts["exposed"],
            f"drop all but the last {keep} of {facts['kept']} releases (serve.keep_releases)": facts["kept"] > keep,
            "enable the service": not facts["enabled"],
        }
        return next((reason for reason, applies in reasons.items() if applies), "")

    def gateway_has(self, key: str) -> bool:
        return bool(api_keys.name_of(self.facts["gateway"]["key_store"], api_keys.hashed(key)))

    def diff(self) -> list[str]:
        """List the changed settings, since one flag is lost in a long line, and then the unit's changed lines."""
        if not self.facts["unit"]:
            return []
        old = installed_settings(self.engine, self.facts).get("serve", {})
        new = self.wanted_serve
        settings = [f"serve.{key}: {old[key]} -> {new[key]}" for key in changed_settings(old, new)]
        lines = difflib.unified_diff(self.facts["unit"].splitlines(), self.wanted_unit.splitlines(), lineterm="", n=0)
        return [*settings, *(line for line in list(lines)[2:] if not line.startswith("@@"))]
