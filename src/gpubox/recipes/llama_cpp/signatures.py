"""What llama-server's log lines mean. The phrases are from the source of the pinned tag, and of a few older ones.

Its first error is the cause. Those that follow only pass it on, and so are symptoms here.
"""

from gpubox.api import BAD_FLAGS_FIX, LogFormat, Rank, Signature, noise, ranked, symptom

ANOTHER = "a download's hash was right, so choose another quant or repository; a file of your own must be copied again"
SMALLER = "choose a smaller quant, or lower serve.max_context or serve.slots; serve.gpu_layers and serve.cpu_experts move weights to RAM"
NEWER = "set source.ref to a newer tag, or choose another model"
EITHER = "set source.ref to another tag, or choose a file that was converted for this one"

# fmt: off
MEMORY = ranked(
    Rank.MACHINE,
    Signature(r"(unable|failed) to allocate (CUDA|ROCm|Vulkan)\d+ buffer|cudaMalloc failed: out of memory", "the model does not fit in GPU memory", SMALLER),
    Signature(r"(unable|failed) to allocate (CPU\w*|CUDA_Host) buffer|insufficient memory \(attempted to allocate", "the model does not fit in RAM", "choose a smaller quant, or lower serve.max_context or serve.slots"),
    Signature(r"failed to allocate (buffer for (kv|rs) cache|compute (pp|tg) buffers)", "the context does not fit in memory", "lower serve.max_context or serve.slots, or set serve.cache_type=q8_0"),
    Signature(r"CUDA error: out of memory", "the GPU ran out of memory in use", SMALLER),
)

NOISE = [
    noise(r"exceeds the available context size|is larger than the max context size", "one request was longer than serve.max_context"),
    noise(r"too large to process\. increase the physical batch size", "one input was longer than the batch"),
    noise(r"failed to mlock|MiB of pinned memory", "memory could not be locked, which only costs speed"),
    noise(r"Invalid API Key", "one request had no key, or a wrong one"),
    noise(r"got exception: |\bsrv .*\"code\": ?(4\d\d|501)|task id = \d+, error: (?!Context size|Compute error)|failed to parse grammar|error parsing grammar|failed to launch slot with", "one request was refused"),
    noise(r"normal during memory fitting|failed to fit params|error while trying to fit params", "a trial load, by which it sizes the model"),
]

FILES = [
    Signature(r"failed to open (GGUF file )?.*\.gguf.*No such file|failed to open GGUF file .*No such file", "a file of the model is missing", "{inv} model"),
    Signature(r"failed to open GGUF file .*Permission denied", "the service's user cannot read the model", "give ssh.user read access to it"),
    Signature(r"not within the file bounds|failed to read (magic|tensor data)|exceeds remaining file size|unexpectedly reached end of file", "the model file is truncated", ANOTHER),
    Signature(r"invalid magic characters", "the model file is not a GGUF (an error page, or another format)", ANOTHER),
    Signature(r"has invalid data|is duplicated|duplicate (key|tensor name) '|corrupted model:|has offset \d+, expected|invalid GGUF type|bad GGUF version|not a multiple of block size|invalid number of (dimensions|elements)", "the model file is corrupt, or is for a fork of llama.cpp", ANOTHER),
    Signature(r"must be loaded with the first split", "the model is named by a later shard than its first", "name the file that ends in -00001-of-...gguf"),
    Signature(r"invalid split (file|count)|incomplete model:|missing key \S+ in GGUF split", "the model's shards are incomplete, or have been renamed", "give all of them, under their own names"),
    Signature(r"CLIP cannot be used as main model|unknown model architecture: 'clip'", "the file is a projector, not a model", "give it as model.mmproj, beside a model"),
    Signature(r"requires ctx_other to be set", "the file is a draft for another model, and cannot serve alone", "choose the main model's file"),
    Signature(r"mismatch between text model", "the projector is another model's", "correct model.mmproj"),
]

VERSIONS = [
    Signature(r"(unknown|unsupported) model architecture(?!: 'clip')|unknown pre-tokenizer type|unknown tokenizer", "this llama.cpp does not know the model's architecture or tokenizer", NEWER),
    Signature(r"has invalid ggml type|only supports up to version", "this llama.cpp is older than the model, and does not know its quant or format", NEWER),
    Signature(r"unknown projector type", "this llama.cpp is older than the model, and does not know its projector", NEWER),
    Signature(r"GGUFv1 is no longer supported|support for type \S+ has been removed|TYPE_\w+ REMOVED", "the file is in a format that llama.cpp has dropped", "choose a newer file of this model"),
    Signature(r"missing tensor |tensor '\S+' (not found|has wrong shape)|wrong number of tensors|too many tensors created|key not found in model|key \S+ has wrong (type|array length)|invalid n_rot|is missing from the mmproj|unable to find tensor", "the file and this llama.cpp disagree on the model's tensors or keys", EITHER),
    Signature(r"chat template parsing error|failed to parse chat template|template is not supported", "the model's chat template does not parse", "set source.ref to a newer tag, or give another template in serve.extra_args: --chat-template chatml"),
]

FLAGS = [
    Signature(r"couldn't bind HTTP server socket", "the port is taken, or the address is not this host's", "free the port, or change serve.port or serve.host"),
    Signature(r"invalid device: CUDA\d|invalid value for main_gpu", "a GPU that serve.devices names is not visible to the server", "check nvidia-smi, and CUDA_VISIBLE_DEVICES in serve.environment; to serve from the CPU, set serve.devices=[]"),
    Signature(r"error: (invalid|unknown) argument: |error while handling (argument|environment)(?!.*invalid device)", "the engine does not accept a flag", BAD_FLAGS_FIX),
    Signature(r"quantized V cache (requires flash_attn|was requested)|V cache quantization requires flash_attn", "a quantised cache needs flash attention", "take --flash-attn off out of serve.extra_args, or set serve.cache_type=f16"),
    Signature(r"does not support split buffers|SPLIT_MODE_TENSOR (not implemented|needs)", "this split mode does not suit the model or the cards", "take --split-mode out of serve.extra_args"),
    Signature(r"Pooling type 'none' is not OAI compatible", "the model's header does not say how to pool its embeddings", "add what its authors use to serve.extra_args: --pooling mean, cls or last"),
    Signature(r"no backends are loaded|no CPU backend found", "the program cannot find its back ends' libraries", "keep the libggml files beside the program, or leave out build.archives"),
    Signature(r"draft model vocab|vocabs? (are|is) not compatible|not compatible with the target model", "the draft model does not suit the model", "correct or remove it in serve.extra_args"),
]

SYMPTOMS = [
    symptom(r"failed to read (header|key-value pairs|tensor info)", "the model file is truncated or corrupt", ANOTHER),
    symptom(r"failed to load GGUF split", "a shard of the model does not load", ANOTHER),
    symptom(r"failed to load multimodal model", "the projector does not load, or is another model's", "correct model.mmproj"),
    symptom(r"failed to load draft model", "the draft model does not load", "correct or remove it in serve.extra_args"),
    symptom(r"error loading model: (?P<why>.{1,200})", "llama.cpp cannot load the model: {why}", EITHER),
    symptom(r"GGML_ASSERT\((?P<test>.{1,200})\) failed", "a check inside llama.cpp failed: {test}", "take flags out of serve.extra_args, or set source.ref to another tag"),
    symptom(r"Context size has been exceeded", "slots that share one cache overflowed it together", "set serve.slots, and provision again"),
]
# fmt: on

LOG_FORMAT = LogFormat(
    [*MEMORY, *NOISE, *FILES, *VERSIONS, *FLAGS, *SYMPTOMS],
    starts=r"srv +\w+: loading model",
    preamble=r"ggml_cuda_init: (failed|found)",
    landmarks=["loading model", "model loaded"],
    serves=r": model loaded\b|srv +\w+: (server is )?listening on|request: POST \S+ \S+ 200\b|\btotal time = ",
)
