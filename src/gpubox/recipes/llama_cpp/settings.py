"""llama-server's settings, and the flags that spell them."""

from typing import Annotated, Literal

from msgspec import Meta

from gpubox.api import Flag, GitRef, GitUrl, Invalid, KeyStyle, Port, RemotePath, Section, Serve, Task, text

ModelName = Annotated[str, text(r"[^\s,]([^,]*[^\s,])?", "a name with no comma, and no space at either end")]
TABLE = [
    Flag("model", "--model -m", "", variable="LLAMA_ARG_MODEL"),
    Flag("mmproj", "--mmproj -mm", "", variable="LLAMA_ARG_MMPROJ"),
    Flag("model_name", "--alias -a", "", variable="LLAMA_ARG_ALIAS"),
    Flag("host", "--host", "127.0.0.1", variable="LLAMA_ARG_HOST"),
    Flag("port", "--port", variable="LLAMA_ARG_PORT"),  # its default differs between builds
    Flag("max_context", "--ctx-size -c", variable="LLAMA_ARG_CTX_SIZE"),  # the flag is the total of all slots
    Flag("slots", "--parallel -np", variable="LLAMA_ARG_N_PARALLEL"),
    Flag("devices", "--device -dev", "", variable="LLAMA_ARG_DEVICE"),
    Flag("gpu_layers", "--gpu-layers -ngl --n-gpu-layers", "all", variable="LLAMA_ARG_N_GPU_LAYERS"),
    Flag("cpu_experts", "--n-cpu-moe -ncmoe", 0, variable="LLAMA_ARG_N_CPU_MOE"),
    Flag("cache_type", "--cache-type-k -ctk", "f16", variable="LLAMA_ARG_CACHE_TYPE_K"),
    # This follows cache_type, unless extra_args has it.
    Flag("cache_type_v", "--cache-type-v -ctv", "f16", variable="LLAMA_ARG_CACHE_TYPE_V"),
    Flag("fit", "--fit -fit", variable="LLAMA_ARG_FIT"),
    Flag("unified", "--kv-unified -kvu", False),
    Flag("hub", "--hf-repo -hf -hfr", "", variable="LLAMA_ARG_HF_REPO"),
]
KEY: KeyStyle = {
    "flag": "--api-key",
    "variable": "LLAMA_API_KEY",
    "file_flag": "--api-key-file",
    "file_variable": "LLAMA_ARG_API_KEY_FILE",
    "listed": True,
}
BY_KEY = "the key is set by the variable GPUBOX_API_KEY"
BY_MODEL = "the model is set by model.repo or model.path"
REASONS = {
    "model": BY_MODEL,
    "hub": BY_MODEL,
    "mmproj": "it is set by model.mmproj",
    "fit": "it would shrink the context or move layers in silence; see serve.max_context and serve.gpu_layers",
    "unified": "slots that share one cache all fail when together they overflow it; see serve.slots",
}
REFUSED = {
    **{
        name: REASONS.get(flag.setting, f"it is set by serve.{flag.setting}")
        for flag in TABLE
        for name in flag.names
        if flag.setting != "cache_type_v"
    },
    **dict.fromkeys("--model-url -mu --hf-file -hff --docker-repo -dr --models-dir --models-preset".split(), BY_MODEL),
    **dict.fromkeys(["--hf-token", "-hft"], "anybody could read it there; set HF_TOKEN in serve.environment"),
    **dict.fromkeys([KEY["flag"], KEY["file_flag"]], BY_KEY),
    **dict.fromkeys(["--api-prefix", "--ssl-key-file", "--ssl-cert-file"], "gpubox could then not verify the server"),
}
CacheType = Literal["f16", "bf16", "f32", "f8_e4m3", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]
Layers = Annotated[int, Meta(ge=0, le=9999)]


class Source(Section, frozen=True):
    url: GitUrl = "https://github.com/ggml-org/llama.cpp.git"
    ref: GitRef = "b12651"
    dir: RemotePath = "~/llama.cpp"


class LlamaServe(Serve, frozen=True):
    port: Port = 8081
    log: RemotePath = "~/llama-cpp.log"
    devices: list[Annotated[int, Meta(ge=0, le=63)]] | None = None
    max_context: Annotated[int, Meta(ge=1, le=2**24)] = 8192
    slots: Annotated[int, Meta(ge=1, le=256)] | None = None
    gpu_layers: Annotated[str, text(r"all|\d{1,4}", "all, or a number of layers")] = "all"
    cpu_experts: Layers = 0
    cache_type: CacheType = "f16"
    task: Task | None = None
    model_name: ModelName | None = None

    def __post_init__(self) -> None:
        if self.devices and len(set(self.devices)) < len(self.devices):
            raise Invalid("serve.devices", "a card is named twice")
        if self.max_context * (self.slots or 1) >= 2**31:
            raise Invalid("serve.slots", "times serve.max_context, it must be under 2**31")
        for word in self.extra_args:
            name, equals, _ = word.partition("=")
            if reason := REFUSED.get(name.replace("_", "-")):
                raise Invalid("serve.extra_args", f"{name} cannot be used: {reason}")
            if equals and name.startswith("-"):
                raise Invalid("serve.extra_args", f"the engine would reject {name}=...; a value is a separate argument")
        if self.environment.keys() & {KEY["variable"], KEY["file_variable"]}:
            raise Invalid("serve.environment", BY_KEY)
