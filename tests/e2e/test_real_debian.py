"""Debian 13's real driver and toolkit, from its real archive. Only the card is a stand-in."""

import os

import pytest

from tests.cli import REAL
from tests.e2e import real_debian
from tests.e2e.box import GREETING
from tests.e2e.real_debian import HOST
from tests.e2e.test_systems import CUDA, as_the_run_file_does
from tests.lab import systems

pytestmark = pytest.mark.skipif(not REAL, reason="it takes gigabytes and an hour: ./inv test --real")
# The kernels of flash attention take two cores more than an hour.
FEWER_KERNELS = ["--set", "build.defines.GGML_CUDA_FA=OFF"] if os.cpu_count() < 8 else []


def test_dkms_builds_the_driver_and_its_toolkit_builds_llama_cpp_for_volta(lab, boot, world):
    world.add_llama()
    box = boot(over=real_debian.with_driver(lab))
    assert "installed" in box.run("dkms status") and box.run("grep -l nvidia-current.ko /lib/modules/*/modules.dep")
    world.has_real_debian = True
    real_debian.show_a_card(box)
    steps = "--only", "driver,tools,cuda,source,configure,build", *FEWER_KERNELS
    ran = box.start("provision", *steps, **HOST).wait(seconds=20_000)
    assert "nvcc 12.4 builds for sm_70" in ran.err and box.inv("provision", *steps, **HOST).busy == []
    program = "~ocadmin/llama.cpp/build-gpubox/bin/llama-server"
    assert ".sm_70.cubin" in box.run(f"cuobjdump --list-elf {program}")
    assert "no CUDA-capable device" in box.run(f"{program} --list-devices 2>&1")


def test_an_nvcc_that_is_older_than_the_systems_compiler_gets_its_own(boot, world):
    box = boot(**systems.options("debian 13", real_archive=True))
    world.has_real_debian = True
    as_the_run_file_does(box)
    box.run(f"sed -i 's/__GNUC__ > 14/__GNUC__ > 13/' {CUDA}/include/crt/host_config.h")  # as in CUDA 12.4 to 12.6
    box.start("provision").wait(seconds=2000)
    assert box.chat() == GREETING and box.inv("provision").busy == []
    assert box.run("grep ^CMAKE_CUDA_HOST_COMPILER: ~ocadmin/*/build*/CMakeCache.txt").endswith("/usr/bin/g++-13")
