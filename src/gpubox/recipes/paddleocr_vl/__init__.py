"""PaddleOCR-VL under FastDeploy, on an Iluvatar card."""

import re
from typing import Any

from msgspec import field

from gpubox.api import (
    Archive,
    Cards,
    CorexDriver,
    Host,
    HubModel,
    Invalid,
    PythonPackages,
    Recipe,
    Service,
    Step,
    Verify,
)

from .engine import MODULE, FastDeployEngine, card_variables
from .settings import Corex, FastDeploy, OcrModel, OcrServe, Paddle, Python
from .signatures import LOG_FORMAT


class PaddleOcrVl(Recipe, frozen=True):
    """PaddleOCR-VL under FastDeploy, on an Iluvatar card."""

    name = "paddleocr-vl"
    log_format = LOG_FORMAT

    corex: Corex = Corex()
    python: Python = field(default_factory=Python)
    paddle: Paddle = Paddle()
    fastdeploy: FastDeploy = FastDeploy()
    model: OcrModel = field(default_factory=OcrModel)
    serve: OcrServe = field(default_factory=OcrServe)

    def steps(self, host: Host) -> list[Step[Any]]:
        python = self.python
        home = host.path(python.dir)
        base = f"{home}/python-{python.sha256[:12]}"
        users_python = host.path(python.interpreter) if python.interpreter else None
        sdk_folders = [host.path(self.corex.dir)] if self.corex.dir else ["/usr/local/corex", "/usr/local/corex-*"]
        workdir = home if host.instance == host.recipe else f"{home}/{host.instance}"  # the worker logs there

        driver = CorexDriver("driver", Cards(self.serve.devices, memory=5000), sdk_folders)
        model = HubModel("model", self.model, host.path(self.model.dir, self.model.repo.partition("/")[2]))
        own_python = [] if users_python else [Archive("python", python.url, python.sha256, f"{base}.tar.gz", base)]
        packages = PythonPackages(
            "packages",
            pins=[self.paddle.pin("paddle"), self.fastdeploy.pin("fastdeploy")],
            forbidden=["fastdeploy"],  # an unrelated project has this name
            index=python.index or self.network.pip_mirror or "",
            parent=f"{home}/environments",
            base=f"{base}/bin/python3",
            interpreter=users_python,
            needs=[driver, *own_python],
            more=python.requirements,
            modules=["paddle", MODULE],
            environment=lambda paths: card_variables(self.serve, paths[driver.name]),
        )
        engine = FastDeployEngine(host, self.serve, workdir, users_python, driver, runs=packages, serves=model)
        service = Service("service", engine, needs=[driver, packages, model])
        verify = Verify("verify", service)
        return [driver, model, *own_python, packages, service, verify]

    def __post_init__(self) -> None:
        for setting, wheel in (("paddle", self.paddle), ("fastdeploy", self.fastdeploy)):
            if re.fullmatch(r"(?i)fastdeploy([-_.]+python)?", wheel.package):
                reason = f"{wheel.package} is another project; this card's is fastdeploy_iluvatar_gpu"
                raise Invalid(f"{setting}.package", reason)

    def advice(self, url: str) -> list[tuple[str, str]]:
        command = f"paddleocr doc_parser -i PAGE --vl_rec_backend fastdeploy-server --vl_rec_server_url {url}/v1"
        return [("Whole pages", command)]
