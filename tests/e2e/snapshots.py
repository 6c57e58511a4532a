"""Guests in a known state, made once and then booted in a second."""

from pathlib import Path

from tests.e2e.box import Box
from tests.lab.guest import layers
from tests.lab.system import CHECKOUT, cached
from tests.lab.world import REVISION

RUNBOOK = Path(__file__).with_name("runbook.sh")


def snapshot(lab, name, inputs, prepare):
    def make(folder):
        guest = lab.guest()
        try:
            prepare(Box(guest, folder))
            guest.run("rm -rf /var/log/journal/* /var/cache/apt/archives/*.deb")
            guest.cut_power()
            (guest.folder / "upper").rename(folder / "upper")
        finally:
            guest.destroy()
            lab.world.reset()

    world = [layers("trixie")[0].parent.name, lab.world.github.name, lab.world.nvidia.name]
    return cached(name, [*world, Path(__file__), *inputs], make) / "upper"


def provisioned(lab):
    return snapshot(lab, "provisioned", [CHECKOUT / "src", CHECKOUT / "templates"], lambda box: box.inv("provision"))


def hand_built(lab):
    return snapshot(
        lab, "hand-built", [RUNBOOK], lambda box: box.run(f"REVISION={REVISION}\n{RUNBOOK.read_text()}", "ocadmin")
    )
