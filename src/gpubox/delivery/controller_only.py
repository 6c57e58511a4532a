"""--via controller-only and --offline: everything reaches the host from the controller's cache."""

import base64
import collections
from collections.abc import Sequence
from typing import Any

from gpubox.delivery import offline
from gpubox.delivery.cache import Cache, lock
from gpubox.delivery.leaders import Leaders, offer_of, show_waiting
from gpubox.delivery.offline import OfflineCache, wheels_request
from gpubox.delivery.relay import Relay
from gpubox.delivery.via_controller import ViaController
from gpubox.onhost.artifacts import shared_build
from gpubox.onhost.artifacts.artifact import Offer
from gpubox.onhost.net import proxies, relay
from gpubox.onhost.net.part import Item
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.system import apt, apt_relay
from gpubox.remote.calls import call
from gpubox.report.events import Progressed
from gpubox.runner.target import Target
from gpubox.runner.via import Supply
from gpubox.step import Job, Step
from gpubox.steps.cuda import fetch_keyring


class ControllerOnly(ViaController):
    """Besides downloads, it relays apt and pip, and keeps each built program for the next host."""

    def __init__(self, force: bool, is_offline: bool) -> None:
        super().__init__(force and not is_offline)
        self.force = force
        self.is_offline = is_offline
        self.leaders = Leaders()
        self.relays: dict[Target, Relay] = {}
        self.fetched: set[str] = set()  # the URLs that this run has fetched, for any host
        self.built_kinds: set[str] = set()  # of the programs that this run has put in the cache
        self.wheel_requests: dict[tuple[Target, str], list[object]] = {}  # of the running jobs that use pip

    def cache(self, target: Target, step: str) -> Cache:
        if self.is_offline:
            return OfflineCache(target.host.network_options, step, target.emit)
        return super().cache(target, step)

    def answer(self, target: Target, channel: Any, head: str) -> None:
        if head.startswith("GET /"):
            super().answer(target, channel, head)
        else:
            self.relays[target].answer(channel, head)

    def relay_url(self, target: Target) -> str:
        return self.cache_url(target).replace("://", f"://gpubox:{self.relays[target].token}@")

    def environment(self, target: Target, job: Job) -> dict[str, str]:
        """Give this run's relay only to apt and pip, so that a later run can attach to any other job."""
        if not (job.from_indexes.apt_packages or job.from_indexes.wheels):
            return super().environment(target, job)
        url = self.relay_url(target)
        return {**proxies.through(url), relay.VARIABLE: url}

    def prepare(self, target: Target, steps: Sequence[Step[Any]], dry_run: bool) -> None:
        """Fetch apt's packages. Offline, refuse the run if the cache lacks anything."""
        if dry_run and not self.is_offline:
            return
        self.relays[target] = Relay(self.cache(target, "cache"), self.fetched)
        jobs = [target.plans[step.name].job for step in steps]
        try:
            lacking = self.fetch_packages(target, [job for job in jobs if job])
        finally:
            target.emit(Progressed("cache", None))
        for step, job in zip(steps, jobs, strict=True):
            may_be_on_host = dry_run and target.verify_existing(step)  # a dry run hashes nothing there
            if job and self.is_offline and not may_be_on_host:
                absent = offline.lacking(self.cache(target, step.name), target, step, job)
                lacking += [f"{step.name}: {name}" for name in absent]
            elif not job and not dry_run:
                self.keep_program(target, step)
        if lacking:
            raise offline.refusal(lacking)

    def fetch_packages(self, target: Target, jobs: list[Job]) -> list[str]:
        """Fetch all that apt will install for these jobs. Return what the cache lacks."""
        mirror = target.host.network_options["apt_mirror"]
        host_relay = self.relays[target]
        lacking = []
        components = [name for job in jobs for name in job.from_indexes.apt_components]
        for repository, names in packages_by_repository(target, jobs).items():
            question = call(apt_relay.needed, names, repository, components, self.relay_url(target), mirror)
            needed = target.session.as_root(question)
            for url, item in needed["debs"].items():
                host_relay.prefetch(url, item)
            if needed["unlisted"] and self.is_offline:
                lacking.append(f"apt: the lists and the packages for {' '.join(needed['unlisted'])}")
        if host_relay.cache.lacking:
            lacking.append(f"apt: {' '.join(dict.fromkeys(host_relay.cache.lacking))}")
        return lacking

    def supply(self, target: Target, step: Step[Any], job: Job) -> Supply | None:
        if step.downloads:
            return super().supply(target, step, job)
        cache = self.cache(target, step.name)
        if job.from_indexes.apt_repository:
            fetch_keyring(cache, job.from_indexes.apt_repository)
        if job.from_indexes.wheels and not target.plans[step.name].present:  # pip fetches only what the host lacks
            self.relays[target].served.clear()
            self.wheel_requests[target, step.name] = wheels_request(target, job)
        stores = [self.cache_url(target)]
        kind = self.leaders.kind(target, step)
        if not kind:
            return Supply(stores=stores)
        leader = self.leaders.leader(kind, target)
        programs = self.cached_programs(cache, kind)
        if programs or leader is target:
            return Supply(programs, stores)
        show_waiting(target, step, leader)
        return None

    def finished(self, target: Target, step: Step[Any]) -> None:
        if request := self.wheel_requests.pop((target, step.name), None):
            cache = self.cache(target, step.name)
            items = {item["path"]: item for item in (*cache.items_for(*request), *self.relays[target].served)}
            cache.record_items(list(items.values()), *request)
        self.keep_program(target, step)
        self.leaders.finished(target, step)

    def leave(self, target: Target) -> None:
        self.leaders.leave(target)

    def keep_program(self, target: Target, step: Step[Any]) -> None:
        """Copy what the step has built into the cache, unless it is there."""
        offer = None if step.downloads else offer_of(target, step)
        cache = self.cache(target, step.name)
        if offer and offer["files"] and not self.cached_programs(cache, offer["kind"]):
            with lock(offer["kind"]):
                copy_to_cache(target, offer, cache)
            self.built_kinds.add(offer["kind"])

    def cached_programs(self, cache: Cache, kind: str) -> list[Item]:
        if self.force and kind not in self.built_kinds:  # building again is how a bad program leaves the cache
            return []
        return cache.items_for("program", kind)


def packages_by_repository(target: Target, jobs: list[Job]) -> dict[str, list[str]]:
    """Group the packages that apt will install by the repository that their job adds, or "" for none."""
    packages: dict[str, list[str]] = collections.defaultdict(list, {"": []})
    for job in jobs:
        if job.packages:
            packages[""] += target.session.ask(call(apt.missing, job.packages))
        if job.from_indexes.apt_packages:
            repository = job.from_indexes.apt_repository
            packages[repository["url"] if repository else ""] += target.session.ask(job.from_indexes.apt_packages)
    return {repository: list(dict.fromkeys(names)) for repository, names in packages.items() if names}


def copy_to_cache(target: Target, offer: Offer, cache: Cache) -> None:
    scratch = cache.root / f"fetching-{offer['kind']}"
    for item in offer["manifest"]:
        path = offer["files"][item["hash"]]
        with scratch.open("wb") as file:
            while piece := target.session.ask(call(shared_build.piece, path, file.tell())):
                file.write(base64.b64decode(piece))
        if cache.move_in(scratch, item["path"]) != item:
            raise Failure(f"{item['path']} changed while it was copied to the cache", "run again")
    cache.record_items(offer["manifest"], "program", offer["kind"])
