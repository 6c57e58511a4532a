"""Nothing is undone in silence, and a run that fails leaves every client working."""

import pytest
import yaml

from tests.e2e.box import CLONE, GREETING, MODEL_PATH, UNIT
from tests.lab.content import MIB, Bytes
from tests.lab.world import FILE, MODEL

SAVED = "/var/lib/gpubox/*/saved"
KEYLESS = ["--set", "serve.auth=none"]  # which a stopped server cannot be asked


def test_an_edit_to_any_of_gpuboxs_files_is_kept_as_a_copy(box):
    box.inv("provision", settings={"serve.log": "~/other.log", "serve.port": 9000})
    assert box.run(f"ls {SAVED}", check=False) == ""
    written = box.run("grep -rl gpubox /etc/logrotate.d /etc/needrestart /etc/systemd/system").splitlines()
    written.remove(UNIT)
    assert {"/etc/logrotate.d/ninfer", "/etc/systemd/system/ninfer-watch.timer"} <= set(written)
    for task in ("provision", "uninstall"):
        box.run("\n".join(f"echo '# before {task}' >> {path}" for path in written))
        box.inv(task)
        assert len(box.run(f"grep -rl 'before {task}' {SAVED}").splitlines()) == len(written)


def test_a_colleague_with_an_export_leaves_the_hosts_secrets_as_they_are(box):
    def environment():
        return set(box.run(f"cat /proc/{box.show('MainPID')}/environ").split("\0"))

    secrets = {"HF_TOKEN": "hunter22", "https_proxy": "http://me:passw0rd@proxy.test", "FROM": "${env:VALUE}"}
    settings = {f"serve.environment.{name}": value for name, value in {**secrets, "PLAIN": "x"}.items()}
    box.inv("provision", settings={**settings, "alerts.command": "cat >> alerts"}, env={"VALUE": "referred"})
    had = {"HF_TOKEN=hunter22", f"https_proxy={secrets['https_proxy']}", "FROM=referred"}
    entry = box.inv("export").host["entry"]
    del entry["serve"]["environment"]["FROM"]
    box.inventory.write_text(yaml.safe_dump({"hosts": {"lab": entry}}))
    assert box.inv("provision").busy == []

    box.inv("provision", settings={"serve.max_context": 2048, "serve.environment.HF_TOKEN": "hunter22"})
    box.inv("rollback")
    assert "rolled back from" in box.inv("provision", settings={"serve.max_context": 2048}, code=3).err
    said = box.inv("provision", settings={"serve.environment.FROM": "none"}, code=3).err
    assert "serve.environment.FROM=''" in said and "after that" not in said

    box.settings = {"serve.max_context": 4096}
    said = box.inv("provision").text
    assert had <= environment() and "hunter22" not in said and box.inv("provision").busy == []
    box.run("rm /var/lib/gpubox/ninfer/releases/current/secrets.env")
    assert box.inv("provision").busy == ["service"]
    box.inv("uninstall")
    box.inv("provision")
    box.inv("status", "--check", "--alert")
    assert had <= environment() and "test message" in box.run("cat alerts", "ocadmin")

    box.settings["serve.environment.HF_TOKEN"] = "none"
    box.inv("provision")
    assert not any(each.startswith("HF_TOKEN") for each in environment()) and box.inv("provision").busy == []


@pytest.mark.parametrize("kind, stop", [("hand_built", False), ("hand_built", True), ("box", False)])
def test_a_model_that_cannot_load_leaves_the_old_one_in_place(request, world, kind, stop):
    box, bad = request.getfixturevalue(kind), Bytes(b"no model" * MIB)
    settings = {"model.revision": world.publish(MODEL, {FILE: bad}), "model.size": bad.size, "model.sha256": bad.sha256}
    box.run(f"touch {MODEL_PATH}" + ("; systemctl stop ninfer" if stop else ""))
    box.inv("provision", *(KEYLESS if stop and kind == "hand_built" else ()), settings=settings, code=1)
    assert box.sha256() == world.model.sha256
    box.guest.reboot()
    assert box.chat() == GREETING


def test_a_partial_model_that_a_unit_names_is_resumed_beside_it(hand_built, world):
    hand_built.run(f"systemctl stop ninfer; truncate -s 20M {MODEL_PATH}")
    assert "resuming" in hand_built.inv("provision", *KEYLESS).err and world.sent() < 14 * MIB
    assert hand_built.post() == GREETING and hand_built.run(f"stat -c %s {MODEL_PATH}") == str(20 * MIB)


def test_a_damaged_clone_that_holds_the_served_model_stays_where_it_is(hand_built):
    box = hand_built
    box.run(f"mv {MODEL_PATH} {CLONE}; : > {CLONE}/.git/HEAD; sed -i s,{MODEL_PATH},{CLONE}/{FILE}, {UNIT}")
    box.run("systemctl daemon-reload; systemctl restart ninfer")
    assert box.chat() == GREETING
    assert "cannot be set aside" in box.inv("provision", settings={"model.dir": CLONE}, code=3).err
    box.guest.reboot()
    assert box.chat() == GREETING
