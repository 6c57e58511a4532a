"""apt packages, and the least versions of their pkg-config modules."""

import re
from dataclasses import dataclass, field

from gpubox.diagnosis.checks import Finding, numbers
from gpubox.onhost.system import apt, distributions
from gpubox.remote.calls import Call, call
from gpubox.step import Context, Host, IndexDownloads, Job, Needs, Plan, Requirements, Step

Facts = tuple[list[str], dict[str, str]]
BYTES_EACH = 80 * 10**6  # a package with its dependencies, on average


@dataclass
class Packages(Step[Facts]):
    name: str
    packages: list[str]
    at_least: dict[str, str] = field(default_factory=dict)
    needs: Needs = ()

    folder = "/usr"
    uses_apt = True

    def __post_init__(self) -> None:
        are_names = all(re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name) for name in self.packages)
        if isinstance(self.packages, str) or not are_names:
            raise ValueError(f"the step {self.name} takes a list of Debian package names, not {self.packages!r}")

    @property
    def help(self) -> str:
        return f"Install {', '.join(self.packages[:3])}{' and more' if self.packages[3:] else ''} with apt."

    def probe(self, host: Host) -> Call[Facts]:
        return call(apt.inspect, self.packages, list(self.at_least))

    def plan(self, facts: Facts, context: Context) -> Plan:
        missing, versions = facts
        if missing:
            job = Job(
                call(apt.install, missing, context.host.network_options),
                root=True,
                stoppable=False,
                requires=Requirements(disk=BYTES_EACH * len(missing), apt=True),
                from_indexes=IndexDownloads(call(apt.missing, missing)),
            )
            expected = context.distribution.libraries if context.machine["base"] else {}
            present = {module: version for module, version in versions.items() if version != "absent"}
            return Plan(f"install {' '.join(missing)}", job, findings=self.too_old("os", expected | present))
        detail = "1 package" if len(self.packages) == 1 else f"{len(self.packages)} packages"
        return Plan(detail, findings=self.too_old(self.name, versions))

    def too_old(self, check: str, versions: dict[str, str]) -> list[Finding]:
        shortfalls = []
        for module, least in self.at_least.items():
            if module in versions and numbers(versions[module]) < numbers(least):
                shortfalls.append(f"{module} is {versions[module]}, and must be {least} or newer")
        fix = f"use a system with newer packages, such as {distributions.RUNBOOKS.name}"
        return [Finding(check, "; ".join(shortfalls), fix)] if shortfalls else []
