"""Debian 13 guests that install from Debian's own archive, made once."""

from pathlib import Path

from tests.e2e.snapshots import snapshot
from tests.lab import packages, systems
from tests.lab.system import CHECKOUT, HERE

HOST = {"host": "lab-llama", "settings": {"serve.devices": "0"}}
INSTALLERS = [CHECKOUT / "src/gpubox/onhost/system", Path(__file__)]
NO_STAND_INS = f"dpkg -P {' '.join(packages.DRIVER)} linux-generic linux-image-generic"


def with_kernel(lab):
    def prepare(box):
        lab.world.has_real_debian = True
        box.run(f"{NO_STAND_INS}; rm -r /proc/driver/nvidia; apt-get update")
        box.run("DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends linux-image-amd64 udev")

    files = systems.options("debian 13", real_archive=True)["files"]
    return snapshot(lab, "debian-kernel", [files], prepare, files=files)


def with_driver(lab):
    """gpubox has installed the driver, and asks for a reboot, since the guest does not run Debian's kernel."""

    def prepare(box):
        lab.world.has_real_debian = True
        said = box.start("driver", **HOST).wait(3, seconds=3000).err
        assert "will add contrib non-free" in said and "needs a reboot" in said

    return snapshot(lab, "debian-driver", INSTALLERS, prepare, with_kernel(lab))


def show_a_card(box):
    """Stand in for a card under the real driver's packages."""
    box.put("/usr/local/bin/nvidia-smi", (HERE / "standins/nvidia-smi.sh").read_text())
    version = box.run("dpkg-query -W -f '${source:Upstream-Version}' nvidia-smi")
    box.put("/usr/lib/lab/nvml", version)
    box.put("/usr/lib/lab/nvidia.ko", packages.MODULE.replace(packages.VERSION, version))
    box.run("chmod +x /usr/local/bin/nvidia-smi; lab-hardware")
