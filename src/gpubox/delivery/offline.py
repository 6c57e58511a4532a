"""--offline: a cache that fetches nothing, and what it lacks for a job."""

from typing import Any, cast

from gpubox.delivery.cache import Cache, folder, record_of, source_of
from gpubox.delivery.relay import name_of
from gpubox.delivery.via_controller import downloads
from gpubox.diagnosis.reading import Explained
from gpubox.onhost.net import hub, web
from gpubox.onhost.net.download import Downloader
from gpubox.onhost.net.part import Item
from gpubox.onhost.runtime import files, redaction
from gpubox.onhost.runtime.errors import NEEDS_PERSON, Failure
from gpubox.runner.target import Target
from gpubox.step import Job, Step

FILL = "where there is a network, provision a like box with these settings, this GPUBOX_CACHE and --via controller-only"


class OfflineCache(Cache):
    """It fetches nothing, and notes what it lacks."""

    is_offline = True

    def obtain(self, downloader: Downloader, item: Item, sources: list[web.Source]) -> None:
        if not self.has(item):
            self.lacking.append(item["path"])

    def model(self, wanted: hub.Wanted) -> hub.Manifest:
        known = files.load(record_of(hub.identity(wanted))) or hub.pinned(wanted)
        if not known:
            self.lacking.append(f"{wanted['repo']} at {wanted['revision']}")
        manifest = cast(hub.Manifest, known or {"commit": "", "files": [], "versions": {}})
        self.lacking += [item["path"] for item in manifest["files"] if not self.has(item)]
        return manifest

    def commit(self, urls: list[str], ref: str) -> str:
        known = files.load(record_of(urls[-1], ref))
        if not (known and self.has(source_of(known))):
            self.lacking.append(f"{redaction.public_url(urls[-1])} at {ref}")
        return str(known.get("sha256"))


def receipt_of(target: Target, job: Job) -> list[object]:
    return ["wheels", job.from_indexes.wheels, target.machine["architecture"]]


def lacking(cache: Cache, target: Target, step: Step[Any], job: Job) -> list[str]:
    """A program is never lacking, since the host can build it."""
    plan = target.plans[step.name]
    if job.from_indexes.apt_repository or downloads(step, plan):
        step.resolved(target.facts[step.name]).fetch(cache, target.host, "")
    if job.from_indexes.apt_repository and not cache.carried(
        "url", signed := name_of(f"{job.from_indexes.apt_repository}/InRelease")
    ):
        cache.lacking.append(signed)
    receipt = cache.carried(*receipt_of(target, job)) if job.from_indexes.wheels else []
    if job.from_indexes.wheels and not (receipt and all(cache.carried("url", item["path"]) for item in receipt)):
        cache.lacking.append(f"the wheels for {', '.join(job.from_indexes.wheels)}")
    return cache.lacking


def refusal(lacking: list[str]) -> Failure:
    return Explained(f"--offline, and {folder()} lacks what follows; nothing was changed", FILL, lacking, NEEDS_PERSON)
