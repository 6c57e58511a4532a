"""How vLLM is started, read back and checked."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from msgspec.structs import asdict

from gpubox.api import (
    Command,
    Engine,
    ExpectedValue,
    Finding,
    Health,
    HubSafetensors,
    NvidiaDriver,
    OwnSafetensors,
    Paths,
    Routes,
    Serving,
    Takeover,
    Task,
    Traits,
    Tuning,
    Workload,
    format_flags,
    parse_flags,
)

from . import parsers
from .memory import SLOT_COUNTS, VllmSizing
from .settings import KEY, NONE, TABLE, VllmServe
from .signatures import GIVE_VOCABULARY, NO_VOCABULARY, USE_GGUF
from .tuning import tuning

MODULE = "vllm.entrypoints.cli.main"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
VARIABLES = {
    # It sends nothing and downloads nothing.
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    # Its processes find each other on loopback, which is all that their network has.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # These two would need the CUDA toolkit.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_USE_DEEP_GEMM": "0",
}
CONVERSIONS = {"embedding": "embed", "reranking": "classify"}
SIZED = ("slots", "memory_share", "tensor_parallel", "pipeline_parallel", "attention")
CHOSEN_FOR = ("devices", "tensor_parallel", "pipeline_parallel", "slots", "cache_type", "dtype")

QUEUED = """/v1/chat/completions /v1/completions /v1/responses /v1/messages /v1/embeddings /v1/rerank /v2/rerank /rerank
/v1/score /score /classify /v1/audio/transcriptions /v1/audio/translations""".split()
QUICK = "/tokenize /detokenize /v1/messages/count_tokens".split()
# Left out: /invocations, /metrics, /docs, and all that changes the server, such as /v1/load_lora_adapter.
ROUTES = Routes(
    queued=[f"POST {path}" for path in QUEUED], quick=[*(f"POST {path}" for path in QUICK), "GET /v1/models"]
)
# /health and /v1/models answer while the core is frozen. One of these figures moves with each of the core's steps.
PROGRESS = "/metrics/?name[]=vllm:iteration_tokens_total_count&name[]=vllm:kv_cache_usage_perc"


@dataclass
class VllmEngine(Engine):
    serve: VllmServe
    driver: NvidiaDriver
    serves: HubSafetensors | OwnSafetensors = field(kw_only=True)

    table = TABLE
    key = KEY
    sizing = VllmSizing
    routes = ROUTES
    health = Health(progress=PROGRESS, shows_all_progress=True)
    slots_flag = "--max-num-seqs"
    bench_options = {"ignore_eos": True}
    on_nvidia = True
    request = {
        "messages": [{"role": "user", "content": "What is the capital of France? Answer in one sentence."}],
        "max_tokens": 32,
        "temperature": 0,
    }

    @property
    def program_name(self) -> str:
        return "vllm"

    def command(self, paths: Paths) -> Command:
        serve = self.serve
        python = paths[self.runs.name]
        devices = self.driver.devices(paths)
        tool_parser = None if serve.tool_parser == NONE else serve.tool_parser
        values = self.values(paths) | {
            "model_name": self.model_id(),
            "max_context": serve.max_context or "auto",
            "slots": self.slots(),
            "tensor_parallel": serve.tensor_parallel or len(devices) // (serve.pipeline_parallel or 1) or 1,
            "runner": None if self.task() == "chat" else "pooling",
            "task": CONVERSIONS.get(self.task()),
            "uses_tools": bool(tool_parser),
            "tool_parser": tool_parser,
            "reasoning_parser": None if serve.reasoning_parser == NONE else serve.reasoning_parser,
            "quiet": True,  # or the gateway's health checks would fill the log
        }
        flags = format_flags(self.table, values)
        argv = [python, "-m", MODULE, "serve", paths[self.serves.name], *flags, *serve.extra_args]
        variables = {
            "PATH": f"{posixpath.dirname(python)}:{SYSTEM_PATH}",  # the environment has ninja
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, devices)),
            **VARIABLES,
        }
        return Command(argv, variables | self.environment())

    def model_id(self) -> str:
        return self.serve.model_name or self.serves.settings.title.lstrip("- ")

    def task(self) -> Task:
        return self.serve.task or "chat"

    def slots(self) -> int:
        return self.serve.slots or SLOT_COUNTS[0]

    def suited_to(self, traits: Traits, given: Collection[str]) -> dict[str, Any]:
        task = self.serve.task or traits["task"]
        if task != "chat":
            return {"task": task}
        return {
            "tool_parser": self.serve.tool_parser or parsers.tool_parser(traits),
            "reasoning_parser": self.serve.reasoning_parser or parsers.reasoning_parser(traits),
        }

    def check_model(self, traits: Traits) -> list[Finding]:
        has_vocabulary = any(name.startswith("TIKTOKEN_") for name in self.serve.environment)
        if traits["config"].get("model_type") != "gpt_oss" or has_vocabulary or self.serve.network == "host":
            return []
        return [Finding("vocabulary", NO_VOCABULARY, f"{GIVE_VOCABULARY}; or {USE_GGUF}")]

    def kept_from(self, earlier: Serving) -> dict[str, Any]:
        """Keep nothing if the user has changed something that the choice was made for."""
        now = asdict(self.serve)
        is_changed = any(now[name] not in (None, earlier.get(name)) for name in CHOSEN_FOR)
        if is_changed or now["max_context"] != earlier.get("max_context"):
            return {}
        return {name: earlier.get(name) for name in SIZED if now[name] is None}

    def read(self, command: Command) -> dict[str, Any]:
        given, extra_args = parse_flags(self.table, arguments_in(command.argv)[1:])
        cards = re.findall(r"\d+", command.environment.get("CUDA_VISIBLE_DEVICES", ""))
        tasks = {conversion: task for task, conversion in CONVERSIONS.items()}
        serve = given | {
            "max_context": given.get("max_context") if given.get("max_context") not in ("auto", -1) else None,
            "task": tasks.get(given["task"]),
            "devices": list(map(int, cards)) or None,
            "extra_args": extra_args,
            "environment": self.user_variables(command),
        }
        settings = {name: value for name, value in serve.items() if name in VllmServe.__struct_fields__}
        model = self.model_in(command.argv)
        return {
            "serve": {name: value for name, value in settings.items() if value not in (None, "")},
            "model": {"path": self.path_setting(PurePosixPath(model))} if model.startswith("/") else {},
        }

    def user_variables(self, command: Command) -> dict[str, str]:
        variables = super().user_variables(command)
        variables.pop("CUDA_VISIBLE_DEVICES", None)
        if variables.get("PATH", "").partition(":")[2] == SYSTEM_PATH:
            del variables["PATH"]
        return {name: value for name, value in variables.items() if VARIABLES.get(name) != value}

    def model_in(self, argv: list[str]) -> str:
        return "".join(arguments_in(argv)[:1])

    def takeover(self, argv: list[str], serve: dict[str, Any]) -> Takeover:
        if MODULE in argv:
            return Takeover(serve)
        return Takeover(serve, obstacle="its environment and its model are its own, and gpubox cannot reproduce them")

    def promises(self) -> list[ExpectedValue]:
        context = ExpectedValue(
            setting="serve.max_context",
            least=self.serve.max_context or 1,
            route="/v1/models",
            keys=["data", 0, "max_model_len"],
            fix="lower serve.max_context",
        )
        return [context]

    def exposure(self) -> str:
        return "vLLM opens a port of PyTorch's to everyone, with no key"

    def tuning(self, workload: Workload) -> Tuning:
        return tuning(workload)

    def gpu_check(self, paths: Paths) -> list[str]:
        return ["nvidia-smi", "-L"]


def arguments_in(argv: list[str]) -> list[str]:
    """Return what follows `vllm serve`: the model, and then the flags."""
    return argv[argv.index("serve") + 1 :] if "serve" in argv else []
