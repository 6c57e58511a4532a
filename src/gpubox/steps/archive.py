"""A tarball, verified and unpacked."""

from dataclasses import dataclass

from gpubox.onhost.artifacts import archive
from gpubox.onhost.artifacts.artifact import Offer
from gpubox.remote.calls import Call, call
from gpubox.step import CURL, GB, Cache, Context, Host, Job, Plan, Requirements, Step


@dataclass
class Archive(Step[archive.Facts]):
    name: str
    url: str
    sha256: str
    tarball: str
    folder: str
    program: str = ""  # its path in the folder, if the tarball holds the engine

    downloads = True

    @property
    def result(self) -> str:
        return f"{self.folder}/{self.program}" if self.program else self.folder

    @property
    def help(self) -> str:
        return f"Download, verify and unpack the {self.name} tarball."

    def probe(self, host: Host) -> Call[archive.Facts]:
        return call(archive.inspect, host.stamp(self.name), self.sha256, self.folder)

    def plan(self, facts: archive.Facts, context: Context) -> Plan:
        host = context.host
        owns = [self.folder, self.tarball]
        if facts["verified"] and not context.force:
            return Plan(self.folder, path=self.result, identity=self.sha256[:12], owns=owns)
        urls = host.network.routes(self.url)
        pin = f"{self.name}.sha256"
        job = Job(
            call(
                archive.ensure,
                host.stamp(self.name),
                urls,
                self.sha256,
                pin,
                self.tarball,
                self.folder,
                host.network_options,
            ),
            packages=CURL,
            requires=Requirements(disk=0 if facts["present"] else GB // 4),
        )
        if facts["present"]:
            return Plan(f"check {self.folder}", job, self.result, present=True, owns=owns)
        return Plan(f"download and unpack {self.url}", job, self.result, owns=owns)

    def offer(self, host: Host) -> Call[Offer]:
        return call(archive.offer, {self.sha256: self.tarball})

    def fetch(self, cache: Cache, host: Host) -> None:
        cache.file(host.network.routes(self.url), self.sha256, f"{self.name}.sha256")
