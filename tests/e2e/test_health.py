"""Knowing that a box is well: status, --check, alerts, and the watchdog."""

import json
import re
import time

import yaml

from tests.e2e.box import GREETING, HOME
from tests.lab.system import CHECKOUT, until

HOT, WORN = "0, 91, 60.5, 0x0000000000000044, 0", "1, 40, [N/A], [N/A], 3"
MEMORY = "/run/gpubox/ninfer-watch.json"
SLOW_NETWORK = "[Service]\nType=oneshot\nExecStart=/bin/sleep 99\n"
HOOK = """
import http.server
class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        open("/tmp/hook", "ab").write(self.rfile.read(int(self.headers["Content-Length"])) + b"\\n")
        self.send_response(204)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", 9999), Hook).serve_forever()
"""


TERSE = """
from gpubox.api import Health
from gpubox.recipes.ninfer import Ninfer
from gpubox.recipes.ninfer.engine import NinferEngine

NinferEngine.health = Health(dying="cudaError")


class Terse(Ninfer):
    pass
"""


def troubles(box, *flags, **options):
    ran = box.plain("status", "--check", *flags, code=None, **options)
    assert ran.code == (ran.out != "all is well\n")
    return ran.out.splitlines() if ran.code else []


def look(box, instance="ninfer"):
    """One turn of the watchdog, with no wait for its timer. Returns what it has added to ~/alerts."""
    box.run(f"systemctl stop {instance}-watch.timer; systemctl start {instance}-watch.service")
    said = box.run(f"cat {HOME}/alerts; rm {HOME}/alerts", check=False)
    return [line.partition(": ")[2] for line in said.splitlines()]


def test_status_shows_the_cards_and_check_names_each_trouble(box):
    assert troubles(box) == []
    assert "temperature 31 °C, power 118 W, throttling none, ECC errors 0" in box.plain("status").out
    box.put("/etc/lab/vitals", f"{HOT}\n{WORN}\n")
    box.run("systemctl kill --signal=KILL ninfer")
    box.run(f"mkdir /tmp/m; cd {HOME}; mount -t tmpfs -o size=1G tmpfs /tmp/m; mv ninfer_serve.log /tmp/m")
    box.run(f"ln -s /tmp/m/ninfer_serve.log {HOME}")
    assert [line.partition(" (")[0] for line in troubles(box)] == [
        "the server does not answer: ninfer.service is activating",
        "GPU 0 is in thermal slowdown, at 91 °C",
        "GPU 1 is faulty: it has had 3 uncorrected ECC errors",
        "the disk /tmp/m has only 1.1 GB free",
    ]
    assert box.chat() == GREETING
    shown = box.plain("status").out
    assert "power 60 W, throttling power cap and thermal" in shown and "power -, throttling -, ECC errors 3" in shown
    assert "1 since the last change" in shown and "1.1 GB on /tmp/m" in shown

    box.run("rm /etc/lab/vitals; mount -o remount,size=3G /tmp/m")
    for damage, undo, said in (
        ("echo 'GPU is lost' > /etc/lab/lost", "rm /etc/lab/lost", "a card is lost"),
        ("sed -i.was 2d /etc/lab/cards", "mv /etc/lab/cards{.was,}", "the driver does not reach GPU 1"),
        ("echo '0, ERR!, 1, 0x0, 0' > /etc/lab/vitals", "rm /etc/lab/vitals", "GPU 0 is faulty"),
        ("sed -i.was s/580/581/ /usr/lib/lab/nvml", "mv /usr/lib/lab/nvml{.was,}", "the driver needs a reboot"),
    ):
        box.run(damage)
        [line] = troubles(box)
        assert line.startswith(said)
        box.run(undo)
    box.inv("restart")
    assert box.inv("status").host["status"]["restarts"] == 0


def test_alerts_when_a_trouble_begins_and_ends(old):
    box, token = old, "hook-t0ken-in-a-path"
    command = f"id -un > who; cat >> 'alerts' # https://hook.test/{token}"
    wanted = {"alerts.command": json.dumps(command)}
    assert "has no alerts.command" in box.inv("status", "--check", "--alert", code=3).err
    box.inv("provision", host="lab-ocr")  # which moves it behind the gateway
    started = box.show("InvocationID", "paddleocr-vl")
    ran = box.inv("provision", "--save", host="lab-ocr", settings=wanted)
    assert "alerts.command is not saved" in ran.err and box.show("InvocationID", "paddleocr-vl") == started
    assert box.show("ActiveState", "paddleocr-vl-watch.timer") == "active"
    assert "temperature 35 °C, power -" in box.plain("status", host="lab-ocr").out
    outputs = [box.inv(task, host="lab-ocr", settings=wanted) for task in ("provision", "config", "export")]
    outputs.append(box.inv("model", "--from", "x", settings=wanted, code=2))
    outputs.append(box.inv("rollback", host="lab-ocr", settings=wanted, code=1))
    assert outputs[0].busy == [] and not any(token in each.text for each in (ran, *outputs))
    search = "grep -rlF -D skip --exclude '*.net' -f - /var/lib/gpubox /etc /run/gpubox /var/log"
    assert box.run(search, input=token) and not box.run(search, "ocadmin", input=token, check=False)

    assert look(box, "paddleocr-vl") == []
    box.inv("status", "--check", "--alert", host="lab-ocr")
    assert look(box, "paddleocr-vl") == ["this is a test message"] and box.run(f"cat {HOME}/who") == "ocadmin"
    box.inv("stop", host="lab-ocr")
    down = "the server does not answer: paddleocr-vl.service is inactive (dead)"
    assert (look(box, "paddleocr-vl"), look(box, "paddleocr-vl")) == ([f"trouble: {down}"], [])
    box.guest.reboot()
    box.inv("start", host="lab-ocr")
    assert look(box, "paddleocr-vl") == [f"over: {down}"]

    box.put("/etc/systemd/system/slow.service", "[Unit]\nBefore=paddleocr-vl.service\n" + SLOW_NETWORK)
    box.run("systemctl daemon-reload; systemctl stop paddleocr-vl; systemctl start --no-block slow paddleocr-vl")
    assert box.show("ActiveState", "paddleocr-vl") == "inactive" and look(box, "paddleocr-vl") == []
    box.run("systemctl stop slow")
    box.inv("restart", host="lab-ocr")

    assert box.inv("provision", host="lab-ocr").busy == []
    box.inv("uninstall", host="lab-ocr")
    box.inv("provision", host="lab-ocr")
    box.inv("status", "--check", "--alert", host="lab-ocr")
    box.run(": > /var/lib/gpubox/paddleocr-vl/alerts.json")
    assert "alerts.command is damaged" in box.inv("provision", host="lab-ocr").err
    assert box.inv("provision", host="lab-ocr", settings={"alerts.command": "none"}).busy == ["service"]
    assert box.run("ls /var/lib/gpubox/paddleocr-vl | grep alerts", check=False) == ""


def test_the_manuals_webhook_a_command_that_hangs_and_a_certificate_that_ends(box):
    [example] = re.findall(r"(?s)```yaml\n(.*?)```", (CHECKOUT / "docs/operating.md").read_text("utf-8"))
    line = yaml.safe_load(example)["defaults"]["alerts"]["command"]
    box.settings["alerts.command"] = json.dumps(line.replace("https://HOOK", "http://127.0.0.1:9999/secret-hook"))
    box.run("cd /root; openssl req -x509 -newkey rsa -nodes -days 13 -subj /CN=box -keyout pem -out pem")
    gateway = {"gateway.port": 8443, "gateway.tls": "{certificate: /root/pem, key: /root/pem}"}
    box.inv("provision", settings=gateway)
    assert "alerts.command exited 7" in box.inv("status", "--check", "--alert", code=1).err
    look(box)
    box.put("/tmp/hook.py", HOOK)
    box.run("systemd-run python3 /tmp/hook.py")
    until(lambda: box.run("ss -Hltn sport = 9999"))
    look(box)
    assert "trouble: the gateway's certificate lasts only" in json.loads(box.run("cat /tmp/hook"))["text"]

    box.inv("provision", settings={**gateway, "alerts.command": "sleep 999 | sleep 998"})
    assert "was cut off after 20 s" in box.inv("status", "--check", "--alert", code=1).err
    box.run("systemctl stop ninfer-watch.timer ninfer-watch.service")
    assert box.run("pgrep -c -x sleep", check=False) == "0"


def test_the_watchdog_revives_a_hung_engine_but_not_in_a_loop(box):
    def pass_two_minutes():
        memory = json.loads(box.run(f"cat {MEMORY}"))
        assert memory["silent_since"]
        box.put(MEMORY, json.dumps({**memory, "silent_since": memory["silent_since"] - 120}))

    box.inv("provision", settings={"alerts.command": "cat >> alerts"})
    with box.holding("load"):
        box.run("systemctl kill --signal=STOP ninfer")
        started = box.show("InvocationID")
        assert look(box) == ["trouble: the server does not answer: ninfer.service runs, but is frozen"]
        assert box.show("InvocationID") == started
        pass_two_minutes()
        assert look(box) == ["the watchdog restarted the server, since it had not answered for 2 minutes"]
        loading = box.show("InvocationID")
        box.put(MEMORY, json.dumps({**json.loads(box.run(f"cat {MEMORY}")), "silent_since": 0.001}))
        assert look(box) == [] and box.show("InvocationID") == loading != started
    assert box.chat() == GREETING and look(box)[0].startswith("over: the server does not answer")

    assert box.post("LAB_DIE") == 500
    assert look(box)[0].startswith("the watchdog restarted the server, since its engine was dead")
    assert box.chat() == GREETING and box.inv("status").host["status"]["restarts"] == 2


def age_the_stall(box, instance="ninfer"):
    path = f"/run/gpubox/{instance}-watch.json"
    memory = json.loads(box.run(f"cat {path}"))
    memory["stall"]["since"] -= 600
    box.put(path, json.dumps(memory))


def ask_aside(box, body, instance="ninfer"):
    """A client on the host, as the unit `client`. Returns once the watchdog would count its request as waiting."""
    curl = f"curl -sN -o /dev/null --unix-socket /run/gpubox/{instance}.sock --json @/tmp/body x/v1/chat/completions"
    box.put("/tmp/body", json.dumps(body))
    box.run(f"systemctl stop {instance}-watch.timer {instance}-watch.service; systemd-run --collect -u client {curl}")
    time.sleep(6.5)


def test_an_engine_that_moves_no_request_is_a_trouble_and_is_not_restarted(box):
    box.inv("provision", settings={"alerts.command": "cat >> alerts", "serve.extra_args": "--pending-timeout-ms 1000"})
    started, stalled = box.show("InvocationID"), "the server does not answer: requests have waited for over 10 minutes"
    with box.holding("slot"):
        ask_aside(box, {"model": "qwen3.8-27b", "messages": "LAB_HOLD"})
        assert look(box) == [] == troubles(box)
        box.run("systemctl stop client")  # it gives up
        age_the_stall(box)
        assert look(box)[0].startswith(f"trouble: {stalled}") and troubles(box)[0].startswith(stalled)
        assert "may be hung" in box.plain("doctor", code=1).out
    assert look(box)[0].startswith(f"over: {stalled}") and troubles(box) == []

    with box.holding("slot"):
        ask_aside(box, {"model": "qwen3.8-27b", "messages": "LAB_HOLD", "stream": True, "max_tokens": 99999})
        look(box)
    age_the_stall(box)
    look(box)
    assert troubles(box) == [] and box.show("InvocationID") == started


def test_a_long_answer_of_the_real_engine_is_no_stall(served):
    served.llama("provision", settings={"alerts.command": "cat >> alerts"})
    ask_aside(served, {"messages": [{"role": "user", "content": "Go"}], "ignore_eos": True}, "llama-cpp")
    assert look(served, "llama-cpp") == []
    age_the_stall(served, "llama-cpp")
    assert look(served, "llama-cpp") == [] and served.show("ActiveState", "client") == "active"
    assert json.loads(served.run("cat /run/gpubox/llama-cpp-watch.json"))["stall"] is None


def test_an_engine_with_a_sign_of_death_and_none_of_life(box):
    (recipe := box.folder / "terse.py").write_text(TERSE)
    box.inv("provision", "--recipe", recipe)
    started, dead = box.show("InvocationID"), ["the server does not answer: its log shows a dead engine"]
    box.run(f"systemctl stop ninfer-watch.timer; echo cudaError >> {HOME}/ninfer_serve.log")
    assert troubles(box, "--recipe", recipe) == dead
    look(box)
    assert troubles(box, "--recipe", recipe) == [] and box.show("InvocationID") == started
    assert box.post("LAB_DIE") == 500 and troubles(box, "--recipe", recipe) == dead
    look(box)
    assert box.chat() == GREETING
