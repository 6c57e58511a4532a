"""Nobody blocks the rest, a revoked key is out, and a gateway that does not work is never called well."""

import contextlib
import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.box import GREETING
from tests.e2e.team import STATE, Person, in_progress, join, worker
from tests.e2e.test_health import look
from tests.lab.system import until

SLOW = [{"role": "user", "content": "LAB_HOLD"}]
MASTER = "python3 -c \"from onhost.gateway import haproxy; print(haproxy.tell('show table gateway:requests'))\""


def waiting(box):
    return box.run(f"PYTHONPATH={STATE}/renew.pyz {MASTER}").count("use=1")


@contextlib.contextmanager
def full_disk(box):
    """gpubox's state moves to a small file system, which the function that this yields fills."""
    box.run("mkdir /small; mount -t tmpfs -o size=20M tmpfs /small; cp -a /var/lib/gpubox/. /small")
    box.run("mount --bind /small /var/lib/gpubox")
    yield lambda: box.run("cat /dev/zero > /small/ballast", check=False)
    box.run("rm /small/ballast; mount -o remount,size=3G /small")


def test_half_a_request_and_silent_connections_block_nobody(box):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nx-api-key: {box.key}\r\nContent-Length: 2000000\r\n\r\n"
    with contextlib.ExitStack() as links:
        half, *_ = (links.enter_context(socket.create_connection((box.guest.address, 8080))) for _ in range(2000))
        half.sendall(head.encode() + b" " * 1_000_000)
        until(lambda: waiting(box) == 1)
        assert in_progress(box) == 0 and box.post() == GREETING
        assert int(box.run("ss -Htn state established sport = 8080 | wc -l")) >= 2000


def test_a_revoked_key_is_out(box):
    ran, pool = box.inv("verify"), ThreadPoolExecutor()
    alice, bob, carol = (join(box, ran, name) for name in ("alice", "bob", "carol"))
    exported = {"gateway.keys": json.dumps(box.inv("export").host["entry"]["gateway"]["keys"])}
    with box.holding("slot"):
        first = pool.submit(alice.ask, messages=SLOW)
        until(lambda: in_progress(box))
        hers, his = pool.submit(alice.ask), pool.submit(bob.ask)
        until(lambda: waiting(box) == 3)
        box.inv("keys", "--revoke", "bob")
        assert his.exception(30) and not first.done()
    assert first.result() == hers.result() == GREETING and bob.status() == 401

    with full_disk(box) as fill:
        fill()
        box.inv("keys", "--revoke", "carol")
        assert carol.status() == 401 and "No space" in box.inv("keys", "--add", "dave", code=1).err
        box.run("systemctl restart gpubox-gateway")
        assert (alice.status(), carol.status()) == (200, 401)
        assert [use["name"] for use in box.inv("keys").host["keys"]] == ["alice", "default"]

    for lost in ("people.json", "people.map"):
        box.run(f"rm {STATE}/{lost}")
        assert "bob's key in gateway.keys stays revoked" in box.inv("provision", settings=exported).err
        box.run("systemctl restart gpubox-gateway")
        assert (alice.status(), bob.status(), carol.status()) == (200, 401, 401)


def test_a_hold_ends_when_the_disk_fills_while_the_model_loads(box):
    owner = Person(f"http://{box.guest.address}:8080/v1", box.key)
    with full_disk(box) as fill:
        with box.holding("load"):
            running = box.start("provision", settings={"serve.max_context": 4096}).until_said("waiting for the model")
            held = ThreadPoolExecutor().submit(owner.ask)
            until(lambda: waiting(box) == 1)
            fill()
        assert held.result(100) == GREETING
        running.wait(1)
        assert owner.ask() == GREETING
    box.inv("provision", settings={"serve.max_context": 4096})
    assert "4096" in box.argv and box.plain("status", "--check").out == "all is well\n"


@pytest.mark.parametrize("cure", ["the watchdog", "provision"])
def test_a_frozen_gateway_is_found_and_restarted(box, cure):
    box.settings["alerts.command"] = "cat >> alerts"
    box.inv("provision")
    box.run(f"systemctl stop ninfer-watch.timer; kill -STOP {worker(box)}")
    silent = "the gateway runs, but does not answer on port 8080"
    if cure == "provision":
        checks = [box.start("status", "--check"), box.start("doctor")]
        assert all(silent in check.wait(1).err for check in checks)
        assert box.inv("provision").busy == ["gateway"]
    else:
        assert look(box) == [f"trouble: {silent}"]
        assert look(box) == ["the watchdog restarted the gateway, since it did not answer", f"over: {silent}"]
    assert box.post() == GREETING
