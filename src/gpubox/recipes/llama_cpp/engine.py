"""How llama-server is started, read back and checked."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from gpubox.api import (
    Command,
    Engine,
    ExpectedValue,
    Finding,
    Health,
    HubGguf,
    NvidiaDriver,
    OwnGguf,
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

from .memory import BATCH, LARGE_BATCH, MICROBATCH, LlamaSizing, sets_batch
from .settings import KEY, TABLE, LlamaServe
from .takeover import takeover
from .tuning import tuning

QUEUED = """/completion /completions /v1/completions /chat/completions /v1/chat/completions /responses /v1/responses
/v1/messages /infill /embedding /embeddings /v1/embeddings /rerank /reranking /v1/rerank /v1/reranking /v1/systemone
/audio/transcriptions /v1/audio/transcriptions /audio/speech /v1/audio/speech /tts""".split()
QUICK = """/tokenize /detokenize /apply-template /v1/messages/count_tokens /v1/*/input_tokens
/chat/completions/input_tokens /responses/input_tokens /v1/chat/completions/control /v1/streams/lookup""".split()
READ = "/props /models /v1/models /lora-adapters /metrics /v1/stream".split()
STRETCHING = ("--rope-", "--yarn-", "--override-kv")  # flags that may give a model more context than it was trained for
# Left out: /slots, which shows and erases other people's work; setting /props or /lora-adapters; /tools; /cors-proxy.
ROUTES = Routes(
    queued=[f"POST {path}" for path in QUEUED],
    quick=[*(f"POST {path}" for path in QUICK), *(f"GET {path}" for path in READ), "DELETE /v1/stream"],
)


@dataclass
class LlamaEngine(Engine):
    serve: LlamaServe
    driver: NvidiaDriver | None
    serves: HubGguf | OwnGguf = field(kw_only=True)
    is_pinned: bool = field(default=True, kw_only=True)  # source.ref is the default tag

    table = TABLE
    key = KEY
    sizing = LlamaSizing
    routes = ROUTES
    health = Health(progress="/slots")
    slots_flag = "--parallel -np"
    task_flags = {"embedding": "--embeddings --embedding", "reranking": "--reranking --rerank"}
    bench_options = {"ignore_eos": True}
    copied = True
    on_nvidia = True
    request = {
        "messages": [{"role": "user", "content": "What is the capital of France? Answer in one sentence."}],
        "max_tokens": 32,
        "temperature": 0,
        "chat_template_kwargs": {"enable_thinking": False},
        "reasoning_format": "none",  # a model that thinks all the same still answers with text
    }

    def command(self, paths: Paths) -> Command:
        """Name each card and turn --fit off, so that a missing card or too little memory is fatal and not just slow."""
        serve = self.serve
        devices = self.driver.devices(paths) if self.driver else []
        cache_type = None if serve.cache_type == "f16" else serve.cache_type
        values = self.values(paths) | {
            "mmproj": self.serves.projector(self.host, paths),
            "model_name": self.model_id(),
            "max_context": serve.max_context * self.slots(),
            "slots": self.slots(),
            "devices": [f"CUDA{index}" for index in devices] or "none",
            "gpu_layers": serve.gpu_layers if devices or serve.gpu_layers != "all" else None,
            "cpu_experts": serve.cpu_experts or None,
            "cache_type": cache_type,
            "cache_type_v": cache_type,
            "fit": "off",
        }
        argv = [paths[self.runs.name], *format_flags(self.table, values), *self.flag_for_task(), *serve.extra_args]
        return Command(argv, self.environment() if devices else serve.environment)

    def flag_for_task(self) -> list[str]:
        spellings = self.task_flags.get(self.task(), "").split()
        return [] if set(spellings).intersection(self.serve.extra_args) else spellings[:1]

    def model_id(self) -> str:
        return self.serve.model_name or self.serves.settings.title.replace(",", " ")

    def task(self) -> Task:
        return self.serve.task or "chat"

    def suited_to(self, traits: Traits, given: Collection[str]) -> dict[str, Any]:
        """Take the task from the header, and the context if that is shorter than the default."""
        task = self.serve.task or traits["task"]
        extra_args = self.serve.extra_args
        context = self.serve.max_context
        is_stretched = any(word.startswith(STRETCHING) for word in extra_args)
        if traits["context"] and "max_context" not in given and not is_stretched:
            context = min(context, traits["context"])
        if task != "chat" and traits["is_encoder"]:  # then an input must fit in one batch
            unset = [flag for flag in (BATCH, MICROBATCH) if not set(flag.names).intersection(extra_args)]
            extra_args = [*format_flags(unset, {flag.setting: context for flag in unset}), *extra_args]
        return {"task": None if task == "chat" else task, "max_context": context, "extra_args": extra_args}

    def kept_from(self, earlier: Serving) -> dict[str, Any]:
        if not self.driver:
            return {}
        kept = {"slots": self.serve.slots or earlier.get("slots")}
        had_large_batch = earlier.get("extra_args", [])[: len(LARGE_BATCH)] == LARGE_BATCH
        if had_large_batch and not sets_batch(self.serve.extra_args):
            return {**kept, "extra_args": [*LARGE_BATCH, *self.serve.extra_args]}
        return kept

    def read(self, command: Command) -> dict[str, Any]:
        """Leave out what the command leaves to the engine, so that it does not count as the user's decision."""
        given, extra_args = parse_flags(self.table, command.argv[1:])
        environment = self.user_variables(command)
        if given["cache_type_v"] != given["cache_type"]:
            extra_args += ["--cache-type-v", given["cache_type_v"]]
        serve = {
            "host": given["host"],
            "port": given.get("port"),
            "cpu_experts": given["cpu_experts"],
            "cache_type": given["cache_type"],
            "model_name": given["model_name"].partition(",")[0] or None,
            "max_context": context_of_a_slot(given),
            "slots": given.get("slots") and slots_in(given),
            "devices": devices_in(given["devices"], environment),
            "gpu_layers": given["gpu_layers"] if given["gpu_layers"].isdigit() else "all",
            "extra_args": extra_args,
            "environment": environment,
        }
        return {
            "serve": {key: value for key, value in serve.items() if value is not None},
            "model": self.model_settings(given, command.workdir),
        }

    def takeover(self, argv: list[str], serve: dict[str, Any]) -> Takeover:
        return takeover(argv, serve, self.is_pinned)

    def models_in(self, argv: list[str]) -> list[str]:
        given, _ = parse_flags(self.table, argv[1:])
        return list(filter(None, (given["model"], given["mmproj"])))

    def model_settings(self, given: dict[str, Any], workdir: str) -> dict[str, Any]:
        if given["hub"]:
            repo, _, quant = given["hub"].partition(":")
            named = {"repo": repo, "quant": quant}
            return {key: value for key, value in named.items() if value and getattr(self.serves.settings, key) != value}
        folder = PurePosixPath(self.host.path(workdir or "/"))
        paths = {"path": given["model"], "mmproj": given["mmproj"]}
        return {key: self.path_setting(folder / path) for key, path in paths.items() if path}

    def promises(self) -> list[ExpectedValue]:
        context = ExpectedValue(
            setting="serve.max_context",
            least=self.serve.max_context,
            route="/props",
            keys=["default_generation_settings", "n_ctx"],
            fix="lower serve.max_context: llama.cpp caps it at what the model was trained for",
        )
        slots = ExpectedValue(
            setting="serve.slots", least=self.slots(), route="/props", keys=["total_slots"], fix="lower serve.slots"
        )
        return [context, slots]

    def slots(self) -> int:
        return self.serve.slots or 1

    def tuning(self, workload: Workload) -> Tuning:
        return tuning(workload)

    def gpu_check(self, paths: Paths) -> list[str]:
        return ["nvidia-smi", "-L"]

    def uses_gpus(self, argv: list[str]) -> bool:
        return "CUDA" in parse_flags(self.table, argv[1:])[0]["devices"]

    def check_change(self, installed: dict[str, Any], wanted: dict[str, Any]) -> list[Finding]:
        """Refuse to serve from fewer cards by default, since that may mean that a card has been lost."""
        had = installed.get("devices", [])
        chosen = wanted["devices"]
        if self.serve.devices is not None or set(had) <= set(chosen):
            return []
        message = f"the server has the cards {had}, and those like the largest are now {chosen}"
        return [Finding("gpu-count", message, "look for a lost card with nvidia-smi, or set serve.devices")]


def devices_in(flag: str, environment: dict[str, str]) -> list[int] | None:
    """Return the cards that --device names. Without it, take those of CUDA_VISIBLE_DEVICES out of the environment."""
    if not flag and re.fullmatch(r"\d+(,\d+)*", environment.get("CUDA_VISIBLE_DEVICES", "")):
        flag = environment.pop("CUDA_VISIBLE_DEVICES")
    return [int(index) for index in re.findall(r"\d+", flag)] if flag else None


def slots_in(given: dict[str, Any]) -> int:
    slots = given.get("slots")
    return slots if isinstance(slots, int) and slots > 0 else 1


def context_of_a_slot(given: dict[str, Any]) -> int | None:
    total = given.get("max_context")
    if not (isinstance(total, int) and total):
        return None
    return total if given["unified"] else total // slots_in(given)
