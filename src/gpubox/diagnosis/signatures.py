"""What known log lines mean. A pattern is the shortest distinctive phrase; of those that match a line, the first counts."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Signature(NamedTuple):
    pattern: str
    cause: str
    fix: str = ""
    kind: Literal["fault", "symptom", "noise"] = "fault"


class LogFormat(NamedTuple):
    """How to read one program's log. All but the signatures are patterns of lines."""

    signatures: Sequence[Signature] = ()
    starts: str = ""  # a start or a good answer, which puts earlier errors in the past
    ends: str = ""  # the last words of a failed start
    own_line: str = ""  # after those, such a line belongs to the next start


def noise(pattern: str, why: str) -> Signature:
    return Signature(pattern, why, kind="noise")


def symptom(pattern: str, cause: str, fix: str) -> Signature:
    return Signature(pattern, cause, fix, "symptom")


FLAGS = "correct serve.extra_args; `{inv} render --command` shows the whole command"
REBOOT = "reboot the host: {inv} provision --reboot"

# fmt: off
NOISE = [
    noise(r"Support for offline compilation", "nvcc's notice that CUDA 13 drops Volta"),
    noise(r"Skipping incompatible", "the linker passing over a library for another architecture"),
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
]

BUILD = [
    Signature(r"Unsupported gpu architecture|removed Volta compilation", "this nvcc cannot build for the GPU: CUDA 13 dropped Volta", "set cuda.version to 12.8"),
    Signature(r"exception specification is incompatible", "glibc 2.41 or newer clashes with CUDA 12's math_functions.h", "use Ubuntu 24.04, or add noexcept(true) to sinpi and cospi in crt/math_functions.h"),
    Signature(r"unsupported GNU version", "gcc is too new for this nvcc", "install g++-13, and set build.defines.CMAKE_CUDA_HOST_COMPILER=/usr/bin/g++-13"),
    Signature(r"due to signal 9|Killed signal terminated|^Killed$|memory exhausted", "the compiler was killed for memory", "add swap, stop other programs, or set build.jobs=1"),
    Signature(r"CMake [\d.]+ or higher is required", "CMake is too old", "use Ubuntu 24.04"),
    Signature(r"No CMAKE_C(XX)?_COMPILER could be found|unable to find a build program|Could NOT find PkgConfig", "a build tool is missing", "{inv} tools"),
    Signature(r"No CMAKE_CUDA_COMPILER|Failed to find nvcc|is not a full path to an existing compiler", "nvcc is missing", "{inv} cuda"),
    Signature(r"cublas\w*\.h: No such file|CUDA::cublas", "the engine needs more of CUDA than the minimal set", "set cuda.minimal=false"),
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
    Signature(r"^gpubox: the API key is empty", "the server's key file is empty or lacks its last line break, so it was not started", "give the key again in GPUBOX_API_KEY, then: {inv} provision"),
    Signature(r"status=200", "the unit's working directory is missing", "{inv} provision"),
    Signature(r"status=203", "the unit's program is missing or not executable", "{inv} provision"),
    Signature(r"status=209", "the unit's log cannot be opened", "correct serve.log"),
    Signature(r"status=217", "the unit's user does not exist", "correct ssh.user, then: {inv} service"),
    Signature(r"oom-kill", "the kernel killed the server for memory", "add RAM or swap"),
    symptom(r"start-limit-hit|repeated too quickly", "the service failed so often that systemd gave up", "cure the cause in its log, then: {inv} start"),
]

# fmt: on

GENERAL = LogFormat([*NOISE, *DRIVER, *BUILD, *APT, *SYSTEMD], starts="^gpubox: starting")

USAGE, NOT_USAGE = r"\busage: ", r"\[(info|warning|error)\]|^gpubox: |\berror: |^(INFO|ERROR)|systemd|\.service: "
TROUBLE = r"\[error\]|\berror[: ]|^ERROR|\w(Error|Exception)\b:|^E: |^FAILED:|CMake Error|\bfatal\b|terminate called|Segmentation fault|Failed with result"
