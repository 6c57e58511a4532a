"""Sections of settings that several recipes share."""

from typing import Annotated, Literal, TypedDict

from msgspec import Meta, field

from gpubox.onhost.system.cuda import Toolkit
from gpubox.settings.common import FileName, Section, Sha256, Url, Variable, text

Version = Annotated[str, text(r"\d+\.\d+", "a version such as 12.8")]
GitUrl = Annotated[str, text(r"[^\s-].*", "a git URL")]
GitRef = Annotated[str, text(r"[^\s:+^~*?\[\\-][^\s:^~*?\[\\]*", "a branch, a tag or a commit id")]


class Driver(Section, frozen=True):
    branch: Annotated[int, Meta(ge=525, le=999)] = 580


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
    def toolkit(self) -> Toolkit:
        return {
            "repository": self.repository.rstrip("/"),
            "keyring": self.keyring,
            "keyring_sha256": self.keyring_sha256,
            "packages": self.packages,
            "nvcc": self.nvcc,
            "architecture": self.architecture,
        }


class Pinned(TypedDict):
    url: Url
    sha256: Sha256


class BuildSettings(Section, frozen=True):
    jobs: Annotated[int, Meta(ge=1, le=256)] | None = None
    defines: dict[Variable, str] = field(default_factory=dict)
    archives: list[Pinned] = field(default_factory=list)
