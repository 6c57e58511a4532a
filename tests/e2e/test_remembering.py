"""A box that no inventory names. Each command is typed in a new folder."""

import yaml

from tests.e2e import snapshots
from tests.e2e.box import GREETING
from tests.lab.content import MIB, Blob
from tests.lab.system import until
from tests.lab.world import CDN

SECOND = ["--instance", "second"]


def provision(box, *args, code=0, **options):
    return box.direct("provision", "--json", *args, code=code, **options)


def context_of(box):
    return box.argv[box.argv.index("--max-context") + 1]


def test_settings_outlast_the_command_and_a_rollback_takes_them_along(box, world):
    before, commands = box.files(), box.commands()
    assert provision(box).busy == [] and box.commands() == commands + 1 and box.files() == before

    provision(box, "--set", "serve.max_context=2k", "--set", "serve.extra_args=--greedy")
    ran = provision(box, "--set", "serve.port=9000")
    assert "serve.max_context" in ran.err and "put this in the inventory" not in ran.err
    assert context_of(box) == "2048" and "--greedy" in box.argv and box.post(port=9000) == GREETING
    status = box.direct("status", "--json").host["status"]
    assert (status["url"], status["model_id"]) == (f"http://{box.guest.address}:9000/v1", "qwen3.8-27b")

    box.direct("rollback")
    assert provision(box).busy == [] and box.post() == GREETING
    provision(box, "--unset", "serve.max_context")
    assert context_of(box) == "8192" and "--greedy" in box.argv

    assert provision(box, "--set", "network.patience=77").busy == []
    assert box.direct("export", "--json").host["entry"]["network"] == {"patience": 77}
    assert "paddleocr-vl  (the entry" in box.inv("provision", host=f"ocadmin@{box.guest.address}", code=2).err
    box.inv("provision", "--instance", "ninfer", host=f"ocadmin@{box.guest.address}")
    assert "--greedy" not in box.argv and world.requests == []


def test_a_rollback_opens_nothing_and_the_host_is_given_no_secret_that_it_asks_for(opened):
    box = opened
    secrets = ["--set", "serve.environment.MY_TOKEN=hunter2", "--set", "model.endpoints=https://me:hunter2@hub.test"]
    provision(box, "--set", "serve.auth=key", "--set", "serve.max_context=512", *secrets)
    assert box.run("grep -rl hunter2 /var/lib/gpubox", "ocadmin", check=False) == ""
    assert provision(box).busy == []
    provision(box, "--unset", "serve.environment.MY_TOKEN", "--unset", "model.endpoints")
    assert "hunter2" not in box.run(f"cat /proc/{box.show('MainPID')}/environ")

    first = box.direct("releases", "--json").host["releases"][0]["id"]
    box.direct("rollback", "--to", first)
    assert provision(box).busy == [] and box.post(key="") == 401

    record = f"/var/lib/gpubox/ninfer/releases/{first}/settings.json"
    box.run(f"""sed -i 's|"settings": {{|&"source": {{"url": "https://x.test/${{env:MINE}}"}}, |' {record}""")
    assert "give it again" in provision(box, code=2, env={"MINE": "hunter2"}).err
    assert box.direct("status", "--json").host["status"]["service"].startswith("active")


def test_with_several_instances_a_look_covers_all_and_a_change_needs_a_name(lab, boot):
    """The box is as 0.2.0 left it, so its settings are worked out from what runs."""
    box = boot(over=snapshots.of_the_second_release(lab))
    assert box.chat(key=snapshots.RELEASED_KEY) == GREETING
    before = box.files()
    rows = [line.split() for line in box.direct("status").out.splitlines() if "/v1" in line]
    assert [(row[0], row[3], row[5][-7:]) for row in rows] == [
        ("ninfer", "qwen3.8-27b", "8080/v1"),
        ("second", "two", "9000/v1"),
    ]
    assert [host["instance"] for host in box.direct("logs", "--json").json["hosts"]] == ["ninfer", "second"]
    exported = yaml.safe_load(box.direct("export").out)["hosts"]
    assert [entry["serve"]["port"] for entry in exported.values()] == [8080, 9000]
    for task in ("stop", "provision", "uninstall"):
        said = box.direct(task, code=2).err
        assert "--instance NAME" in said and "second  (ninfer, two)" in said
    assert box.files() == before

    following = box.direct("logs", "--follow", "--json", wait=False).until_said("/second")
    box.run("echo one more >> /home/ocadmin/ninfer_serve.log")
    following.until_said("one more").kill()

    inventory = yaml.safe_load(box.inventory.read_text())
    box.inventory.write_text(yaml.safe_dump({"defaults": inventory["defaults"]}))
    defaults = ["--inventory", str(box.inventory)]
    fix = provision(box, *SECOND, *defaults, code=3).err
    assert "--instance second" in fix and "after that" not in fix
    provision(box, *SECOND, *defaults, "--set", "serve.auth=none", "--set", "serve.max_context=1024")
    assert provision(box, *SECOND).busy == []
    assert box.run("curl -s localhost:9000/v1/models | grep -o two") == "two"

    provision(box, *SECOND, "--save", "--inventory", str(box.folder / "saved.yml"))
    saved = ["--inventory", str(box.folder / "saved.yml")]
    assert len(yaml.safe_load((box.folder / "saved.yml").read_text())["hosts"]) == 2
    assert provision(box, *SECOND, *saved).busy == []
    assert box.direct("status", *saved).out.count("/v1") == 2


def test_a_first_run_that_is_cut_short_can_be_found_and_gone_on_with(bare, world):
    world.publish("a/b-GGUF", {"b-Q4_K_M.gguf": Blob(8 * MIB)})
    world.misbehave(CDN, hold=MIB)
    first = bare.direct("model", "--model", "a/b-GGUF", "--set", "serve.devices=[]", wait=False)
    until(world.sent)
    first.kill()
    assert list(bare.direct("status", "--json").host["status"]["jobs"]) == ["model"]
    assert "ended model" in bare.direct("cancel").out
    world.behave()
    assert bare.direct("model", "--json").busy == ["model"] and not world.seen("ninfer")
    assert bare.exists("/home/ocadmin/models/a/b-GGUF/b-Q4_K_M.gguf")
    bare.direct("uninstall", "--purge", "--yes")
    assert "llama" not in bare.direct("provision", "--dry-run", "--only", "tools").text
