"""What llama-server's log lines mean. Its first error is the cause, and those that follow only pass it on."""

from gpubox.api import BAD_FLAGS_FIX, LogFormat, Rank, Signature, noise, ranked, symptom

ANOTHER = "a download's hash was right, so choose another quant or repository; a file of your own must be copied again"
SMALLER = "choose a smaller quant, or lower serve.max_context or serve.slots; serve.gpu_layers and serve.cpu_experts move weights to RAM"

# fmt: off
SIGNATURES = [
    *ranked(
        Rank.MACHINE,
        Signature(r"(unable|failed) to allocate CUDA\d+ buffer|cudaMalloc failed: out of memory", "the model does not fit in GPU memory", SMALLER),
        Signature(r"failed to allocate (buffer for kv cache|compute pp buffers)", "the context does not fit in memory", "lower serve.max_context or serve.slots, or set serve.cache_type=q8_0"),
        Signature(r"CUDA error: out of memory", "the GPU ran out of memory in use", SMALLER),
    ),
    noise(r"exceeds the available context size", "one request was longer than serve.max_context"),
    noise(r"failed to mlock|MiB of pinned memory", "memory could not be locked, which only costs speed"),
    noise(r"Invalid API Key", "one request had no key, or a wrong one"),
    Signature(r"failed to open GGUF file .*No such file", "a file of the model is missing", "{inv} model"),
    Signature(r"failed to open GGUF file .*Permission denied", "the service's user cannot read the model", "give ssh.user read access to it"),
    Signature(r"not within the file bounds|failed to read (key-value pairs|magic|tensor (info|data))", "the model file is truncated", ANOTHER),
    Signature(r"invalid magic characters", "the model file is not a GGUF (an error page, or another format)", ANOTHER),
    Signature(r"unknown model architecture|unknown pre-tokenizer type", "this llama.cpp does not know the model's architecture or tokenizer", "set source.ref to a newer tag, or choose another model"),
    Signature(r"must be loaded with the first split", "the model is named by a later shard than its first", "name the file that ends in -00001-of-...gguf"),
    Signature(r"couldn't bind HTTP server socket", "the port is taken, or the address is not this host's", "free the port, or change serve.port or serve.host"),
    Signature(r"invalid device: CUDA\d", "a GPU that serve.devices names is not visible to the server", "check nvidia-smi, and CUDA_VISIBLE_DEVICES in serve.environment; to serve from the CPU, set serve.devices=[]"),
    Signature(r"error: invalid argument: |error while handling (argument|environment)", "the engine does not accept a flag", BAD_FLAGS_FIX),
    Signature(r"quantized V cache requires flash_attn|V cache quantization requires flash_attn", "a quantised cache needs flash attention", "take --flash-attn off out of serve.extra_args, or set serve.cache_type=f16"),
    Signature(r"failed to load multimodal model", "the projector does not load, or is another model's", "correct model.mmproj"),
    symptom(r"failed to load GGUF split", "a shard of the model does not load", ANOTHER),
    symptom(r"Context size has been exceeded", "slots that share one cache overflowed it together", "set serve.slots, and provision again"),
]
# fmt: on

LOG_FORMAT = LogFormat(
    SIGNATURES,
    starts=r"srv +\w+: loading model",
    preamble=r"ggml_cuda_init: (failed|found)",
    landmarks=["loading model"],
)
