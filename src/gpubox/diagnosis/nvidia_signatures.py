"""What NVIDIA's kernel module, nvidia-smi and the CUDA runtime say.

The phrases are those of the module's source and binary, of NVML's and cudaGetErrorString's lists, and of nverror.h.
"""

from gpubox.diagnosis.signatures import Rank, Signature, event, noise, ranked, symptom

REBOOT = "reboot the host: {inv} provision --reboot"
POWER_CYCLE = "power the host off and on; if it comes back, reseat the card and check its power and cooling"
BAD_MEMORY = "reboot the host, which retires the bad page; if it comes back, replace the card (nvidia-smi -q -d ECC)"
REPLACE = "remove the driver's packages, then: {inv} provision --reboot"
PROGRAM = "go back to a release that worked ({inv} rollback), or report it to the program's authors; if every program does it, suspect the card"


def xid(codes: str) -> str:
    return rf"NVRM: Xid \([^)]*\): (?P<xid>{'|'.join(codes.split())})\b"


# fmt: off
HARDWARE = ranked(
    Rank.HARDWARE,
    Signature(xid("79"), "a card dropped off the PCI bus (Xid {xid})", POWER_CYCLE),
    Signature(xid("48 58 63 64 92 94 95 140 171 172"), "a fault in GPU memory (Xid {xid})", BAD_MEMORY),
    Signature(xid("74 121 136 14[4-9] 150 155"), "a fault on NVLink (Xid {xid})", "power the host off and on; if it comes back, reseat the cards and their bridge or board"),
    Signature(xid("32 80"), "data was corrupted on its way over PCIe (Xid {xid})", "reseat the card, and try it without a riser or at a lower PCIe speed"),
    Signature(xid("54"), "a card lacks its auxiliary power (Xid {xid})", "power the host off, and connect all of the card's power cables"),
    Signature(r"fallen off the bus", "a card dropped off the PCI bus", POWER_CYCLE),
    symptom(r"Unable to determine the device handle|GPU is lost|NV_ERR_GPU_IS_LOST|NVRM: .*(status|result):? ?0x0*f\b|PCI channel for the device is offline|it still appears unreachable|nvidia \S+ (Unable to|can.t) change power state from D3", "a card is gone from the PCI bus, and the driver has lost it", POWER_CYCLE),
    symptom(r"\[Unknown Error\]|GPU requires reset|GPU likely needs to be reset", "a card has stopped answering", POWER_CYCLE),
    Signature(r"necessary power cables|Insufficient External Power", "a card lacks its auxiliary power", "power the host off, and connect all of the card's power cables"),
    Signature(r"BAR\d is 0M|I/O region assigned to your NVIDIA device is invalid|64-bit BAR mapped above|attempting to resize PCIe BARs", "the card got no PCI address space", "enable Above 4G Decoding in the firmware"),
    Signature(r"Can't find an IRQ for your NVIDIA|No interrupts of any type|Interrupt Request Issue", "the card got no interrupt", "try another slot, and reset the firmware's PCI settings"),
    Signature(r"ECCUncorrectable|ECC_UNCORRECTABLE|uncorrectable ECC error", "a fault in GPU memory", BAD_MEMORY),
    Signature(r"NvlinkUncorrectable|uncorrectable NVLink error|SXid \(.*Fatal", "a fault on NVLink", "power the host off and on; if it comes back, reseat the cards and their bridge or board"),
)

MEMORY = ranked(
    Rank.MACHINE,
    Signature(r"cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED|Out of memory error on GPU|(?i:cuda).{0,80}out of memory", "the GPU ran out of memory", "stop what else uses it, or lower serve.max_context"),
    event(r"NVRM: .*NV_ERR_NO_MEMORY", "the driver ran out of memory", "stop what else uses the card, or lower serve.max_context"),
)

DRIVER = ranked(
    Rank.DRIVER,
    Signature(xid("38 46 59 60 61 62 110 119 120 143 156 158"), "the card's firmware stopped or timed out (Xid {xid})", "power the host off and on; if it comes back, try a newer driver of the same branch"),
    Signature(r"uvm encountered global fatal error", "the driver's memory manager has failed, and takes no more work", "reboot the host"),
    symptom(r"Error while waiting for GPU progress", "a card has stopped making progress", POWER_CYCLE),
    symptom(r"RIP: \S+ \[nvidia\w*\]", "the driver's module crashed", "reboot the host; if it comes back, try a newer driver of the same branch"),
    symptom(xid("154"), "the driver asks for the card to be reset (Xid {xid})", "power the host off and on"),
    Signature(r"not supported by open|does not include the required GPU", "the open kernel module cannot drive this card: Volta and older need the proprietary one", REPLACE),
    Signature(r"use of the NVIDIA open kernel modules", "this card needs the open kernel module", REPLACE),
    Signature(r"(?:through|try) the NVIDIA (?P<branch>\d+)\S* Legacy drivers", "the driver's branch is too new for this card: {branch} is the last for it", "remove the driver's packages, set driver.branch to that one, then: {inv} provision --reboot"),
    Signature(r"installed in this system is not supported by the\b", "the driver's release does not know this card", "remove the driver's packages, set driver.branch to one that lists the card, then: {inv} provision --reboot"),
    Signature(r"probe routine was not called|obtained ownership of the NVIDIA|request_mem_region failed|NVRM: .*is already bound to", "another driver, such as nouveau or vfio-pci, holds the card", "reboot the host; if it stays so, blacklist that driver (lspci -k names it)"),
    Signature(r"Key was rejected by service|Required key not available|Loading of (unsigned module|module with unavailable key) is rejected|unsigned module loading is restricted", "Secure Boot refused an unsigned driver module", "on Ubuntu, remove the DKMS driver, then: {inv} driver; on Debian, {inv} preflight says how to enrol its key"),
    Signature(r"Module nvidia\S* not found in directory", "the driver has no module for the running kernel", "{inv} driver installs it; or boot the earlier kernel"),
    Signature(r"nvidia\S*: (disagrees about version of symbol|version magic|Unknown symbol)|could not insert 'nvidia\w*': (Exec format error|Unknown symbol)", "the driver's module was built for another kernel", REPLACE),
    Signature(r"Direct firmware load for nvidia/\S*gsp\S* failed", "the driver's firmware files are missing", REPLACE),
    symptom(r"RmInitAdapter failed|rm_init_adapter failed", "the driver could not start a card", f"{POWER_CYCLE}; in a virtual machine, check the passthrough"),
    symptom(r"No NVIDIA (GPU|PCI devices) found|None of the NVIDIA devices were initialized|No NVIDIA devices probed|probe routine failed|nvidia:? .*probe (of \S+|with driver nvidia) failed|could not insert 'nvidia\w*': No such device", "the driver's module found no card that it can drive", "see that lspci lists the card, then: {inv} preflight"),
    event(r"NVRM: API mismatch", "the driver was updated, and the old module is still loaded", REBOOT),
    Signature(r"SystemDriverMismatch|SYSTEM_DRIVER_MISMATCH|library version mismatch|unsupported display driver", "the driver was updated, and the old module is still loaded", REBOOT),
    Signature(r"CompatNotSupported|COMPAT_NOT_SUPPORTED|forward compatibility was attempted", "the driver's library and its module differ in version", "reboot the host; if it stays so, remove the cuda-compat package"),
    Signature(r"cudaErrorInsufficientDriver|driver version is insufficient|CallRequiresNewerDriver|not supported in the installed CUDA driver", "the driver is absent or too old for this CUDA", "{inv} driver installs one if there is none; otherwise replace it, or set cuda.version to an older one"),
    Signature(r"UnsupportedPtxVersion|UNSUPPORTED_PTX_VERSION|PTX was compiled with an unsupported toolchain", "the driver is older than the toolkit", "set cuda.version to an older one, or update the driver"),
    Signature(r"cudaErrorStubLibrary|driver is a stub library", "the program has loaded the toolkit's stub in place of the driver's library", "take the stubs folder out of LD_LIBRARY_PATH; if there is no driver: {inv} driver"),
    Signature(r"libcuda\.so\.1: cannot open|shared libraries: libcuda\.so|find libnvidia-ml\.so|NVML Shared Library Not Found", "the driver's library is missing", "{inv} driver"),
    Signature(r"SystemNotReady|SYSTEM_NOT_READY|system not yet initialized", "the NVSwitch fabric is not up", "install nvidia-fabricmanager at the driver's version, and start it"),
    Signature(r"DevicesUnavailable|DEVICE_UNAVAILABLE|busy or unavailable", "the card is in exclusive mode and in use, or is being reset", "stop what else uses it (nvidia-smi)"),
    Signature(r"cudaErrorOperatingSystem|OS call failed or operation not supported|GPU access blocked by the operating system|NVML: (Insufficient Permissions|Unknown Error)", "the process is not allowed to reach the cards", "check the modes of /dev/nvidia*, and any sandbox of the unit or container"),
    symptom(r"cudaErrorUnknown|CUDA_ERROR_UNKNOWN|cudaErrorInitializationError|(?i:cuda).{0,60}(unknown|initialization) error", "the driver is in a bad state", "{inv} doctor reads the kernel's log; then reboot the host"),
    symptom(r"couldn't communicate with the NVIDIA driver", "the driver's module is not loaded", "reboot the host; if it stays so, the kernel's log says why: {inv} doctor"),
    symptom(r"cudaErrorNoDevice|CUDA_ERROR_NO_DEVICE|no CUDA(-capable)? devices?|No devices were found", "no GPU is visible", "{inv} preflight"),
    symptom(r"[Ff]ailed to initialize CUDA", "CUDA did not start, so no card is in use", "{inv} preflight"),
)

LIBRARY = ranked(
    Rank.LIBRARY,
    Signature(r"no kernel image is available|NoKernelImage|NO_BINARY_FOR_GPU|[iI]nvalid ?[dD]evice ?[fF]unction|device kernel image is invalid|CUBLAS_STATUS_ARCH_MISMATCH", "the program was built for another GPU architecture", "set cuda.architecture to the card's"),
    Signature(r"JitCompilerNotFound|PTX JIT (compiler library not found|compilation failed)", "the driver could not compile the program for this card", "set cuda.architecture to the card's"),
)

ENGINE = [
    event(xid("13 31 43 69 137"), "a program made a bad access on the GPU (Xid {xid})", PROGRAM),
    event(r"NVRM: Graphics \w+ Exception", "a program made a bad access on the GPU", PROGRAM),
    event(xid("8 11 25 68 109"), "a program's work on the GPU hung or was invalid (Xid {xid})", PROGRAM),
    Signature(r"IllegalAddress|ILLEGAL_ADDRESS|illegal memory access|illegal instruction was encountered|misaligned address|device-side assert|cudaErrorLaunchFailure|unspecified launch failure", "a CUDA call failed, since the program made a bad access on the GPU", PROGRAM),
    Signature(r"LaunchTimeout|launch timed out", "a kernel ran for longer than a card with a display allows", "serve from a card that drives no screen (serve.devices)"),
    Signature(r"LaunchOutOfResources|too many resources requested for launch|invalid configuration argument", "a kernel of the program does not suit this card", "try another source.ref, or a smaller batch or context"),
    Signature(r"cudaErrorInvalidDevice\b|invalid device ordinal", "the program asked for a card that it cannot see", "correct serve.devices, or CUDA_VISIBLE_DEVICES in serve.environment"),
    Signature(r"PeerAccessUnsupported|peer access is not supported", "the cards cannot reach each other's memory", "serve from one card, or check the IOMMU and ACS settings in the firmware"),
]

NOISE = [
    noise(xid("45"), "the driver clearing up after a program that was ended"),
    noise(r"infoROM is corrupted", "a card's own record is damaged, and it works all the same"),
    noise(r"Support for offline compilation", "nvcc's notice that CUDA 13 drops Volta"),
]
# fmt: on

SIGNATURES = [*NOISE, *HARDWARE, *MEMORY, *DRIVER, *LIBRARY, *ENGINE]
