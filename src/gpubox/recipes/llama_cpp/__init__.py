"""Any GGUF model under llama.cpp's llama-server, built for the host's cards or for its CPU."""

from typing import Any

from msgspec import field

from gpubox.api import (
    Build,
    BuildSettings,
    Cards,
    Clone,
    Configure,
    Driver,
    GgufSettings,
    Host,
    NvidiaDriver,
    Packages,
    Project,
    Recipe,
    Service,
    Step,
    Toolkit,
    ToolkitSettings,
    Verify,
    gguf_model,
)

from .defines import DEFINES, defines_for
from .engine import LlamaEngine
from .settings import LlamaServe, Source
from .signatures import LOG_FORMAT

TOOLS = "cmake ninja-build git curl build-essential ca-certificates".split()


class LlamaCpp(Recipe, frozen=True):
    """Any GGUF model under llama.cpp, on NVIDIA cards or on the CPU."""

    name = "llama-cpp"
    log_format = LOG_FORMAT
    for_one_model = ["serve.task"]
    inherits = [
        *("cuda.repository", "cuda.keyring", "cuda.keyring_sha256", "cuda.minimal"),
        *("model.endpoints", "model.token_endpoint"),
    ]

    driver: Driver = Driver()
    cuda: ToolkitSettings = ToolkitSettings()
    model: GgufSettings = field(default_factory=GgufSettings)
    source: Source = Source()
    build: BuildSettings = field(default_factory=BuildSettings)
    serve: LlamaServe = field(default_factory=LlamaServe)

    def steps(self, host: Host) -> list[Step[Any]]:
        project = self.project(host)
        cards = Cards(self.serve.devices, memory=0, nvlink=False)

        driver = NvidiaDriver("driver", cards, self.driver.branch) if self.serve.devices != [] else None
        tools = Packages("tools", TOOLS)
        cuda = Toolkit("cuda", self.cuda, driver, needs=[tools]) if driver else None
        model = gguf_model("model", self.model, host)
        source = Clone("source", self.source.url, self.source.ref, project, needs=[tools])
        configure = Configure(
            "configure", project, needs=present(tools, cuda, source), toolkit=cuda, defines_for=defines_for
        )
        build = Build(
            "build",
            project,
            self.build.jobs,
            "llama-server",
            source,
            needs=[source, configure],
            most_jobs=32,
            runs_with=["libgomp1"],
        )
        is_pinned = self.source.ref == Source().ref
        engine = LlamaEngine(host, self.serve, project["source"], driver, runs=build, serves=model, is_pinned=is_pinned)
        service = Service("service", engine, needs=present(driver, model, build))
        verify = Verify("verify", service)
        return present(driver, tools, cuda, model, source, configure, build, service, verify)

    def project(self, host: Host) -> Project:
        build = host.path(self.source.dir, "build-gpubox")  # a person's own build/ is left alone
        return {
            "source": host.path(self.source.dir),
            "build": build,
            "defines": {**DEFINES, "GGML_CUDA": "OFF" if self.serve.devices == [] else "ON", **self.build.defines},
            "outputs": {"llama-server": f"{build}/bin/llama-server"},
        }

    def advice(self, url: str) -> list[tuple[str, str]]:
        return [("Anthropic URL", url)]


def present(*steps: Step[Any] | None) -> list[Step[Any]]:
    """Leave out the steps that a server on the CPU does not have."""
    return [step for step in steps if step]
