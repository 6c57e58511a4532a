"""Each rule has a guest that trips it; and the way from no driver to an answer."""

import pytest

from tests.e2e.box import GREETING
from tests.lab import packages
from tests.lab.guest import V100

MODULE = "/proc/driver/nvidia/version"
LISTEN = "systemd-run -q --uid ocadmin python3 -m http.server 8080; until ss -ltn | grep -q 8080; do sleep 0.1; done"
NO_DRIVER = f"dpkg -P {' '.join(packages.DRIVER)}"


def cards(text):
    return f"printf '{text}' > /etc/lab/cards; lab-hardware"


def meminfo(kib):
    return f"echo 'MemTotal: {kib} kB' > /run/meminfo; mount --bind /run/meminfo /proc/meminfo"


HOPELESS = {
    "os": ("sed -i s/24.04/20.04/ /etc/os-release", "ubuntu 20.04"),
    "arch": (
        "mv /usr/bin/python3 /usr/bin/py; "
        "printf '#!/bin/sh\\nexec linux32 py \"$@\"' > /usr/bin/python3; chmod +x /usr/bin/python3",
        "i686",
    ),
    "systemd": ("mv /run/systemd/system /run/systemd/gone", "render"),
    "sudo": ("echo 'ocadmin ALL=(ALL) NOPASSWD: /bin/true' > /etc/sudoers.d/ocadmin", "sudo"),
    "gpu-count": (cards(V100), "has 1 NVIDIA card"),
    "gpu-capability": (cards("0x10de,0x1eb8,Tesla T4,15360,0,7.5\n" * 2), "7.5"),
    "gpu-memory": (cards(V100.replace("16384", "8192") * 2), "8192 MiB"),
    "gpu-busy": (
        cards(V100.replace(",7,", ",9000,") * 2) + "; echo '77, train.py, 8990' > /etc/lab/gpu-users",
        "train.py",
    ),
    "driver open": (f"sed -i 's/x86_64 Kernel Module/Open Kernel Module for x86_64/' {MODULE}", "open kernel module"),
    "driver 590": (f"sed -i s/580.178.04/590.44.01/ {MODULE} /usr/lib/lab/nvml", "branch 590"),
    "driver hung": ("touch /etc/lab/smi-hangs", "hangs"),
    "driver unloaded": ("rm -r /proc/driver/nvidia", "reaches no card"),
    "disk": ("mount -t tmpfs -o size=1G tmpfs /usr/local", "cuda 12.2 GB"),
    "ram": (meminfo(2_000_000), "RAM and swap"),
    "port": (LISTEN, "python3 (pid"),
}


@pytest.mark.parametrize("case", HOPELESS)
def test_what_is_hopeless_exits_3_before_any_download(bare, world, case):
    script, said = HOPELESS[case]
    bare.run(script)
    ran = bare.inv("provision", code=3)
    error = ran.host["error"]
    assert f"[{case.split()[0]}]" in ran.err and said in ran.err and (error["fix"] or "fix: " in ran.err)
    assert world.requests == [] and ran.statuses["preflight"] == "failed"


def test_every_problem_comes_at_once_and_each_can_be_overruled(bare):
    bare.run("; ".join(HOPELESS[case][0] for case in ("os", "gpu-count", "port")))
    before = bare.files()
    assert "3 things need a person: os, gpu-count, port" in bare.inv("preflight", code=3).err
    assert "[port]" in bare.inv("preflight", "--skip-check", "os", "--skip-check", "gpu-count", code=3).err
    bare.inv("preflight", "--skip-check", "os,gpu-count,port")
    assert bare.files() == before
    assert bare.inv("model").busy == ["model"]


def test_the_rest_warns(bare):
    def warned(**options):
        return {warning.partition(":")[0] for warning in bare.inv("preflight", **options).host["warnings"]}

    assert warned() == {"nvlink"}
    bare.run("echo NV6 > /etc/lab/link")
    assert warned() == set()
    bare.run(f"{meminfo(4_000_000)}; echo '77, Xorg, 90' > /etc/lab/gpu-users")
    assert warned() == {"ram", "gpu-busy"}


@pytest.fixture
def driverless(bare):
    bare.run(f"{NO_DRIVER}; touch /etc/lab/nouveau")
    bare.guest.reboot()
    return bare


def test_one_command_goes_from_no_driver_to_an_answer(driverless):
    ran = driverless.inv("provision", "--reboot")
    assert "nouveau holds the cards" in ran.err and ran.statuses["driver"] == "changed"
    assert ran.err.index("changed build") < ran.err.index("rebooting")
    assert driverless.chat() == GREETING
    assert packages.DRIVER[0] in driverless.run("dpkg -l") and driverless.inv("provision").busy == []


def test_without_the_flag_it_never_reboots(driverless):
    boot = driverless.guest.launcher
    for _ in range(2):
        assert "needs a reboot" in driverless.inv("provision", "--only", "driver,model", code=3).err
    assert driverless.guest.launcher is boot and driverless.sha256()
    assert not driverless.exists("/tmp/udev-reloads-nvidia")
    driverless.guest.reboot()
    assert driverless.inv("driver").busy == []


def test_a_card_that_nothing_holds_needs_no_reboot(bare):
    bare.run(NO_DRIVER)
    bare.guest.reboot()
    assert bare.inv("driver").statuses == {"driver": "changed"}
    assert "V100" in bare.run("nvidia-smi -L")


def test_after_a_driver_update_the_server_is_left_up_until_a_reboot(box):
    box.run("sed -i s/580.178.04/580.190.01/ /usr/lib/lab/nvml /usr/lib/lab/nvidia.ko")
    invocation, port = box.show("InvocationID"), {"serve.port": 9000}
    assert "library version mismatch" in box.inv("provision", settings=port, code=3).err
    assert "left as it is" in box.inv("restart", code=3).err
    assert "mismatch" in box.inv("doctor", code=1).host["diagnosis"]["cause"]
    assert box.show("InvocationID") == invocation and box.chat() == GREETING
    box.inv("provision", "--reboot", settings=port)
    assert box.chat(port=9000) == GREETING
