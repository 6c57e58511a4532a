"""The other four systems. Their drivers are stand-ins, and nvcc is the real 12.8."""

import re
from pathlib import Path

import pytest
import yaml

from tests.e2e.box import GREETING, cut_off, inside_the_lab
from tests.e2e.pools import Rack
from tests.e2e.team import HELLO
from tests.e2e.test_archives import packed, using
from tests.e2e.test_cards import GGUF
from tests.e2e.test_preflight import NO_DRIVER
from tests.lab import images, llama, systems
from tests.lab.lab import sha256
from tests.lab.system import CHECKOUT, sh

TO_THE_TOOLKIT = [*GGUF, "--only", "driver,tools,cuda"]
CHINA = yaml.safe_load((CHECKOUT / "inventories/china.yml").read_text())["defaults"]
MIRRORS = {"network.apt_mirror": CHINA["network"]["apt_mirror"], "cuda.repository": CHINA["cuda"]["repository"]}
CUDA = "/usr/local/cuda-12.8"
HEADER = f"{CUDA}/targets/x86_64-linux/include/crt/math_functions.h"
LOCKDOWN = "/sys/kernel/security/lockdown"


def folder_of(system):
    """Its folder in NVIDIA's repository."""
    return system.replace(" ", "").replace(".", "")


@pytest.fixture
def driverless(boot, code):
    def driverless(system):
        options = systems.options(system)
        box = boot(suite=options["suite"], files=options["files"] | code)
        box.run(f"{NO_DRIVER}; rm -r /proc/driver/nvidia; lab-hardware")
        box.settings["cuda.keyring_sha256"] = sha256(systems.keyring(folder_of(system)))
        if system.startswith("debian"):
            box.run("dpkg -P linux-generic linux-image-generic; apt-get update; apt-get install -y linux-image-amd64")
        box.world.requests.clear()
        return box

    return driverless


def restore_header(box):
    """Give the guest NVIDIA's own math header, and keep the lab's packages from installing their patched one."""
    patched = (images.toolkit() / "include/crt/math_functions.h").read_text()
    box.put(HEADER, re.sub(r"( (?:sin|cos)pif?\(\w+ x\)) noexcept\(true\)", r"\1", patched))
    box.run(f"dpkg-divert --local --no-rename {HEADER}")


def as_the_run_file_does(box):
    """Put nvcc there with no package."""
    sh("sh", "-c", f'tar -c . | "$@" tar -x --one-top-level={CUDA}', "-", *box.guest.enter(), cwd=images.toolkit())
    restore_header(box)


@pytest.mark.parametrize("system, driver", [("ubuntu 22.04", "580"), ("debian 12", "535")])
def test_an_older_system_refuses_ninfer_gets_the_toolkit_of_its_folder_and_serves_llama_cpp(
    driverless, world, system, driver
):
    box = driverless(system)
    restore_header(box)
    assert "must be 60 or newer [os]" in box.inv("provision", code=3).err and world.requests == []
    said = box.inv("provision", *TO_THE_TOOLKIT, settings=MIRRORS).err
    assert f"driver {driver}" in said and "nvcc 12.8 builds for sm_70" in said
    folder = folder_of(system)
    places = {"/".join(request.url.split("/")[:2]) for request in world.requests if folder not in request.url}
    assert [place.split("/")[0] for place in places] == ["mirrors.tuna.tsinghua.edu.cn"]
    box.run("apt-get upgrade -y")
    assert box.run("nvidia-smi -L").count(f", {driver}.") == 2
    assert "580" not in box.run("dpkg-query -W libcuda1 || true")
    assert box.inv("provision", *TO_THE_TOOLKIT).busy == []
    check_llama_cpp(box)


def check_llama_cpp(box):
    """Serve with conda-forge's build, since the lab's own is for a newer glibc. It is a pool of one box."""
    program = llama.older() / "bin/llama-server"
    libraries = dict(re.findall(rf"(\S+) => ({llama.older()}\S+)", sh("ldd", program)))
    files = {name: Path(path).resolve() for name, path in {program.name: program, **libraries}.items()}
    box.world.add_llama()
    rack = Rack([box], llama=True)
    rack.offer_keepalived("bookworm")
    box.settings = using(packed(box.world, files))["settings"]
    box.settings["serve.extra_args"] = "--ubatch-size 16 --temp 0 -n 12"  # so small a batch needs no BLAS
    server = rack.inv("provision", host="h0").host["server"]
    alice = rack.person(server["key"], rack.authority())
    assert "Paris" in alice.ask(messages=[{"role": "user", "content": "What is the capital of France?"}])
    assert alice.send(json={"messages": HELLO, "max_tokens": 2}).headers["X-Served-By"] == box.guest.address
    assert rack.inv("keys", host="h0").host["keys"][0]["answer_tokens"] > 2


def test_ubuntu_26_04_refuses_volta_until_it_has_cuda_12_8_whose_headers_stay_as_they_are(driverless, world):
    box = driverless("ubuntu 26.04")
    assert "no longer builds for sm_70" in box.inv("provision", *TO_THE_TOOLKIT, code=3).err
    assert ".run file" in box.inv("provision", code=3).host["error"]["fix"] and world.requests == []
    as_the_run_file_does(box)
    header = box.sha256(HEADER)
    box.inv("provision")
    assert box.chat() == GREETING and box.inv("provision").busy == [] and not world.seen("nvidia.com")
    assert "-isystem" in box.run("grep ^CMAKE_CUDA_FLAGS: ~ocadmin/*/build*/CMakeCache.txt")
    assert box.sha256(HEADER) == header


def test_debian_13_says_what_it_will_do_installs_its_own_driver_and_toolkit_and_runs_the_runbook(driverless, world):
    box = cut_off(driverless("debian 13"))
    sources = box.run("cat /etc/apt/sources.list")
    box.run(f"mount -t tmpfs tmpfs /sys/kernel; mkdir /sys/kernel/security; echo 'none [integrity]' > {LOCKDOWN}")
    assert "mokutil --import" in box.inv("driver", *GGUF, code=3).host["error"]["fix"]
    box.run(f"echo '[none] integrity' > {LOCKDOWN}")
    assert "has no CUDA 12.8" in box.inv("provision", code=3).err
    assert "will add contrib non-free to apt's sources" in box.inv("driver", *GGUF, "--dry-run").err
    assert world.requests == [] and box.run("cat /etc/apt/sources.list") == sources

    box.inv("provision", *TO_THE_TOOLKIT, "--via", "controller-only", program=inside_the_lab(box))
    assert {request.url.split("/")[0] for request in world.requests} == {systems.SERVER}
    assert box.run("cat /etc/apt/sources.list /etc/apt/*.bak") == f"{sources} contrib non-free\n{sources}"
    assert box.run("dpkg-query -W linux-headers-amd64 nvidia-cuda-toolkit")
    assert box.inv("provision", *TO_THE_TOOLKIT).busy == []
    box.inv("provision", "--via", "controller-only", program=inside_the_lab(box))
    assert box.chat() == GREETING and box.inv("provision").busy == []
