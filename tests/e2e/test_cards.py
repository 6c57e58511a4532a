"""The driver and the toolkit, chosen by the cards. The cards are stand-ins, and nvcc is real."""

import re

import pytest
import yaml

from tests.e2e import snapshots
from tests.e2e.test_preflight import MODULE, NO_DRIVER, cards
from tests.lab import packages
from tests.lab.guest import V100
from tests.lab.hollow import hollow
from tests.lab.system import CHECKOUT

RTX_5090 = "0x10de,0x2b85,NVIDIA GeForce RTX 5090,32607,2,12.0\n"
DISPLAY = "0x10de,0x1d01,NVIDIA GeForce GT 1030,2048,90,6.1\n"
GGUF = ["--model", "a/b-GGUF"]  # over the recipe of the inventory's defaults


def test_a_blackwell_box_gets_the_open_driver_and_cublas_from_the_china_mirrors(bare, world):
    bare.run(f"{cards(RTX_5090)}; {NO_DRIVER}; touch /etc/lab/nouveau")
    bare.guest.reboot()
    inventory = yaml.safe_load(bare.inventory.read_text())
    china = yaml.safe_load((CHECKOUT / "inventories/china.yml").read_text())["defaults"]
    china["cuda"] |= inventory["defaults"]["cuda"]
    bare.inventory.write_text(yaml.safe_dump({**inventory, "defaults": {**china, "ssh": inventory["defaults"]["ssh"]}}))

    world.publish("a/b-GGUF", {"b-Q4_0.gguf": hollow("llama_8b")})
    assert bare.inv("provision", *GGUF, "--dry-run").busy[:3] == ["driver", "tools", "cuda"]
    world.requests.clear()
    ran = bare.inv("provision", *GGUF, "--only", "driver,tools,cuda", "--reboot")
    assert "nvcc 12.8 builds for sm_120" in ran.err and "leaving out" not in ran.err
    assert "Open Kernel Module" in bare.run(f"cat {MODULE}")
    assert world.seen("libcublas-dev") and not world.seen("cuda-toolkit")
    assert {request.url.split("/")[0] for request in world.requests} == {
        "mirrors.tuna.tsinghua.edu.cn",
        "developer.download.nvidia.cn",
    }
    bare.run("dpkg -P cuda-nvml-dev-12-8")  # as 0.2.0 left it
    assert bare.inv("cuda", *GGUF).busy == ["cuda"] and bare.exists("/usr/local/cuda-12.8/include/nvml.h")


def test_an_installed_toolkit_counts_and_the_largest_cards_are_chosen(box, world):
    box.run(f"{cards(DISPLAY + V100 * 2)}; mv /usr/local/cuda-12.8 /opt/cuda")
    ran = box.inv("cuda", *GGUF)
    assert "nvcc 12.8 builds for sm_70" in ran.err and world.requests == []
    assert box.inv("cuda", *GGUF).busy == []
    assert "no longer builds for sm_70" in box.inv("cuda", *GGUF, settings={"cuda.version": "13.0"}, code=3).err
    assert "sm_61 and sm_70" in box.inv("cuda", *GGUF, settings={"serve.devices": "0,1"}).err


@pytest.mark.parametrize(
    "fitted, settings, said",
    [
        (RTX_5090, {}, "Blackwell needs the open one"),
        ("", {}, "to serve from the CPU, add --set 'serve.devices=[]'"),
        (V100, {"serve.devices": 1}, "the host has 1 NVIDIA card"),
    ],
)
@pytest.mark.shares_guest
def test_cards_that_cannot_serve_exit_3(bare, world, fitted, settings, said):
    bare.run(cards(fitted))
    assert said in bare.inv("provision", *GGUF, settings=settings, code=3).err and world.requests == []


def test_a_card_that_is_lost_or_faulty_is_not_put_down_to_the_driver(box):
    box.run("echo Unknown Error > /etc/lab/lost")
    said = box.inv("preflight", code=3).err
    assert "gone from the PCI bus [gpu-fault]" in said and "0000:02:00.0" in said and "purge" not in said
    assert "gone from the PCI bus" in box.inv("doctor", code=1).host["diagnosis"]["cause"]
    box.run(f"rm /etc/lab/lost; {cards(V100 + V100.replace('16384,7', '[Unknown Error],[Unknown Error]'))}")
    assert "GPU 1 answers with [Unknown Error]" in box.inv("preflight", code=3).err
    box.run(cards(""))
    said = box.inv("preflight", code=3).err
    assert "seated" in said and "purge" not in said


def test_the_advice_for_replacing_a_driver_leads_to_a_working_one_and_a_whole_kernel(bare):
    opened = " ".join(packages.OPEN_DRIVER)
    bare.run(f"apt-get update; dpkg -P {' '.join(packages.DRIVER[:2])}; apt-get install -y {opened}; lab-hardware")
    fix = bare.inv("driver", code=3).host["error"]["fix"]
    bare.run(f"yes | {re.search('sudo (apt-get purge [^)]*)', fix)[1]}")
    assert "old driver's module is still loaded" in bare.inv("driver", code=3).err
    bare.inv("driver", "--reboot")
    assert "Open" not in bare.run(f"cat {MODULE}") and bare.inv("driver").busy == []
    transaction = bare.run("grep ^Install: /var/log/apt/history.log | tail -1")
    assert all(name in transaction for name in (*packages.NEW_KERNEL, packages.DRIVER[0]))
    assert bare.run("dpkg-query -W -f '${Version}' linux-generic") == "2.0-1"


def test_the_pin_of_a_released_box_is_narrowed_to_the_driver_and_an_edited_one_is_left(old):
    def candidate(package):
        return old.run(f"apt-cache policy {package} | sed -n 's/.*Candidate: //p'")

    pin, started = "/etc/apt/preferences.d/gpubox-keep-driver", old.show("InvocationID")
    assert candidate("nvidia-container-toolkit") == "(none)"
    old.inv("cuda")
    old.run("apt-get install -y nvidia-container-toolkit")
    assert "-0ubuntu0" in candidate("libnvidia-compute-580") and old.show("InvocationID") == started
    old.run(f"sed -i 's/^Package:/& mine/' {pin}")
    assert old.inv("cuda").busy == []


def test_a_display_card_first_on_the_bus_does_not_move_a_released_server(old):
    old.run(cards(DISPLAY + V100 * 2))
    pid = old.show("MainPID")
    old.put("/etc/lab/gpu-holders", f"{pid}, GPU-1\n{pid}, GPU-2\n")
    keep = "devices:\n      - 1\n      - 2"
    fix = old.inv("provision", "--skip-check", "gpu-capability", code=3).host["error"]["fix"]
    assert keep in fix and "--force" in fix
    assert old.inv("export").host["entry"]["serve"]["devices"] == [1, 2]
    old.inv("provision", settings={"serve.devices": "1,2"})
    assert old.inv("provision", settings={"serve.devices": "1,2"}).busy == []
    assert "1,2" in old.argv and "CUDA_DEVICE_ORDER=PCI_BUS_ID" in old.run(f"cat /proc/{old.show('MainPID')}/environ")
    assert old.inv("provision", settings={"serve.devices": "1,2"}).busy == []


def test_a_new_box_with_a_display_card_first_is_told_which_cards_suit(bare):
    bare.run(cards(DISPLAY + V100 * 2))
    assert "devices:\n      - 1\n      - 2" in bare.inv("provision", code=3).host["error"]["fix"]


def test_a_driver_is_told_by_its_own_packages_and_its_origin_by_the_index(lab, boot):
    box = boot(over=snapshots.with_toolkit(lab))
    pin = "/etc/apt/preferences.d/gpubox-keep-driver"
    box.run(f"rm {pin}; apt-get install -y nvidia-driver-pinning-580")
    assert box.inv("cuda").busy == ["cuda"] and box.exists(pin)

    box.run(f"rm {pin}; apt-get install -y libnvidia-compute-580; rm /var/lib/apt/lists/*nvidia*")
    box.inv("cuda")
    assert box.inv("cuda").busy == [] and not box.exists(pin)

    box.run(f"{NO_DRIVER}; rm -r /proc/driver/nvidia")
    assert "install the proprietary 580 driver" in box.inv("driver", "--dry-run").err


def test_after_a_kernel_update_the_driver_gets_its_module_and_is_not_purged(box, tmp_path):
    kernel = box.run("uname -r")
    wanted = f"linux-modules-nvidia-580-server-{kernel}"
    packages.deb(tmp_path, wanted, files={"/usr/lib/lab/nvidia.ko": packages.MODULE}, Replaces=packages.DRIVER[0])
    box.guest.add_repository(tmp_path)
    box.put(f"/lib/modules/{kernel}/modules.dep", "kernel/drivers/video/nvidiafb.ko:\nkernel/typec_nvidia.ko.zst:\n")
    box.run("rm -r /usr/lib/lab/nvidia.ko /proc/driver/nvidia")
    diagnosis = box.inv("doctor", code=1).host["diagnosis"]
    assert "no module for the running kernel" in diagnosis["cause"] and "purge" not in diagnosis["fix"]
    assert box.inv("provision").busy == ["driver"] and wanted in box.run("dpkg -l")
