"""NInfer serving Qwen3.8-27B on two V100s: the runbook's ten steps, after a driver."""

from typing import Any

from msgspec import field

from gpubox.diagnosis.checks import Cards
from gpubox.onhost.artifacts.cmake import Project
from gpubox.recipes.ninfer.engine import NinferEngine
from gpubox.recipes.ninfer.settings import (
    BuildSettings,
    Cutlass,
    Driver,
    NinferModel,
    NinferServe,
    Source,
    check_pairing,
    with_pins,
)
from gpubox.recipes.ninfer.signatures import LOG_FORMAT
from gpubox.steps.archive import Archive
from gpubox.steps.cmake import Build, Configure
from gpubox.steps.cuda import Cuda, CudaSettings
from gpubox.steps.drivers import NvidiaDriver
from gpubox.steps.git import Clone
from gpubox.steps.model import HubModel
from gpubox.steps.packages import Packages
from gpubox.steps.recipe import Recipe
from gpubox.steps.service import Service
from gpubox.steps.step import Host, Step
from gpubox.steps.verify import Verify

TOOLS = "cmake ninja-build git curl pkg-config build-essential ca-certificates".split()
LIBS = """ffmpeg libavformat-dev libavcodec-dev libavutil-dev libswscale-dev libswresample-dev
libcurl4-openssl-dev""".split()
MINIMUMS = {"libavformat": "60", "libavcodec": "60", "libavutil": "58", "libswscale": "7", "libcurl": "7.85"}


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

    def steps(self, host: Host) -> list[Step[Any]]:
        cutlass, model, serve = self.cutlass, self.model, self.serve
        cutlass_tree = host.path(cutlass.dir, "cutlass-extract", f"cutlass-{cutlass.version}")
        project = self.project(host, cutlass_tree)
        cards = Cards(serve.devices, model.weights // len(serve.devices), self.cuda.capability)
        service = Service("service", NinferEngine(host, serve, project["source"]), needs=("driver", "model", "build"))
        return [
            NvidiaDriver("driver", cards, self.driver.branch),
            Packages("tools", TOOLS),
            Cuda("cuda", self.cuda, needs=("tools",)),
            Packages("libs", LIBS, at_least=MINIMUMS, needs=("tools",)),
            Archive("cutlass", cutlass.address, cutlass.sha256, host.path(cutlass.dir, "cutlass.tar.gz"), cutlass_tree),
            HubModel("model", model, host.path(model.dir, model.file or "")),
            Clone("source", self.source.url, self.source.ref, project, needs=("tools",)),
            Configure("configure", project, needs=("tools", "cuda", "libs", "cutlass", "source")),
            Build("build", project, self.build.jobs, "ninfer-serve", "source", needs=("source", "configure")),
            service,
            Verify("verify", service),
        ]

    def project(self, host: Host, cutlass_tree: str) -> Project:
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
