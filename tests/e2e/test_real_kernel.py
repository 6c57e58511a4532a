"""Guests under Debian 13's real kernel, in qemu, where a power cut loses all that is not on the disk."""

import json
import random
import time

import pytest

from tests.cli import REAL
from tests.e2e import real_debian, snapshots
from tests.e2e.box import GREETING, UNIT
from tests.e2e.snapshots import OLD_VARIABLE, RELEASED_KEY
from tests.lab.content import MIB
from tests.lab.system import until
from tests.lab.world import CDN, FILE, MODEL

pytestmark = pytest.mark.skipif(not REAL, reason="emulation is slow: ./inv test --real")
RUN_SECONDS = 2000  # that a run may take on an emulated processor, with other tests beside it


@pytest.fixture
def machine(lab, boot):
    return lambda over: boot(over=over, kernel=real_debian.with_kernel(lab)[0] / "boot")


def provision(box, *args, **options):
    return box.start("provision", *args, **options).wait(seconds=RUN_SECONDS)


def power_cycle(box):
    box.guest.cut_power()
    box.guest.boot()


def cut_power_during(box, running, seed, longest):
    """Cut it at a seeded moment of the next `longest` seconds. The controller is lost too."""
    time.sleep(random.Random(seed).uniform(0, longest))
    box.guest.cut_power()
    running.kill()
    box.guest.boot()


def assert_closed_and_serving(box, key):
    until(lambda: box.chat(key=key) == GREETING, 300, "an answer")
    assert box.post(key="") == box.post(key="a stranger's") == 401


def test_a_reboot_and_power_cuts_in_a_download_a_cutover_and_a_revocation(lab, machine, world):
    box = machine(snapshots.provisioned(lab))
    key = box.key
    assert_closed_and_serving(box, key)
    assert box.run(f"readlink /proc/1/ns/net /proc/{box.show('MainPID')}/ns/net | sort -u | wc -l") == "2"

    box.run("sed -i s/580.178.04/580.190.01/ /usr/lib/lab/nvml /usr/lib/lab/nvidia.ko")
    first_boot = box.run("cat /proc/sys/kernel/random/boot_id")
    assert "580.190.01, after a reboot" in provision(box, "--reboot").err
    assert box.run("cat /proc/sys/kernel/random/boot_id") != first_boot
    assert_closed_and_serving(box, key)

    newer = list(world.repos[MODEL].values())[-1][FILE]
    box.settings = {"model.revision": "main", "model.size": newer.size, "model.sha256": newer.sha256}
    world.misbehave(CDN, uplink=MIB)
    running = box.start("provision").until(world.sent, RUN_SECONDS, "the download")
    cut_power_during(box, running, "download", 25)
    assert_closed_and_serving(box, key)
    world.behave()
    provision(box)
    assert box.sha256(box.argv[1]) == newer.sha256

    box.settings["serve.max_context"] = 2048
    running = box.start("provision").until(lambda: box.job_runs("service"), RUN_SECONDS, "the cutover")
    cut_power_during(box, running, "cutover", 20)
    assert_closed_and_serving(box, key)
    provision(box)
    power_cycle(box)  # what a run has reported is on the disk
    assert_closed_and_serving(box, key)
    assert "2048" in box.argv and provision(box).busy == ["verify"]

    keys = {name: box.inv("keys", "--add", name).host["key"] for name in ("alice", "bob")}
    box.inv("keys", "--revoke", "alice")
    power_cycle(box)
    assert_closed_and_serving(box, keys["bob"])
    assert box.post(key=keys["alice"]) == 401
    assert "alice" in json.loads(box.run("cat /var/lib/gpubox/_gateway/people.json"))["revoked"].values()
    cut_power_during(box, box.start("keys", "--revoke", "bob"), "revocation", 15)
    assert_closed_and_serving(box, key)
    box.inv("keys", "--revoke", "bob", code=None)
    assert box.post(key=keys["bob"]) == 401 and provision(box).busy == ["verify"]


def test_a_power_cut_in_the_migration_of_a_released_box(lab, machine):
    box = machine(snapshots.of_the_second_release(lab))
    box.settings = OLD_VARIABLE
    running = box.start("provision").until(lambda: box.job_runs("service"), RUN_SECONDS, "the cutover")
    cut_power_during(box, running, "migration", 30)
    assert_closed_and_serving(box, RELEASED_KEY)
    provision(box)
    power_cycle(box)
    assert_closed_and_serving(box, RELEASED_KEY)
    assert "api-key" not in box.run(f"cat {UNIT}") and provision(box).busy == ["verify"]


def test_the_real_modules_failures_get_their_causes(lab, machine):
    box = machine(real_debian.with_driver(lab))
    box.run("rm /usr/local/sbin/modprobe")  # the lab's stand-in
    box.run(
        "chmod u-s /usr/bin/nvidia-modprobe"
    )  # emulated, its try to load the module would make nvidia-smi seem hung
    assert "No such device" in box.run("modprobe nvidia 2>&1", check=False)
    diagnosis = box.inv("doctor", code=1, **real_debian.HOST).host["diagnosis"]
    assert diagnosis["cause"] == "the driver's module found no card that it can drive"
    assert "installed, but reaches no card" in box.inv("preflight", code=3, **real_debian.HOST).err

    box.run("echo integrity > /sys/kernel/security/lockdown")
    box.run("modprobe nvidia", check=False)
    assert "Secure Boot refused" in box.inv("doctor", code=1, **real_debian.HOST).host["diagnosis"]["cause"]
    assert "[secure-boot]" in box.inv("preflight", code=3, **real_debian.HOST).err
