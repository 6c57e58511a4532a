"""PaddleOCR-VL's settings, and the flags that FastDeploy must not be given."""

import re
from typing import Annotated

from msgspec import Meta, field

from gpubox.api import Count, Flag, Invalid, Model, Pin, Port, RemotePath, Section, Serve, Sha256, Url, flag_value, text

Name = Annotated[str, text(r"\w[\w.+!-]*", "a package name or version")]
Requirement = Annotated[
    str, text(r"[A-Za-z][\w.-]*(\[[\w,.-]+\])?( *[<>=!~]=? *[\w.*+!]+,?)*", "a package, such as paddleformers>=1.1")
]
# FastDeploy puts the model's path and its log folder into a shell command without quotes.
PlainPath = Annotated[
    str, text(r"~?/[\w./+@-]+", "a path of letters, digits and . / + @ -, since FastDeploy does not quote it")
]

TABLE = [
    Flag("model_name", "--served-model-name", ""),
    Flag("host", "--host", "0.0.0.0"),
    Flag("port", "--port", 8000),
    Flag("metrics_port", "--metrics-port"),
    Flag("queue_port", "--engine-worker-queue-port"),
    Flag("max_model_len", "--max-model-len", 2048),
    Flag("max_num_batched_tokens", "--max-num-batched-tokens"),
    Flag("gpu_memory_utilization", "--gpu-memory-utilization", 0.9),
    Flag("max_num_seqs", "--max-num-seqs", 8),
    Flag("block_size", "--block-size", 64),
]
FLAGS = {flag.names[0]: flag.setting for flag in TABLE}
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
    """Return the known flags with their values, and the other words."""
    known = []
    unknown = []
    remaining = iter(words)
    for word in remaining:
        written, equals, value = word.partition("=")
        if not (name := full_name(written)):
            unknown.append(word)
        elif equals:
            known.append((name, value))
        else:
            known.append((name, word.partition(" ")[2] or next(remaining, "")))
    return known, unknown


def full_name(written: str) -> str:
    """Return the known flag that this may mean. argparse takes any start of a name, and FastDeploy underscores."""
    start = re.sub("^-+", "--", written.replace("_", "-").lower())
    if len(start) <= 2:
        return ""
    return next((name for name in (*REFUSED, *FLAGS) if name.startswith(start.partition(" ")[0])), "")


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
        self.check_extra_args()
        if self.block_size != 16:
            raise Invalid("serve.block_size", BLOCK_SIZE)
        least = max(self.max_num_seqs, self.max_model_len)
        most = self.max_model_len * self.max_num_seqs
        if not least <= self.max_num_batched_tokens <= most:
            reason = f"must be from {least} (the larger of max_model_len and max_num_seqs) to {most} (their product)"
            raise Invalid("serve.max_num_batched_tokens", reason)
        http_ports = {self.port, self.metrics_port}
        if self.queue_port in http_ports or self.cache_ports & {*http_ports, self.queue_port}:
            reason = "a queue's port must differ from port, metrics_port and the other queue's"
            raise Invalid("serve.queue_port", reason)
        self.check_environment()

    def check_extra_args(self) -> None:
        known, _ = split_flags(self.extra_args)
        for name, value in known:
            if name in REFUSED and (name, value) != ("--guided-decoding-backend", "off"):
                raise Invalid("serve.extra_args", f"{name} cannot be used: {REFUSED[name]}")
            if name in FLAGS and value != str(getattr(self, FLAGS[name])):
                reason = BLOCK_SIZE if name == "--block-size" else f"{name} is set by serve.{FLAGS[name]}"
                raise Invalid("serve.extra_args", reason)

    def check_environment(self) -> None:
        if "FD_API_KEY" in self.environment:
            reason = "anyone could read FD_API_KEY at /config-info; set GPUBOX_API_KEY instead"
            raise Invalid("serve.environment", reason)
        if not re.fullmatch(r"[\w./+@-]*", self.environment.get("FD_LOG_DIR", "")):
            reason = "FastDeploy does not quote FD_LOG_DIR, so it cannot hold spaces or shell characters"
            raise Invalid("serve.environment", reason)

    @property
    def cache_ports(self) -> set[int]:
        return {int(port) for port in re.findall(r"\d+", flag_value(self.extra_args, "--cache-queue-port"))}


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
    requirements: list[Requirement] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.interpreter and self.requirements:
            raise Invalid("python.requirements", "gpubox installs nothing into python.interpreter; do that yourself")


class Paddle(Section, frozen=True):
    package: Name = "paddlepaddle-iluvatar"
    version: Name = "3.4.0.dev20260326"
    index: Url = "https://www.paddlepaddle.org.cn/packages/nightly/ixuca/"

    def pin(self, setting: str) -> Pin:
        return {"name": self.package, "version": self.version, "index": self.index, "setting": setting}


class FastDeploy(Paddle, frozen=True):
    package: Name = "fastdeploy_iluvatar_gpu"
    version: Name = "2.5.0.dev0"
    index: Url = "https://www.paddlepaddle.org.cn/packages/stable/ixuca/"


class OcrModel(Model, frozen=True):
    repo: Annotated[str, text(r"\w[\w.-]*/\w[\w.-]*", "OWNER/NAME")] = "PaddlePaddle/PaddleOCR-VL-1.5"
    dir: PlainPath = "~/baidu"

    publishers = ["https://huggingface.co", "https://modelscope.cn"]

    def __post_init__(self) -> None:
        for name in ("file", "size", "sha256"):
            if getattr(self, name):
                raise Invalid(f"model.{name}", "this recipe's model is a whole repository; pin it with model.revision")
