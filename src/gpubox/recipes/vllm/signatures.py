"""What vLLM's log lines mean. The phrases are from the source of 0.26.0.

Its front end reports the failure of its core again in words of its own, so those are symptoms here.
"""

from gpubox.api import BAD_FLAGS_FIX, LogFormat, Rank, Signature, noise, ranked, symptom

USE_GGUF = "serve the model with llama.cpp, by giving --model a GGUF repository of it; theirs often end in -GGUF"
NO_VOCABULARY = "gpt-oss needs a vocabulary, which the isolated server cannot download"
GIVE_VOCABULARY = (
    "put o200k_base.tiktoken and cl100k_base.tiktoken in a folder on the host, "
    "and name that in serve.environment.TIKTOKEN_ENCODINGS_BASE"
)
SMALLER = "choose a quantised repository of the model, use more cards (serve.devices), or lower serve.slots"
NEWER = "set vllm.version to a newer one, or choose another model"

# fmt: off
MEMORY = ranked(
    Rank.MACHINE,
    Signature(r"is less than desired GPU memory utilization", "less of the card is free than serve.memory_share asks for", "stop what else uses the card, or lower serve.memory_share"),
    Signature(r"No available memory for the cache blocks|Cannot auto-fit max_model_len", "the weights leave no GPU memory for the cache", f"raise serve.memory_share, or {SMALLER}"),
    Signature(r"larger than the available KV cache memory", "the context does not fit in GPU memory", "lower serve.max_context, or unset it to take the longest that fits"),
    Signature(r"exceeds available Mamba cache blocks", "the slots' states do not fit in GPU memory", "lower serve.slots"),
)

DRIVER = ranked(
    Rank.DRIVER,
    Signature(r"Failed to infer device type|No CUDA GPUs are available", "vLLM finds no GPU", "check nvidia-smi and serve.devices"),
    Signature(r"The NVIDIA driver on your system is too old", "the driver is too old for this vLLM", f"install branch 580 or newer, or {USE_GGUF}"),
)

LIBRARIES = ranked(
    Rank.LIBRARY,
    Signature(r"Could not find nvcc", "vLLM chose kernels that it must compile with the CUDA toolkit", "set serve.attention=TRITON_ATTN, or install the toolkit"),
    Signature(r"Failed to find C compiler", "Triton finds no C compiler", "{inv} tools"),
    Signature(r"Python\.h: No such file", "Triton needs the headers of python.interpreter", "install them, as with python3-dev, or unset python.interpreter"),
    Signature(r"No module named '?(?P<module>\w+)", "the server imports {module}, which its Python lacks", "install it into an environment of your own, and name that in python.interpreter"),
    Signature(r"error downloading or loading vocab file", NO_VOCABULARY, GIVE_VOCABULARY),
)

NOISE = [
    noise(r"\bWARNING \d\d-\d\d .*No module named", "an optional part of vLLM is absent"),
    noise(r"maximum context length is|VLLMValidationError|Error in preprocessing prompt inputs", "one request was refused"),
    noise(r"Error with model error=|The model `.*` does not exist", "one request named another model"),
    noise(r"destroy_process_group\(\) was not called|leaked (semaphore|shared_memory) objects", "clean-up at its end"),
]

MODELS = [
    Signature(r"trust_remote_code=True", "the model runs only with Python code from its repository", "if you trust its authors, set serve.remote_code=true"),
    Signature(r"Transformers does not recognize this architecture|Model architectures .* are not supported", "this vLLM does not know the model's architecture", NEWER),
    Signature(r"Unknown quantization method|is not supported for the current GPU", "this vLLM or this card does not support the model's quantisation", "choose another repository of the model"),
    Signature(r"Error while deserializing header", "a file of the model is cut short or corrupt", "{inv} model --force"),
    Signature(r"Repo id must be in the form|Invalid repository ID or local directory", "the model's folder is missing", "{inv} model"),
    Signature(r"default chat template is no longer allowed", "the model has no chat template, as a base model has none", "choose its instruct version, or give --chat-template FILE in serve.extra_args"),
]

FLAGS = [
    Signature(r"is greater than the derived max_model_len", "serve.max_context is longer than the model was trained for", "lower or unset serve.max_context"),
    Signature(r"must be divisible by tensor parallel size|not aligned with the quantized weight shape", "the model's layers cannot be split over that many cards", "unset serve.tensor_parallel, or set it to 1"),
    Signature(r"World size \(\d+\) is larger than", "there are fewer cards than serve.tensor_parallel and .pipeline_parallel need", "unset both"),
    Signature(r"invalid (tool call|reasoning) parser|[Pp]arser .*(could not locate|not found)", "the parser is unknown, or does not suit the model", "correct serve.tool_parser or serve.reasoning_parser, or set it to none"),
    Signature(r"Selected backend .* is not valid", "the attention back end does not suit the model or the card", "set serve.attention to another, such as TRITON_ATTN or FLASH_ATTN"),
    Signature(r"Address already in use", "the port is taken", "free it, or change serve.port"),
    Signature(r"error: (unrecognized arguments|argument --|ambiguous option)", "the engine does not accept a flag", BAD_FLAGS_FIX),
]

SYMPTOMS = [
    symptom(r"EngineCore encountered (an issue|a fatal error)|engine core exited unexpectedly|EngineDeadError", "vLLM's core process died", "the lines before may say why; systemd starts it again"),
    symptom(r"Engine core initialization failed|EngineCore failed to start", "vLLM's core process did not start", "the first error in its log is the cause: {inv} logs --lines 300"),
]
# fmt: on

LOG_FORMAT = LogFormat(
    [*MEMORY, *DRIVER, *LIBRARIES, *NOISE, *MODELS, *FLAGS, *SYMPTOMS],
    starts=r"non-default args: ",
    landmarks=["non-default args"],
    serves=r"Application startup complete|Avg generation throughput: [1-9]",
)
