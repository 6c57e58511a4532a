"""Root causes from logs."""

import io
import tracemalloc

import pytest

from gpubox.diagnosis.reading import Reader
from gpubox.onhost.server import logs
from gpubox.registry import RECIPES
from tests.cli import gpubox

READER = Reader(*(recipe.log_format for recipe in RECIPES.values()))
AT = "[2026-12-01 10:00:00.000]"
LOADING = f"{AT} [info] ninfer-serve: loading model...\n"
READY = f"{LOADING}[ninfer] direct P2P disabled (peer access unavailable); using copies\n"
READY += f"{AT} [info] ninfer-serve: listening on http://0.0.0.0:8080\n"
USAGE = "usage: ninfer-serve <file.ninfer>\n  --kv-capacity must be at least --max-context\n  fails with error text\n"
CONSOLE = """\
INFO     2026-04-17 14:15:14,144 1 engine.py[line:151] Waiting for worker processes to be ready...
ERROR    2026-04-17 14:15:35,184 1 engine.py[line:160] Failed to launch worker processes, check log/workerlog.*
ERROR    2026-04-17 14:15:41,788 1 engine.py[line:452] Error extracting sub services: [Errno 3] No such process
ProcessLookupError: [Errno 3] No such process
"""
WORKER_START = "INFO     2026-04-17 14:11:37,480 2 iluvatar.py[line:29] Using ixinfer MHA backend instead\n"
WORKER = WORKER_START + "AssertionError: Iluvatar paged attn requires block_size must be 16.\n"


def fatal(text):
    return f"{AT} [error] ninfer-serve: {text}\n{USAGE}"


def doctor(text, code=1):
    return gpubox("doctor", "--log", "-", "--json", stdin=text, code=code).json


@pytest.mark.parametrize(
    "line, cause",
    [
        (
            "requested Engine runtime reservation requires 9 bytes, but only 4 bytes are available",
            "context does not fit",
        ),
        ("automatic KV headroom requires 1073741824 bytes", "context does not fit"),
        ("model weights require 1 bytes of device memory on device 0, but only 0 bytes are free", "weights do not fit"),
        ("failed to bind 0.0.0.0:8080", "port is taken"),
        ("ninfer-serve: invalid port: 0", "accept a flag"),
        ("--devices must list exactly --tp device ids", "device list"),
        ("--spec mtp requires --draft-tokens in [1,5]", "contradict"),
        ("open /m.ninfer: Invalid argument", "O_DIRECT"),
        ("artifact magic is not NInfer v2 or supported v3", "newer format"),
        ("v4 artifact length differs from its directory", "truncated"),
        ("artifact object was not consumed by the selected target: x", "newer than the engine"),
        ("cudaGetDeviceCount failed: cudaErrorInsufficientDriver: CUDA driver version is insufficient", "too old"),
        ("k.cu:9: CUDA_CHECK(x) failed: cudaErrorNoKernelImageForDevice: no kernel image is available", "architecture"),
        ("ninfer-serve: error while loading shared libraries: libcuda.so.1", "driver's library"),
        ("Failed to initialize NVML: Driver/library version mismatch", "old module"),
        ("modprobe: ERROR: could not insert 'nvidia': Key was rejected by service", "Secure Boot"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_70'", "dropped Volta"),
        ("nvcc fatal   : Unsupported gpu architecture 'sm_70'", "dropped Volta"),
        ("nvcc error   : 'cicc' died due to signal 9 (Kill signal)", "killed for memory"),
        ("#error -- unsupported GNU version! gcc versions later than 13 are not supported!", "gcc is too new"),
        ("CMake 3.28 or higher is required.  You are running version 3.22.1", "CMake is too old"),
        ("Package 'libavformat' has version '58.76.100', required version is '>= 60'", "FFmpeg"),
        ("Requested 'libavcodec >= 60' but version of libavcodec is 58.134.100", "FFmpeg"),
        ("E: Conflicting values set for option Signed-By regarding source", "listed twice"),
        ("E: Failed to fetch x  File has unexpected size (1 != 2). Mirror sync in progress?", "mid-sync"),
        ("E: 无法获得锁 /var/lib/dpkg/lock-frontend", "apt's lock"),
        ("ninfer.service: Main process exited, code=exited, status=203/EXEC", "not executable"),
        ("\x1b[31mAssertionError: The parameter `port`:8185 is \x1b[1malready in use.\x1b[0m", "port is taken"),
    ],
)
def test_signatures(line, cause):
    found = READER.read(["something else", line, "more"])
    assert cause in found.signature.cause and found.signature.fix and found.lines == [logs.clean(line)]


def test_only_the_latest_start_counts():
    old = LOADING + fatal("model weights require 9 bytes")
    assert doctor(old + READY, code=0)["noise"][0].startswith("[ninfer] direct P2P disabled")
    assert "--bogus" in doctor(old + fatal("unknown argument: --bogus"))["lines"][0]
    assert "weights" in doctor(READY + old)["cause"]


def test_an_unknown_error_is_called_unknown_and_shown():
    found = doctor(LOADING + fatal("model weights require 9 bytes") + fatal("the flux capacitor is cold"))
    assert not found["known"] and found["lines"] == [f"{AT} [error] ninfer-serve: the flux capacitor is cold"]


def test_a_busy_server_and_bad_requests_are_no_fault():
    rejected = f"{AT} [warning] ninfer-serve: [req 2] rejected phase=prepare status=%s\n"
    assert not doctor(READY + rejected % "503 code=request_queue_timeout" + rejected % "400 code=x", code=0)["fault"]
    assert "dead" in doctor(READY + rejected % "503 code=service_unavailable")["cause"]


def test_the_block_size_is_found_behind_the_clean_up_noise():
    ran = gpubox("doctor", "--log", "-", stdin=f"报错：\r\n{CONSOLE}log/workerlog.0 中提示错误：\n{WORKER}", code=1)
    rows = {line.split()[0]: line for line in ran.out.splitlines()}
    assert (
        "block size must be 16" in rows["Cause"]
        and "--block-size 16" in rows["Fix"]
        and "No such process" in rows["Harmless"]
    )
    assert "workerlog" in doctor(CONSOLE)["fix"]


@pytest.mark.parametrize("name", ["workerlog.0", "paddle/workerlog.0"])
def test_a_folder_in_either_layout(tmp_path, name):
    (tmp_path / "paddle").mkdir()
    (tmp_path / name).write_text(WORKER)
    (tmp_path / "console.log").write_text(CONSOLE)
    assert gpubox("doctor", "--log", tmp_path, "--json", code=1).json["source"] == str(tmp_path / name)
    (tmp_path / name).write_text(WORKER + WORKER_START + "ValueError: something new\n")
    assert gpubox("doctor", "--log", tmp_path, "--json", code=1).json["lines"][-1] == "ValueError: something new"


class Endless(io.RawIOBase):
    def __init__(self, blocks):
        self.blocks = blocks

    def readable(self):
        return True

    def read(self, size):
        return next(self.blocks, b"")

    def readline(self, size):
        return b""


def test_a_huge_log_takes_bounded_memory_and_its_fault_is_still_found():
    filler = f"{AT} [info] ninfer-serve: throughput {'0' * 900}\n".encode() * 1000
    fault = f"{LOADING}{AT} [warning] ninfer-serve: warmup failed (continuing): x\n".encode()
    tracemalloc.start()
    lines = logs.excerpt(Endless(iter([filler] * 100 + [fault] + [filler] * 100)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 and "warm-up" in READER.read(lines).signature.cause


def test_a_fault_far_back_in_a_long_log_is_over_once_the_engine_has_started_again(tmp_path):
    filler = f"{AT} [info] ninfer-serve: throughput {'0' * 900}\n" * 2000
    fault = f"{AT} [warning] ninfer-serve: warmup failed (continuing): x\n"
    for between, code in (("", 1), (LOADING, 0)):
        (tmp_path / "log").write_text(fault + between + filler * 2)
        assert gpubox("doctor", "--json", "--log", tmp_path / "log", code=code).json["fault"] == bool(code)


@pytest.mark.parametrize(
    "line", ["x --api-key hunter2 y", "{'api_key': ['hunter2']}", "api_key='hunter2'", "http://me:hunter2@proxy"]
)
def test_keys_are_masked(line):
    assert "hunter2" not in logs.clean(line)


def test_an_empty_log_is_not_called_healthy(tmp_path):
    (tmp_path / "server.log").write_text("\n")
    for where in (tmp_path / "server.log", tmp_path, "-"):
        assert "is empty" in gpubox("doctor", "--log", where, stdin="", code=2).err
