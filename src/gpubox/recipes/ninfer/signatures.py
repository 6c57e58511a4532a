"""What the lines of ninfer-serve, and of its build, mean."""

from gpubox.api import BAD_FLAGS_FIX, LogFormat, Rank, Signature, noise, ranked, symptom

NEWER = "set source.ref to a newer commit, or model.revision to an older one"
TRUNCATED_MODEL_FIX = "if the file has changed since it was verified, {inv} model mends it; if not, it was published so: set model.revision to another"
SMALLER = "lower serve.max_context, or choose a serve.profile with the 8-bit cache"

# fmt: off
SIGNATURES = [
    *ranked(
        Rank.HARDWARE,
        Signature(r"host-staged validation failed", "data does not pass correctly between the GPUs", "reseat the cards, and check the IOMMU and ACS settings in the firmware"),
    ),
    *ranked(
        Rank.MACHINE,
        Signature(r"runtime reservation requires|KV headroom requires", "the context does not fit in GPU memory", SMALLER),
        Signature(r"model weights require", "the weights do not fit in the free GPU memory", "stop what else uses the GPUs (nvidia-smi), use two serve.devices, or set model.preset=gsq"),
    ),
    *ranked(
        Rank.LIBRARY,
        Signature(r"requires CUDA [\d.]+ or newer", "this nvcc is too old", "set cuda.version to 12.8"),
        Signature(r"required packages? (was|were) not found|lib(av|sw|curl)\w*[' ].*(not found|but version|required version)", "FFmpeg or curl development files are missing or too old", "{inv} libs"),
        Signature(r"Failed to clone repository.*cutlass|Manually specified source directory is missing|cutlass/\w+\.h: No such file", "the CUTLASS folder is missing", "{inv} cutlass"),
    ),
    noise(r"direct P2P disabled", "the cards talk through host memory: slower, and correct"),
    noise(r"request_queue_timeout|server_overloaded|expired while waiting", "the server was busy, not dead"),
    noise(r"context_length_exceeded", "one request was longer than serve.max_context"),
    noise(r"\[req \d+\] (rejected.* status=4|error.*(disconnect|cancel))", "one client's bad or abandoned request"),
    Signature(r"service_unavailable|inference engine is unavailable", "the engine is dead inside a live process", "if a new commit does this, set source.ref to one that worked; otherwise: {inv} restart"),
    Signature(r"CUDA Graph preparation consumed", "CUDA graphs took more memory than planned", "start it again, or add --no-cuda-graph to serve.extra_args"),
    Signature(r"failed to bind", "the port is taken, or the address is not this host's", "free the port, or change serve.port or serve.host"),
    Signature(r"unknown argument:|--[\w-]+ needs a value|ninfer-serve: invalid [\w-]+:|artifact path is required", "the engine does not accept a flag", BAD_FLAGS_FIX),
    Signature(r"--devices (must|list|disagree)|distinct device ids|same compute capability|invalid CUDA device id", "the device list does not suit the host", "correct serve.devices"),
    Signature(r"--kv-capacity must be|kv_capacity is outside|requires? --(draft-tokens|spec|tp)|cannot be combined with", "the engine's flags contradict each other", BAD_FLAGS_FIX),
    Signature(r"accepts only \.ninfer", "the model's file name does not end in .ninfer", "correct model.file"),
    Signature(r"open .*\.ninfer\S*: No such file", "the model file is missing", "{inv} model"),
    Signature(r"open .*\.ninfer\S*: Permission denied", "the service's user cannot read the model", "give ssh.user read access to model.dir"),
    Signature(r"open .*\.ninfer\S*: Invalid argument", "the model's file system lacks O_DIRECT", "move model.dir to ext4 or XFS"),
    Signature(r"artifact is shorter|artifact length differs|extends beyond the file", "the model file is truncated or overlong", TRUNCATED_MODEL_FIX),
    Signature(r"artifact magic is not", "the model may be of a newer format than the engine", NEWER),
    Signature(r"v\d is no longer supported|compatibility is limited to|has no registered target", "the engine does not support this model", "correct model.repo, model.file and model.revision"),
    Signature(r"object was not consumed", "the model is newer than the engine", NEWER),
    Signature(r"requires a registered CUDA target", "the engine does not support this GPU", "choose other serve.devices"),
    symptom(r"CUDA_CHECK\(", "a CUDA call failed inside the engine", "go back to a commit that worked (source.ref), and look for Xid errors in dmesg"),
    symptom(r"warmup failed", "the engine failed its warm-up, and listens all the same", "{inv} restart"),
]
# fmt: on

LOG_FORMAT = LogFormat(
    SIGNATURES,
    starts=r": loading model\.\.\.|\[req \d+\] done",
    ends=r"\busage: |failed to bind",
    landmarks=["loading model", "listening on"],
    own_line=r"\[(info|warning|error)\] ",
)
