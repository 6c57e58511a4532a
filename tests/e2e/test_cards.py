"""The driver and the toolkit, chosen by the cards. The cards are stand-ins, and nvcc is real."""

import pytest
import yaml

from tests.e2e.test_preflight import MODULE, NO_DRIVER, cards
from tests.lab.guest import V100
from tests.lab.system import CHECKOUT

RTX_5090 = "0x10de,0x2b85,NVIDIA GeForce RTX 5090,32607,2,12.0\n"
DISPLAY = "0x10de,0x1d01,NVIDIA GeForce GT 1030,2048,90,6.1\n"
GGUF = ["--model", "a/b"]  # over the recipe of the inventory's defaults


def test_a_blackwell_box_gets_the_open_driver_and_cublas_from_the_china_mirrors(bare, world):
    bare.run(f"{cards(RTX_5090)}; {NO_DRIVER}; touch /etc/lab/nouveau")
    bare.guest.reboot()
    inventory = yaml.safe_load(bare.inventory.read_text())
    china = yaml.safe_load((CHECKOUT / "inventories/china.yml").read_text())["defaults"]
    china["cuda"] |= inventory["defaults"]["cuda"]
    bare.inventory.write_text(yaml.safe_dump({**inventory, "defaults": {**china, "ssh": inventory["defaults"]["ssh"]}}))

    assert bare.inv("provision", *GGUF, "--dry-run").busy[:3] == ["driver", "tools", "cuda"]
    ran = bare.inv("provision", *GGUF, "--only", "driver,tools,cuda", "--reboot")
    assert "nvcc 12.8 builds for sm_120" in ran.err and "leaving out" not in ran.err
    assert "Open Kernel Module" in bare.run(f"cat {MODULE}")
    assert world.seen("libcublas-dev") and not world.seen("cuda-toolkit")
    assert {request.url.split("/")[0] for request in world.requests} == {
        "mirrors.tuna.tsinghua.edu.cn",
        "developer.download.nvidia.cn",
    }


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
        ("", {}, "to serve from the CPU, set serve.devices=[]"),
        (V100, {"serve.devices": 1}, "the host has 1 NVIDIA card"),
    ],
)
def test_cards_that_cannot_serve_exit_3(bare, world, fitted, settings, said):
    bare.run(cards(fitted))
    assert said in bare.inv("provision", *GGUF, settings=settings, code=3).err and world.requests == []
