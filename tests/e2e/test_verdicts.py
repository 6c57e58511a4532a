"""What gpubox calls well is well."""

import os

from tests.e2e.box import GREETING, HOME, UNIT, inside_the_lab
from tests.e2e.test_health import look, troubles

STATE = "/var/lib/gpubox"
LOG = "/var/log/gpubox-gateway.log"


def test_a_cached_file_that_is_damaged_with_its_time_kept_is_fetched_again(bare, world):
    def damage():
        about = cached.stat()
        with cached.open("r+b") as file:
            file.seek(1 << 20)
            file.write(bytes(512))
        os.utime(cached, ns=(about.st_atime_ns, about.st_mtime_ns))

    cached, here = bare.folder / "cache/files" / world.model.sha256, {"program": inside_the_lab(bare)}
    bare.inv("fetch", "--only", "model", **here)
    damage()
    assert bare.inv("fetch", "--only", "model", **here).busy == ["model"] and cached.read_bytes() == world.model.read()
    damage()
    bare.inv("tools")
    assert "lacks" in bare.inv("model", "--offline", code=3).err
    assert "is damaged, and is fetched again" in bare.inv("model", "--via", "controller", **here).err
    assert bare.sha256() == world.model.sha256 and list(cached.parent.iterdir()) == [cached]


def test_a_unit_that_the_default_target_wants_is_enabled(hand_built):
    hand_built.run(f"systemctl disable ninfer; sed -i s/multi-user.target/default.target/ {UNIT}")
    assert not hand_built.inv("status").host["status"]["enabled"]
    hand_built.run("systemctl enable ninfer")
    assert hand_built.inv("status").host["status"]["enabled"]


def test_a_prompt_has_as_many_tokens_as_the_real_engine_counts(served):
    context = {"serve.max_context": 256}
    served.llama("provision", settings=context)
    figures = served.llama("bench", "--prompt-tokens", "247", "--output-tokens", "8", settings=context).host["bench"]
    assert {(each["prompt_tokens"], each["output_tokens"]) for each in figures["samples"]} == {(247, 8)}


def test_noise_fails_a_change_unless_the_model_is_for_tests(box):
    noise = {"serve.environment.LAB_ANSWER": "GGGGGGGG"}
    said = box.inv("provision", settings=noise, code=1).err
    assert "one token over and over" in said and "--skip-check answer" in said and box.post() == GREETING
    box.inv("provision", "--skip-check", "answer", settings=noise)
    box.inv("restart")
    assert box.inv("provision", settings=noise).busy == [] and box.post() == "GGGGGGGG"

    box.inv("rollback")
    box.put(f"{UNIT}.d/noise.conf", "[Service]\nEnvironment=LAB_ANSWER=????\n")
    assert "has no words" in box.inv("restart", code=1).err
    assert "has no words" in box.plain("status", "--check", code=1).out + box.plain("doctor", code=1).out
    box.inv("verify", code=1)


def test_status_keys_and_the_watchdog_work_beside_what_is_missing_or_damaged(box):
    def all_work(person):
        key = box.inv("keys", "--add", person).host["key"]
        assert box.post(key=key) == GREETING and person in [use["name"] for use in box.inv("keys").host["keys"]]
        box.inv("keys", "--revoke", person)
        assert box.post(key=key) == 401 and box.inv("status").host["status"]["needs_key"] and troubles(box) == []
        assert box.post("LAB_DIE") == 500 and "dead engine" in troubles(box)[0]
        assert "the watchdog restarted the server" in look(box)[0] and box.chat() == GREETING

    box.settings = {"serve.log": "~/logs/serve.log"}
    box.inv("provision", settings={"alerts.command": f"cat >> {HOME}/alerts"})
    damages = [
        f"rm -r {HOME}/logs {LOG} {STATE}/ninfer/{{stamps,jobs}}",
        f"seq 99999 | gzip > {LOG}.2.gz; dd if=/dev/zero of={LOG}.2.gz bs=11 seek=1 count=9 conv=notrunc",
        f"echo 0 | tee {STATE}/ninfer/{{history,watched,restarts}}.json /run/gpubox/ninfer-watch.json",
        f"rm {STATE}/_gateway/{{gateway,signatures,people}}.json",
    ]
    for number, damage in enumerate(damages):
        box.run(f"systemctl stop ninfer-watch.timer ninfer-watch.service; {damage}")
        all_work(f"person{number}")

    box.inv("provision")
    box.run(f": > {STATE}/_gateway/people.map")
    assert troubles(box) == ["the gateway's table of keys has lost default"]


def test_status_keys_and_the_watchdog_work_on_a_full_disk(box):
    box.run(f"mkdir /full; mount -t tmpfs -o size=32M tmpfs /full; cp -a {STATE} /full/state; chmod 777 /full")
    box.run(f"mount --bind /full/state {STATE}")
    box.settings = {"serve.log": "/full/serve.log"}
    box.inv("provision", settings={"alerts.command": f"cat >> {HOME}/alerts"})
    key = box.inv("keys", "--add", "alice").host["key"]
    box.run("systemctl stop ninfer-watch.timer; cat /dev/zero > /full/filler; yes >> /full/serve.log", check=False)
    assert box.post("LAB_DIE") == 500 and box.inv("status").host["status"]["free_bytes"]["/full"] == 0
    said = look(box)
    assert "the watchdog restarted the server" in said[0] and "has only 0.0 MB free" in said[-1]
    box.inv("keys", "--revoke", "alice")
    assert (box.chat(), box.post(key=key)) == (GREETING, 401) and len(box.inv("keys").host["keys"]) == 1
