"""Tokens that people put into URLs and variables."""

import yaml

from tests.e2e import snapshots
from tests.e2e.box import CLONE, GREETING
from tests.lab import packages
from tests.lab.content import MIB
from tests.lab.system import until
from tests.lab.world import CDN

TOKEN = "t0ken-of-mine"
SOURCE = "github.com/plus1998/NInfer-V100-Duo.git"
URLS = {
    "source.url": SOURCE,
    "network.apt_mirror": "mirrors.tuna.tsinghua.edu.cn/ubuntu",
    "cuda.repository": f"developer.download.nvidia.com/{packages.NVIDIA_PATH}",
    "model.endpoints": "hf-mirror.com",
    "cutlass.url": "codeload.github.com/nvidia/cutlass/tar.gz/refs/tags/v4.4.2",
}
SETTINGS = {**{key: f"https://me:{TOKEN}@{rest}" for key, rest in URLS.items()}, "serve.environment.HF_TOKEN": TOKEN}


def ask_for_the_token(world):
    for rest in URLS.values():
        world.misbehave(rest, login=f"me:{TOKEN}")


def seen_by_others(box, text=TOKEN):
    """Where another user finds the text, with the home open to all."""
    box.run("chmod 755 /home/ocadmin")
    look = f"grep -rlsF -D skip {text} /etc /home /var/lib /var/log /run/gpubox /run/systemd /tmp || true"
    return box.run(f"{look}; systemctl show ninfer | grep -F {text}", "nobody", check=False)


def test_they_work_and_show_nowhere(bare, world):
    world.misbehave(CDN, hold=MIB)
    ask_for_the_token(world)
    said = bare.inv("provision", "--dry-run", settings=SETTINGS).text
    running = bare.start("provision", settings=SETTINGS)
    until(world.sent, 200)
    assert TOKEN not in bare.run("cat /proc/[0-9]*/cmdline", check=False)
    world.faults[0].release()
    said += running.wait().text
    assert bare.post() == GREETING and f"HF_TOKEN={TOKEN}" in bare.run(f"cat /proc/{bare.show('MainPID')}/environ")
    assert world.sent("tsinghua") > MIB and seen_by_others(bare) == ""
    assert bare.inv("provision", settings=SETTINGS).busy == []

    said += bare.inv("source", settings=SETTINGS | {"source.ref": "nope"}, code=1).text
    for task in ("status", "doctor", "logs", "config", "render", "export"):
        said += bare.inv(task, settings=SETTINGS).text
    said += bare.inv("provision", "--dry-run").text + bare.plain("export").text
    assert TOKEN not in said

    ran = bare.inv("export", settings=SETTINGS)
    assert ran.host["entry"]["source"]["url"] == f"https://{SOURCE}" and "***" not in yaml.safe_dump(ran.host["entry"])
    assert "a secret is left out of" in ran.err and "serve.environment.HF_TOKEN" in ran.err and "source.url" in ran.err

    bare.inv("provision", settings=SETTINGS | {"serve.environment.HF_TOKEN": "another-token"})
    assert "HF_TOKEN=another-token" in bare.run(f"cat /proc/{bare.show('MainPID')}/environ")
    bare.inv("rollback")
    assert f"HF_TOKEN={TOKEN}" in bare.run(f"cat /proc/{bare.show('MainPID')}/environ")


def test_a_box_of_the_first_release_is_mended_with_no_restart(bare, world):
    ask_for_the_token(world)
    program = snapshots.as_released(bare)
    bare.inv("provision", settings=SETTINGS | {"serve.max_context": 4096}, program=program)
    bare.inv("provision", settings=SETTINGS, program=program)
    exposed, started = seen_by_others(bare), bare.show("InvocationID")
    assert all(place in exposed for place in (f"{CLONE}/.git/config", "ninfer.service", "source.json", ".sources"))

    ran = bare.inv("provision", settings=SETTINGS | {"serve.auth": "none"})
    assert ran.busy == ["cuda", "source", "service"] and TOKEN not in ran.text and bare.show("InvocationID") == started
    assert seen_by_others(bare) == "" and bare.inv("provision", settings=SETTINGS).busy == []
    assert bare.run("apt-get update 2>&1 | grep -cE '^(W|E|Err):'", check=False) == "0"
    bare.inv("rollback")
    assert "4096" in bare.argv and f"HF_TOKEN={TOKEN}" in bare.run(f"cat /proc/{bare.show('MainPID')}/environ")


def test_no_variable_no_setting_and_no_secret_from_the_environment_is_seen_by_other_users(box, world):
    secrets = {"WHOSE": "plus1998", "FLAG": "flag's $ecret", "VALUE": "a value's secret"}
    settings = {
        "serve.environment.tenant": "plain-value",
        "serve.environment.my_Token_file": "short",
        "serve.environment.OTHER": "${env:VALUE}",
        "serve.extra_args": "--request-log-jsonl /tmp/${env:FLAG}.jsonl",
        "source.url": "https://github.com/${env:WHOSE}/NInfer-V100-Duo.git",
        "source.ref": "next",
        "serve.start_timeout": 54321,
    }
    assert (
        "the variable WHOSE, which is unset"
        in box.inv("provision", settings=settings, env={**secrets, "WHOSE": ""}, code=2).err
    )
    said = box.inv("provision", "--save", settings=settings, env=secrets).text
    environment = box.run(f"cat /proc/{box.show('MainPID')}/environ").split("\0")
    assert {"tenant=plain-value", "my_Token_file=short", f"OTHER={secrets['VALUE']}"} <= set(environment)
    assert box.argv[-1] == f"/tmp/{secrets['FLAG']}.jsonl" and box.post() == "Hello from the next engine."
    assert box.inv("provision", settings=settings, env=secrets).busy == []
    for text in ("plain-value", "=short", "ecret.jsonl", "s.secret", "54321.0"):
        assert seen_by_others(box, text) == "", text
    assert box.run("grep -rl plus1998 /var/lib/gpubox/ninfer/{stamps,releases}", check=False) == ""

    for task in ("status", "config", "render", "export", "releases"):
        said += box.inv(task, settings=settings, env=secrets).text
    saved = box.inventory.read_text()
    assert not any(secret in said + saved for secret in (*secrets.values(), "short"))
    assert all(f"${{env:{name}}}" in saved for name in secrets)
    assert box.inv("export", env=secrets).host["entry"]["serve"]["extra_args"][-1] == "/tmp/${env:FLAG}.jsonl"

    box.inv("provision", settings=settings, env={**secrets, "FLAG": "ocadmin"})  # a word of other arguments too
    box.inv("rollback", env=secrets)
    assert box.argv[-1] == f"/tmp/{secrets['FLAG']}.jsonl"

    box.run("useradd -m other; cp -r /home/ocadmin/.ssh /home/other; chown -R other /home/other")
    assert "chgrp" in box.inv("status", settings={"ssh.user": "other"}, env=secrets, code=3).err
