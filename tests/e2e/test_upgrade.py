"""A box as gpubox 0.2.0 left it."""

import functools
import re
import shlex

import pytest

from tests import released
from tests.cli import gpubox
from tests.e2e import snapshots
from tests.e2e.box import CLONE, CUTLASS, GREETING
from tests.e2e.snapshots import OLD_SECOND, OLD_VARIABLE, RELEASED_KEY
from tests.e2e.team import Person, open_ports, streaming
from tests.e2e.test_secrets import seen_by_others


@pytest.fixture
def earlier(lab, boot):
    box = boot(over=snapshots.of_the_second_release(lab))
    box.released = functools.partial(box.inv, program=released.program(box.folder, released.SECOND))
    assert box.chat(key=RELEASED_KEY) == GREETING
    return box


def starts(box):
    return int(box.run("grep -c 'gpubox: starting' /home/ocadmin/ninfer_serve.log"))


def go_to_the_other_release(box):
    running = box.inv("status", settings=OLD_SECOND).host["status"]["release"]
    [other] = {each["id"] for each in box.inv("releases", settings=OLD_SECOND).host["releases"]} - {running}
    assert box.inv("rollback", "--to", other, settings=OLD_SECOND).busy == ["rollback"]


def test_a_key_moves_behind_the_gateway_and_an_open_server_is_asked_about_once(earlier, world):
    box, before = earlier, (earlier.files(), starts(earlier))
    assert box.inv("status").host["status"]["needs_key"] and seen_by_others(box, "hush-hush")
    assert list(box.inv("export").host["entry"]["gateway"]["keys"]) == ["default"]
    fix = box.inv("provision", settings=OLD_SECOND, code=3).host["error"]["fix"]
    assert {line for line in box.files() ^ before[0] if "/run/gpubox" not in line} == set()

    ran = box.inv("provision", settings=OLD_VARIABLE)
    assert ran.busy == ["gateway", "service", "verify"] and starts(box) == before[1] + 1 and "sk-" not in ran.text
    assert ran.host["server"]["url"] == f"http://{box.guest.address}:8080/v1"
    assert world.sent() == world.sent("github.com") == 0
    assert (box.post(key=RELEASED_KEY), box.post(key="")) == (GREETING, 401) and "--api-key" not in box.argv
    assert seen_by_others(box, "hush-hush") == "" and box.inv("provision", settings=OLD_VARIABLE).busy == []
    assert "newer gpubox" in box.released("provision", settings=OLD_VARIABLE, code=3).err
    box.inv("rollback")
    assert "4096" in box.argv and (box.post(key=RELEASED_KEY), box.post(key="")) == (GREETING, 401)
    assert "tenant=hush-hush" in box.run(f"cat /proc/{box.show('MainPID')}/environ")
    box.run("systemctl start ninfer-watch second-watch")

    go_to_the_other_release(box)
    go_to_the_other_release(box)
    assert "left this server open" in box.inv("provision", settings=OLD_SECOND, code=3).err
    close, keep_open = (shlex.split(line)[1:] for line in re.findall(r"(?m)^ +(gpubox .*)", fix))
    started = box.show("InvocationID", "second")
    gpubox(*keep_open)
    assert box.inv("provision", settings=OLD_SECOND).busy == [] and box.show("InvocationID", "second") == started
    gpubox(*close)
    go_to_the_other_release(box)
    owner, stranger = (Person(f"http://{box.guest.address}:9000/v1", key) for key in (RELEASED_KEY, "none"))
    assert (owner.ask("two"), stranger.status("two")) == (GREETING, 401)


def test_a_failed_move_or_a_rollback_costs_nobody_their_key(earlier):
    box = earlier
    box.released("provision", settings=OLD_SECOND, env={"GPUBOX_API_KEY": "the second's"})
    box.inv("provision", settings={"serve.max_context": 100000}, code=1)
    assert box.post(key=RELEASED_KEY) == GREETING
    box.inv("rollback", settings=OLD_SECOND)
    assert Person(f"http://{box.guest.address}:9000/v1", "the second's").ask("two") == GREETING
    box.inv("restart")
    box.inv("rollback")
    assert "4096" in box.argv and (box.post(key=RELEASED_KEY), box.post(key="")) == (GREETING, 401)


def test_a_gateway_keeps_its_people_and_serves_an_instance_that_has_yet_to_move(earlier):
    box = earlier
    box.settings["gateway.port"] = 8443
    url = box.released("provision", settings=OLD_VARIABLE).host["server"]["url"]
    box.released("provision", settings=OLD_SECOND)
    ca = box.released("keys", "--ca").host["ca"]
    alice, bob = (Person(url, box.released("keys", "--add", name).host["key"], ca) for name in ("alice", "bob"))
    box.released("keys", "--revoke", "bob")
    assert box.plain("status", "--check").out == "all is well\n"
    carol = Person(url, box.inv("keys", "--add", "carol").host["key"], ca)
    assert list(box.inv("export").host["entry"]["gateway"]["keys"]) == ["default", "alice", "carol"]

    started = box.show("InvocationID", "second")
    with streaming(alice, 2, 100), streaming(carol, 1, 100, model="two"):
        assert box.inv("provision", settings=OLD_VARIABLE).busy == ["gateway", "service", "verify"]
    assert box.show("InvocationID", "second") == started and open_ports(box) == {22, 8443, 9000}
    box.guest.reboot()
    box.inv("start", settings=OLD_SECOND)
    box.inv("restart", settings=OLD_SECOND)
    assert alice.ask("two") == GREETING

    box.inv("provision", settings=OLD_SECOND)
    assert open_ports(box) == {22, 8443} and box.inv("provision", settings=OLD_SECOND).busy == []
    assert alice.ask() == Person(url, RELEASED_KEY, ca).ask("two") == GREETING and bob.status() == 401


def test_its_build_is_told_from_a_persons_files(earlier):
    earlier.inv("uninstall", "--purge", "--yes", settings=OLD_SECOND)
    earlier.run(f"touch {CUTLASS}/mine", "ocadmin")
    earlier.inv("uninstall", "--purge", "--yes")
    assert earlier.exists(f"{CUTLASS}/mine") and not earlier.exists(CLONE)
