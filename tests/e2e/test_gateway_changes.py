"""No request fails while the engine behind the gateway is changed."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.box import GREETING
from tests.e2e.team import STATE, in_progress, join, streaming, worker
from tests.lab.system import until

SLOW = [{"role": "user", "content": "LAB_HOLD"}]


def test_eight_clients_of_the_real_llama_cpp(served):
    box = served
    box.settings |= {"gateway.port": 8081, "serve.slots": 2, "serve.max_context": 512}
    alice = join(box, box.llama("provision"), "alice", "lab-llama")
    with streaming(alice, 8, 6, extra_body={"ignore_eos": True}) as turn:
        for task, settings, code in (
            ("provision", {"model.quant": "Q4_0"}, 0),
            ("provision", {"model.quant": "Q4_0", "serve.extra_args": "--no-such-flag"}, 1),
            ("rollback", {}, 0),
            ("restart", {}, 0),
        ):
            before = box.started()
            box.llama(task, settings=settings, code=code)
            assert box.started() != before
            turn()
        box.llama("keys", "--add", "bob")
        box.llama("keys", "--revoke", "bob")
        box.llama("provision", env={"GPUBOX_API_KEY": "a new default"})
    assert "Q4_K_M" in box.llama("status").host["status"]["model"]
    message = {"model": "any", "max_tokens": 12, "messages": [{"role": "user", "content": "The capital of France?"}]}
    assert "Paris" in alice.anthropic.messages.create(**message, extra_body={"temperature": 0}).content[-1].text


def test_eight_clients_of_ninfers_one_slot(box):
    """The engine refuses what waits 2 s in its own queue, and eight answers take 4 s."""
    box.run("echo 2.5 > /etc/lab/load-seconds")
    box.settings |= {"gateway.port": 8443, "serve.extra_args": "--pending-timeout-ms 2000"}
    alice = join(box, box.inv("provision"), "alice")
    two = {"serve.extra_args": "--pending-timeout-ms 2000 --max-concurrency 8", "serve.port": 9000}
    with streaming(alice, 8, 120) as turn:
        for task, settings, code, slots in (
            ("provision", two, 0, 8),
            ("provision", {**two, "serve.max_context": 100000}, 1, 8),
            ("rollback", {}, 0, 1),
            ("restart", {}, 0, 1),
        ):
            before = box.show("InvocationID")
            box.inv(task, settings=settings, code=code)
            assert box.show("InvocationID") != before and f"maxconn {slots} " in box.run(f"cat {STATE}/haproxy.cfg")
            turn()
        box.inv("keys", "--add", "bob")
        box.inv("keys", "--revoke", "bob")


def is_refused_promptly(person):
    """Not a measure of speed: a request that is held would wait for an hour."""
    reply = person.send(json={"model": "qwen3.8-27b"}, timeout=30)
    return (reply.status_code, reply.headers.get("Retry-After")) == (503, "10")


def test_a_health_check_that_was_under_way_does_not_reopen_a_shut_server(box):
    box.settings["gateway.port"] = 8443
    alice = join(box, box.inv("provision"), "alice")
    box.run("systemctl kill --signal=STOP ninfer")
    until(lambda: in_progress(box))
    shut = "from onhost.gateway import holds; holds.refuse('ninfer')"
    box.run(f'PYTHONPATH=$(echo /var/lib/gpubox/code/*.pyz) python3 -c "{shut}"; systemctl kill --signal=CONT ninfer')
    until(lambda: not in_progress(box))
    assert is_refused_promptly(alice)
    box.inv("restart", settings={"gateway.drain": 1})
    assert alice.ask() == GREETING


def test_a_hold_ends_whatever_happens_and_a_server_that_is_down_says_so(box):
    box.settings["gateway.port"] = 8443
    alice, pool = join(box, box.inv("provision"), "alice"), ThreadPoolExecutor()

    with box.holding("slot"):
        endless = pool.submit(alice.send, json={"model": "qwen3.8-27b", "messages": SLOW})
        until(lambda: in_progress(box))
        time.sleep(0.5)
        assert "have not ended in 1 s (gateway.drain)" in box.plain("restart", "--set", "gateway.drain=1").out
        assert endless.result().status_code == 503

    with box.holding("load"):
        run = box.start("provision", settings={"serve.max_context": 4096}).until_said("waiting for the model")
        held = pool.submit(alice.ask)
        run.kill()
        box.run("systemctl kill --signal=KILL gpubox-ninfer-service")
        until(lambda: "8192" in box.run("systemctl cat ninfer", check=False) and box.show("ActiveState") == "active")
        assert not held.done()
    assert held.result(60) == GREETING and "8192" in box.argv
    until(lambda: box.show("ActiveState", "gpubox-hold_ninfer") == "inactive")

    tuning = box.start("tune", "--yes").until_said("timing")
    assert is_refused_promptly(alice)
    box.inv("cancel")
    tuning.wait(1)
    assert alice.ask() == GREETING

    with box.holding("load"):
        run = box.start("restart").until_said("waiting for the model")
        held = pool.submit(is_refused_promptly, alice)
        box.run("systemctl stop ninfer")
        run.wait(1)
    assert held.result()
    box.inv("start")
    assert alice.ask() == GREETING
    box.run("systemctl stop ninfer")
    assert is_refused_promptly(alice) and alice.send("/v1/models", "GET").status_code == 503
    box.run("systemctl start ninfer")
    until(lambda: alice.status() == 200)


@pytest.mark.parametrize("mishap", ["kill", "power cut"])
def test_joining_or_leaving_that_is_cut_short_leaves_the_server_as_it_was(opened, mishap):
    box = opened

    def cut_short(settings):
        with box.holding("load"):
            box.start("provision", settings=settings).until_said("waiting for the model").kill()
            if mishap == "kill":
                box.run("systemctl kill --signal=KILL gpubox-ninfer-service")
                until(lambda: not box.exists("/run/systemd/system.control/ninfer.service"))
            else:
                box.guest.cut_power()
                box.guest.boot()
        until(lambda: box.show("ActiveState", "gpubox-hold_ninfer") == "inactive")

    wanted = {"gateway.port": 8080, "gateway.tls": "none"}
    cut_short(wanted)
    assert box.chat(key="") == GREETING
    alice = join(box, box.inv("provision", settings=wanted), "alice")
    cut_short({"gateway.port": "none", "serve.auth": "none"})
    until(lambda: box.chat(key=alice.key) == GREETING)
    assert box.post(key="") == 401


def test_a_renewal_waits_for_the_answers_in_progress(box):
    """A new worker would not know that the one slot is taken."""
    alice = join(box, box.inv("provision", settings={"gateway.port": 8443}), "alice")
    started = worker(box)
    box.run(f"""sed -i -E 's/"ends": [0-9.]+/"ends": 1/' {STATE}/gateway.json""")
    with box.holding("slot"):
        slow = ThreadPoolExecutor().submit(alice.ask, messages=SLOW)
        until(lambda: in_progress(box))
        box.run("systemctl start --no-block gpubox-gateway.renew; sleep 3")
        assert worker(box) == started
    assert slow.result() == GREETING
    until(lambda: worker(box) != started)
