"""Sections of settings that several recipes share."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from msgspec import Meta, field

from gpubox.settings.common import FileName, Section, Sha256, Url, Variable, text

Version = Annotated[str, text(r"\d+\.\d+", "a version such as 12.8")]
GitUrl = Annotated[str, text(r"[^\s-].*", "a git URL")]
GitRef = Annotated[str, text(r"[^\s:+^~*?\[\\-][^\s:^~*?\[\\]*", "a branch, a tag or a commit id")]


class Driver(Section, frozen=True):
    branch: Annotated[int, Meta(ge=525, le=999)] | None = None


class CudaSource(Section, frozen=True):
    """Where a toolkit is installed from, and how much of it."""

    minimal: bool = False
    repository: Url = "https://developer.download.nvidia.com/compute/cuda/repos/{system}/x86_64"
    keyring: FileName = "cuda-keyring_1.1-1_all.deb"
    keyring_sha256: Sha256 | None = None  # None for that of the system's folder

    def packages(self, version: str, more_parts: Sequence[str] = ()) -> list[str]:
        least = ["cuda-nvcc", "cuda-cudart-dev", "cuda-cccl", "cuda-driver-dev", "cuda-nvtx", *more_parts]
        parts = least if self.minimal else ["cuda-toolkit"]
        return [f"{part}-{version.replace('.', '-')}" for part in parts]


class CudaSettings(CudaSource, frozen=True):
    version: Version = "12.8"
    architecture: Literal[70, 86, 89] = 70

    @property
    def nvcc(self) -> str:
        return nvcc_of(self.version)

    @property
    def capability(self) -> str:
        return ".".join(str(self.architecture))


def nvcc_of(version: str) -> str:
    return f"/usr/local/cuda-{version}/bin/nvcc"


class Pinned(TypedDict):
    url: Url
    sha256: Sha256


class BuildSettings(Section, frozen=True):
    jobs: Annotated[int, Meta(ge=1, le=256)] | None = None
    defines: dict[Variable, str] = field(default_factory=dict)
    archives: list[Pinned] = field(default_factory=list)
