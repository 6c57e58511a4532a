"""The cause that each kind of log is given, and which of several wins. The logs are model-written."""

import pytest

from gpubox.diagnosis.checks import Finding
from gpubox.diagnosis.reading import UNKNOWN, Reader
from gpubox.onhost.net import proxies
from gpubox.onhost.runtime.errors import Failure
from gpubox.runner.preflight import refusal
from tests.unit.test_doctor import LOADING, READER, doctor

LOADED = "[   5.1] NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.178.04"
NO_SMI = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
NO_CUDA, LLAMA = "ggml_cuda_init: failed to initialize CUDA: ", "srv    load_model: loading model /m.gguf"
NOUVEAU = (
    "[ 3.0] NVRM: The NVIDIA probe routine was not called for 2 device(s).\n[ 3.0] NVRM: No NVIDIA devices probed."
)
SERVING = f"{LLAMA}\n0.02.100.000 I srv  llama_server: model loaded"
GIVES_UP = "srv    load_model: failed to load model, '/m.gguf'\nsrv  llama_server: exiting due to model loading error"


def xid(code, rest="pid=7, name=serve, Ch 00000010"):
    return f"[  90.5] NVRM: Xid (PCI:0000:3b:00): {code}, {rest}"


CAUSES = {
    "fault in GPU memory": [
        *(xid(code) for code in (48, 63, 64, 92, 94, 95, 140)),
        "CUDA error: uncorrectable ECC error encountered",
        f"{xid(95)}\n{xid(45)}\n{xid(31)}\nCUDA error: unspecified launch failure",
        f"{xid(48)}\n{LOADING}",
    ],
    "off the PCI bus": [
        f"{xid(79, 'GPU has fallen off the bus.')}\n{xid(154)}\n{NO_SMI}",
        "NVRM: (PCI ID: 10de:1db1) installed in this system has\nNVRM: fallen off the bus and is not responding",
    ],
    "gone from the PCI bus": ["Unable to determine the device handle for GPU1: 0000:AF:00.0: GPU is lost."],
    "stopped answering": ["1, Tesla V100-SXM2-16GB, [Unknown Error], [Unknown Error]"],
    "NVLink": [xid(74), xid(149), "cudaErrorNvlinkUncorrectable"],
    "auxiliary power": [
        "NVRM: GPU 0000:01:00.0: GPU does not have the necessary power cables connected.\n"
        "NVRM: GPU 0000:01:00.0: RmInitAdapter failed! (0x24:0x1c:1436)\nNo devices were found"
    ],
    "PCI address space": [f"NVRM: BAR3 is 0M @ 0x0 (PCI:0000:03:00.0)\nNVRM: No NVIDIA GPU found.\n{NO_SMI}"],
    "disk or its file system is failing": ["[ 9.9] I/O error, dev nvme0n1, sector 8 op 0x0:(READ)\nBus error"],
    "firmware stopped": [xid(119), f"{xid(62)}\n{xid(154)}"],
    "bad access": [xid(13), xid(31), xid(43), "CUDA error: an illegal memory access was encountered"],
    "could not start a card": ["NVRM: GPU 0000:01:00.0: RmInitAdapter failed! (0x26:0x56:1474)"],
    "proprietary one": [f"NVRM: installed in this system is not supported by open\n{NO_SMI}"],
    "needs the open": ["NVRM: installed in this system requires use of the NVIDIA open kernel modules."],
    "470 is the last": [f"NVRM:  supported through the NVIDIA 470.xx Legacy drivers. Please\n{NO_SMI}"],
    "nouveau": [f"{NOUVEAU}\n{NO_SMI}"],
    "old module": ["NVRM: API mismatch: the client has the version 580.9, but\nNVRM: this kernel module has"],
    "no module for the running kernel": [f"modprobe: FATAL: Module nvidia not found in directory /lib/m\n{NO_SMI}"],
    "fabric": ["RuntimeError: Error 802: system not yet initialized"],
    "exclusive mode": ["cudaSetDevice: CUDA-capable device(s) is/are busy or unavailable"],
    "cannot see": ["CUDA error: invalid device ordinal"],
    "another GPU architecture": ["CUDA error: invalid device function"],
    "no GPU is visible": ["ggml_cuda_init: no CUDA-capable device is detected\nerror: invalid device: CUDA0"],
    "GPU ran out of memory": ["torch.OutOfMemoryError: CUDA out of memory.", "cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY"],
    "disk is full": [
        "a.cu:3:1: fatal error: cannot write: No space left on device\nb.cu:4:1: error: expected ';'",
        "dpkg: error processing archive x.deb (--unpack):\n failed to write (No space left on device)",
        "fatal: write error: No space left on device\nfatal: early EOF\nfatal: index-pack failed",
    ],
    "for memory": ["[ 70.0] Out of memory: Killed process 9 (llama-server)"],
    "clock is wrong": [
        "E: Release file for http://m.test/InRelease is not valid yet\nE: Unable to locate package cmake",
        "curl: (60) SSL certificate problem: certificate is not yet valid",
    ],
    "resolve names": ["W: Failed to fetch x  Temporary failure resolving 'm.test'\nE: Unable to locate package cmake"],
    "mirror refuses": ["E: Failed to fetch http://m.test/InRelease  403  Forbidden\nE: The repository is not signed."],
    "signing key": ["W: GPG error: EXPKEYSIG 0123456789ABCDEF", "Sub-process sqv: Missing key 0123456789ABCDEF0123"],
    "bad line": ["E: Malformed entry 1 in list file /etc/apt/sources.list.d/a.list (Component)"],
    "nothing for this system": ["E: The repository 'http://ppa.test noble Release' does not have a Release file."],
    "package libnvidia-gl-535": [
        "dpkg: error processing archive a.deb (--unpack):\n"
        " trying to overwrite '/usr/lib/x.so', which is also in package libnvidia-gl-535 535.1"
    ],
    "could not set up shim": ["dpkg: error processing package shim (--configure):\n exit status 1"],
    "did not build": ["Error! Bad return status for module build on kernel: 6.8.0\nnv.c:4:1: error: unknown type"],
    "kernel's headers": ["Error! Your kernel headers for kernel 6.8.0 cannot be found\ndkms autoinstall failed"],
    "cut the clone": ["error: RPC failed; curl 92 HTTP/2 stream 0 was not closed cleanly\nfatal: early EOF"],
    "cannot reach the server": ["fatal: unable to access 'https://g.test/a/': Failed to connect to g.test port 443"],
    "another user": ["fatal: detected dubious ownership in repository at '/home/a/b'"],
    "wants a login": ["fatal: could not read Username for 'https://g.test': terminal prompts disabled"],
    "shared library is missing": ["ImportError: libcublas.so.12: cannot open shared object file: No such file"],
    "another version": ["./serve: /lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found"],
    "too old for the GPU": ["nvcc fatal   : Unsupported gpu architecture 'compute_120'"],
    "imports paddleformers": ["ModuleNotFoundError: No module named 'paddleformers'"],
    "too old for this CUDA": [f"{NO_CUDA}CUDA driver version is insufficient for CUDA runtime version\n{LLAMA}"],
    "CUDA did not start": [f"{NO_CUDA}operation not supported\n{log}" for log in (LLAMA, SERVING)],
    "memory manager": ["[ 9.0] nvidia-uvm: uvm encountered global fatal error 0x60, requiring os reboot to recover."],
    "making progress": ["[ 9.0] nvidia-modeset: ERROR: GPU:0: Error while waiting for GPU progress: 0x0000c67d:0"],
    "a card is gone": ["[ 9.0] nvidia 0000:01:00.0: Unable to change power state from D3cold to D0"],
    "on the PCIe bus": ["[ 9.0] pcieport 0000:00:01.0: AER: Uncorrected (Fatal) error received: 0000:01:00.0"],
    "found no card": [
        "[ 3.0] nvidia: probe of 0000:01:00.0 failed with error -1",
        "modprobe: ERROR: could not insert 'nvidia': No such device",
    ],
    "module crashed": ["[ 9.0] RIP: 0010:_nv0123rm+0x2c/0x90 [nvidia]\n[ 9.1] Kernel panic - not syncing: Fatal"],
    "is failing": ["[ 9.0] nvme nvme0: controller is down; will reset: CSTS=0xffffffff"],
    "does not fit in GPU memory": ["GPU memory usage: 12 GB\ncudaMalloc failed: out of memory"],
    "driver's module did not build": ["/var/lib/dkms/nvidia/535.1/build/nvidia/os-mlock.c:42:12: error: implicit"],
    "build tool is missing": [
        "/bin/sh: 1: gcc-12: not found\nmake[3]: *** [scripts/Makefile.build:243: nv.o] Error 127",
        "  The CMAKE_CXX_COMPILER:\n\n    /usr/bin/g++-12\n\n  is not a full path to an existing compiler tool.",
    ],
    "nvcc is missing": [
        "  The CMAKE_CUDA_COMPILER:\n\n    /x/nvcc\n\n  is not a full path to an existing compiler tool."
    ],
    "older than the model": [
        f"gguf_init: tensor 'a' has invalid ggml type 71. should be in [0, 42)\nfailed to read tensor info\n{GIVES_UP}",
        "load_hparams: unknown projector type: new\nsrv    load_model: failed to load multimodal model, '/p.gguf'",
    ],
    "disagree on the model's tensors": [
        f"llama_model_load: error loading model: {why}\n{GIVES_UP}"
        for why in (
            "missing tensor 'output_norm.weight'",
            "done_getting_tensors: wrong number of tensors; expected 292, got 291",
            "error loading model hyperparameters: key not found in model: a.rope.dimension_sections",
        )
    ],
    "is a projector": ["error loading model: CLIP cannot be used as main model, use it with --mmproj instead"],
    "cannot load the model: a new reason": [f"llama_model_load: error loading model: a new reason\n{GIVES_UP}"],
    "template does not parse": [f"srv  init: chat template parsing error: \nError: Unknown filter\n{GIVES_UP}"],
    "lacks an instruction": [
        f"{LLAMA}\nstart.sh: line 3:  412 Illegal instruction     llama-server -m m.gguf",
        "systemd[1]: llama.service: Main process exited, code=dumped, status=4/ILL",
        "[ 70.1] traps: llama-server[9] trap invalid opcode ip:7f00 sp:7ffe error:0 in libggml-cpu.so",
    ],
    "check inside llama.cpp failed: n > 0": [f"{SERVING}\nggml.c:90: GGML_ASSERT(n > 0) failed\nAborted"],
    "too old for the system's g++": [
        "/usr/include/c++/11/bits/std_function.h:530:146: error: parameter packs not expanded"
    ],
    "no longer accepts": ["W: sqv: Signing key on 0A1B is not bound: SHA1 is not considered secure\nE: not signed."],
    "a process was killed": [f"{SERVING}\nKilled", f"{SERVING}\nrun.sh: line 9:  77 Killed      llama-server"],
    "has lost it": ["[ 9.0] NVRM: _issueRpcAndWait: rpcSendMessage failed with status 0x0000000f for fn 76!"],
    "gpubox does not know": [
        *(
            f"{SERVING}\nsrv  send_error: task id = 4, error: a bad request\n{ending}"
            for ending in (
                "Aborted (core dumped)",
                "Bus error",
                "llama.service: Main process exited, code=killed, status=11/SEGV",
                "llama.service: Main process exited, code=exited, status=1/FAILURE",
                "llama-1 exited with code 139",
                "3.20.000.000 E srv  listener on 0.0.0.0 stopped unexpectedly",
            )
        ),
        GIVES_UP,
        "modprobe: FATAL: Module nvidia is in use.",
        "dpkg: 处理软件包 a (--configure)时出错：",
        "致命错误：无法访问",
        "[ 9.0] nvidia-modeset: ERROR: of a new kind",
    ],
    UNKNOWN: [xid(999), f"NVRM: a complaint of a new kind\n{LOADING}", "Could not open x.json: error 2"],
    "": [
        f"{LOADED}\n[ 6.0] NVRM: GPU at PCI:0000:3b:00: GPU-0a1b\n[ 6.0] NVRM: GPU Board Serial Number: 1",
        "[ 0.9] platform regulatory.0: Direct firmware load for regulatory.db failed with error -2",
        "[ 2.0] pcieport 0000:00:01.0: PCIe Bus Error: severity=Corrected, type=Physical Layer",
        "[ 2.0] I/O error, dev sr0, sector 0",
        f"{NOUVEAU}\n{LOADED}",
        f"{xid(79)}\n[ 0.0] Linux version 6.8.0\n{LOADED}",
        f"[ 3.0] NVRM: supported through the NVIDIA 470.xx Legacy drivers\n[ 3.0] NVRM: ignoring the GPU\n{LOADED}",
        f"[ 3.0] NVRM: GPU 0000:02:00.0 is already bound to vfio-pci.\n{LOADED}",
        f"{NO_CUDA}unknown error\n{LLAMA}\n{LLAMA}",
        f"{NO_CUDA}unknown error\nerror while handling argument\n{LLAMA}",
        "Waiting for cache lock: Could not get lock /var/lib/dpkg/lock-frontend.\nSetting up cmake",
        "-- Could NOT find PkgConfig (missing: PKG_CONFIG_EXECUTABLE)\n-- Configuring done",
        f"{LLAMA}\ncudaMalloc failed: out of memory\nW retrying\nsrv  llama_server: listening on http://0.0.0.0:1",
        f'{SERVING}\n0.09.000.000 W srv  operator(): got exception: {{"error":{{"code":500,"message":"bad JSON"}}}}',
        f"{SERVING}\n0.09.000.000 E srv  send_error: task id = 4, error: Failed to initialize samplers",
        f"{SERVING}\n0.09.000.000 E decode: a new error\n   total time =  90.00 ms /  20 tokens",
        f"{SERVING}\nllama.service: Main process exited, code=killed, status=15/TERM",
        xid(45),
        "warning: failed to mlock 4096-byte buffer: Cannot allocate memory",
    ],
}


@pytest.mark.parametrize("cause, log", [(cause, log) for cause, logs in CAUSES.items() for log in logs])
def test_the_cause(cause, log):
    found = READER.read(log.splitlines())
    assert cause in found.cause and bool(cause) == bool(found.cause) == bool(found.lines)


def test_outranked_faults_are_listed_and_a_programs_xid_before_the_start_is_a_note():
    found = doctor(f"{xid(94)}\n{xid(31)}\n")
    assert "Xid 94" in found["cause"] and [each["line"] for each in found["also"]] == [xid(31)]
    found = doctor(f"{xid(31)}\n{LOADING}", code=0)
    assert [each["line"] for each in found["notes"]] == [xid(31)]


@pytest.mark.parametrize("strange", [xid(56), "[ 9.0] NVRM: GPU0 _kgspBootGspRm: unexpected WPR2 already up"])
def test_an_unknown_complaint_of_the_module_is_shown_beside_a_known_one(strange):
    found = READER.read([strange, xid(43)])
    assert "Xid 43" in found.cause and found.also == {UNKNOWN: strange}


def test_the_end_of_a_failed_test_compile_is_shown():
    error = ["CMake Error at CMakeTestCUDACompiler.cmake:59 (message):", *["  a line", ""] * 10, "  cannot find -lx"]
    assert READER.read(error).lines[-1] == "cannot find -lx"


def test_a_message_of_several_lines_is_shown_whole():
    error = ["CMake Error at CMakeLists.txt:9 (message):", "  The toolkit is", "", "  of no use.", "", "-- Incomplete"]
    shown = Reader().explain(Failure("no", evidence=["-- Detecting", *error])).evidence
    assert shown == [error[0], "The toolkit is", "of no use."]


def test_no_finding_of_preflight_is_dropped_or_given_another_fix():
    findings = [Finding(f"c{n}", f"m{n}", f"f{n}", evidence=[NO_SMI]) for n in range(5)]
    for failure in (refusal(None, findings), refusal(None, findings[:1])):
        assert Reader().explain(failure).as_json() == failure.as_json()


@pytest.mark.parametrize(
    "text, found",
    [
        ('export https_proxy="http://a:7890/" no_proxy=b:1', ["http://a:7890"]),
        ('Acquire::http { Proxy "http://u:p@a:3142"; };', ["http://u:p@a:3142"]),
        ("-x a:8080\nnoproxy = b:1\n# proxy = c:1", ["http://a:8080"]),
        ("[http]\n\tproxy = https://a", ["https://a"]),
        ('ALL_PROXY=socks5://a:1080\nAcquire::http::Proxy::b "DIRECT";\nhttp_proxy=$OTHER', []),
    ],
)
def test_proxies_as_programs_spell_them(text, found):
    assert proxies.addresses_in(text) == found
