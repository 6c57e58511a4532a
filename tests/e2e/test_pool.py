"""Three boxes as one, from founding to leaving."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli import REAL
from tests.e2e import snapshots
from tests.e2e.box import GREETING
from tests.e2e.pools import Rack
from tests.e2e.team import HOLD, STATE, figures, in_progress, streaming, worker
from tests.lab.system import until

ALERTS = "/home/ocadmin/alerts"


def states(rack, host="h0"):
    copies = rack.inv("status", host=host).host["status"]["pool"]["copies"]
    return {row["box"]: row["state"] for row in copies}


def settle(rack, hosts):
    until(lambda: all(set(states(rack, host).values()) == {"up"} for host in hosts), what="all copies to be up")


@contextlib.contextmanager
def all_holding(rack):
    with contextlib.ExitStack() as holds:
        for box in rack.boxes.values():
            holds.enter_context(box.holding("slot"))
        yield


def talk(topic, turns=1):
    opening = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": topic}]},
    ]
    return opening + [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "And?"}] * (turns - 1)


def test_a_rack_from_one_command_to_a_lost_box(boot, lab):
    rack = Rack([boot(over=snapshots.provisioned(lab)) for _ in range(3)], limits={"concurrent": 30})
    rack.common = {"alerts": {"command": f"cat >> {ALERTS}"}}
    rack.write_inventory(rack.boxes)
    rack.offer_keepalived()
    ran = rack.inv("provision", host="rack")
    assert {host["server"]["url"] for host in ran.json["hosts"]} == {f"https://{rack.address}:8443/v1"}
    ca = rack.plain("keys", "--ca", host="rack").out
    assert ca.count("BEGIN CERTIFICATE") == 1 and len(rack.holders()) == 1
    alice, bob = rack.add_keys("alice,bob", host="h1")
    settle(rack, rack.boxes)

    check_unchanged_run(rack)
    check_strangers(rack, rack.person(alice, ca))
    check_balance(rack, alice, ca)
    check_rolling_change(rack, rack.person(alice, ca))
    check_power_cut(rack, alice, bob, ca)
    moved = rack.inv("provision", host="h0", settings={"gateway.address": f"{lab.subnet}.252"})
    assert "h1 needs a run too" in moved.err
    assert "h0 has another gateway.address" in rack.inv("status", "--check", host="h2", code=1).err
    taken = {"gateway.address": lab.world.address}
    assert "belongs to a machine outside" in rack.inv("provision", host="h0", settings=taken, code=3).err
    rack.cut_power("h0")
    until(lambda: states(rack, "h2")["h0"] == "box down")
    problems = rack.plain("status", "--check", host="h2", code=1).out
    assert "h0 has another gateway.address" in problems and "h0, of the pool lab, does not answer" in problems


def check_unchanged_run(rack):
    box = rack.boxes["h2"]
    commands = box.commands()
    assert rack.inv("provision", host="h2").busy == [] and box.commands() == commands + 1
    assert box.direct("provision", "--json").busy == []
    shown = rack.plain("status", host="rack").out
    assert f"{rack.address} is on {rack.holders()[0]}" in shown and shown.count("0 of 1") == 3
    assert rack.inv("export", host="h0").host["entry"]["gateway"]["address"] == rack.address


def check_strangers(rack, alice):
    box = rack.boxes["h0"]
    as_member = f"curl -sSk https://{box.guest.address}:7443/digest"
    assert box.run(as_member, check=False) == "" and len(box.run(f"{as_member} --cert {STATE}/tls/pool.pem")) == 12
    assert box.run(f"cat {STATE}/tls/pool*.pem", "ocadmin", check=False) == ""
    asked = "curl -s --unix-socket /run/gpubox-balancer/requests.sock localhost/health || echo refused"
    assert "ok" in box.run(asked) and box.run(asked, "ocadmin") == "refused"
    for path in ("/exchange", "/usage"):
        assert alice.send(path, json={}).status_code == 404
    assert alice.http.get("/v1/models").status_code == 401


def check_balance(rack, key, ca):
    alice = rack.person(key, ca)
    first_turns = [rack.served_by(alice, talk(topic)) for topic in "abc"]
    assert sorted(first_turns) == list(rack.boxes)
    for turns in (2, 3):
        assert [rack.served_by(alice, talk(topic, turns)) for topic in "ccab"] == [first_turns[n] for n in (2, 2, 0, 1)]

    people = {name: rack.person(key, ca, at=name) for name in rack.boxes}
    with ThreadPoolExecutor(12) as threads:
        with all_holding(rack):  # one conversation, through each gateway in turn
            answers = []
            for count, (name, person) in enumerate(people.items()):
                until(lambda name=name, count=count: busy_slots(rack, name) == count)
                answers.append(threads.submit(rack.served_by, person, HOLD))
            until(lambda: busy_slots(rack, "h0") == 3)
            more = [threads.submit(person.ask, messages=HOLD) for person in people.values() for _ in range(3)]
            until(lambda: sum(waiting(person) for person in people.values()) == 9)
            assert [in_progress(box) for box in rack.boxes.values()] == [1, 1, 1]
        assert sorted(answer.result() for answer in answers) == list(rack.boxes)
        assert {answer.result() for answer in more} == {GREETING}

    for host in ("h0", "h2"):
        (use,) = (use for use in rack.inv("keys", host=host).host["keys"] if use["name"] == "alice")
        assert use["answer_tokens"] == 8 * (3 + 8 + 12)


def busy_slots(rack, host):
    return sum(row["busy"] for row in rack.inv("status", host=host).host["status"]["pool"]["copies"])


def waiting(person):
    return sum(value for name, value in figures(person).items() if name.startswith("gpubox_queue_requests"))


def check_rolling_change(rack, alice):
    workers = [worker(box) for box in rack.boxes.values()]
    with streaming(alice, 12, 20) as turn:
        started = rack.boxes["h1"].show("InvocationID")
        with rack.boxes["h1"].holding("load"):
            restart = rack.admin.start("restart", host="h1")
            until(lambda: rack.boxes["h1"].show("InvocationID") not in ("", started))
            assert states(rack)["h1"] == "changing"
            turn()
            turn()  # so nobody's request is held there
        restart.wait()
        rack.common["serve"] = {"max_context": 4096}
        rack.write_inventory(rack.boxes)
        rack.inv("provision", "--batch", "1", host="rack")
    assert all("4096" in box.argv for box in rack.boxes.values())
    assert [worker(box) for box in rack.boxes.values()] == workers


def run_watchdogs(rack, names):
    for name in names:
        rack.boxes[name].run("systemctl start ninfer-watch")
    return [line for name in names for line in rack.boxes[name].run(f"cat {ALERTS}", check=False).splitlines()]


def check_power_cut(rack, alice, bob, ca):
    (lost,) = rack.holders()
    first, second = (name for name in rack.boxes if name != lost)
    settle(rack, [first])
    person = rack.person(alice, ca, at=first)
    with ThreadPoolExecutor(3) as threads:
        with contextlib.suppress(FileNotFoundError), all_holding(rack):
            answers = [threads.submit(rack.served_by, person, HOLD) for _ in range(3)]
            until(lambda: all(in_progress(box) for box in rack.boxes.values()))
            rack.cut_power(lost)
        assert {answer.result() for answer in answers} == {first, second}
    until(lambda: len(rack.holders()) == 1)
    assert rack.person(bob, ca).ask() == GREETING and states(rack, first)[lost] == "box down"

    assert f"{lost}, of the pool lab, does not answer" in rack.plain("status", "--check", host=second, code=1).out
    (alert,) = run_watchdogs(rack, [first, second])
    assert f"trouble: {lost}, of the pool lab" in alert
    assert f"{lost} has not been told" in rack.inv("keys", "--revoke", "bob", host=first).err
    (carol,) = rack.add_keys("carol", host=second)
    assert rack.person(bob, ca, at=second).status() == 401 and rack.person(carol, ca, at=first).status() == 200

    holders = rack.holders()
    rack.power_on(lost)
    until(lambda: status_at(rack.person(carol, ca, at=lost)) == 200, 60)
    assert rack.person(bob, ca, at=lost).status() == 401
    assert "has a key already" in rack.inv("keys", "--add", "carol", host=lost, code=2).err
    settle(rack, rack.boxes)
    assert [line.split()[2] for line in run_watchdogs(rack, rack.boxes)] == ["trouble:", "over:"]
    assert rack.holders() == holders
    rack.inv("status", "--check", host="rack")


def test_two_instances_join_and_move_the_address_with_no_false_alert(boot, lab):
    rack = Rack([boot(over=snapshots.provisioned(lab))])
    rack.common = {"alerts": {"command": f"cat >> {ALERTS}"}}
    rack.write_inventory(rack.boxes)
    rack.offer_keepalived()
    box = rack.boxes["h0"]
    check_first = "[Service]\nExecStartPre=systemctl start ninfer-watch\n"
    box.put("/etc/systemd/system/gpubox-address.service.d/check.conf", check_first)

    rack.inv("provision", host="h0")
    assert run_watchdogs(rack, ["h0"]) == []
    second = {"instance": "second", "serve.port": 9000, "serve.extra_args": "--model-id other"}
    rack.inv("provision", host="h0", settings=second)
    moved = {"gateway.address": f"{lab.subnet}.252"}
    assert "add --force for the first" in rack.inv("provision", host="h0", settings=second | moved, code=3).err
    rack.inv("provision", "--force", host="h0", settings=second | moved)
    rack.inv("provision", host="h0", settings=moved)
    assert run_watchdogs(rack, ["h0"]) == []

    box.run("systemctl stop gpubox-address")
    (alert,) = run_watchdogs(rack, ["h0"])
    assert "trouble: keepalived is not running" in alert


def status_at(person):
    with contextlib.suppress(Exception):
        return person.status()


def test_boxes_join_and_leave_one_at_a_time(boot, lab):
    rack = Rack([boot(over=snapshots.provisioned(lab)) for _ in range(3)], floating=False)
    h0, h1, h2 = rack.boxes.values()
    rack.write_inventory(["h0", "h1"], h2={"gateway": {"port": 8443}})
    rack.inv("provision", host="h2")
    (own_key,) = rack.add_keys("alice", host="h2")

    assert (
        "cannot reach this box at"
        in rack.inv("provision", host="h0", settings={"gateway.peer_address": "0.0.0.0"}, code=3).err
    )
    shared = {"gateway.peer_address": h0.guest.address}
    assert "not for the group" in rack.inv("provision", host="rack", settings=shared, code=2).err
    h1.guest.cut_power()
    assert "these cannot be asked: h1" in rack.inv("provision", host="h0", code=2).err
    h1.guest.boot()
    assert "h1 is not in the pool lab yet" in rack.inv("provision", host="h0").err
    ca = rack.authority()
    declined = rack.inv("provision", host="h1", settings={"gateway.names": "llm.example.com"}, code=2)
    assert "the pool gets a new authority" in declined.err and h1.run(f"find {STATE} -name 'pool*'") == ""
    (key,) = rack.add_keys("alice")
    alice = rack.person(key, ca, at="h0")
    with streaming(alice, 4, 10) as turn:  # the model's last copy holds them, and a member joins meanwhile
        with h0.holding("load"):
            restart = h0.start("restart", host="h0")
            until(lambda: states(rack) == {"h0": "changing"})
            rack.inv("provision", host="h1")
        restart.wait()
        turn()

    other = {"serve": {"extra_args": "--model-id other"}}
    rack.write_inventory(rack.boxes, h2=other)
    assert "takes the pool's authority" in rack.inv("provision", host="h2", code=2).err
    assert "two chat models" in rack.inv("provision", "--yes", host="h2").err
    assert rack.authority("h2") == rack.authority("h1") == ca
    assert sorted(model.id for model in alice.openai.models.list()) == ["other", "qwen3.8-27b"]
    settle(rack, rack.boxes)
    assert rack.served_by(rack.person(own_key, ca, at="h1"), model="other") == "h2"
    assert rack.served_by(rack.person(key, ca, at="h2")) in ("h0", "h1") and alice.status("neither") == 404
    rack.inv("keys", "--revoke", "alice", host="h1")
    assert (alice.status(), rack.person(own_key, ca, at="h2").status()) == (401, 401)
    revoked = {use["name"]: use for use in rack.inv("keys", "--since", "1h", host="h1").host["revoked_keys"]}
    assert revoked["alice"]["requests"] >= 4  # she sent them to h0
    (key,) = rack.add_keys("bob")
    for owners in ("the first key", "the second key"):
        rack.inv("provision", host="h1", env={"GPUBOX_API_KEY": owners})
    assert "a new one" in rack.inv("service", "--force", host="h1", env={"GPUBOX_API_KEY": "the first key"}, code=3).err
    assert [rack.person(each, ca, at="h0").status() for each in ("the first key", owners)] == [401, 200]

    check_new_authority(rack, key, ca, other)
    bob = rack.person(key, rack.authority(), at="h0")
    check_repairs(rack, bob)

    rack.write_inventory(["h0", "h1"], h2={"gateway": {"port": 8443}, **other})
    assert "set gateway.pool to none" in rack.inv("provision", host="h2", code=3).err
    rack.inv("provision", host="h2", settings={"gateway.pool": "none"})
    assert [model.id for model in bob.openai.models.list()] == ["qwen3.8-27b"] and list(states(rack)) == ["h0", "h1"]
    assert rack.authority("h2") != rack.authority() and h2.run(f"ls {STATE}/tls | grep -c 'authority\\|pool'") == "1"
    assert rack.person(key, rack.authority("h2"), at="h2").ask("other") == GREETING
    assert rack.inv("provision", host="h2").busy == []
    h2.direct("provision", "--yes", "--set", "gateway.pool=lab")
    rack.write_inventory(rack.boxes, h2=other)
    assert "in two pools named lab" in rack.inv("provision", host="h0,h2", code=3).err

    h1.guest.cut_power()
    until(lambda: states(rack)["h1"] == "box down")
    rack.write_inventory(["h0"])
    assert "dropped from the pool" in rack.inv("provision", host="h0").err and list(states(rack)) == ["h0"]
    h1.guest.boot()
    until(lambda: states(rack) == {"h0": "up", "h1": "up"}, 60)
    h1.direct("uninstall", "--purge", "--yes")
    assert list(states(rack)) == ["h0"] and h1.run(f"ls {STATE}; ls /etc/systemd/system/gpubox*", check=False) == ""


def check_new_authority(rack, key, ca, other):
    rack.write_inventory(rack.boxes, h1={"gateway": {"names": ["llm.example.com"]}}, h2=other)
    assert "the pool gets a new authority" in rack.inv("provision", host="h1", code=2).err
    rack.inv("provision", "--yes", host="h1", settings={"serve.max_context": 100000}, code=1)
    rack.boxes["h1"].run("systemctl start gpubox-pool")
    assert [rack.person(key, ca, at=name).status() for name in rack.boxes] == [200] * 3
    rack.inv("provision", "--yes", host="h1")
    until(lambda: rack.authority("h0") == rack.authority("h2") == rack.authority("h1") != ca)
    assert [rack.person(key, rack.authority(), at=name).status() for name in rack.boxes] == [200] * 3


def check_repairs(rack, bob):
    h0 = rack.boxes["h0"]
    h0.run("systemctl stop gpubox-pool.timer gpubox-pool gpubox-balancer")
    until(lambda: (bob.status("other"), bob.status()) == (503, 200))
    assert "balancer is not running" in rack.inv("status", "--check", host="h0", code=1).err
    h0.run(f"rm {STATE}/tls/pool.pem")
    assert "has lost the secrets of its pool" in h0.direct("provision", code=3).err
    h0.run(f"cd {STATE}; rm pool.map pool.json balancer.cfg choice.lua")
    assert rack.inv("provision", host="h0").busy == ["pool"]
    until(lambda: bob.status("other") == 200)


@pytest.mark.skipif(not REAL, reason="three real engines take minutes on two cores")
def test_the_real_llama_cpp_serves_the_real_client_through_a_change_and_a_power_cut(boot, lab):
    rack = Rack([boot(over=snapshots.llama_serving(lab)) for _ in range(3)], llama=True)
    rack.offer_keepalived()
    model = rack.inv("provision", host="rack").json["hosts"][0]["server"]["model"]
    ca = rack.authority()
    heavy, light = (rack.person(key, ca) for key in rack.add_keys("heavy,light"))
    question = [{"role": "user", "content": "What is the capital of France?"}]
    asked = {"model": model, "messages": question, "temperature": 0, "max_tokens": 12}

    with streaming(heavy, 12, 8, model=model, extra_body={"ignore_eos": True}):
        answer = light.openai.chat.completions.create(**asked)
        assert "Paris" in answer.choices[0].message.content
        rack.inv("provision", "--batch", "1", host="rack", settings={"serve.max_context": 1024})
    assert all("1024" in box.run("cat /etc/systemd/system/llama-cpp.service") for box in rack.boxes.values())

    (lost,) = rack.holders()
    stream = list(light.openai.chat.completions.create(**asked, stream=True))
    (use,) = (use for use in rack.inv("keys", host=lost).host["keys"] if use["name"] == "light")
    assert stream and (use["prompt_tokens"], use["uncounted"]) == (2 * answer.usage.prompt_tokens, 0)
    rack.cut_power(lost)
    until(lambda: len(rack.holders()) == 1)
    for _ in range(4):
        assert "Paris" in rack.person(light.key, ca).openai.chat.completions.create(**asked).choices[0].message.content
