"""A new server gets a key, and one that had a key never answers without one."""

import signal

import pytest
import yaml

from tests.e2e import snapshots
from tests.e2e.box import GREETING, UNIT, rack
from tests.e2e.snapshots import KEY, RELEASED_KEY
from tests.lab.system import until

KEY_FILE = "/var/lib/gpubox/ninfer/api-key.env"


def is_keyed(box, key=KEY):
    return (box.chat(key=""), box.chat(key=key)) == (401, GREETING)


def test_one_run_makes_one_key_for_its_hosts_and_an_interrupted_one_makes_none(lab, boot):
    first, second = (boot(over=snapshots.opened(lab)) for _ in range(2))
    rack(first, second)
    assert not first.exists("/usr/sbin/haproxy")
    with first.holding("load"):
        running = first.start("provision", host="h0", settings={"serve.auth": "key"})
        until(lambda: first.exists("/run/systemd/system.control/ninfer.service"))
        running.process.send_signal(signal.SIGINT)
        assert "sk-" not in running.wait(130).text
    until(lambda: not first.job_runs("service"))
    assert first.post(key="") == 401 and first.inv("keys", host="h0").host["keys"] == []

    ran = first.inv("provision", host="rack", settings={"serve.auth": "key"})
    [key] = {host["server"]["key"] for host in ran.json["hosts"]}
    assert ran.err.count(key) == 2 and ran.err.endswith(f"New API key  {key}\n")
    assert is_keyed(first, key) and is_keyed(second, key)
    assert [use["name"] for use in first.inv("keys", host="h1").host["keys"]] == ["default"]
    again = first.inv("provision", host="rack")
    assert "sk-" not in again.text and "key" not in again.host["server"]

    exported = first.plain("export", host="h0").out
    assert key not in exported and yaml.safe_load(exported)["hosts"]["h0"]["serve"]["auth"] == "key"
    first.inv("keys", "--revoke", "default", host="h0")
    assert "sk-" not in first.inv("provision", host="h0").text and first.post(key=key) == 401

    first.inv("uninstall", "--purge", "--yes", host="h1")
    first.inventory.write_text(exported.replace(first.guest.address, second.guest.address))
    assert "sk-" not in first.inv("provision", host="h0").text and is_keyed(second, key)


def test_the_key_outlasts_the_unit_and_an_uninstall_but_not_a_purge(keyed):
    for loss in (f"rm {UNIT}", f"systemctl stop ninfer; rm -r {UNIT} {UNIT}.d; systemctl daemon-reload"):
        keyed.run(loss)
        keyed.inv("provision")
        assert is_keyed(keyed)
    keyed.inv("uninstall")
    keyed.inv("provision")
    assert is_keyed(keyed)

    keyed.run(f"sed -i '1,/^# The end/d' {UNIT}; rm -r {UNIT}.d; systemctl daemon-reload")
    assert "no longer keeps it behind the gateway" in keyed.inv("restart", code=3).err
    keyed.inv("provision")
    keyed.inv("restart")
    assert is_keyed(keyed)

    keyed.inv("uninstall", "--purge", "--yes")
    new = keyed.inv("provision").host["server"]["key"]
    assert is_keyed(keyed, new) and keyed.post(key=KEY) == 401


def test_an_empty_key_of_the_first_release_starts_nothing_and_is_asked_for(old):
    old.run(f": > {KEY_FILE}")
    assert "left as it is" in old.inv("restart", code=3).err
    old.inv("provision")  # it takes the key from the running server
    assert is_keyed(old, RELEASED_KEY) and not old.exists(KEY_FILE)

    old.run("systemctl stop paddleocr-vl; : > /var/lib/gpubox/paddleocr-vl/api-key.env")
    said = old.inv("provision", host="lab-ocr", code=3).err
    assert "cannot be found" in said and "GPUBOX_API_KEY" in said
    assert old.show("ActiveState", "paddleocr-vl") == "inactive"
    ran = old.inv("provision", host="lab-ocr", env={"GPUBOX_API_KEY": RELEASED_KEY})
    assert ran.host["server"]["needs_key"] and old.post(port=8185, key="") == 401


def test_a_replaced_key_comes_back_only_by_force(keyed):
    keyed.inv("provision", env={"GPUBOX_API_KEY": "the new key"})
    assert "has since been replaced" in keyed.inv("provision", env={"GPUBOX_API_KEY": KEY}, code=3).err
    assert is_keyed(keyed, "the new key") and keyed.post(key=KEY) == 401
    keyed.inv("service", "--force", env={"GPUBOX_API_KEY": KEY})
    assert is_keyed(keyed) and keyed.inv("service", env={"GPUBOX_API_KEY": KEY}).busy == []


def test_a_variables_name_is_no_key(opened):
    settings = {"serve.environment.OTHER_API_KEY": "of-something-else"}
    assert not opened.inv("provision", settings=settings).host["server"]["needs_key"]
    assert opened.inv("provision", settings=settings).busy == [] and opened.post(key="") == GREETING


def test_a_key_that_a_script_gives_is_kept(hand_built):
    box, command = hand_built, " ".join(hand_built.argv)
    box.run(f"sed -i 's|^ExecStart=.*|ExecStart=/bin/sh /opt/serve|' {UNIT}; systemctl daemon-reload")
    box.put("/opt/serve", f"{command} --api-key hunter22; exit 1\n")  # a child, whose key is not the main process's
    box.run("systemctl restart ninfer")
    assert box.chat() == 401
    box.inv("provision", "--force")
    assert is_keyed(box, "hunter22")
    assert "wants a key of its own" in box.inv("rollback", code=1).err and is_keyed(box, "hunter22")


@pytest.mark.parametrize("flags", [[], ["--purge", "--yes"]])
def test_a_server_that_was_never_adopted_does_not_come_back_open_after_an_uninstall(hand_built, flags):
    box = hand_built
    box.run(f"sed -i '/^ExecStart=/s/$/ --api-key hunter22/' {UNIT}; systemctl daemon-reload; systemctl restart ninfer")
    box.inv("uninstall", *flags)
    server = box.inv("provision").host["server"]
    assert is_keyed(box, server["key"] if flags else "hunter22")
