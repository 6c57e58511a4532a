"""A bare guest, provisioned while the controller, the link and the power fail at seeded moments."""

import os
import random
import re
import subprocess
import time

import pytest

from tests.cli import REAL
from tests.e2e import snapshots
from tests.e2e.box import GREETING
from tests.lab.clients import answers
from tests.lab.content import MIB
from tests.lab.world import CDN

BLOWS = 8
SEEDS = range(int(os.environ.get("GPUBOX_CHAOS_ROUNDS", 4 if REAL else 1)))


def again(running, start):
    """A run that never got its first connection fails at once, as it would on a wrong address."""
    assert re.search(r"(?m)^error: cannot connect", running.wait(4).err)
    return start()


def batter(guest, start, seed, longest):
    """Run the command that `start` starts to its end, through the blows. Returns those that were dealt."""
    chance, running, dealt = random.Random(seed), start(), []
    for _ in range(BLOWS):
        try:
            if running.process.wait(chance.uniform(0.5, longest)) != 4:
                break
            running = again(running, start)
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
            running = start()
    (again(running, start) if running.process.wait(400) == 4 else running).wait()
    return dealt


@pytest.mark.parametrize("seed", SEEDS)
def test_it_always_ends_with_an_answering_server(bare, world, seed, record_property):
    world.misbehave(CDN, rate=MIB)
    bare.run("echo 1.5 > /etc/lab/load-seconds; echo 0.3 > /etc/lab/edge-seconds")
    dealt = batter(bare.guest, lambda: bare.start("provision"), seed, longest=12)
    record_property("blows", dealt)
    record_property("transferred", world.sent() / world.model.size)
    assert bare.sha256() == world.model.sha256 and bare.chat() == GREETING
    assert bare.run("dpkg --audit") == ""
    # A power cut in the run's last instant leaves a new server process, which has yet to be verified.
    assert bare.inv("provision").busy in ([], ["verify"] * ("power" in "".join(dealt[-1:])))


@pytest.mark.parametrize("seed", SEEDS)
def test_so_does_the_real_engine_from_its_build(lab, boot, world, seed):
    box = boot(over=snapshots.llama_built(lab))
    world.misbehave(CDN, rate=4 * MIB)
    dealt = batter(
        box.guest, lambda: box.start("provision", host="lab-llama", env={"GPUBOX_API_KEY": "k3y"}), seed, longest=4
    )
    ran = box.inv("provision", host="lab-llama")
    assert dealt and ran.busy in ([], ["verify"] * ("power" in dealt[-1])) and ran.host["server"]["needs_key"]
    assert "Paris" in answers(ran.host["server"]["url"], "any", "k3y")["OpenAI"]
