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
from gpubox.settings.sections import CudaSettings
from gpubox.steps.archive import Archive
from gpubox.steps.cmake import Build, Configure
from gpubox.steps.cuda import Cuda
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
        cutlass_tree = host.path(self.cutlass.dir, "cutlass-extract", f"cutlass-{self.cutlass.version}")
        tarball, project = host.path(self.cutlass.dir, "cutlass.tar.gz"), self.project(host, cutlass_tree)
        cards = Cards(self.serve.devices, self.model.weights // len(self.serve.devices), self.cuda.capability)

        driver = NvidiaDriver("driver", cards, self.driver.branch)
        tools = Packages("tools", TOOLS)
        cuda = Cuda("cuda", self.cuda, needs=[tools])
        libs = Packages("libs", LIBS, at_least=MINIMUMS, needs=[tools])
        cutlass = Archive("cutlass", self.cutlass.address, self.cutlass.sha256, tarball, cutlass_tree)
        model = HubModel("model", self.model, host.path(self.model.dir, self.model.file or ""))
        source = Clone("source", self.source.url, self.source.ref, project, needs=[tools])
        configure = Configure("configure", project, needs=[tools, cuda, libs, cutlass, source])
        build = Build(
            "build", project, self.build.jobs, "ninfer-serve", source, needs=[source, configure], runs_with=["ffmpeg"]
        )
        engine = NinferEngine(host, self.serve, project["source"], runs=build, serves=model)
        service = Service("service", engine, needs=[driver, model, build])
        return [driver, tools, cuda, libs, cutlass, model, source, configure, build, service, Verify("verify", service)]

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
