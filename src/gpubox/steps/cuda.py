"""NVIDIA's repository and the CUDA toolkit."""

from dataclasses import dataclass, replace

from gpubox.onhost.system import apt, cuda
from gpubox.remote.calls import Call, call
from gpubox.settings.sections import CudaSettings
from gpubox.step import CURL, GB, UBUNTU, Cache, Context, Host, IndexDownloads, Job, Needs, Plan, Requirements, Step

FULL_TOOLKIT_BYTES = 12_200 * 10**6  # the whole toolkit on disk, with its packages


def installation(host: Host, step: str, toolkit: cuda.Toolkit) -> Job:
    return Job(
        call(cuda.ensure, host.stamp(step), toolkit, host.network_options),
        root=True,
        stoppable=False,
        packages=CURL,
        from_indexes=IndexDownloads(call(apt.missing, toolkit["packages"]), toolkit["repository"]),
    )


def fetch_keyring(cache: Cache, toolkit: cuda.Toolkit) -> None:
    cache.file([f"{toolkit['repository']}/{toolkit['keyring']}"], toolkit["keyring_sha256"], "cuda.keyring_sha256")


@dataclass
class Cuda(Step[cuda.Facts]):
    """Install the CUDA toolkit from NVIDIA's repository."""

    name: str
    settings: CudaSettings
    needs: Needs = ()

    folder = "/usr/local"
    uses_apt = True

    def probe(self, host: Host) -> Call[cuda.Facts]:
        return call(cuda.inspect, host.stamp(self.name), self.settings.toolkit)

    def plan(self, facts: cuda.Facts, context: Context) -> Plan:
        host = context.host
        target = f"sm_{self.settings.architecture}"
        job = installation(host, self.name, self.settings.toolkit)
        if facts["missing"]:
            size = GB // 2 if self.settings.minimal else FULL_TOOLKIT_BYTES
            space = 0 if facts["missing"] == ["cuda-keyring"] else size
            return Plan(
                f"install {' '.join(facts['missing'])}", replace(job, requires=Requirements(disk=space, system=UBUNTU))
            )
        if context.force or not (facts["compiles"] and facts["guarded"]):
            return Plan(f"check that nvcc builds for {target}, and guard the driver", job, present=True)
        return Plan(f"nvcc {self.settings.version} builds for {target}")

    def fetch(self, cache: Cache, host: Host) -> None:
        fetch_keyring(cache, self.settings.toolkit)
