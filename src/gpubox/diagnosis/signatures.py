"""What known log lines mean. A pattern is the shortest distinctive phrase; of those that match a line, the first counts."""

from typing import Literal, NamedTuple


class Signature(NamedTuple):
    pattern: str
    cause: str
    fix: str = ""
    kind: Literal["fault", "symptom", "noise"] = "fault"


def noise(pattern: str, why: str) -> Signature:
    return Signature(pattern, why, kind="noise")


def symptom(pattern: str, cause: str, fix: str) -> Signature:
    return Signature(pattern, cause, fix, "symptom")


REBOOT = "reboot the host: {inv} provision --reboot"
MEND_MODEL = "{inv} model --force"
SMALLER = "lower serve.max_context, or choose a serve.profile with the 8-bit cache"
FLAGS = "correct serve.extra_args; `{inv} render --command` shows the whole command"

# fmt: off
NOISE = [
    noise(r"direct P2P disabled", "the cards talk through host memory: slower, and correct"),
    noise(r"Support for offline compilation", "nvcc's notice that CUDA 13 drops Volta"),
    noise(r"Skipping incompatible", "the linker passing over a library for another architecture"),
    noise(r"request_queue_timeout|server_overloaded|expired while waiting", "the server was busy, not dead"),
    noise(r"context_length_exceeded", "one request was longer than serve.max_context"),
    noise(r"\[req \d+\] (rejected.* status=4|error.*(disconnect|cancel))", "one client's bad or abandoned request"),
    noise(r"No such process", "clean-up after the worker had already gone"),
    noise(r"process just got forked", "a notice from the tokenizer library"),
]

NINFER = [
    Signature(r"service_unavailable|inference engine is unavailable", "the engine is dead inside a live process", "if a new commit does this, set source.ref to one that worked; otherwise: {inv} restart"),
    Signature(r"runtime reservation requires|KV headroom requires", "the context does not fit in GPU memory", SMALLER),
    Signature(r"model weights require", "the weights do not fit in the free GPU memory", "stop what else uses the GPUs (nvidia-smi), use two serve.devices, or set model.preset=gsq"),
    Signature(r"CUDA Graph preparation consumed", "CUDA graphs took more memory than planned", "start it again, or add --no-cuda-graph to serve.extra_args"),
    Signature(r"failed to bind", "the port is taken, or the address is not this host's", "free the port, or change serve.port or serve.host"),
    Signature(r"unknown argument:|needs a value|ninfer-serve: invalid [\w-]+:|artifact path is required", "the engine does not accept a flag", FLAGS),
    Signature(r"--devices (must|list|disagree)|distinct device ids|same compute capability|invalid CUDA device id", "the device list does not suit the host", "correct serve.devices"),
    Signature(r"--kv-capacity must be|kv_capacity is outside|requires? --(draft-tokens|spec|tp)|cannot be combined with", "the engine's flags contradict each other", FLAGS),
    Signature(r"accepts only \.ninfer", "the model's file name does not end in .ninfer", "correct model.file"),
    Signature(r"open .*: No such file", "the model file is missing", "{inv} model"),
    Signature(r"open .*: Permission denied", "the service's user cannot read the model", "give ssh.user read access to model.dir"),
    Signature(r"open .*: Invalid argument", "the model's file system lacks O_DIRECT", "move model.dir to ext4 or XFS"),
    Signature(r"artifact is shorter|artifact length differs|extends beyond the file", "the model file is truncated or overlong", MEND_MODEL),
    Signature(r"artifact magic is not", "the model file is not an NInfer artifact (an error page, or another format)", MEND_MODEL),
    Signature(r"v\d is no longer supported|compatibility is limited to|has no registered target", "the engine does not support this model", "correct model.repo, model.file and model.revision"),
    Signature(r"object was not consumed", "the model is newer than the engine", "set source.ref to a newer commit, or model.revision to an older one"),
    Signature(r"host-staged validation failed", "data does not pass correctly between the GPUs", "reseat the cards, and check the IOMMU and ACS settings in the firmware"),
    Signature(r"requires a registered CUDA target", "the engine does not support this GPU", "choose other serve.devices"),
]

DRIVER = [
    Signature(r"cudaErrorSystemDriverMismatch|library version mismatch|unsupported display driver", "the driver was updated, and the old module is still loaded", REBOOT),
    Signature(r"cudaErrorInsufficientDriver|driver version is insufficient", "the driver is absent or too old for this CUDA", "{inv} driver"),
    Signature(r"cudaErrorStubLibrary|libcuda\.so\.1: cannot open|shared libraries: libcuda\.so", "the driver's library is missing", "{inv} driver"),
    Signature(r"cudaErrorNoDevice|no CUDA(-capable)? devices?|No devices were found", "no GPU is visible", "{inv} preflight"),
    Signature(r"couldn't communicate with the NVIDIA driver", "the driver's module is not loaded", REBOOT),
    Signature(r"no kernel image is available|cudaErrorNoKernelImage", "the program was built for another GPU architecture", "set cuda.architecture to the card's"),
    Signature(r"cudaErrorMemoryAllocation|Out of memory error on GPU", "the GPU ran out of memory", "stop what else uses it, or lower serve.max_context"),
    Signature(r"Key was rejected by service", "Secure Boot refused an unsigned driver module", "remove the DKMS driver, then: {inv} driver"),
    Signature(r"BAR\d is 0M", "the card got no PCI address space", "enable Above 4G Decoding in the firmware"),
    Signature(r"fallen off the bus", "a card dropped off the PCI bus", "power-cycle the host, and check the card's power and cooling"),
    Signature(r"error while loading shared libraries", "a shared library is missing", "{inv} provision"),
    symptom(r"CUDA_CHECK\(", "a CUDA call failed inside the engine", "go back to a commit that worked (source.ref), and look for Xid errors in dmesg"),
    symptom(r"warmup failed", "the engine failed its warm-up, and listens all the same", "{inv} restart"),
]

BUILD = [
    Signature(r"Unsupported gpu architecture|removed Volta compilation", "this nvcc cannot build for the GPU: CUDA 13 dropped Volta", "set cuda.version to 12.8"),
    Signature(r"requires CUDA [\d.]+ or newer", "this nvcc is too old", "set cuda.version to 12.8"),
    Signature(r"exception specification is incompatible", "glibc 2.41 or newer clashes with CUDA 12's math_functions.h", "use Ubuntu 24.04, or add noexcept(true) to sinpi and cospi in crt/math_functions.h"),
    Signature(r"unsupported GNU version", "gcc is too new for this nvcc", "install g++-13, and set build.defines.CMAKE_CUDA_HOST_COMPILER=/usr/bin/g++-13"),
    Signature(r"due to signal 9|Killed signal terminated|^Killed$|memory exhausted", "the compiler was killed for memory", "add swap, stop other programs, or set build.jobs=1"),
    Signature(r"CMake [\d.]+ or higher is required", "CMake is too old", "use Ubuntu 24.04"),
    Signature(r"No CMAKE_C(XX)?_COMPILER could be found|unable to find a build program|Could NOT find PkgConfig", "a build tool is missing", "{inv} tools"),
    Signature(r"No CMAKE_CUDA_COMPILER|Failed to find nvcc|is not a full path to an existing compiler", "nvcc is missing", "{inv} cuda"),
    Signature(r"cublas\w*\.h: No such file|CUDA::cublas", "the engine needs more of CUDA than the minimal set", "set cuda.minimal=false"),
    Signature(r"required packages? (was|were) not found|lib(av|sw|curl)\w*.* (not found|but version|required version)", "FFmpeg or curl development files are missing or too old", "{inv} libs"),
    Signature(r"Failed to clone repository.*cutlass|Manually specified source directory is missing|cutlass/\w+\.h: No such file", "the CUTLASS folder is missing", "{inv} cutlass"),
    symptom(r"\.(c|cc|cpp|cu|cuh|h|hpp)[:(][\d:)]+ (fatal )?error|undefined reference to", "the source does not compile", "set source.ref to a commit that builds, or mend the local edit"),
]

APT = [
    Signature(r"No space left on device|enough free space", "the disk is full", "make room, then run again"),
    Signature(r"Conflicting values set for option Signed-By", "one apt repository is listed twice, with different keys", "remove one of the two entries under /etc/apt/sources.list.d"),
    Signature(r"Mirror sync in progress|Hash Sum mismatch|BADSIG|Hash 校验和不符", "the repository is in mid-sync", "wait a while, or switch cuda.repository (.com or .cn) or network.apt_mirror"),
    Signature(r"NOSPLIT", "something on the network answers in the repository's place", "set cuda.repository to the .cn host, network.apt_mirror or network.proxy"),
    Signature(r"Could not get lock|无法获得锁", "another program holds apt's lock", "let it finish, then run again"),
    Signature(r"dpkg was interrupted", "an earlier dpkg run was interrupted", "sudo dpkg --configure -a"),
    Signature(r"Unable to locate package|has no installation candidate|无法定位软件包", "no listed repository has the package", "check the system's version, and its lists under /etc/apt"),
    Signature(r"[Uu]nmet dependencies|held broken packages|remove is disabled", "apt cannot install this without disturbing other packages", "see what it would do: sudo apt-get --simulate --fix-broken install"),
    symptom(r"Failed to fetch", "apt cannot reach a repository", "set network.apt_mirror, cuda.repository (NVIDIA's .cn host) or network.proxy"),
]

SYSTEMD = [
    Signature(r"status=200", "the unit's working directory is missing", "{inv} provision"),
    Signature(r"status=203", "the unit's program is missing or not executable", "{inv} provision"),
    Signature(r"status=209", "the unit's log cannot be opened", "correct serve.log"),
    Signature(r"status=217", "the unit's user does not exist", "correct ssh.user, then: {inv} service"),
    Signature(r"oom-kill", "the kernel killed the server for memory", "add RAM or swap"),
    symptom(r"start-limit-hit|repeated too quickly", "the service failed so often that systemd gave up", "cure the cause in its log, then: {inv} start"),
]

FASTDEPLOY = [
    Signature(r"block_size must be 16", "the block size must be 16 on an Iluvatar card, and FastDeploy's default is 64", "pass --block-size 16, as the paddleocr-vl recipe does"),
    Signature(r"is not allowed to exceed", "--max-num-seqs is too high", "lower serve.max_num_seqs to 256 or less"),
    Signature(r"should be larger ?than", "the batch and length limits contradict each other", "correct serve.max_num_batched_tokens, serve.max_model_len or serve.max_num_seqs"),
    Signature(r"already in use", "a port is taken", "free it, or change serve.port, serve.metrics_port or serve.queue_port"),
    Signature(r"Iluvatar does not support", "a feature is switched on that this card lacks", FLAGS),
    Signature(r"unrecognized arguments", "FastDeploy does not accept a flag", FLAGS),
    Signature(r"No module named '?(paddle|fastdeploy)", "this interpreter lacks Paddle or FastDeploy", "{inv} packages"),
    Signature(r"PageAttentionWithKVCacheArguments", "this FastDeploy needs a newer CoreX SDK", "set fastdeploy.version to an older one"),
    Signature(r"image_features is None|shape mismatch: value tensor", "a known FastDeploy bug: image features and image tokens differ", "try another fastdeploy.version"),
    symptom(r"Failed to launch worker processes|Worker process has died", "the worker failed, and only its own log says why", "give `doctor --log` the log folder, which holds workerlog.0"),
]
# fmt: on

TABLE = [*NOISE, *NINFER, *DRIVER, *BUILD, *APT, *SYSTEMD, *FASTDEPLOY]

STARTS = r"^gpubox: starting|: loading model\.\.\.|Waiting for worker processes|Using ixinfer MHA backend"
WORKS = r"\[req \d+\] done"
ENDS = r"\busage: |failed to bind"
USAGE, NOT_USAGE = r"\busage: ", r"\[(info|warning|error)\]|^gpubox: |\berror: |^(INFO|ERROR)|systemd|\.service: "
OWN_LINE = r"\[(info|warning|error)\] "
TROUBLE = r"\[error\]|\berror[: ]|^ERROR|\w(Error|Exception)\b:|^E: |^FAILED:|CMake Error|\bfatal\b|terminate called|Segmentation fault|Failed with result"
