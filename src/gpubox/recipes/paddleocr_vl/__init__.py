"""PaddleOCR-VL under FastDeploy, on an Iluvatar card."""

from typing import Any

from msgspec import field

from gpubox.diagnosis.checks import Cards
from gpubox.onhost.artifacts import venv
from gpubox.recipe import Recipe
from gpubox.recipes.paddleocr_vl.engine import MODULE, FastDeployEngine
from gpubox.recipes.paddleocr_vl.settings import Corex, FastDeploy, OcrModel, OcrServe, Paddle, Python
from gpubox.recipes.paddleocr_vl.signatures import LOG_FORMAT
from gpubox.settings.common import Invalid
from gpubox.step import Host, Step
from gpubox.steps.archive import Archive
from gpubox.steps.drivers import CorexDriver
from gpubox.steps.model import HubModel
from gpubox.steps.python import PythonPackages
from gpubox.steps.service import Service
from gpubox.steps.verify import Verify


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
        home = host.path(self.python.dir)
        theirs = python.interpreter and host.path(python.interpreter)
        base = f"{home}/python-{python.sha256[:12]}"
        pins = [self.paddle.pin("paddle"), self.fastdeploy.pin("fastdeploy")]
        sdk = [host.path(self.corex.dir)] if self.corex.dir else ["/usr/local/corex", "/usr/local/corex-*"]

        driver = CorexDriver("driver", Cards(self.serve.devices, memory=5000), sdk)
        model = HubModel("model", self.model, host.path(self.model.dir, self.model.repo.partition("/")[2]))
        ours = [] if theirs else [Archive("python", python.url, python.sha256, f"{base}.tar.gz", base)]
        packages = PythonPackages(
            "packages",
            pins,
            never=["fastdeploy"],  # an unrelated project has this name
            index=python.index or "",
            parent=f"{home}/environments",
            base=f"{base}/bin/python3",
            interpreter=theirs,
            needs=[driver, *ours],
            more=python.requirements,
            modules=["paddle", MODULE],
            environment=lambda paths: engine.card_variables(paths),
        )
        workdir = home if host.instance == host.recipe else f"{home}/{host.instance}"  # the worker logs there
        engine: FastDeployEngine = FastDeployEngine(host, self.serve, workdir, theirs, runs=packages, serves=model)
        service = Service("service", engine, needs=[driver, packages, model])
        return [driver, model, *ours, packages, service, Verify("verify", service)]

    def __post_init__(self) -> None:
        for setting, wheel in (("paddle", self.paddle), ("fastdeploy", self.fastdeploy)):
            if venv.normal(wheel.package) in ("fastdeploy", "fastdeploy_python"):
                raise Invalid(
                    f"{setting}.package", f"{wheel.package} is another project; this card's is fastdeploy_iluvatar_gpu"
                )

    def advice(self, url: str) -> list[tuple[str, str]]:
        return [
            (
                "Whole pages",
                f"paddleocr doc_parser -i PAGE --vl_rec_backend fastdeploy-server --vl_rec_server_url {url}/v1",
            )
        ]
