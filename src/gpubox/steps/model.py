"""A model from a hub: one file, or a whole repository."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from gpubox.onhost.artifacts import model
from gpubox.onhost.artifacts.artifact import Offer
from gpubox.onhost.net import hub
from gpubox.onhost.runtime.files import size_text
from gpubox.remote.calls import Call, call
from gpubox.settings.common import Model
from gpubox.step import CURL, Cache, Context, Host, Job, Plan, Requirements, Step


@dataclass
class HubModel(Step[model.Facts]):
    """Download and verify the model."""

    name: str
    settings: Model
    folder: str  # the file itself, for a model of one file

    background = downloads = True

    def wanted(self, host: Host) -> hub.Wanted:
        settings = self.settings
        token = host.secrets.known("hub")
        return {
            "repo": settings.repo or "",
            "revision": settings.revision or "main",
            "file": settings.file,
            "gguf": None,
            "safetensors": None,
            "size": settings.size,
            "sha256": settings.sha256,
            "endpoints": [endpoint.rstrip("/") for endpoint in settings.hubs],
            "tokens": {settings.token_endpoint.rstrip("/"): token} if token else {},
        }

    def probe(self, host: Host) -> Call[model.Facts]:
        return call(model.inspect, host.stamp(self.name), self.wanted(host), self.folder)

    def plan(self, facts: model.Facts, context: Context) -> Plan:
        host = context.host
        name = PurePosixPath(facts["path"]).name
        plan = Plan("", path=facts["path"], owns=[facts["path"], *facts["ours"]], artifact=facts["artifact"])
        if facts["verified"] and not context.force:
            return replace(plan, detail=f"{name}, {size_text(facts['size'] or 0)}, verified")
        stamp = host.stamp(self.name)
        download = call(model.ensure, stamp, self.wanted(host), self.folder, host.network_options, context.force)
        job = Job(download, packages=CURL, requires=Requirements(disk=facts["lacking"]))
        if facts["lacking"]:
            return replace(plan, detail=f"download {size_text(facts['lacking'])} of {name}", job=job)
        return replace(plan, detail=f"verify {name}" if facts["size"] else f"download {name}", job=job)

    def needs_listing(self, facts: model.Facts) -> bool:
        """Whether only the hub can say which files the model has."""
        return not facts["artifact"]["content"]

    def verify_existing(self, facts: model.Facts, context: Context) -> Job | None:
        if facts["lacking"] or not facts["size"]:
            return None
        host = context.host
        return Job(call(model.check, host.stamp(self.name), self.wanted(host), self.folder, host.network_options))

    def offer(self, host: Host) -> Call[Offer]:
        return call(model.offer, host.stamp(self.name), self.wanted(host), self.folder)

    def fetch(self, cache: Cache, host: Host) -> hub.Manifest:
        return cache.model(self.wanted(host))

    def exported(self, written: dict[str, Any], seen: dict[str, Any]) -> dict[str, Any]:
        """Return the settings that name the served model, from those that were written and what the host knows."""
        settings = {key: value for key, value in written.items() if key not in ("preset", "size", "sha256")} | seen
        if "repo" not in seen and seen.get("sha256") == self.settings.sha256:
            origin = {"repo": self.settings.repo, "revision": self.settings.revision}
            settings |= {key: value for key, value in origin.items() if value}
        return settings
