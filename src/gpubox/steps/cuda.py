"""One version of the CUDA toolkit, and the jobs that install or prove any toolkit."""

import shlex
from dataclasses import dataclass, replace

from gpubox.diagnosis import toolkits
from gpubox.onhost.system import apt, cuda, distributions, nvcc
from gpubox.remote.calls import Call, call
from gpubox.settings.sections import CudaSettings, CudaSource
from gpubox.step import CURL, GB, Cache, Context, Host, IndexDownloads, Job, Needs, Plan, Requirements, Step

FULL_TOOLKIT_BYTES = 12_200 * 10**6  # the whole toolkit on disk, with its packages


def repository_of(source: CudaSource, system: distributions.Distribution) -> cuda.Repository:
    url = system.repository(source.repository)
    made_for = distributions.of_repository(url) or system
    return {"url": url, "keyring": source.keyring, "keyring_sha256": source.keyring_sha256 or made_for.keyring_sha256}


def fetch_keyring(cache: Cache, repository: cuda.Repository) -> None:
    cache.file([f"{repository['url']}/{repository['keyring']}"], repository["keyring_sha256"], "cuda.keyring_sha256")


def fetch_all_keyrings(cache: Cache, source: CudaSource) -> None:
    """With no host to say which system it has, any system's keyring may be needed."""
    for system in distributions.ALL:
        fetch_keyring(cache, repository_of(source, system))


def installation(host: Host, step: str, toolkit: cuda.Toolkit) -> Job:
    return Job(
        call(cuda.ensure, host.stamp(step), toolkit, host.network_options),
        root=True,
        stoppable=False,
        packages=CURL,
        from_indexes=IndexDownloads(call(apt.missing, toolkit["packages"]), toolkit["repository"]),
    )


def proving(stamp: str, program: str, architecture: int, older_compiler: str) -> Job:
    """Return the job that tries a toolkit which somebody else has installed."""
    work = call(nvcc.prove, stamp, program, architecture, "mend that toolkit, or move it away to have one installed")
    return Job(work, packages=[older_compiler] if older_compiler else [])


def proof_for(architecture: int, proofs: list[nvcc.Proof]) -> nvcc.Proof | None:
    return next((proof for proof in reversed(proofs) if proof["architecture"] == architecture), None)


def defines_of(proof: nvcc.Proof | None) -> dict[str, str]:
    """Return what makes CMake call nvcc in the way that worked."""
    defines = {}
    if proof and proof["compiler"]:
        defines["CMAKE_CUDA_HOST_COMPILER"] = proof["compiler"]
    if proof and proof["flags"]:
        defines["CMAKE_CUDA_FLAGS"] = shlex.join(proof["flags"])
    return defines


@dataclass
class Cuda(Step[cuda.Facts]):
    """Install the CUDA toolkit from NVIDIA's repository."""

    name: str
    settings: CudaSettings
    needs: Needs = ()

    folder = "/usr/local"
    uses_apt = True

    def probe(self, host: Host) -> Call[cuda.Facts]:
        settings = self.settings
        packages = settings.packages(settings.version)
        return call(cuda.inspect, host.stamp(self.name), settings.repository, settings.version, packages, settings.nvcc)

    def plan(self, facts: cuda.Facts, context: Context) -> Plan:
        settings = self.settings
        if facts["missing"] and not facts["is_unpackaged"]:
            return self.installing(facts["missing"], context)
        target = f"sm_{settings.architecture}"
        proof = proof_for(settings.architecture, facts["proofs"])
        values = {"version": settings.version, **defines_of(proof)}
        if proof and (facts["guarded"] or facts["is_unpackaged"]) and not context.force:
            return Plan(f"nvcc {settings.version} builds for {target}", values=values)
        if facts["is_unpackaged"]:
            job = proving(context.host.stamp(self.name), settings.nvcc, settings.architecture, facts["older_compiler"])
            return Plan(f"check that nvcc builds for {target}", job, present=True, values=values)
        detail = f"check that nvcc builds for {target}, and guard the driver"
        return Plan(detail, self.job(context), present=True, values=values)

    def job(self, context: Context) -> Job:
        toolkit = cuda.Toolkit(
            repository=repository_of(self.settings, context.distribution),
            packages=self.settings.packages(self.settings.version),
            nvcc=self.settings.nvcc,
            architecture=self.settings.architecture,
        )
        return installation(context.host, self.name, toolkit)

    def installing(self, missing: list[str], context: Context) -> Plan:
        size = GB // 2 if self.settings.minimal else FULL_TOOLKIT_BYTES
        requires = Requirements(disk=0 if missing == ["cuda-keyring"] else size, known_system=True)
        url = repository_of(self.settings, context.distribution)["url"]
        findings = list(toolkits.of_repository(url, self.settings.version, context.distribution))
        return Plan(f"install {' '.join(missing)}", replace(self.job(context), requires=requires), findings=findings)

    def fetch(self, cache: Cache, host: Host) -> None:
        fetch_all_keyrings(cache, self.settings)
