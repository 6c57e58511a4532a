"""build.archives: a ready program, in place of the steps that would build it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.artifacts import archive, prebuilt
from gpubox.onhost.artifacts.artifact import Offer
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.onhost.runtime.files import digest
from gpubox.remote.calls import Call, call
from gpubox.settings.sections import Pinned
from gpubox.step import CURL, GB, Cache, Context, Host, Job, Plan, Requirements, Step
from gpubox.steps.cmake import Build
from gpubox.steps.service import Service


def of_driver(least: int, context: Context) -> Iterator[Finding]:
    for earlier in context.earlier.values():
        branch = earlier.values.get("branch")
        if branch and int(branch) < least:
            message = f"the program in build.archives needs driver {least} or newer, and the host has {branch}"
            yield Finding("driver", message, "take build.archives out, to build for this driver; or update the driver")


@dataclass
class Prebuilt(Step[prebuilt.Facts]):
    """Download and unpack the engine."""

    build: Build  # the step that it replaces
    archives: Sequence[Pinned]

    downloads = True

    def __post_init__(self) -> None:
        self.name = self.build.name
        self.identity = digest([each["sha256"] for each in self.archives])
        self.archives_folder = f"{self.build.project['source']}-archives"
        self.folder = f"{self.archives_folder}/{self.identity}"

    @property
    def result(self) -> str:
        return f"{self.folder}/{self.build.program}"

    def tarballs(self, host: Host) -> list[prebuilt.Tarball]:
        return [
            {
                "urls": host.network.routes(each["url"]),
                "sha256": each["sha256"],
                "path": f"{self.archives_folder}/{each['sha256']}.tar",
            }
            for each in self.archives
        ]

    def probe(self, host: Host) -> Call[prebuilt.Facts]:
        return call(prebuilt.inspect, host.stamp(self.name), self.folder)

    def plan(self, facts: prebuilt.Facts, context: Context) -> Plan:
        host = context.host
        tarballs = self.tarballs(context.host)
        owns = [self.folder, *(each["path"] for each in tarballs)]
        if facts["is_there"] and not context.force:
            findings = list(of_driver(facts["least_driver"], context))
            return Plan(self.result, path=self.result, identity=self.identity, owns=owns, findings=findings)
        work = call(prebuilt.ensure, host.stamp(self.name), tarballs, self.result, host.network_options)
        job = Job(work, packages=[*CURL, *self.build.runs_with], requires=Requirements(disk=2 * GB))
        return Plan(f"download and unpack {self.build.program}", job, self.result, self.identity, owns=owns)

    def offer(self, host: Host) -> Call[Offer]:
        return call(archive.offer, {each["sha256"]: each["path"] for each in self.tarballs(host)})

    def fetch(self, cache: Cache, host: Host) -> None:
        for tarball in self.tarballs(host):
            cache.file(tarball["urls"], tarball["sha256"], prebuilt.HASH_SETTING)


def with_archives(steps: list[Step[Any]], service: Service, archives: Sequence[Pinned]) -> list[Step[Any]]:
    """Put the archives in place of the build, and leave out the steps that only the build needs."""
    engine = service.engine
    build = engine.runs  # the step that makes its program
    if not isinstance(build, Build):
        raise Failure("build.archives replaces a build, and this recipe's program comes from none", code=USAGE)
    prebuilt_step = Prebuilt(build, archives)
    engine.runs = prebuilt_step
    engine.workdir = engine.host.home  # there is no clone to work in
    service.program_folder = prebuilt_step.folder
    needed_by_build = set(build.dependencies)
    kept: list[Step[Any]] = []
    for step in reversed(steps):
        is_needed_otherwise = any(step.name in later.dependencies for later in kept)
        if step is build:
            kept.append(prebuilt_step)
        elif step.name in needed_by_build and not is_needed_otherwise:
            needed_by_build.update(step.dependencies)
        else:
            kept.append(step)
    return kept[::-1]
