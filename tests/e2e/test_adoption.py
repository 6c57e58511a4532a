"""The box that somebody built by hand, and uses daily."""

import pytest
import yaml

from tests.e2e.box import BINARY, CLONE, CUTLASS, GREETING, HOME, MODEL_PATH, UNIT, inside_the_lab
from tests.lab.content import MIB
from tests.lab.system import until
from tests.lab.world import CDN, FILE, MODEL

EDIT_PORT = f"sed -i 's/--port 8080/--port 9090/' {UNIT}"
DROP_IN = (
    f"mkdir -p {UNIT}.d; (echo -e '[Service]\\nLimitNOFILE=4096\\nExecStart='; grep ^ExecStart= {UNIT}) "
    f"| sed 's/--port 8080/\\\\\\n  --port 9090/' > {UNIT}.d/override.conf"
)


def test_it_is_adopted_with_no_download_rebuild_or_restart(hand_built, world):
    box = hand_built
    before = box.show("InvocationID"), box.run(f"stat -c '%i %y' {BINARY} {MODEL_PATH} {CUTLASS}")
    theirs = box.run(f"cat {UNIT}")
    predicted, ran = box.inv("provision", "--dry-run"), box.inv("provision")
    assert predicted.busy == ran.busy == ["cuda", "cutlass", "model", "service", "verify"]
    assert world.sent() == world.sent("github.com") == 0
    assert (box.show("InvocationID"), box.run(f"stat -c '%i %y' {BINARY} {MODEL_PATH} {CUTLASS}")) == before
    assert "+StartLimitBurst=5" in ran.err
    assert box.run("cat /var/lib/gpubox/ninfer/saved/ninfer.service*") == theirs
    assert box.inv("provision").busy == [] and not box.exists("/usr/sbin/haproxy")
    box.inv("provision", settings={"serve.max_context": 4096})
    assert box.post(key="") == GREETING and box.inv("export").host["entry"]["serve"]["auth"] == "none"
    box.guest.reboot()
    assert box.chat() == GREETING and box.argv[0].startswith("/var/lib/gpubox/ninfer/releases/")


@pytest.mark.parametrize("which", ["hand_built", "opened"])
@pytest.mark.parametrize("edit", [EDIT_PORT, DROP_IN], ids=["unit", "drop-in"])
def test_a_hand_edit_stops_the_run_until_the_inventory_agrees(request, which, edit):
    box = request.getfixturevalue(which)
    box.run(f"{edit}; systemctl daemon-reload; systemctl restart ninfer")
    assert box.chat(port=9090) == GREETING
    before, invocation = box.files(), box.show("InvocationID")
    fix = box.inv("provision", code=3).host["error"]["fix"]
    assert yaml.safe_load(fix.partition("\n")[2]) == {"hosts": {"lab": {"serve": {"port": 9090}}}}
    assert {line for line in box.files() ^ before if "/run/gpubox" not in line} == set()

    box.inv("provision", settings={"serve.port": 9090})
    assert box.show("InvocationID") == invocation
    box.inv("provision", settings={"serve.port": 9091})
    assert box.chat(port=9091) == GREETING
    assert edit == EDIT_PORT or box.show("LimitNOFILE") == "4096"


def test_force_overrules_a_hand_edit_and_rollback_brings_it_back(box):
    box.run(f"{EDIT_PORT}; systemctl daemon-reload; systemctl restart ninfer")
    box.inv("service", "--force")
    assert box.chat() == GREETING
    box.inv("rollback")
    assert box.chat(port=9090) == GREETING


def test_the_live_binary_is_saved_before_a_build_can_replace_it(hand_built):
    box = hand_built
    invocation, theirs = box.show("InvocationID"), box.sha256(BINARY)
    box.run(f"sed -i 's/CRASHES false/CRASHES true/' {CLONE}/apps/variant.h", "ocadmin")
    box.inv("build")
    assert box.sha256(BINARY) != theirs and box.show("InvocationID") == invocation
    box.guest.reboot()
    assert box.chat() == GREETING and box.sha256(box.argv[0]) == theirs


def test_a_model_in_use_is_left_alone_and_its_successor_goes_beside_it(hand_built, world):
    box = hand_built
    newer = list(world.repos[MODEL].values())[-1][FILE]
    settings = {"model.revision": "main", "model.size": newer.size, "model.sha256": newer.sha256}
    before = box.run(f"stat -c '%i %s %y' {MODEL_PATH}")
    box.inv("provision", settings=settings)
    assert box.run(f"stat -c '%i %s %y' {MODEL_PATH}") == before
    assert box.argv[1] != MODEL_PATH and box.sha256(box.argv[1]) == newer.sha256
    assert box.inv("provision", settings=settings).busy == []
    box.inv("rollback")
    assert box.argv[1] == MODEL_PATH


def test_a_key_in_a_hand_written_unit_is_kept_and_moved_out_of_sight(hand_built):
    box = hand_built
    box.run(
        f"sed -i 's/--port 8080/& --api-key hunter2-key/' {UNIT}; systemctl daemon-reload; systemctl restart ninfer"
    )
    assert box.chat() == 401
    assert "hunter2" not in box.inv("provision", "--dry-run").text + box.inv("status").text + box.inv("provision").text
    box.inv("restart")
    assert (box.chat(), box.chat(key="hunter2-key")) == (401, GREETING)
    assert box.run("grep -rl hunter2 /etc /var/lib/gpubox /run/gpubox", "ocadmin", check=False) == ""


def test_a_half_unpacked_tree_is_set_aside(hand_built):
    hand_built.run(f"rm -r {CUTLASS}/include; echo mine > {CUTLASS}/notes")
    assert "it is kept as" in hand_built.inv("cutlass").err
    assert hand_built.exists(f"{CUTLASS}/include") and hand_built.run(f"cat {CUTLASS}.aside-*/notes") == "mine"


def test_export_reproduces_it_on_a_bare_guest(hand_built, boot, world):
    box = hand_built
    box.run(f"cd {CLONE}; git fetch -q origin next; git checkout -q FETCH_HEAD; ninja -C build-v100-duo", "ocadmin")
    flags = "--port 9090 --greedy --kv-dtype int8 --spec mtp --draft-tokens 2"
    box.run(f"sed -i 's/--port 8080/{flags}/' {UNIT}; systemctl daemon-reload; systemctl restart ninfer")
    fresh = boot()
    fresh.inventory.write_text(box.plain("export").out.replace(box.guest.address, fresh.guest.address))
    fresh.inv("provision")
    assert sorted(fresh.argv[1:]) == sorted(box.argv[1:])
    head = f"git -C {CLONE} rev-parse HEAD"
    assert fresh.run(head, "ocadmin") == box.run(head, "ocadmin")
    assert fresh.sha256(fresh.argv[1]) == box.sha256()
    assert fresh.chat(port=9090) == "Hello from the next engine."
    assert (
        yaml.safe_load(fresh.plain("export").out)["hosts"]["lab"]["serve"] == box.inv("export").host["entry"]["serve"]
    )


def test_a_new_cmake_flag_reaches_the_served_program(hand_built):
    box, settings = hand_built, {"build.defines.CMAKE_CXX_FLAGS": "-g"}
    assert "build" in box.inv("provision", "--dry-run", settings=settings).busy
    theirs = box.sha256(BINARY)
    box.inv("provision", settings=settings)
    assert box.sha256(f"/proc/{box.show('MainPID')}/exe") == box.sha256(BINARY) != theirs


def test_a_unit_that_only_root_can_read_is_not_taken_for_absent(hand_built):
    theirs = hand_built.run(f"chmod 600 {UNIT}; cat {UNIT}")
    assert "chmod 644" in hand_built.inv("provision", "--force", code=3).err
    assert hand_built.run(f"cat {UNIT}") == theirs


def test_a_key_in_a_variable_is_kept_and_never_shown(hand_built):
    box = hand_built
    box.run(f"sed -i 's/--port 8080/& --api-key ${{MINE}}/; /^User=/a Environment=MINE=hunter2' {UNIT}")
    box.run("systemctl daemon-reload; systemctl stop ninfer")
    assert "hunter2" not in box.inv("export").text + box.inv("provision").text
    assert (box.chat(), box.chat(key="hunter2")) == (401, GREETING)


def test_a_hand_edit_made_during_a_run_is_respected_too(box, world):
    box.run(f"rm {MODEL_PATH}")
    world.misbehave(CDN, hold=MIB)
    running = box.start("provision")
    until(world.sent)
    box.run(EDIT_PORT)
    world.behave()
    assert "edited by hand" in running.wait(3).err and "9090" in box.run(f"cat {UNIT}")


def test_a_model_that_is_served_by_another_name_is_not_moved(hand_built, world):
    box, newer = hand_built, list(world.repos[MODEL].values())[-1][FILE]
    box.run(f"ln -s {MODEL_PATH} {CLONE}/m.ninfer; sed -i 's|{MODEL_PATH}|m.ninfer|' {UNIT}")
    box.run("systemctl daemon-reload; systemctl restart ninfer")
    box.inv("model", settings={"model.revision": "main", "model.size": newer.size, "model.sha256": newer.sha256})
    assert box.sha256() == world.model.sha256


def test_the_controller_does_not_fetch_a_model_that_the_box_has(hand_built, world):
    ran = hand_built.inv("model", "--via", "controller", program=inside_the_lab(hand_built))
    assert ran.statuses == {"model": "changed"} and world.requests == []


def test_a_rollback_waits_for_systemd_to_run_the_program_of_a_simple_unit(hand_built):
    box = hand_built
    box.run(f"touch /opt/input; sed -i '/^ExecStart=/a StandardInput=file:/opt/input' {UNIT}; systemctl daemon-reload")
    box.run(f"sed -i '/^ExecStart=/s/$/ --api-key hunter22/' {UNIT}; systemctl daemon-reload; systemctl restart ninfer")
    box.inv("provision", "--force")
    box.run("rm /opt/input; mkfifo /opt/input")  # each child of systemd's waits for a writer before it runs its program
    rollback = box.start("rollback")

    def main_process_waits():
        if "(" in box.run(f"cat /proc/{box.show('ControlPID')}/comm || true"):
            box.run(": <> /opt/input")
        return "(" in box.run(f"cat /proc/{box.show('MainPID')}/comm || true")

    until(main_process_waits)
    box.run("sleep 2; : <> /opt/input")
    rollback.wait(0)
    assert box.chat(key="hunter22") == GREETING


def test_logs_shows_a_hand_built_server_that_logs_to_the_journal(hand_built):
    hand_built.run(f"sed -i /^Standard/d {UNIT}; rm {HOME}/*.log; usermod -aG systemd-journal ocadmin")
    hand_built.run("systemctl daemon-reload; systemctl restart ninfer")
    until(lambda: "listening on" in hand_built.run("journalctl --sync; journalctl -q --unit ninfer"))
    assert "listening on" in hand_built.plain("logs").out
