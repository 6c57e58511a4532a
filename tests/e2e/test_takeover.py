"""Other people's llama-servers. The lines that a run offers are used, and then clients must see no change."""

import json
import shlex

import pytest
import yaml

from tests.e2e import snapshots
from tests.e2e.box import HOME, as_flags, with_llama
from tests.e2e.team import Person
from tests.lab import llama
from tests.lab.system import until

PROGRAM = "/opt/llama/llama-server"
NAME = {"instance": "llama-server"}
OWN = "User=ocadmin\nWorkingDirectory=/opt/llama"
FLAGS = "-m m.gguf --host 0.0.0.0 --port 8090 -c 512 -np 1"
LIMITS = "MemoryMax=4G\nLimitNOFILE=5000\nNoNewPrivileges=yes\nProtectSystem=strict"


@pytest.fixture
def theirs(lab, boot):
    box = with_llama(boot(over=snapshots.llama_serving(lab)))
    model = f"{HOME}/models/{llama.REPO}/{llama.NAME}-Q4_K_M.gguf"
    box.run(
        f"mkdir /opt/llama; cp {HOME}/llama.cpp/build-gpubox/bin/llama-server /opt/llama; cp {model} /opt/llama/m.gguf"
    )
    box.llama("uninstall")
    box.run("useradd llm")
    return box


def start(box, service, script="", unit="llama-server", port=8090):
    box.put("/opt/llama/start.sh", f"#!/bin/bash\n{script}\n")
    box.put(f"/etc/systemd/system/{unit.replace('@mine', '@')}.service", f"[Service]\n{service}\n")
    box.run(f"chmod +x /opt/llama/start.sh; systemctl daemon-reload; systemctl restart {unit}")
    until(lambda: box.run(f"curl -sf localhost:{port}/health", check=False), what="their server")


def as_clients_see(box, key):
    client = Person(f"http://{box.guest.address}:8090/v1", key)
    props = client.send("/props", "GET").json()
    settings = props["default_generation_settings"]
    return {
        "id": client.openai.models.list().data[0].id,
        "limits": (settings["n_ctx"], props["total_slots"], settings["params"]["temperature"]),
        "template": props["chat_template"],
        "strangers": Person(client.url, "sk-none").status(),
    }


def offered(ran):
    keep = yaml.safe_load(ran.host["error"]["fix"].partition("\n")[2])["hosts"]["lab-llama"]
    return {f"{part}.{key}": json.dumps(value) for part in keep for key, value in keep[part].items()}


@pytest.mark.parametrize(
    "service, script, key",
    [
        pytest.param(
            f"{OWN}\nExecStart=/opt/llama/start.sh",
            "echo '{{ messages[0].content }} It is' > ~/t.jinja; cd; export LLAMA_ARG_TEMPERATURE=0.3\n"
            f"{PROGRAM} -m ../../opt/llama/m.gguf --host 0.0.0.0 --port 8090 -c 512 --api-key hunter2-key "
            "--chat-template-file t.jinja",
            "hunter2-key",
            id="a script with no exec",
        ),
        pytest.param(
            f"User=llm\nWorkingDirectory=/opt/llama\n{LIMITS}\nEnvironmentFile=/etc/llama.env\n"
            f"Environment=LLAMA_ARG_MODEL=m.gguf LLAMA_ARG_HOST=0.0.0.0 LLAMA_ARG_ALIAS=mine\n"
            f"ExecStart={PROGRAM} $ARGS",
            "",
            "sk-none",
            id="variables, limits and another user",
        ),
    ],
)
def test_clients_see_no_change(theirs, service, script, key):
    box = theirs
    box.run("""install -m 600 <(echo 'ARGS="--port 8090 -c 512 -np 2 --temp 0.2"') /etc/llama.env""")
    start(box, service, script)
    before = as_clients_see(box, key)
    assert box.llama("status", settings=NAME).host["status"]["needs_key"] == (before["strangers"] == 401)
    refused = box.llama("provision", settings=NAME, code=3)
    settings = NAME | offered(refused)
    assert "hunter2" not in refused.text and ("4 times the memory" in refused.err) == (before["limits"][1] == 4)
    is_limited = LIMITS in service
    if is_limited:
        assert "runs as llm" in box.llama("provision", settings=settings, code=3).err
    box.llama("provision", "--skip-check", "user", settings=settings)
    assert "/releases/" in box.run(f"readlink /proc/{box.show('MainPID', 'llama-server')}/exe")
    assert as_clients_see(box, key) == before
    assert box.llama("provision", settings=settings).busy == []
    limits = [box.show(name, "llama-server") for name in ("LimitNOFILE", "ProtectSystem", "NoNewPrivileges")]
    assert (limits == ["5000", "strict", "yes"]) == is_limited


def test_with_no_inventory_the_offered_flags_take_it_over(theirs):
    box = theirs
    start(box, f"{OWN}\nExecStart=/opt/llama/start.sh", f"exec {PROGRAM} {FLAGS} --alias 'my model' --temp 0.3")
    before = as_clients_see(box, "sk-none")
    quick = as_flags({"serve.devices": "[]", **{f"build.defines.{k}": v for k, v in llama.QUICK_BUILD.items()}})
    command = ["provision", *quick]
    offered_flags = box.direct(*command, code=3).err.partition("with no inventory, add: ")[2].splitlines()[0]
    box.direct(*command, *shlex.split(offered_flags))
    assert as_clients_see(box, "sk-none") == before and box.direct("provision", "--json").busy == []


def test_a_server_that_cannot_be_taken_over_is_named_and_left(theirs):
    box = theirs

    def refusal(*args):
        return box.llama("provision", "--dry-run", *args, settings=NAME, code=3).err

    start(box, f"{OWN}\nExecStart={PROGRAM} {FLAGS}", unit="llama-server@mine")
    assert "runs here already, as llama-server@mine.service" in refusal("--force")
    assert box.llama("status", settings=NAME).host["status"]["unmanaged"] == ["llama-server@mine.service"]
    box.run("systemctl stop llama-server@mine")

    start(box, f"{OWN}\nExecStart={PROGRAM} --port 8090 --models-dir /opt/llama")
    said = refusal()
    assert "cannot be taken over" in said and "router" in said and "inventory" not in said

    start(box, f"{OWN}\nExecStart={PROGRAM} {FLAGS}")
    box.run("sed -i 's/-c 512/-c 256/' /etc/systemd/system/llama-server.service")
    assert "since the server started" in refusal()

    start(box, f"{OWN}\nExecStart=/opt/llama/start.sh", f"exec {PROGRAM} {FLAGS} $(cat /opt/llama/more)")
    box.run("systemctl stop llama-server")
    assert "cannot be asked whether it needs a key" in refusal("--force")
