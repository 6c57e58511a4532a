"""The server that really runs, and stopping it only when it can come back."""

import signal

import pytest

from tests.e2e.box import GREETING, HOME, MODEL_PATH, UNIT
from tests.e2e.snapshots import KEY, RELEASED_KEY
from tests.lab.system import until
from tests.lab.world import FILE, MODEL

TRIAL = "/run/systemd/system.control/ninfer.service"


def other_weights(world):
    newer = list(world.repos[MODEL].values())[-1][FILE]
    return {"model.revision": "main", "model.size": newer.size, "model.sha256": newer.sha256}


@pytest.mark.parametrize("which", ["box", "hand_built", "old"])
def test_other_weights_under_the_same_name_are_loaded(request, world, which):
    box = request.getfixturevalue(which)
    started = box.show("InvocationID")
    box.run(f"rm {MODEL_PATH}")
    box.inv("provision", settings=other_weights(world))
    assert box.argv[1] == MODEL_PATH and box.show("InvocationID") != started
    assert box.inv("provision", settings=other_weights(world)).busy == []


def test_a_rollback_does_not_serve_other_weights_as_the_old_ones(keyed, world):
    keyed.run(f"rm {MODEL_PATH}")
    keyed.inv("provision", settings=other_weights(world))
    assert "replaced by another" in keyed.inv("rollback", code=3).err


def test_a_unit_under_usr_lib_is_seen_with_its_port_and_key(hand_built):
    box, theirs = hand_built, "/usr/lib/systemd/system/ninfer.service"
    box.run(
        f"systemctl disable --now ninfer; mv {UNIT} {theirs}; "
        f"sed -i 's/--port 8080/--port 9090 --api-key hunter22/' {theirs}"
    )
    box.run("systemctl daemon-reload; systemctl enable --now ninfer")
    assert box.chat(port=9090) == 401 and "port: 9090" in box.inv("provision", code=3).err
    box.inv("provision", settings={"serve.port": 9090})
    assert "hunter22" not in box.argv and box.post(port=9090, key="hunter22") == GREETING
    box.guest.reboot()
    assert (box.chat(port=9090), box.chat(port=9090, key="hunter22")) == (401, GREETING) and "/releases/" in box.argv[0]
    box.inv("uninstall")
    assert box.exists(theirs)


def test_doctor_tells_a_dead_or_frozen_server_from_a_busy_or_stopped_one(box):
    def cause(code):
        return box.inv("doctor", code=code).host["diagnosis"]["cause"]

    box.run(f"kill -STOP {box.show('MainPID')}")
    assert "frozen" in cause(1)
    assert box.inv("provision").busy == ["service", "verify"] and cause(0) == ""

    box.run(f"kill {box.show('MainPID')}")  # it exits 0, so systemd leaves it down
    until(lambda: box.show("ActiveState") == "inactive")
    assert "has died" in cause(1)
    box.inv("stop")
    assert cause(0) == ""

    with box.holding("load"):
        box.run("systemctl start ninfer")
        assert cause(0) == ""
    box.inv("verify")
    box.run("systemctl stop ninfer")
    assert cause(0) == ""

    box.inv("start")
    box.put(f"{UNIT}.d/slow.conf", "[Service]\nRestartSec=600\n")
    box.run(f"systemctl daemon-reload; kill -9 {box.show('MainPID')}")
    until(lambda: box.show("SubState") == "auto-restart")
    assert cause(1)


@pytest.mark.parametrize("which, key", [("keyed", KEY), ("old", RELEASED_KEY)])
def test_it_is_not_stopped_for_a_successor_that_cannot_start(request, which, key):
    box = request.getfixturevalue(which)
    started, programs = box.show("InvocationID"), "/var/lib/gpubox/ninfer/releases"
    for damage, cure, said in [
        (f"mv {MODEL_PATH} {HOME}/away", f"mv {HOME}/away {MODEL_PATH}", "is missing"),
        (f"chmod 0 {MODEL_PATH}", f"chmod 644 {MODEL_PATH}", "ocadmin cannot read it"),
        (f"echo >> {MODEL_PATH}", f"truncate -s -1 {MODEL_PATH}", "has changed"),
        (
            f"for p in {programs}/*/ninfer-serve; do head -c 1000 $p > $p.cut; chmod +x $p.cut; mv $p.cut $p; done",
            "",
            "damaged",
        ),
    ]:
        box.run(damage)
        for verb in ("restart", "rollback"):
            assert said in box.inv(verb, code=3).err
        box.run(cure)
    assert box.show("InvocationID") == started and box.post(key=key) == GREETING
    box.inv("provision")
    box.inv("rollback")
    assert "4096" in box.argv


def test_any_error_in_a_cutover_puts_the_old_server_back(box):
    box.run("mount --bind /etc/systemd/system /etc/systemd/system")
    box.run("mount -o remount,bind,ro /etc/systemd/system")
    said = box.inv("provision", settings={"serve.port": 9000}, code=1).err
    assert "Read-only file system" in said and "is back, and answers" in said
    assert box.post() == GREETING and not box.exists(TRIAL)


@pytest.mark.parametrize("when", ["while it runs", "after it has ended", "after a power cut"])
def test_the_same_rollback_again_goes_back_one_release(keyed, when):
    with keyed.holding("load"):
        running = keyed.start("rollback")
        until(lambda: keyed.exists(TRIAL))
        running.process.send_signal(signal.SIGINT)
        running.wait(130)
        if when == "while it runs":
            running = keyed.start("rollback").until_said("attaching")
        if when == "after a power cut":
            keyed.guest.cut_power()
            keyed.guest.boot()
    if when != "while it runs":
        until(lambda: not keyed.job_runs("service"))
        running = keyed.start("rollback")
    assert "back at release" in running.wait().err and "4096" in keyed.argv
    keyed.inv("rollback")
    assert "2048" in keyed.argv


def test_another_change_waits_for_the_job_and_plans_afresh(keyed):
    with keyed.holding("load"):
        running = keyed.start("provision", settings={"serve.max_context": 1024})
        until(lambda: keyed.exists(TRIAL))
        running.kill()
        running = keyed.start("rollback").until_said("attaching")
    running.wait()
    assert "8192" in keyed.argv and keyed.post(key=KEY) == GREETING
