"""A CUDA toolkit with cuBLAS and NVML, for whichever cards the host has."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

from msgspec import Meta, structs

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.system import cuda, toolkits
from gpubox.remote.calls import Call, call
from gpubox.settings.common import FileName, Section, Sha256, Url
from gpubox.settings.sections import CudaSettings, Version
from gpubox.step import GB, UBUNTU, Cache, Context, Host, Job, Needs, Plan, Requirements, Step
from gpubox.steps.cuda import FULL_TOOLKIT_BYTES, fetch_keyring, installation
from gpubox.steps.drivers import NvidiaDriver
from gpubox.steps.packages import numbers

USUAL = CudaSettings()
NEWER = {103: "12.9", 121: "12.9"}  # architectures that the usual version does not know
MISCOMPILES = "13.2"  # some quantised kernels, which then answer with nonsense
# What a build needs besides the compiler and the runtime: each header, with NVIDIA's package of it.
HEADERS = {"cublas_v2.h": "libcublas-dev", "cublasLt.h": "libcublas-dev", "nvml.h": "cuda-nvml-dev"}


class ToolkitSettings(Section, frozen=True):
    version: Version | None = None
    architecture: Annotated[int, Meta(ge=50, le=999)] | None = None
    minimal: bool = False
    repository: Url = USUAL.repository
    keyring: FileName = USUAL.keyring
    keyring_sha256: Sha256 = USUAL.keyring_sha256


def incompatibilities(version: str, architectures: list[int], branch: int) -> Iterator[str]:
    """Say why this version cannot serve these cards, as far as that is known without having it."""
    if numbers(version) >= [13] and min(architectures) < 75:
        yield f"CUDA {version} no longer builds for sm_{min(architectures)}"
    if numbers(version) < [12, 8] and max(architectures) >= 100:
        yield f"CUDA {version} does not know sm_{max(architectures)}"
    if numbers(version) >= [13] and 0 < branch < 580:
        yield f"CUDA {version} needs driver 580, and the host has {branch}"


def builds_for(found: toolkits.Found, architectures: list[int]) -> bool:
    return set(architectures) <= set(found["architectures"])


@dataclass
class Toolkit(Step[list[toolkits.Found]]):
    """Find a CUDA toolkit that builds for the cards, or install one from NVIDIA's repository."""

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
        driver = context.of(self.driver)
        architectures = self.architectures(driver)
        if not architectures:
            return self.plan_without_cards(driver, context)
        branch = int(driver.values.get("branch") or 0)
        if found := self.best(facts, architectures, branch):
            return self.using(found, architectures, context)
        wanted = self.wanted(architectures)
        reasons = list(incompatibilities(self.version(architectures), architectures, branch))
        if any(found["nvcc"] == wanted["nvcc"] and not builds_for(found, architectures) for found in facts):
            reasons.append(f"{wanted['nvcc']} cannot build for sm_{max(architectures)}")
        findings = [Finding(self.name, reason, "set cuda.version to one that suits") for reason in reasons[:1]]
        job = self.installing(context, architectures)
        return Plan(f"install {' '.join(wanted['packages'])}", job, findings=findings)

    def architectures(self, driver: Plan) -> list[int]:
        if self.settings.architecture:
            return [self.settings.architecture]
        return sorted(set(map(int, driver.values.get("architectures", "").split())))

    def plan_without_cards(self, driver: Plan, context: Context) -> Plan:
        is_driver_done = not (driver.job or driver.reboot or any(finding.fatal for finding in driver.findings))
        unknown = Finding(self.name, "the driver does not say what the cards are", "set cuda.architecture")
        detail = "find or install a toolkit, once the driver shows the cards"
        return Plan(detail, self.installing(context, [0]), findings=[unknown] if is_driver_done else [])

    def best(self, facts: list[toolkits.Found], architectures: list[int], branch: int) -> toolkits.Found | None:
        """Of the toolkits that suit, prefer the one in use, since another would mean a new build, then the newest."""
        suitable = [found for found in facts if self.suits(found, architectures, branch)]
        return max(suitable, key=lambda found: (bool(found["checked"]), numbers(found["version"])), default=None)

    def using(self, found: toolkits.Found, architectures: list[int], context: Context) -> Plan:
        nvcc = found["nvcc"]
        targets = " and ".join(f"sm_{each}" for each in architectures)
        values = {
            "CMAKE_CUDA_COMPILER": nvcc,
            "CMAKE_CUDA_ARCHITECTURES": ";".join(f"{each}-real" for each in architectures),
            "version": found["version"],
            "branch": context.of(self.driver).values.get("branch", "0"),
        }
        if max(architectures) in found["checked"] and not context.force:
            return Plan(f"nvcc {found['version']} builds for {targets}", path=nvcc, values=values)
        fix = f"mend that toolkit, or set cuda.version to another, such as {USUAL.version}, to have it installed"
        job = Job(call(cuda.check, context.host.stamp(self.name), self.wanted(architectures) | {"nvcc": nvcc}, fix))
        return Plan(f"check that {nvcc} builds for {targets}", job, nvcc, present=True, values=values)

    def version(self, architectures: list[int]) -> str:
        return self.settings.version or max((NEWER.get(each, USUAL.version) for each in architectures), key=numbers)

    def suits(self, found: toolkits.Found, architectures: list[int], branch: int) -> bool:
        version = found["version"]
        is_wanted_version = version == self.settings.version if self.settings.version else version != MISCOMPILES
        is_compatible = not any(incompatibilities(version, architectures, branch))
        return is_wanted_version and is_compatible and found["has_headers"] and builds_for(found, architectures)

    def wanted(self, architectures: list[int]) -> cuda.Toolkit:
        version = self.version(architectures)
        settings = structs.asdict(self.settings) | {"version": version, "architecture": max(architectures)}
        toolkit = structs.replace(USUAL, **settings).toolkit
        if self.settings.minimal:
            toolkit["packages"] += [f"{name}-{version.replace('.', '-')}" for name in sorted(set(HEADERS.values()))]
        return toolkit

    def installing(self, context: Context, architectures: list[int]) -> Job:
        job = installation(context.host, self.name, self.wanted(architectures))
        requires = Requirements(disk=4 * GB if self.settings.minimal else FULL_TOOLKIT_BYTES, system=UBUNTU)
        return replace(job, requires=requires) if any(architectures) else job

    def fetch(self, cache: Cache, host: Host) -> None:
        fetch_keyring(cache, self.wanted([0]))
