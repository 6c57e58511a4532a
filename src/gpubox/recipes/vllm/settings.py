"""vLLM's settings, and the flags that spell them."""

from typing import Annotated, Literal

from msgspec import Meta

from gpubox.api import Flag, Invalid, KeyStyle, Port, RemotePath, Section, Serve, Sha256, Task, Url, text

NONE = "none"
TABLE = [
    Flag("model_name", "--served-model-name", ""),
    Flag("host", "--host", "0.0.0.0"),
    Flag("port", "--port", 8000),
    Flag("max_context", "--max-model-len"),
    Flag("slots", "--max-num-seqs"),
    Flag("memory_share", "--gpu-memory-utilization"),
    Flag("tensor_parallel", "--tensor-parallel-size -tp", 1),
    Flag("pipeline_parallel", "--pipeline-parallel-size -pp", 1),
    Flag("dtype", "--dtype", "auto"),
    Flag("cache_type", "--kv-cache-dtype", "auto"),
    Flag("attention", "--attention-backend", ""),
    Flag("runner", "--runner", ""),
    Flag("task", "--convert", ""),
    Flag("uses_tools", "--enable-auto-tool-choice", False),
    Flag("tool_parser", "--tool-call-parser", ""),
    Flag("reasoning_parser", "--reasoning-parser", ""),
    Flag("remote_code", "--trust-remote-code", False),
    Flag("quiet", "--disable-uvicorn-access-log", False),
]
KEY: KeyStyle = {"flag": "--api-key", "variable": "VLLM_API_KEY"}
BY_KEY = "the key is set by the variable GPUBOX_API_KEY"
REASONS = {
    "runner": "it is set by serve.task",
    "uses_tools": "it is set by serve.tool_parser",
    "quiet": "gpubox gives it already",
}
REFUSED = {
    **{name: REASONS.get(flag.setting, f"it is set by serve.{flag.setting}") for flag in TABLE for name in flag.names},
    "--model": "the model is set by model.repo or model.path",
    "--config": "a file of flags would go unchecked",
    "--hf-token": "anybody could read it there, and the server downloads nothing",
    KEY["flag"]: BY_KEY,
    **dict.fromkeys("--uds --ssl-keyfile --ssl-certfile --headless".split(), "gpubox could then not verify the server"),
}
REFUSED_VARIABLES = {KEY["variable"]: BY_KEY, "CUDA_VISIBLE_DEVICES": "the cards are set by serve.devices"}

Name = Annotated[str, text(r"\w[\w.-]*", "a name of letters, digits and ._-")]
CardCount = Annotated[int, Meta(ge=1, le=64)]


class Python(Section, frozen=True):
    interpreter: RemotePath | None = None
    dir: RemotePath = "~/vllm-server"
    url: Url = (
        "https://github.com/astral-sh/python-build-standalone/releases/download/20241016/"
        "cpython-3.12.7+20241016-x86_64-unknown-linux-gnu-install_only.tar.gz"
    )
    sha256: Sha256 = "43576f7db1033dd57b900307f09c2e86f371152ac8a2607133afa51cbfc36064"


class Version(Section, frozen=True):
    version: Annotated[str, text(r"\d+\.\d+\.\d[\w.]*", "a version such as 0.26.0")] = "0.26.0"


class VllmServe(Serve, frozen=True):
    port: Port = 8000
    log: RemotePath = "~/vllm.log"
    start_timeout: Annotated[float, Meta(gt=0, le=86400)] = 1800
    devices: Annotated[list[Annotated[int, Meta(ge=0, le=63)]], Meta(max_length=64)] | None = None
    max_context: Annotated[int, Meta(ge=16, le=2**24)] | None = None
    slots: Annotated[int, Meta(ge=1, le=2048)] | None = None
    memory_share: Annotated[float, Meta(ge=0.001, le=1)] | None = None
    tensor_parallel: CardCount | None = None
    pipeline_parallel: CardCount | None = None
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    cache_type: Literal["auto", "fp8", "fp8_e4m3", "fp8_e5m2"] = "auto"
    attention: Name | None = None
    task: Task | None = None
    tool_parser: Name | None = None
    reasoning_parser: Name | None = None
    remote_code: bool = False
    model_name: Annotated[str, text(r"[^\s-](.*\S)?", "a name that starts with no - and no space")] | None = None

    def __post_init__(self) -> None:
        self.check_cards()
        for word in self.extra_args:
            if name := refused_flag(word):
                raise Invalid("serve.extra_args", f"{name} cannot be used: {REFUSED[name]}")
        if self.extra_args and not self.extra_args[0].startswith("-"):
            raise Invalid("serve.extra_args", f"it must start with a flag, not with {self.extra_args[0]}")
        for variable in self.environment.keys() & REFUSED_VARIABLES.keys():
            raise Invalid("serve.environment", REFUSED_VARIABLES[variable])

    def check_cards(self) -> None:
        if self.devices is None:
            return
        if not self.devices:
            raise Invalid("serve.devices", "vLLM's wheels need a card; to serve from the CPU, choose a GGUF model")
        if len(set(self.devices)) < len(self.devices):
            raise Invalid("serve.devices", "a card is named twice")
        if (self.tensor_parallel or 1) * (self.pipeline_parallel or 1) > len(self.devices):
            raise Invalid("serve.devices", "it has fewer cards than serve.tensor_parallel times .pipeline_parallel")


def refused_flag(word: str) -> str:
    """Return the refused flag that this word may mean. vLLM takes any start of a name, and underscores for hyphens."""
    start = word.partition("=")[0].replace("_", "-")
    if start in REFUSED or not start.startswith("--") or start == "--":
        return start if start in REFUSED else ""
    return next((name for name in REFUSED if name.startswith(start)), "")
