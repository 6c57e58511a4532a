"""--offline: a cache that fetches nothing, and what it lacks for a job."""

from typing import Any, cast

from gpubox.delivery.cache import Cache, folder, record_of, tarball_of
from gpubox.delivery.relay import name_of
from gpubox.delivery.via_controller import will_download
from gpubox.diagnosis.reading import Explained
from gpubox.onhost.net import hub, web
from gpubox.onhost.net.download import Downloader
from gpubox.onhost.net.part import Item
from gpubox.onhost.runtime import files, redaction
from gpubox.onhost.runtime.errors import NEEDS_PERSON, Failure
from gpubox.runner.target import Target
from gpubox.step import Job, Step
from gpubox.steps.cuda import fetch_keyring

FILL = (
    "where there is a network, provision a box that has the same system, "
    "with these settings, this GPUBOX_CACHE and --via controller-only"
)


class OfflineCache(Cache):
    """It notes in `lacking` what it would have had to fetch."""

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

    def wheels(self, wheels: list[Item], index: str) -> None:
        if absent := [wheel["path"] for wheel in wheels if not self.has(wheel)]:
            self.lacking.append(f"{len(absent)} of {len(wheels)} wheels, such as {absent[0]}")

    def commit(self, urls: list[str], ref: str) -> str:
        known = files.load(record_of(urls[-1], ref))
        if not (known and self.has(tarball_of(known))):
            self.lacking.append(f"{redaction.public_url(urls[-1])} at {ref}")
        return str(known.get("sha256"))


def wheels_request(target: Target, job: Job) -> list[object]:
    """Return the request under which the cache records the files that pip took for this job."""
    return ["wheels", job.from_indexes.wheels, target.machine["architecture"]]


def lacking(cache: Cache, target: Target, step: Step[Any], job: Job) -> list[str]:
    """Name what the cache lacks for this job. The engine need not be cached, since the host can build it."""
    if will_download(step, target.plans[step.name]):
        step.resolved(target.facts[step.name]).fetch(cache, target.host)
    if repository := job.from_indexes.apt_repository:
        fetch_keyring(cache, repository)
        signed_list = name_of(f"{repository['url']}/InRelease")
        if not cache.items_for("url", signed_list):
            cache.lacking.append(signed_list)
    wheels = job.from_indexes.wheels
    if wheels and not has_wheels(cache, wheels_request(target, job)):
        cache.lacking.append(f"the wheels for {', '.join(wheels)}")
    return cache.lacking


def has_wheels(cache: Cache, request: list[object]) -> bool:
    items = cache.items_for(*request)
    return bool(items) and all(cache.items_for("url", item["path"]) for item in items)


def refusal(lacking: list[str]) -> Failure:
    return Explained(f"--offline, and {folder()} lacks what follows; nothing was changed", FILL, lacking, NEEDS_PERSON)
