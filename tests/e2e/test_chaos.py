"""A bare guest, provisioned while the controller, the link and the power fail at seeded moments."""

import os
import random
import subprocess
import time

import pytest

from tests.e2e.box import GREETING
from tests.lab.content import MIB
from tests.lab.world import CDN

BLOWS = 8


def again(box, running):
    """A run that never got its first connection fails at once, as it would on a wrong address."""
    assert running.wait(4).err.startswith("error: cannot connect")
    return box.start("provision")


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUBOX_CHAOS_ROUNDS", 2))))
def test_it_always_ends_with_an_answering_server(bare, world, seed, record_property):
    chance, guest = random.Random(seed), bare.guest
    world.misbehave(CDN, rate=MIB)
    bare.run("echo 1.5 > /etc/lab/load-seconds; echo 0.3 > /etc/lab/edge-seconds")
    running, dealt = bare.start("provision"), []
    for _ in range(BLOWS):
        try:
            if running.process.wait(chance.uniform(0.5, 12)) != 4:
                break
            running = again(bare, running)
            continue
        except subprocess.TimeoutExpired:
            dealt.append(chance.choice(["controller", "link", "connection", "power", "power and controller"]))
        if "controller" in dealt[-1]:
            running.kill()
        if "power" in dealt[-1]:
            guest.cut_power()
            guest.boot()
        if dealt[-1] == "link":
            guest.link(up=False)
            time.sleep(chance.uniform(1, 4))
            guest.link(up=True)
        if dealt[-1] == "connection":
            guest.run("kill $(pgrep sshd-session)", check=False)
        if "controller" in dealt[-1]:
            running = bare.start("provision")
    (again(bare, running) if running.process.wait(400) == 4 else running).wait()
    record_property("blows", dealt)
    record_property("transferred", world.sent() / world.model.size)
    assert bare.sha256() == world.model.sha256 and bare.chat() == GREETING
    assert bare.run("dpkg --audit") == ""
    # A power cut in the run's last instant leaves a new server process, which has yet to be verified.
    assert bare.inv("provision").busy in ([], ["verify"] * ("power" in "".join(dealt[-1:])))
