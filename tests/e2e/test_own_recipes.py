"""The manual's examples, from outside the checkout; and files and commands as steps."""

import json
import re

from tests.e2e import snapshots
from tests.e2e.box import GREETING, HOME
from tests.lab import llama
from tests.lab.clients import answers
from tests.lab.system import CHECKOUT

MINE, PREBUILT = re.findall(r"(?s)```python\n(.*?)```", (CHECKOUT / "docs/recipes.md").read_text("utf-8"))
AWKWARD = """
from gpubox.api import File, Shell
from gpubox.recipes.ninfer import Ninfer

class Mine(Ninfer):
    def steps(self, host):
        return [
            *super().steps(host),
            File("home", "~/a 中/$x%h.txt", "`id` $HOME\\r\\n", mode=0o666),
            File("closed", "/etc/closed", "text", mode=0o600, owner="root:adm"),
            File("hidden", "/root/hidden", "text"),
            Shell("words", run=["touch", "a b;c"], check=["test", "-e", "a b;c"]),
            Shell("fails", run="echo trying > /dev/stdout; echo error: no luck > /dev/stderr; exit 7", check="false"),
            Shell("idle", run="true", check="false"),
        ]
"""


def test_a_live_box_switches_to_a_subclass_with_no_restart(box):
    (box.folder / "mine.py").write_text(MINE)
    box.inventory.write_text(box.inventory.read_text().replace("  lab:\n", "  lab:\n    recipe: mine.py\n"))
    box.run("echo theirs > /etc/motd")
    before, started = box.files(), box.show("InvocationID")
    assert box.inv("provision", "--dry-run", cwd="/").busy == ["extras", "motd", "shared"] and box.files() == before
    assert box.inv("provision", cwd="/").busy == ["extras", "motd", "shared"]
    assert box.run("cat /etc/motd /var/lib/gpubox/ninfer/saved/motd*") == "Qwen is on port 8080.\ntheirs"
    commands = box.commands()
    assert box.inv("provision").busy == [] and box.commands() == commands + 1
    box.run("chmod 600 /etc/motd")
    assert box.inv("provision", "--only", "motd").busy == ["motd"] and box.run("stat -c %a /etc/motd") == "644"
    assert box.show("InvocationID") == started and box.post() == GREETING
    assert not box.inv("doctor").host["diagnosis"]["fault"]


def test_files_and_commands_that_are_awkward(bare):
    (bare.folder / "mine.py").write_text(AWKWARD)

    def run(steps, **options):
        return bare.inv("provision", "--recipe", "mine.py", "--only", steps, **options)

    assert run("home,closed,hidden,words").busy == ["home", "closed", "hidden", "words"]
    assert run("home,closed,hidden,words").busy == []
    listed = bare.run(f"stat -c '%U:%G %a %s' {HOME}/a\\ 中/* /etc/closed {HOME}/a\\ b\\;c; stat -c %U {HOME}/a\\ 中")
    assert listed.splitlines() == ["ocadmin:ocadmin 666 12", "root:adm 600 4", "ocadmin:ocadmin 644 0", "ocadmin"]
    bare.run("echo edited > /etc/closed")
    assert run("closed").busy == ["closed"] and bare.run("cat /var/lib/gpubox/ninfer/saved/closed*") == "edited"
    error = run("fails", code=1).host["error"]
    assert "exited 7" in error["message"] and error["evidence"] == ["error: no luck"]
    assert "still to do" in run("idle", code=1).err


def test_the_new_engine_serves_and_rolls_back(lab, boot):
    box = boot(over=snapshots.llama_built(lab))
    sha256 = box.run(
        "mkdir www; tar -czf www/p.tar.gz -C llama.cpp/build-gpubox bin; sha256sum < www/p.tar.gz", "ocadmin"
    )[:64]
    box.run(f"systemd-run -q python3 -m http.server -b 127.0.0.1 -d {HOME}/www 8000")
    (box.folder / "prebuilt.py").write_text(PREBUILT)
    entry = {
        "recipe": "prebuilt.py",
        "ssh": {"address": box.guest.address},
        "program": {"url": "http://127.0.0.1:8000/p.tar.gz", "sha256": sha256},
        "model": {"repo": llama.REPO},
    }
    box.inventory.write_text(box.inventory.read_text() + f"  mine: {json.dumps(entry)}\n")

    assert box.inv("provision", host="mine", env={"GPUBOX_API_KEY": "k3y"}).busy == [
        "program",
        "model",
        "gateway",
        "service",
        "verify",
    ]
    assert "Paris" in answers(f"http://{box.guest.address}:8090/v1", "any", "k3y")["OpenAI"]
    assert box.inv("provision", host="mine").busy == []
    assert "a flag is unknown" in box.inv("provision", host="mine", settings={"serve.extra_args": "--no"}, code=1).err
    box.inv("provision", host="mine", settings={"serve.max_context": 512})
    box.inv("rollback", host="mine")
    assert box.inv("status", host="mine").host["status"]["flags"][-1] == "2048"
    assert box.inv("export", host="mine").host["entry"]["serve"]["max_context"] == 2048
    assert box.inv("bench", "--runs", "1", "--prompt-tokens", "20", host="mine").host["bench"]["output_tokens"] > 1
