"""--via controller-only and --offline: everything reaches the host from the controller's cache."""

import base64
import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gpubox.delivery import offline
from gpubox.delivery.cache import Cache, lock
from gpubox.delivery.leaders import Leaders, offer_of, show_waiting
from gpubox.delivery.offline import OfflineCache, receipt_of
from gpubox.delivery.relay import Relay
from gpubox.delivery.via_controller import ViaController
from gpubox.onhost.artifacts import shared_build
from gpubox.onhost.artifacts.artifact import Offer
from gpubox.onhost.net import relay
from gpubox.onhost.net.part import Item
from gpubox.onhost.net.proxies import through
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.system import apt, apt_relay
from gpubox.remote.calls import call
from gpubox.report.events import Progressed
from gpubox.runner.target import Target
from gpubox.step import Job, Step


class ControllerOnly(ViaController):
    def __init__(self, force: bool, is_offline: bool) -> None:
        super().__init__(force and not is_offline)
        self.force = force
        self.is_offline = is_offline
        self.turns = Leaders()
        self.kept: set[str] = set()  # the kinds of program that this run has put in the cache
        self.proxies: dict[Target, Relay] = {}
        self.fresh: set[str] = set()
        self.receipts: dict[tuple[Target, str], list[object]] = {}  # for the running jobs that fetch wheels

    def cache(self, target: Target, step: str) -> Cache:
        return (
            OfflineCache(target.host.network_options, step, target.emit)
            if self.is_offline
            else super().cache(target, step)
        )

    def answer(self, target: Target, channel: Any, head: str) -> None:
        if head.startswith("GET /"):
            return super().answer(target, channel, head)
        self.proxies[target].answer(channel, head)

    def relay(self, target: Target) -> str:
        return self.store(target).replace("://", f"://gpubox:{self.proxies[target].token}@")

    def environment(self, target: Target, job: Job) -> dict[str, str]:
        """Only apt and pip get this run's relay, so that a later run can attach to any other job."""
        if not (job.from_indexes.apt_packages or job.from_indexes.wheels):
            return super().environment(target, job)
        return {**through(self.relay(target)), relay.VARIABLE: self.relay(target)}

    def prepare(self, target: Target, steps: Sequence[Step[Any]], dry_run: bool) -> None:
        """Fetch apt's packages; or offline, see that nothing is missing."""
        if dry_run and not self.is_offline:
            return
        self.proxies[target] = Relay(self.cache(target, "cache"), self.fresh)
        jobs = {step.name: job for step in steps if (job := target.plans[step.name].job)}
        try:
            lacking = [*self.packages(target, list(jobs.values()))]
        finally:
            target.emit(Progressed("cache", None))
        for step in steps:
            may_have_it = dry_run and target.verify_existing(step)  # a dry run hashes nothing on the host
            if step.name in jobs and self.is_offline and not may_have_it:
                absent = offline.lacking(self.cache(target, step.name), target, step, jobs[step.name])
                lacking += [f"{step.name}: {each}" for each in absent]
            elif step.name not in jobs and not dry_run:
                self.keep_program(target, step)
        if lacking:
            raise offline.refusal(lacking)

    def packages(self, target: Target, jobs: list[Job]) -> Iterator[str]:
        """Yields what is lacking. A job's own repository is in view only for its packages, as it will be."""
        wanted: dict[str, list[str]] = collections.defaultdict(list)
        for job in jobs:
            wanted[""] += target.session.ask(call(apt.missing, job.packages)) if job.packages else []
            wanted[job.from_indexes.apt_repository] += (
                target.session.ask(job.from_indexes.apt_packages) if job.from_indexes.apt_packages else []
            )
        proxy = self.proxies[target]
        for repository, names in wanted.items():
            if names := list(dict.fromkeys(names)):
                asked = call(
                    apt_relay.needed, names, repository, self.relay(target), target.host.network_options["apt_mirror"]
                )
                needed = target.session.as_root(asked)
                for url, item in needed["debs"].items():
                    proxy.foresee(url, item)
                if needed["unlisted"] and self.is_offline:
                    yield f"apt: the lists and the packages for {' '.join(needed['unlisted'])}"
        if proxy.cache.lacking:
            yield f"apt: {' '.join(dict.fromkeys(proxy.cache.lacking))}"

    def supply(self, target: Target, step: Step[Any], job: Job) -> Job | None:
        cache = self.cache(target, step.name)
        if step.downloads:
            return super().supply(target, step, job)
        if job.from_indexes.apt_repository:
            step.fetch(cache, target.host, "")  # its key
        if job.from_indexes.wheels and not target.plans[step.name].present:  # pip fetches only what the host lacks
            self.proxies[target].passed.clear()
            self.receipts[target, step.name] = receipt_of(target, job)
        job = replace(job, stores=[self.store(target)])
        if not (kind := self.turns.kind(target, step)):
            return job
        maker = self.turns.maker(kind, target)
        if programs := self.programs(cache, kind):
            return replace(job, call=job.call.plus(manifest=programs))
        if maker is not target:
            show_waiting(target, step, maker.entry.name)
        return job if maker is target else None

    def finished(self, target: Target, step: Step[Any]) -> None:
        if receipt := self.receipts.pop((target, step.name), None):
            cache = self.cache(target, step.name)
            passed = {item["path"]: item for item in (*cache.carried(*receipt), *self.proxies[target].passed)}
            cache.carry(list(passed.values()), *receipt)
        self.keep_program(target, step)
        self.turns.end(target, step)

    def leave(self, target: Target) -> None:
        self.turns.leave(target)

    def keep_program(self, target: Target, step: Step[Any]) -> None:
        offer = None if step.downloads else offer_of(target, step)
        cache = self.cache(target, step.name)
        if offer and offer["files"] and not self.programs(cache, offer["kind"]):
            with lock(offer["kind"]):
                copy_here(target, offer, cache)
            self.kept.add(offer["kind"])

    def programs(self, cache: Cache, kind: str) -> list[Item]:
        """--force builds again, which is how a bad one leaves the cache."""
        return [] if self.force and kind not in self.kept else cache.carried("program", kind)


def copy_here(target: Target, offer: Offer, cache: Cache) -> None:
    for item in offer["manifest"]:
        with (scratch := cache.root / f"fetching-{offer['kind']}").open("wb") as file:
            while piece := target.session.ask(call(shared_build.piece, offer["files"][item["hash"]], file.tell())):
                file.write(base64.b64decode(piece))
        if cache.adopt(scratch, item["path"]) != item:
            raise Failure(f"{item['path']} changed while it was copied to the cache", "run again")
    cache.carry(offer["manifest"], "program", offer["kind"])
