"""Any safetensors model under vLLM, from its makers' wheels. It needs no Docker and no CUDA toolkit."""

from pathlib import Path
from typing import Any

from msgspec import field

from gpubox.api import (
    Archive,
    Cards,
    Driver,
    Host,
    Invalid,
    LockedPackages,
    Minimum,
    NvidiaDriver,
    Packages,
    Pin,
    PythonPackages,
    Recipe,
    SafetensorsSettings,
    Service,
    Step,
    Verify,
    read_lock,
    safetensors_model,
)

from .engine import VllmEngine
from .settings import Python, Version, VllmServe
from .signatures import LOG_FORMAT, USE_GGUF

MINIMUM = Minimum(capability=7.5, branch=580, otherwise=USE_GGUF)


class Vllm(Recipe, frozen=True):
    """Any safetensors model under vLLM, on NVIDIA cards from the T4 on."""

    name = "vllm"
    log_format = LOG_FORMAT
    inherits = ["model.endpoints", "model.token_endpoint"]
    for_one_model = ["serve.remote_code", "serve.task", "serve.tool_parser", "serve.reasoning_parser"]

    driver: Driver = Driver()
    python: Python = Python()
    vllm: Version = Version()
    model: SafetensorsSettings = field(default_factory=SafetensorsSettings)
    serve: VllmServe = field(default_factory=VllmServe)

    def steps(self, host: Host) -> list[Step[Any]]:
        python = self.python
        home = host.path(python.dir)
        base = f"{home}/python-{python.sha256[:12]}"
        cards = Cards(self.serve.devices, memory=0, nvlink=False, minimum=MINIMUM)

        driver = NvidiaDriver("driver", cards, self.driver.branch)
        tools = Packages("tools", ["build-essential"])  # Triton compiles a little C when the server starts
        model = safetensors_model("model", self.model, host, with_code=self.serve.remote_code)
        standalone = Archive("python", python.url, python.sha256, f"{base}.tar.gz", base)
        own_python = [] if python.interpreter else [standalone]
        packages = self.packages(host, f"{base}/bin/python3", needs=own_python)
        engine = VllmEngine(host, self.serve, home, driver, runs=packages, serves=model)
        service = Service("service", engine, needs=[driver, tools, model, packages])
        verify = Verify("verify", service)
        return [driver, tools, model, *own_python, packages, service, verify]

    def packages(self, host: Host, base: str, needs: list[Archive]) -> PythonPackages:
        """Install from the version's lock. For a version that has none, pip chooses the other packages."""
        index = self.network.pip_mirror or ""
        pin: Pin = {"name": "vllm", "version": self.vllm.version, "index": index, "setting": "vllm"}
        interpreter = self.python.interpreter and host.path(self.python.interpreter)
        parent = host.path(self.python.dir, "environments")
        lock = self.lock()
        if interpreter or not lock.is_file():
            return PythonPackages("packages", [pin], [], index, parent, base, interpreter, needs)
        return LockedPackages("packages", [pin], [], index, parent, base, None, needs, wheels=read_lock(lock))

    def lock(self) -> Path:
        return Path(__file__).with_name(f"vllm-{self.vllm.version}.lock")

    def __post_init__(self) -> None:
        if self.driver.branch and self.driver.branch < MINIMUM.branch:
            raise Invalid("driver.branch", f"vLLM needs {MINIMUM.branch} or newer")

    def advice(self, url: str) -> list[tuple[str, str]]:
        return [("Anthropic URL", url)]
