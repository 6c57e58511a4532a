"""PaddleOCR-VL under FastDeploy, on an Iluvatar card."""

import base64
import glob
import re
from dataclasses import dataclass
from importlib import resources
from typing import Annotated, Any

from msgspec import Meta, field

from gpubox.diagnosis.checks import Cards, Finding, warning
from gpubox.onhost.artifacts import venv
from gpubox.onhost.serving.server import Server
from gpubox.onhost.system import gpus, units
from gpubox.recipes.recipe import Recipe
from gpubox.settings.common import Count, Invalid, Model, Port, RemotePath, Section, Serve, Sha256, Url, text
from gpubox.steps.archive import Archive
from gpubox.steps.drivers import CorexDriver
from gpubox.steps.engine import Command, Engine, Paths
from gpubox.steps.model import HubModel, usual_path
from gpubox.steps.python import PythonPackages
from gpubox.steps.service import Service
from gpubox.steps.step import Host, Step
from gpubox.steps.verify import Verify

Name = Annotated[str, text(r"\w[\w.+!-]*", "a package name or version")]
# FastDeploy puts the model's path and its log folder into a shell command without quotes.
PlainPath = Annotated[
    str, text(r"~?/[\w./+@-]+", "a path of letters, digits and . / + @ -, since FastDeploy does not quote it")
]

MODULE = "fastdeploy.entrypoints.openai.api_server"
LOGS = ["workerlog.*", "paddle/workerlog.*", "launch_worker.log", "error.log"]
# Each flag with its setting, and FastDeploy's own default.
FLAGS = {
    "--served-model-name": ("model_name", ""),
    "--host": ("host", "0.0.0.0"),
    "--port": ("port", "8000"),
    "--metrics-port": ("metrics_port", ""),
    "--engine-worker-queue-port": ("queue_port", ""),
    "--max-model-len": ("max_model_len", "2048"),
    "--max-num-batched-tokens": ("max_num_batched_tokens", ""),
    "--gpu-memory-utilization": ("gpu_memory_utilization", "0.9"),
    "--max-num-seqs": ("max_num_seqs", "8"),
    "--block-size": ("block_size", "64"),
}
BLOCK_SIZE = "Iluvatar's paged attention works only with a block size of 16; with another the worker dies at start"
REFUSED = {
    "--model": "it is set by model.repo and model.dir",
    "--api-key": "it is set by the variable GPUBOX_API_KEY",
    "--config": "a file of flags would go unchecked, the block size included",
    "--enable-chunked-prefill": "Iluvatar does not support chunked prefill with a vision model",
    "--speculative-config": "Iluvatar does not support speculative decoding",
    "--guided-decoding-backend": "Iluvatar does not support guided decoding",
    "--enable-prefix-caching": "Iluvatar does not support prefix caching",
}


def split_flags(words: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """The flags that we know, in any spelling that argparse takes, with their values; and the other words."""
    known, other, rest = [], [], iter(words)
    for word in rest:
        written, equals, value = word.partition("=")
        written = re.sub("^-+", "--", written.replace("_", "-").lower())
        names = [name for name in (*REFUSED, *FLAGS) if len(written) > 2 and name.startswith(written.partition(" ")[0])]
        if names:
            known.append((names[0], value if equals else word.partition(" ")[2] or next(rest, "")))
        else:
            other.append(word)
    return known, other


class OcrServe(Serve, frozen=True):
    port: Port = 8185
    log: RemotePath = "~/paddleocr-vl/serve.log"
    start_timeout: Annotated[float, Meta(gt=0, le=86400)] = 900
    devices: Annotated[list[Annotated[int, Meta(ge=0)]], Meta(min_length=1, max_length=1)] = field(
        default_factory=lambda: [0]
    )
    model_name: str = "PaddleOCR-VL"
    metrics_port: Port = 8186
    queue_port: Port = 8187
    max_model_len: Annotated[int, Meta(ge=16)] = 16384
    max_num_batched_tokens: Count = 16384
    gpu_memory_utilization: Annotated[float, Meta(gt=0, le=1)] = 0.8
    max_num_seqs: Annotated[int, Meta(ge=1, le=256)] = 256
    block_size: int = 16

    def __post_init__(self) -> None:
        for name, value in split_flags(self.extra_args)[0]:
            if name in REFUSED and (name, value) != ("--guided-decoding-backend", "off"):
                raise Invalid("serve.extra_args", f"{name} cannot be used: {REFUSED[name]}")
            if name in FLAGS and value != str(getattr(self, FLAGS[name][0])):
                raise Invalid(
                    "serve.extra_args",
                    BLOCK_SIZE if name == "--block-size" else f"{name} is set by serve.{FLAGS[name][0]}",
                )
        if self.block_size != 16:
            raise Invalid("serve.block_size", BLOCK_SIZE)
        least, most = max(self.max_num_seqs, self.max_model_len), self.max_model_len * self.max_num_seqs
        if not least <= self.max_num_batched_tokens <= most:
            reason = f"must be from {least} (the larger of max_model_len and max_num_seqs) to {most} (their product)"
            raise Invalid("serve.max_num_batched_tokens", reason)
        if self.queue_port in (self.port, self.metrics_port) or self.cache_ports & {
            self.port,
            self.metrics_port,
            self.queue_port,
        }:
            raise Invalid(
                "serve.queue_port", "a queue's port must differ from port, metrics_port and the other queue's"
            )
        if "FD_API_KEY" in self.environment:
            raise Invalid(
                "serve.environment", "anyone could read FD_API_KEY at /config-info; set GPUBOX_API_KEY instead"
            )
        if not re.fullmatch(r"[\w./+@-]*", self.environment.get("FD_LOG_DIR", "")):
            raise Invalid(
                "serve.environment",
                "FastDeploy does not quote FD_LOG_DIR, so it cannot hold spaces or shell characters",
            )

    @property
    def cache_ports(self) -> set[int]:
        return {int(port) for port in re.findall(r"\d+", units.option(self.extra_args, "--cache-queue-port"))}


class Corex(Section, frozen=True):
    dir: PlainPath | None = None


class Python(Section, frozen=True):
    interpreter: RemotePath | None = None
    dir: PlainPath = "~/paddleocr-vl"
    url: Url = (
        "https://github.com/astral-sh/python-build-standalone/releases/download/20241016/"
        "cpython-3.10.15+20241016-x86_64-unknown-linux-gnu-install_only.tar.gz"
    )
    sha256: Sha256 = "3db2171e03c1a7acdc599fba583c1b92306d3788b375c9323077367af1e9d9de"
    index: Url | None = None


class Paddle(Section, frozen=True):
    package: Name = "paddlepaddle-iluvatar"
    version: Name = "3.4.0.dev20260326"
    index: Url = "https://www.paddlepaddle.org.cn/packages/nightly/ixuca/"

    def pin(self, setting: str) -> venv.Pin:
        return {"name": self.package, "version": self.version, "index": self.index, "setting": setting}


class FastDeploy(Paddle, frozen=True):
    package: Name = "fastdeploy_iluvatar_gpu"
    version: Name = "2.5.0.dev0"
    index: Url = "https://www.paddlepaddle.org.cn/packages/stable/ixuca/"


class OcrModel(Model, frozen=True):
    repo: Annotated[str, text(r"\w[\w.-]*/\w[\w.-]*", "OWNER/NAME")] = "PaddlePaddle/PaddleOCR-VL-1.5"
    dir: PlainPath = "~/baidu"
    endpoints: Annotated[list[Url], Meta(min_length=1)] = field(
        default_factory=lambda: ["https://hf-mirror.com", "https://huggingface.co", "https://modelscope.cn"]
    )

    def __post_init__(self) -> None:
        for name in ("file", "size", "sha256"):
            if getattr(self, name):
                raise Invalid(f"model.{name}", "this recipe's model is a whole repository; pin it with model.revision")


class PaddleOcrVl(Recipe, frozen=True):
    corex: Corex = Corex()
    python: Python = Python()
    paddle: Paddle = Paddle()
    fastdeploy: FastDeploy = FastDeploy()
    model: OcrModel = field(default_factory=OcrModel)
    serve: OcrServe = field(default_factory=OcrServe)

    def steps(self, host: Host) -> list[Step[Any]]:
        python, home = self.python, host.path(self.python.dir)
        theirs = python.interpreter and host.path(python.interpreter)
        base = f"{home}/python-{python.sha256[:12]}"
        ours = [] if theirs else [Archive("python", python.url, python.sha256, f"{base}.tar.gz", base)]
        pins = [self.paddle.pin("paddle"), self.fastdeploy.pin("fastdeploy")]
        sdk = [host.path(self.corex.dir)] if self.corex.dir else ["/usr/local/corex", "/usr/local/corex-*"]
        service = Service(
            "service", FastDeployEngine(host, self.serve, home, theirs), needs=("driver", "packages", "model")
        )
        return [
            CorexDriver("driver", Cards(self.serve.devices, memory=5000), sdk),
            HubModel("model", self.model, host.path(self.model.dir, self.model.repo.partition("/")[2])),
            *ours,
            PythonPackages(
                "packages",
                pins,
                never=["fastdeploy"],  # an unrelated project has this name
                index=python.index or "",
                parent=f"{home}/environments",
                base=f"{base}/bin/python3",
                interpreter=theirs,
                needs=tuple(step.name for step in ours),
            ),
            service,
            Verify("verify", service),
        ]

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


@dataclass
class FastDeployEngine(Engine):
    serve: OcrServe
    interpreter: str | None

    program = "packages"

    def card_environment(self, sdk: str) -> dict[str, str]:
        return {
            "PADDLE_XCCL_BACKEND": "iluvatar_gpu",
            "LD_PRELOAD": f"{sdk}/lib64/libcuda.so.1",
            "LD_LIBRARY_PATH": f"{sdk}/lib64",
            "FD_SAMPLING_CLASS": "rejection",
            "DO_NOT_TRACK": "1",
        }

    def by_hand(self, paths: Paths) -> Command:
        flags = [word for flag, (setting, _) in FLAGS.items() for word in (flag, str(getattr(self.serve, setting)))]
        argv = [
            self.interpreter or "python",
            "-m",
            MODULE,
            "--model",
            paths["model"],
            *flags,
            *split_flags(self.serve.extra_args)[1],
        ]
        card = {**self.card_environment(paths["driver"]), "CUDA_VISIBLE_DEVICES": str(self.serve.devices[0])}
        return Command(argv, {**card, **self.serve.environment})

    def command(self, paths: Paths) -> Command:
        command, python = self.by_hand(paths), paths["packages"]
        path = f"{python.rpartition('/')[0]}:{paths['driver']}/bin:/usr/local/bin:/usr/bin:/bin"
        return Command([python, *command.argv[1:]], {"PATH": path, **command.environment})

    def model_in(self, argv: list[str]) -> str:
        return units.option(argv, "--model")

    def read(self, command: Command) -> dict[str, Any]:
        known, other = split_flags(command.argv[3:])
        given, environment = dict(known), dict(command.environment)
        serve: dict[str, Any] = {
            setting: value if setting == "model_name" else self.number(value)
            for flag, (setting, default) in FLAGS.items()
            if (value := given.get(flag, default))
        }
        serve["devices"] = [self.number(environment.pop("CUDA_VISIBLE_DEVICES", "0"))]
        sdk = environment.get("LD_PRELOAD", "").removesuffix("/lib64/libcuda.so.1")
        usual = {**self.card_environment(sdk), "SPT_NOENV": "1"}.items()
        own = {
            name: value
            for name, value in environment.items()
            if (name, value) not in usual and (name != "PATH" or f":{sdk}/bin:" not in value)
        }
        model = usual_path(self.model_in(command.argv))
        return {
            "serve": {**serve, "extra_args": other, "environment": own},
            "model": {"dir": self.portable(model.parent)},
        }

    def server(self) -> Server:
        image = base64.b64encode((resources.files("gpubox") / "templates/ocr-check.png").read_bytes()).decode()
        content = [
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}},
            {"type": "text", "text": "OCR:"},
        ]
        # FastDeploy logs under its working directory: the unit's, or the home of somebody who started it by hand.
        folders = [
            self.host.path(self.workdir, self.serve.environment.get("FD_LOG_DIR", "log")),
            self.host.path("~/log"),
        ]
        return {
            **self.basics(),
            "other_logs": [f"{glob.escape(folder)}/{name}" for folder in folders for name in LOGS],
            "port": 8000,
            "model_flags": ["--served-model-name", "--model"],
            "request": {"messages": [{"role": "user", "content": content}], "max_tokens": 32},
            "expect": "2468",
        }

    def gpu_check(self, paths: Paths) -> list[str]:
        return [*gpus.ixsmi(paths["driver"]), "-L"]

    def ports(self) -> list[int]:
        return sorted({self.serve.port, self.serve.metrics_port, self.serve.queue_port, *self.serve.cache_ports})

    def warnings(self) -> list[Finding]:
        ports = [str(port) for port in self.ports() if port != self.serve.port]
        message = (
            f"FastDeploy opens ports {' and '.join(ports)} to everyone, with no key; its queue runs what it is sent"
        )
        return [warning("exposure", message, f"close them: sudo ufw deny proto tcp to any port {','.join(ports)}")]
