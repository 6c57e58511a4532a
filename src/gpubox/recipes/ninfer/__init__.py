"""NInfer serving Qwen3.8-27B on two V100s. Its steps are in runbook.py."""

from typing import TYPE_CHECKING, Any

from msgspec import field

from gpubox.recipe import Recipe
from gpubox.recipes.ninfer.settings import (
    BuildSettings,
    Cutlass,
    NinferModel,
    NinferServe,
    Source,
    check_pairing,
    with_pins,
)
from gpubox.recipes.ninfer.signatures import LOG_FORMAT
from gpubox.settings.sections import CudaSettings, Driver

if TYPE_CHECKING:
    from gpubox.onhost.artifacts.cmake import Project
    from gpubox.step import Host, Step


class Ninfer(Recipe, frozen=True):
    """Qwen3.8-27B under NInfer, on two V100s."""

    name = "ninfer"
    log_format = LOG_FORMAT

    driver: Driver = Driver()
    cuda: CudaSettings = CudaSettings()
    cutlass: Cutlass = Cutlass()
    model: NinferModel = field(default_factory=NinferModel)
    source: Source = Source()
    build: BuildSettings = field(default_factory=BuildSettings)
    serve: NinferServe = field(default_factory=NinferServe)

    def steps(self, host: "Host") -> "list[Step[Any]]":
        from gpubox.recipes.ninfer import runbook

        return runbook.steps(self, host)

    def project(self, host: "Host", cutlass_tree: str) -> "Project":
        build = host.path(self.source.dir, "build-v100-duo")
        return {
            "source": host.path(self.source.dir),
            "build": build,
            "defines": {
                "CMAKE_BUILD_TYPE": "Release",
                "CMAKE_CUDA_COMPILER": self.cuda.nvcc,
                "CMAKE_CUDA_ARCHITECTURES": str(self.cuda.architecture),
                "BUILD_TESTING": "OFF",
                "NINFER_BUILD_BENCHMARKS": "OFF",
                "FETCHCONTENT_SOURCE_DIR_CUTLASS": cutlass_tree,
                **self.build.defines,
            },
            "outputs": {target: f"{build}/apps/{target}" for target in ("ninfer", "ninfer-serve")},
        }

    def __post_init__(self) -> None:
        with_pins(self.model, self.serve.profile)
        check_pairing(self.model, self.serve)

    def advice(self, url: str) -> list[tuple[str, str]]:
        tuned = "tuned profiles give more speed and context: see serve.profile"
        return [
            ("Chat client", "choose OpenAI API, then type the base URL, key and model above"),
            ("Anthropic URL", url),
            *([("Tip", tuned)] if self.serve.profile == "runbook" else []),
        ]
