"""The runbook's ten steps, after a driver."""

from typing import Any

from gpubox.diagnosis.checks import Cards
from gpubox.recipes.ninfer import Ninfer
from gpubox.recipes.ninfer.engine import NinferEngine
from gpubox.step import Host, Step
from gpubox.steps.archive import Archive
from gpubox.steps.cmake import Build, Configure
from gpubox.steps.cuda import Cuda
from gpubox.steps.drivers import NvidiaDriver
from gpubox.steps.git import Clone
from gpubox.steps.model import HubModel
from gpubox.steps.packages import Packages
from gpubox.steps.service import Service
from gpubox.steps.verify import Verify

TOOLS = "cmake ninja-build git curl pkg-config build-essential ca-certificates".split()
LIBS = """ffmpeg libavformat-dev libavcodec-dev libavutil-dev libswscale-dev libswresample-dev
libcurl4-openssl-dev""".split()
MINIMUMS = {"libavformat": "60", "libavcodec": "60", "libavutil": "58", "libswscale": "7", "libcurl": "7.85"}


def steps(recipe: Ninfer, host: Host) -> list[Step[Any]]:
    cutlass_tree = host.path(recipe.cutlass.dir, "cutlass-extract", f"cutlass-{recipe.cutlass.version}")
    tarball = host.path(recipe.cutlass.dir, "cutlass.tar.gz")
    project = recipe.project(host, cutlass_tree)
    cards = Cards(recipe.serve.devices, recipe.model.weights // len(recipe.serve.devices), recipe.cuda.capability)

    driver = NvidiaDriver("driver", cards, recipe.driver.branch)
    tools = Packages("tools", TOOLS)
    cuda = Cuda("cuda", recipe.cuda, needs=[tools])
    libs = Packages("libs", LIBS, at_least=MINIMUMS, needs=[tools])
    cutlass = Archive("cutlass", recipe.cutlass.address, recipe.cutlass.sha256, tarball, cutlass_tree)
    model = HubModel("model", recipe.model, host.path(recipe.model.dir, recipe.model.file or ""))
    source = Clone("source", recipe.source.url, recipe.source.ref, project, needs=[tools])
    configure = Configure("configure", project, needs=[tools, cuda, libs, cutlass, source])
    build = Build(
        "build", project, recipe.build.jobs, "ninfer-serve", source, needs=[source, configure], runs_with=["ffmpeg"]
    )
    engine = NinferEngine(host, recipe.serve, project["source"], runs=build, serves=model)
    service = Service("service", engine, needs=[driver, model, build])
    return [driver, tools, cuda, libs, cutlass, model, source, configure, build, service, Verify("verify", service)]
