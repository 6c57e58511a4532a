"""A CUDA toolkit with cuBLAS and NVML, for whichever cards the host has."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

from msgspec import Meta

from gpubox.diagnosis import toolkits as rules
from gpubox.diagnosis.checks import Finding, numbers
from gpubox.onhost.system import cuda, toolkits
from gpubox.remote.calls import Call, call
from gpubox.settings.sections import CudaSource, Version, nvcc_of
from gpubox.step import GB, Cache, Context, Host, Job, Needs, Plan, Requirements, Step
from gpubox.steps.cuda import (
    FULL_TOOLKIT_BYTES,
    defines_of,
    fetch_all_keyrings,
    installation,
    proof_for,
    proving,
    repository_of,
)
from gpubox.steps.drivers import NvidiaDriver

MISCOMPILES = "13.2"  # some quantised kernels, which then answer with nonsense
# What a build needs besides the compiler and the runtime: each header, with NVIDIA's package of it.
HEADERS = {"cublas_v2.h": "libcublas-dev", "cublasLt.h": "libcublas-dev", "nvml.h": "cuda-nvml-dev"}
OWN_TOOLKIT_BYTES = 7 * GB  # Debian's, with its packages


class ToolkitSettings(CudaSource, frozen=True):
    version: Version | None = None
    architecture: Annotated[int, Meta(ge=50, le=999)] | None = None


def builds_for(found: toolkits.Found, architectures: list[int]) -> bool:
    return set(architectures) <= set(found["architectures"])


@dataclass
class Toolkit(Step[list[toolkits.Found]]):
    """Find a CUDA toolkit that builds for the cards, or install one."""

    name: str
    settings: ToolkitSettings
    driver: NvidiaDriver
    needs: Needs = ()

    folder = "/usr/local"
    uses_apt = True
    uses_gpus = True  # only the driver can say what to build for

    def __post_init__(self) -> None:
        self.needs = [self.driver, *self.needs]

    def probe(self, host: Host) -> Call[list[toolkits.Found]]:
        return call(toolkits.find, host.stamp(self.name), list(HEADERS))

    def plan(self, facts: list[toolkits.Found], context: Context) -> Plan:
        architectures = self.architectures(context.of(self.driver))
        if not architectures:
            return self.plan_without_cards(facts, context)
        if found := self.best(facts, architectures, context):
            return self.using(found, architectures, context)
        wanted = self.wanted(architectures, context)
        findings = list(self.obstacles(architectures, context))
        if any(found["nvcc"] == wanted["nvcc"] and not builds_for(found, architectures) for found in facts):
            message = f"{wanted['nvcc']} cannot build for sm_{max(architectures)}"
            findings.append(Finding(self.name, message, "set cuda.version to one that suits"))
        return Plan(f"install {' '.join(wanted['packages'])}", self.installing(wanted, context), findings=findings[:1])

    def architectures(self, driver: Plan) -> list[int]:
        if self.settings.architecture:
            return [self.settings.architecture]
        return sorted(set(map(int, driver.values.get("architectures", "").split())))

    def branch(self, context: Context) -> int:
        """Return the driver's branch, or 0 while it reaches no card."""
        return int(context.of(self.driver).values.get("branch", 0))

    def plan_without_cards(self, facts: list[toolkits.Found], context: Context) -> Plan:
        """Go by the cards' PCI ids, so that what cannot work is refused before a driver is installed."""
        driver = context.of(self.driver)
        likely = [int(driver.values["likely_architecture"])]
        is_driver_done = not (driver.job or driver.reboot or any(finding.fatal for finding in driver.findings))
        if is_driver_done:
            findings = [Finding(self.name, "the driver does not say what the cards are", "set cuda.architecture")]
        else:
            findings = [] if self.best(facts, likely, context) else list(self.obstacles(likely, context))
        job = installation(context.host, self.name, self.wanted(likely, context))
        return Plan("find or install a toolkit, once the driver shows the cards", job, findings=findings[:1])

    def best(self, facts: list[toolkits.Found], architectures: list[int], context: Context) -> toolkits.Found | None:
        """Of the toolkits that suit, prefer the one in use, since another would mean a new build, then the newest."""
        suitable = [found for found in facts if self.suits(found, architectures, self.branch(context))]
        return max(suitable, key=lambda found: (bool(found["proofs"]), numbers(found["version"])), default=None)

    def suits(self, found: toolkits.Found, architectures: list[int], branch: int) -> bool:
        version = found["version"]
        is_wanted_version = version == self.settings.version if self.settings.version else version != MISCOMPILES
        is_compatible = not any(rules.incompatibilities(version, architectures, branch))
        return is_wanted_version and is_compatible and found["has_headers"] and builds_for(found, architectures)

    def using(self, found: toolkits.Found, architectures: list[int], context: Context) -> Plan:
        nvcc = found["nvcc"]
        targets = " and ".join(f"sm_{each}" for each in architectures)
        proof = proof_for(max(architectures), found["proofs"])
        values = {
            "CMAKE_CUDA_COMPILER": nvcc,
            "CMAKE_CUDA_ARCHITECTURES": ";".join(f"{each}-real" for each in architectures),
            **defines_of(proof),
            "version": found["version"],
            "branch": str(self.branch(context)),
        }
        if proof and not context.force:
            return Plan(f"nvcc {found['version']} builds for {targets}", path=nvcc, values=values)
        job = proving(context.host.stamp(self.name), nvcc, max(architectures), found["older_compiler"])
        return Plan(f"check that {nvcc} builds for {targets}", job, nvcc, present=True, values=values)

    def own_version(self, context: Context) -> str | None:
        """Return the version of the system's own toolkit. It depends on the system's driver, and would oust another."""
        system = context.distribution
        is_by_apt = context.of(self.driver).values.get("installer") == "apt"
        return system.own_cuda if is_by_apt and self.branch(context) in (0, system.only_branch) else None

    def version(self, architectures: list[int], context: Context) -> str:
        """Return the first version that the system can install and that suits, or failing that the first on offer."""
        if self.settings.version:
            return self.settings.version
        url = repository_of(self.settings, context.distribution)["url"]
        own = self.own_version(context)
        offered = [own] if own else []
        offered += [version for version in rules.PREFERRED if rules.is_offered(version, url)]
        for version in offered:
            if not any(rules.incompatibilities(version, architectures, self.branch(context))):
                return version
        return offered[0]

    def obstacles(self, architectures: list[int], context: Context) -> Iterator[Finding]:
        """Say why no toolkit can be installed for these cards, if none can."""
        version = self.version(architectures, context)
        for reason in rules.incompatibilities(version, architectures, self.branch(context)):
            if self.settings.version:
                yield Finding(self.name, reason, "set cuda.version to one that suits")
            else:
                message = f"{context.distribution.name} offers no toolkit that suits: {reason}"
                yield Finding(self.name, message, rules.ways_out(rules.PREFERRED[0]))
        if repository := self.wanted(architectures, context)["repository"]:
            yield from rules.of_repository(repository["url"], version, context.distribution)

    def wanted(self, architectures: list[int], context: Context) -> cuda.Toolkit:
        version = self.version(architectures, context)
        newest = max(architectures)
        if version == self.own_version(context):
            return cuda.Toolkit(
                repository=None, packages=["nvidia-cuda-toolkit"], nvcc="/usr/bin/nvcc", architecture=newest
            )
        return cuda.Toolkit(
            repository=repository_of(self.settings, context.distribution),
            packages=self.settings.packages(version, sorted(set(HEADERS.values()))),
            nvcc=nvcc_of(version),
            architecture=newest,
        )

    def installing(self, wanted: cuda.Toolkit, context: Context) -> Job:
        nvidias_size = 4 * GB if self.settings.minimal else FULL_TOOLKIT_BYTES
        requires = Requirements(disk=nvidias_size if wanted["repository"] else OWN_TOOLKIT_BYTES, known_system=True)
        return replace(installation(context.host, self.name, wanted), requires=requires)

    def fetch(self, cache: Cache, host: Host) -> None:
        fetch_all_keyrings(cache, self.settings)
