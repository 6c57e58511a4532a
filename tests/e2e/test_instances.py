"""Several servers on one box."""

from tests.e2e.box import BINARY, CLONE, CUTLASS, GREETING, HOME, MODEL_PATH, UNIT
from tests.lab.content import MIB, Blob
from tests.lab.system import until
from tests.lab.world import CDN, FILE, MODEL

SECOND = {"instance": "second", "serve.port": 9000}


def test_they_share_what_is_identical_and_the_last_purge_removes_it(box, world):
    started, built = box.show("InvocationID"), box.run(f"stat -c '%i %y' {BINARY}")
    assert "held by the instance ninfer" in box.inv("provision", settings={"instance": "second"}, code=3).err
    assert (
        "log of the instance ninfer"
        in box.inv("provision", settings={**SECOND, "serve.log": "~/ninfer_serve.log"}, code=3).err
    )
    assert box.inv("provision", settings=SECOND).busy == ["service", "verify"] and world.requests == []
    assert box.post(port=9000) == GREETING and ":9000" in box.run(f"cat {HOME}/ninfer_serve-second.log")

    for change in ({"source.ref": "next"}, {"build.defines.EXTRA": 1}):
        assert "the instance ninfer uses" in box.inv("provision", settings=SECOND | change, code=3).err
        assert "the instance second uses" in box.inv("provision", settings=change, code=3).err
    assert (
        "--set instance=second"
        in box.inv("provision", settings={**SECOND, "serve.port": 8080, "source.ref": "next"}, code=3).err
    )
    assert (box.show("InvocationID"), box.run(f"stat -c '%i %y' {BINARY}")) == (started, built)

    assert "the instance second needs it" in box.inv("uninstall", "--purge", "--yes").err
    assert box.inv("provision", settings=SECOND).busy == [] and world.requests == []
    box.inv("uninstall", "--purge", "--yes", settings=SECOND)
    assert not any(map(box.exists, (CLONE, CUTLASS, MODEL_PATH, "/var/lib/gpubox/_left")))


def test_another_ref_needs_its_own_clone_or_force_for_both(box):
    own = {**SECOND, "source.ref": "next", "source.dir": "~/other"}
    box.inv("provision", settings=own)
    assert (box.post(), box.post(port=9000)) == (GREETING, "Hello from the next engine.")
    assert box.inv("provision").busy == []
    third = {"instance": "third", "serve.port": 9001, "source.dir": "~/other"}
    assert "the instance second uses" in box.inv("provision", settings=third, code=3).err

    box.inv("provision", settings={**third, "source.ref": "next"})
    box.inv("provision", "--force", settings={**own, "source.ref": "v1"})
    assert box.inv("provision", settings={**third, "source.ref": "v1"}).busy == ["service", "verify"]
    assert box.post(port=9000) == box.post(port=9001) == GREETING


def test_a_stopped_instances_model_is_not_moved_for_anothers(box, world):
    box.inv("stop")
    newer = list(world.repos[MODEL].values())[-1][FILE]
    box.inv(
        "provision",
        settings={**SECOND, "model.revision": "main", "model.size": newer.size, "model.sha256": newer.sha256},
    )
    box.inv("start")
    assert box.sha256() == world.model.sha256 and box.post() == box.post(port=9000) == GREETING


def test_a_hand_built_server_is_a_neighbour_too(hand_built):
    box = hand_built
    assert "the instance ninfer uses" in box.inv("provision", settings={**SECOND, "source.ref": "next"}, code=3).err
    box.inv("provision", settings=SECOND)
    box.inv("uninstall", "--purge", "--yes", settings=SECOND)
    box.run("systemctl restart ninfer")
    assert box.chat() == GREETING


def test_jobs_for_one_file_take_turns_and_cancel_spares_the_others(bare, world):
    world.publish("other/model", {"other.ninfer": (blob := Blob(16 * MIB, seed=4))})
    other = {
        "model.repo": "other/model",
        "model.file": "other.ninfer",
        "model.size": blob.size,
        "model.sha256": blob.sha256,
    }
    world.misbehave(CDN, hold=MIB)
    for instance, settings, said in [
        ("ninfer", {}, "of 33.6 MB"),
        ("b", other, "of 16.8 MB"),
        ("c", {}, "waiting for another"),
    ]:
        bare.start("model", settings={"instance": instance, **settings}).until_said(said).kill()
    bare.inv("cancel", settings={"instance": "b"})
    assert [bare.job_runs("model", instance) for instance in ("ninfer", "b", "c")] == [True, False, True]
    world.behave()
    until(lambda: not bare.job_runs("model", "c"))
    assert bare.inv("model", settings={"instance": "c"}).busy == []
    assert world.sent(world.model.sha256) < 1.1 * world.model.size


def test_another_programs_unit_is_never_taken_over(box):
    box.put("/etc/systemd/system/mine.service", "[Service]\nExecStart=/bin/sleep infinity\n")
    box.put("/etc/systemd/system/tails.service", "[Service]\nExecStart=/usr/bin/tail -F ninfer-serve.log\n")
    box.run("systemctl start tails")
    before, started = box.files(), box.show("InvocationID", "ssh")
    for name in ("ssh", "sshd", "mine", "console-getty", "tails"):  # sshd is an alias, and the getty is masked
        settings = {"instance": name, "serve.port": 9000}
        for args in (["provision", "--force"], ["stop"], ["uninstall", "--purge", "--yes"]):
            assert "runs another program" in box.inv(*args, settings=settings, code=3).err
    assert {line for line in box.files() ^ before if "/run/gpubox" not in line} == set()
    assert box.show("InvocationID", "ssh") == started


def test_a_unit_that_starts_the_engine_through_a_script_is_not_another_program(hand_built):
    box = hand_built
    box.put("/usr/local/bin/serve", f"#!/bin/sh\nexec {' '.join(box.argv)}\n")
    box.run(f"chmod +x /usr/local/bin/serve; sed -i 's|^ExecStart=.*|ExecStart=/usr/local/bin/serve|' {UNIT}")
    box.run("systemctl daemon-reload; systemctl stop ninfer")
    assert "edited by hand" in box.inv("provision", code=3).err
    assert "cannot be asked whether it needs a key" in box.inv("provision", "--force", code=3).err
    box.inv("start")
    box.inv("provision", "--force")
    assert box.post() == GREETING
