"""The gateway: joining and leaving it, people's keys, and several models."""

import base64
import functools
import json
import re
import time

import anthropic
import openai
import pytest
import yaml

from tests.e2e import snapshots
from tests.e2e.box import GREETING, UNIT
from tests.e2e.team import HELLO, LOG, STATE, Person, join, listening, open_ports, worker
from tests.lab.system import CHECKOUT, until

KEY = {"GPUBOX_API_KEY": snapshots.KEY}
MIB = 1 << 20


def test_the_gateway_takes_tls_and_other_ports_and_gives_them_up_with_no_restart(keyed):
    box, wanted, started = keyed, {"gateway.port": 8080}, keyed.show("InvocationID")
    assert box.inv("provision", "--dry-run", settings=wanted).busy[0] == "gateway"
    ran = box.inv("provision", settings=wanted)
    url, ca = ran.host["server"]["url"], box.plain("keys", "--ca").out
    assert box.show("InvocationID") == started and url == f"https://{box.guest.address}:8080/v1"
    assert "keys --host lab" in ran.err and "--ca > box-ca.pem" in ran.err
    owner = Person(url, snapshots.KEY, ca)
    assert owner.ask() == GREETING and snapshots.KEY not in box.argv
    assert box.run("systemctl is-enabled haproxy; systemctl is-active haproxy", check=False) == "disabled"
    assert box.show("ActiveState", "haproxy") == "inactive"

    files, commands = box.files(), box.commands()
    assert box.inv("provision", settings=wanted, env=KEY).busy == []
    assert (box.files(), box.commands()) == (files, commands + 1)
    for task in ("service", "gateway"):
        assert "port: 8080" in box.inv(task, "--force", code=3).err
    assert box.inv("status").host["status"]["gateway"] == {"port": 8080, "running": True, "engine_port": None}

    assert "answers on port 8080" in box.inv("rollback").err
    assert "4096" in box.argv and owner.ask() == GREETING
    box.settings["serve.max_context"] = 4096
    for port in (8443, 8080):
        moved = box.inv("provision", settings={"gateway.port": port}).host["server"]["url"]
        assert Person(moved, snapshots.KEY, ca).ask() == GREETING and open_ports(box) == {22, port}

    leaving = {"gateway.port": "none", "serve.auth": "none"}
    box.inv("provision", settings={**leaving, "serve.max_context": 100000}, code=1)
    assert owner.ask() == GREETING
    assert box.inv("provision", settings={"gateway.port": "none"}).host["server"]["url"].startswith("http://")
    assert (box.post(key=snapshots.KEY), box.post()) == (GREETING, 401)
    box.inv("provision", settings=leaving)
    assert box.run("ls /etc/systemd/system /etc/logrotate.d | grep -c gateway", check=False) == "0"
    assert box.inv("provision").busy == [] and "has no gateway" in box.inv("keys", code=3).err


def test_a_key_for_each_person(box, boot, lab):
    box.settings["gateway.port"] = 8443
    ran = box.inv("provision")
    assert open_ports(box) == {22, 8443}
    before = box.show("InvocationID"), worker(box)
    alice, bob = join(box, ran, "alice"), join(box, ran, "bob")
    message = {"model": "qwen3.8-27b", "messages": HELLO, "max_tokens": 100}
    assert alice.ask(messages=[{"role": "user", "content": "a private matter"}]) == GREETING
    assert alice.anthropic.messages.create(**message).content[-1].text == GREETING == bob.ask()
    assert [model.id for model in alice.openai.models.list()] == ["qwen3.8-27b"]
    for path in ("/slots", "/v1/%2E%2e/health", f"/{alice.key}/v1/models", f"/props?key={alice.key}"):
        assert alice.send(path, "GET").json()["error"]["message"] == "only the routes for inference are served here"

    assert "has a key already" in box.inv("keys", "--add", "alice", code=2).err
    assert "there are: default, alice, bob" in box.inv("keys", "--revoke", "carol", code=2).err
    exported = box.inv("export").host["entry"]
    assert box.inv("keys", "--revoke", "bob").statuses == {"keys": "changed"}
    with pytest.raises(openai.AuthenticationError, match="revoked"):
        bob.ask()
    with pytest.raises(anthropic.AuthenticationError, match="revoked"):
        bob.anthropic.messages.create(**message)
    owner = {"GPUBOX_API_KEY": 'a "key", with $HOME'}
    assert box.inv("provision", env=owner).busy == ["service"]
    assert alice.http.get("/v1/models", headers={"x-api-key": owner["GPUBOX_API_KEY"]}).status_code == 200
    time.sleep(1)  # the log has whole seconds, and that request is not to count for the next key of this name
    box.inv("provision", env=KEY)
    assert alice.http.get("/v1/models", headers={"x-api-key": owner["GPUBOX_API_KEY"]}).status_code == 401
    assert "since been replaced" in box.inv("provision", env=owner, code=3).err
    assert (box.show("InvocationID"), worker(box)) == before

    assert " alice " in (log := box.run(f"cat {LOG}")) and " POST /v1/chat/completions 200 " in log
    search = "grep -rlF -D skip -f - /var/lib/gpubox /var/log /etc /run/gpubox"
    assert "private" not in log and box.run(search, input=alice.key, check=False) == ""
    box.run("logrotate --force /etc/logrotate.d/gpubox-gateway")
    box.guest.reboot()
    until(lambda: listening(box, 8443) and alice.send("/v1/models", "GET").status_code == 200)
    assert (alice.ask(), bob.status()) == (GREETING, 401)
    uses = {use["name"]: use for use in box.inv("keys").host["keys"]}
    assert list(uses) == ["alice", "default"] and uses["alice"]["requests"] >= 9 and box.exists(f"{LOG}.1.gz")
    assert uses["alice"]["last_used"] >= uses["alice"]["made"] and uses["default"]["requests"] == 0
    revoked = {use["name"]: use["requests"] for use in box.inv("keys", "--since", "1h").host["revoked_keys"]}
    assert list(revoked) == ["bob", "default"]
    assert revoked["bob"] == int(box.run(f"zcat -f {LOG}* | grep -ac 'Z bob '"))
    assert re.search(r"(?m)^bob +revoked ", box.plain("keys", "--since", "1h").out)

    old = {"gateway.keys": json.dumps(exported["gateway"]["keys"])}
    assert "bob's key in gateway.keys stays revoked" in box.inv("gateway", "--force", settings=old).err
    assert bob.status() == 401 and list(box.inv("export", settings=old).host["entry"]["gateway"]["keys"]) == list(uses)

    rebuilt = boot(over=snapshots.provisioned(lab))
    exported["ssh"]["address"] = rebuilt.guest.address
    inventory = yaml.safe_load(box.inventory.read_text())
    inventory["hosts"]["new"] = exported
    box.inventory.write_text(yaml.safe_dump(inventory))
    url = box.inv("provision", host="new").host["server"]["url"]
    bundle = box.plain("keys", "--ca", host="lab,new").out
    assert bundle.count("BEGIN") == 2 and Person(url, alice.key, bundle).ask() == GREETING
    [key] = box.plain("keys", "--add", "carol", host="lab,new").out.split()
    assert Person(url, key, bundle).ask() == Person(f"{alice.url}/v1", key, bundle).ask() == GREETING


def test_instances_share_a_port_and_the_model_chooses(box):
    box.settings |= {"gateway.port": 8443, "gateway.tls": "none"}
    alice = join(box, box.inv("provision", env=KEY), "alice")
    assert alice.send(json={"model": "any"}).json()["error"]["message"] == "model not found"  # the engine's own words
    second = {"instance": "second", "serve.port": 9000}
    assert "serves a model named qwen3.8-27b" in box.inv("provision", settings=second, code=3).err
    name = "our team's/model"
    second["serve.extra_args"] = json.dumps(["--model-id", name])
    assert "another gateway.tls" in box.inv("provision", settings={**second, "gateway.tls": "auto"}, code=3).err
    box.inv("provision", settings=second, env={"GPUBOX_API_KEY": "the second's"})
    assert [use["name"] for use in box.inv("keys").host["keys"]] == ["alice", "default", "default-second"]
    assert box.inv("provision", env=KEY).busy == box.inv("provision", settings=second).busy == []

    def reached(body):
        """/v1/messages takes any model, and names the engine's own in its answer."""
        reply = alice.send("/v1/messages", content=body)
        return reply.json().get("model", reply.status_code)

    def of_size(size):
        start, end = b'{"padding": "', b'", "model": "qwen3.8-27b"}'
        return start + b"x" * (size - len(start + end)) + end

    assert [model.id for model in alice.openai.models.list()] == ["qwen3.8-27b", name]
    assert alice.ask(name) == GREETING
    assert reached(json.dumps({"metadata": {"model": name}, "model": "qwen3.8-27b"})) == "qwen3.8-27b"
    assert reached(json.dumps({"model": name}).replace("/", "\\/")) == name
    assert reached('{"tools": ' + "[" * 30 + "]" * 30 + ', "model": "qwen3.8-27b"}') == "qwen3.8-27b"
    assert reached(json.dumps({"metadata": {"model": name}})) == 404
    assert reached(json.dumps({"tools": json.loads("[" * 30 + "]" * 30), "a": {"model": name}, "model": "x"})) == 404
    assert alice.openai.models.retrieve(name).id == name and alice.send("/v1/models/x", "GET").status_code == 404
    upload = {"file": ("model", json.dumps({"model": name}))}
    assert "no model" in alice.send("/v1/messages", files=upload).text
    for model in (name, "qwen3.8-27b"):
        assert alice.send("/v1/messages", files=upload, data={"model": model}).json()["model"] == model
    assert "prompt too long" in alice.send(content=of_size(32 * MIB)).text  # the engine's own words
    assert reached(of_size(32 * MIB + 1)) == reached(iter([of_size(33 * MIB)])) == 413
    with pytest.raises(openai.NotFoundError, match="qwen3.8-27b, our team"):
        alice.ask("gpt-4")

    box.inv("stop")
    assert (alice.status(), alice.ask(name)) == (503, GREETING)
    box.inv("uninstall")
    assert reached('{"model": "any"}') == name
    box.inv("uninstall", "--purge", "--yes", settings=second)
    assert listening(box, 8443) == [] and box.exists(f"{STATE}/people.json")
    assert f"{STATE}/people.json" in box.inv("uninstall", "--purge", "--yes").err
    assert box.run(f"ls {STATE}; ls {LOG}*", check=False) == ""


def test_force_changes_a_shared_ports_tls_for_all_in_a_cutover(box):
    box.settings |= {"gateway.port": 8443, "gateway.tls": "none"}
    second = {"instance": "second", "serve.port": 9000, "serve.extra_args": "--model-id other"}
    box.inv("provision")
    box.inv("provision", settings=second)
    box.settings["gateway.tls"] = "auto"
    new_flags = {"serve.max_context": 4096}
    assert "add --force" in box.inv("provision", settings=new_flags, code=3).err
    alice = join(box, box.inv("provision", "--force", settings=new_flags), "alice")
    assert alice.url.startswith("https") and alice.ask() == alice.ask("other") == GREETING
    box.inv("provision", settings=second)


def test_a_second_instance_brings_back_no_revoked_key_and_no_taken_name(keyed):
    box, second = keyed, {"instance": "second", "serve.port": 9000}
    box.inv("provision", settings=second, env=KEY)
    box.settings |= {"gateway.port": 8443, "gateway.tls": "none"}
    owner = Person(box.inv("provision").host["server"]["url"], snapshots.KEY)
    box.inv("keys", "--revoke", "default")
    renamed = {**second, "serve.extra_args": "--model-id two"}
    box.inv("provision", settings=renamed)
    assert "since been replaced" in box.inv("provision", settings=renamed, env=KEY, code=3).err
    assert owner.status() == owner.status("two") == 401
    assert "as the instance ninfer's" in box.inv("rollback", settings=second, code=3).err


def test_a_released_boxs_two_servers_get_a_port_each(old):
    box = old
    ran = box.inv("provision", host="lab-ocr", settings={"gateway.port": 8185})
    assert open_ports(box) == {22, 8080, 8185}
    assert "maxconn 256" in box.run(f"cat {STATE}/haproxy.cfg") and box.post(key=snapshots.RELEASED_KEY) == GREETING

    url = box.inv("provision", settings={"gateway.port": 8443}).host["server"]["url"]
    box.inv("rollback")
    assert open_ports(box) == {22, 8185, 8443} and "4096" in box.argv
    ca = box.plain("keys", "--ca").out
    assert Person(url, snapshots.RELEASED_KEY, ca).ask() == GREETING
    assert reads(Person(ran.host["server"]["url"], snapshots.RELEASED_KEY, ca))
    box.inv("provision", host="lab-ocr", settings={"gateway.port": "none", "serve.auth": "none"})
    assert listening(box, 8185) == ["0.0.0.0"] and Person(url, snapshots.RELEASED_KEY, ca).ask() == GREETING


def reads(person):
    image = base64.b64encode((CHECKOUT / "src/gpubox/recipes/paddleocr_vl/ocr-check.png").read_bytes()).decode()
    content = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}]
    reply = person.send(json={"model": "PaddleOCR-VL", "messages": [{"role": "user", "content": content}]})
    return "2468" in reply.text


def test_a_hand_built_server_stays_closed_through_edits_and_rollbacks(hand_built):
    box = hand_built
    box.settings |= {"gateway.port": 8080, "gateway.tls": "none"}
    alice = join(box, box.inv("provision"), "alice")
    box.run(f"sed -i 's/8080 --max-context 8192/9090 --max-context 4096/' {UNIT}; systemctl daemon-reload")
    box.inv("restart")
    assert alice.ask() == GREETING
    kept = box.inv("provision", code=3).host["error"]["fix"].partition("inventory:")[2]
    assert yaml.safe_load(kept)["hosts"]["lab"] == {"serve": {"port": 9090, "max_context": 4096}}
    started = box.show("InvocationID")
    box.inv("provision", settings={"serve.port": 9090, "serve.max_context": 4096})
    assert box.show("InvocationID") == started
    for _ in range(2):
        box.inv("rollback")
        assert alice.ask() == GREETING and open_ports(box) == {22, 8080}


def test_the_owners_haproxy_is_left_alone_and_damage_is_mended(boot):
    """On Debian 12, whose HAProxy is older than Ubuntu 24.04's."""
    box = boot(suite="bookworm")
    box.guest.add_iluvatar()
    inv = functools.partial(box.inv, host="lab-ocr")
    theirs = "defaults\n mode http\n timeout client 5s\nfrontend mine\n bind :8443\n http-request return status 204\n"
    box.run("apt-get update; apt-get install -y haproxy")
    box.put("/etc/haproxy/haproxy.cfg", theirs)
    box.run("systemctl restart haproxy")
    started = box.show("InvocationID", "haproxy")
    assert "port 8443 is held by" in inv("provision", settings={"gateway.port": 8443}, code=3).err
    box.settings["gateway.port"] = 9443
    alice = join(box, inv("provision"), "alice", "lab-ocr")

    for path in (
        "people.json",
        "people.map",
        "routes.map",
        "model.lua",
        "haproxy.cfg",
        "gateway.json",
        "signatures.json",
        "tls/???????????[!-].pem",
    ):
        box.run(f"truncate -s 20 {STATE}/{path}")
        assert inv("provision").busy == ["gateway"], path
        box.run("systemctl restart gpubox-gateway")
        assert reads(alice), path
    inv("doctor")
    box.run("systemctl stop gpubox-gateway")
    assert "gateway is not running" in inv("doctor", code=1).err
    inv("restart")
    assert reads(alice)
    with pytest.raises(openai.AuthenticationError):
        Person(f"{alice.url}/v1", "wrong", box.plain("keys", "--ca").out).ask(messages=HELLO * 5000)

    inv("uninstall", "--purge", "--yes")
    assert box.show("InvocationID", "haproxy") == started and box.run("cat /etc/haproxy/haproxy.cfg") == theirs.strip()
