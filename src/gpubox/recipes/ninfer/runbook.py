"""The runbook's ten steps, after a driver."""

from typing import Any

from gpubox.api import (
    Archive,
    Build,
    Cards,
    Clone,
    Configure,
    Cuda,
    Host,
    HubModel,
    NvidiaDriver,
    Packages,
    Project,
    Service,
    Step,
    Verify,
)

from .engine import NinferEngine
from .settings import NinferSettings

TOOLS = "cmake ninja-build git curl pkg-config build-essential ca-certificates".split()
LIBS = """ffmpeg libavformat-dev libavcodec-dev libavutil-dev libswscale-dev libswresample-dev
libcurl4-openssl-dev""".split()
MINIMUMS = {"libavformat": "60", "libavcodec": "60", "libavutil": "58", "libswscale": "7", "libcurl": "7.85"}


def steps(recipe: NinferSettings, host: Host) -> list[Step[Any]]:
    cutlass_tarball = host.path(recipe.cutlass.dir, "cutlass.tar.gz")
    cutlass_tree = host.path(recipe.cutlass.dir, "cutlass-extract", f"cutlass-{recipe.cutlass.version}")
    project = cmake_project(recipe, host, cutlass_tree)
    cards = Cards(recipe.serve.devices, recipe.model.weights // len(recipe.serve.devices), recipe.cuda.capability)

    driver = NvidiaDriver("driver", cards, recipe.driver.branch)
    tools = Packages("tools", TOOLS)
    cuda = Cuda("cuda", recipe.cuda, needs=[tools])
    libs = Packages("libs", LIBS, at_least=MINIMUMS, needs=[tools])
    cutlass = Archive("cutlass", recipe.cutlass.address, recipe.cutlass.sha256, cutlass_tarball, cutlass_tree)
    model = HubModel("model", recipe.model, host.path(recipe.model.dir, recipe.model.file or ""))
    source = Clone("source", recipe.source.url, recipe.source.ref, project, needs=[tools])
    configure = Configure("configure", project, needs=[tools, cuda, libs, cutlass, source], toolkit=cuda)
    build = Build(
        "build", project, recipe.build.jobs, "ninfer-serve", source, needs=[source, configure], runs_with=["ffmpeg"]
    )
    engine = NinferEngine(host, recipe.serve, project["source"], runs=build, serves=model)
    service = Service("service", engine, needs=[driver, model, build])
    verify = Verify("verify", service)
    return [driver, tools, cuda, libs, cutlass, model, source, configure, build, service, verify]


def cmake_project(recipe: NinferSettings, host: Host, cutlass_tree: str) -> Project:
    build = host.path(recipe.source.dir, "build-v100-duo")
    return {
        "source": host.path(recipe.source.dir),
        "build": build,
        "defines": {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CUDA_COMPILER": recipe.cuda.nvcc,
            "CMAKE_CUDA_ARCHITECTURES": str(recipe.cuda.architecture),
            "BUILD_TESTING": "OFF",
            "NINFER_BUILD_BENCHMARKS": "OFF",
            "FETCHCONTENT_SOURCE_DIR_CUTLASS": cutlass_tree,
            **recipe.build.defines,
        },
        "outputs": {target: f"{build}/apps/{target}" for target in ("ninfer", "ninfer-serve")},
    }
