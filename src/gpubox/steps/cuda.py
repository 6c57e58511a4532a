"""NVIDIA's repository and the CUDA toolkit."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from gpubox.onhost.system import apt, cuda
from gpubox.remote.calls import Call, call
from gpubox.settings.common import FileName, Section, Sha256, Url, text
from gpubox.steps.step import CURL, GB, UBUNTU, Cache, Context, Host, Job, Needs, Plan, Requirements, Step

Version = Annotated[str, text(r"\d+\.\d+", "a version such as 12.8")]
WHOLE = 12_200 * 10**6  # the whole toolkit on disk, with its packages


class CudaSettings(Section, frozen=True):
    version: Version = "12.8"
    architecture: Literal[70, 86, 89] = 70
    minimal: bool = False
    repository: Url = "https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64"
    keyring: FileName = "cuda-keyring_1.1-1_all.deb"
    keyring_sha256: Sha256 = "d2a6b11c096396d868758b86dab1823b25e14d70333f1dfa74da5ddaf6a06dba"

    @property
    def nvcc(self) -> str:
        return f"/usr/local/cuda-{self.version}/bin/nvcc"

    @property
    def capability(self) -> str:
        return ".".join(str(self.architecture))

    @property
    def packages(self) -> list[str]:
        parts = ["nvcc", "cudart-dev", "cccl", "driver-dev", "nvtx"] if self.minimal else ["toolkit"]
        return [f"cuda-{part}-{self.version.replace('.', '-')}" for part in parts]

    @property
    def toolkit(self) -> cuda.Toolkit:
        return {
            "repository": self.repository.rstrip("/"),
            "keyring": self.keyring,
            "keyring_sha256": self.keyring_sha256,
            "packages": self.packages,
            "nvcc": self.nvcc,
            "architecture": self.architecture,
        }


def installation(host: Host, step: str, toolkit: cuda.Toolkit) -> Job:
    return Job(
        call(cuda.ensure, host.stamp(step), toolkit, host.web),
        root=True,
        stoppable=False,
        packages=CURL,
        installs=call(apt.missing, toolkit["packages"]),
        repository=toolkit["repository"],
    )


def fetch_keyring(cache: Cache, toolkit: cuda.Toolkit) -> None:
    cache.file([f"{toolkit['repository']}/{toolkit['keyring']}"], toolkit["keyring_sha256"], "cuda.keyring_sha256")


@dataclass
class Cuda(Step[cuda.Facts]):
    """Install the CUDA toolkit from NVIDIA's repository."""

    name: str
    settings: CudaSettings
    needs: Needs = ()

    folder, installs = "/usr/local", True

    def probe(self, host: Host) -> Call[cuda.Facts]:
        return call(cuda.inspect, host.stamp(self.name), self.settings.toolkit)

    def plan(self, facts: cuda.Facts, context: Context) -> Plan:
        host, target = context.host, f"sm_{self.settings.architecture}"
        job = installation(host, self.name, self.settings.toolkit)
        if facts["missing"]:
            space = 0 if facts["missing"] == ["cuda-keyring"] else GB // 2 if self.settings.minimal else WHOLE
            return Plan(
                f"install {' '.join(facts['missing'])}", replace(job, requires=Requirements(disk=space, system=UBUNTU))
            )
        if context.force or not (facts["compiles"] and facts["guarded"]):
            return Plan(f"check that nvcc builds for {target}, and guard the driver", job, present=True)
        return Plan(f"nvcc {self.settings.version} builds for {target}")

    def fetch(self, cache: Cache, host: Host, url: str) -> None:
        fetch_keyring(cache, self.settings.toolkit)
