"""Preflight's rules for CUDA toolkits: which versions suit the cards, and which a system can install."""

from collections.abc import Iterator

from gpubox.diagnosis.checks import Finding, numbers
from gpubox.onhost.system import distributions
from gpubox.onhost.system.distributions import Distribution

PREFERRED = ["12.8", "12.9", "13.3"]  # in this order
NEED_12_9 = {103, 121}


def incompatibilities(version: str, architectures: list[int], branch: int) -> Iterator[str]:
    """Say why this version cannot serve these cards, as far as that is known without having it."""
    if numbers(version) >= [13] and min(architectures) < 75:
        yield f"CUDA {version} no longer builds for sm_{min(architectures)}"
    is_before_blackwell = numbers(version) < [12, 8] and max(architectures) >= 100
    if is_before_blackwell or (numbers(version) < [12, 9] and NEED_12_9.intersection(architectures)):
        yield f"CUDA {version} does not know sm_{max(architectures)}"
    if numbers(version) >= [13] and 0 < branch < 580:
        yield f"CUDA {version} needs driver 580, and the host has {branch}"


def is_offered(version: str, repository: str) -> bool:
    """Whether the repository may have this version. One that is not known may have any."""
    made_for = distributions.of_repository(repository)
    return not made_for or numbers(version) >= numbers(made_for.oldest_cuda)


def ways_out(version: str) -> str:
    systems = [each.name for each in distributions.ALL if is_offered(version, each.nvidia_folder)]
    ways = [f"use {name}" for name in systems[:1]]
    ways.append("give a ready program in build.archives")
    ways.append(f"put CUDA {version} into /usr/local/cuda-{version} yourself, as NVIDIA's .run file does")
    return ", or ".join(ways)


def of_repository(repository: str, version: str, system: Distribution) -> Iterator[Finding]:
    made_for = distributions.of_repository(repository)
    if made_for and made_for != system:
        message = f"cuda.repository is the folder for {made_for.name}, and the system is {system.name}"
        yield Finding("os", message, f"write {{system}} in place of {made_for.nvidia_folder}")
    elif not is_offered(version, repository):
        message = f"NVIDIA's repository for {system.name} has no CUDA {version}: it starts at {system.oldest_cuda}"
        yield Finding("os", message, ways_out(version))
