"""Every day: status, logs, start and stop, doctor, bench, uninstall; and a rack."""

import signal

import pexpect

from tests.cli import GPUBOX, Running, environment
from tests.e2e import snapshots
from tests.e2e.box import CLONE, GREETING, HOME, MODEL_PATH, UNIT, as_flags, inside_the_lab
from tests.lab.content import MIB
from tests.lab.system import until
from tests.lab.world import CDN


def test_status_and_the_service_verbs(box):
    def status():
        return box.inv("status").host["status"]

    now = status()
    assert (now["service"], now["model"], now["flags"], len(now["gpus"])) == (
        "active (running)",
        MODEL_PATH,
        box.argv[2:],
        2,
    )
    assert now["release"] in box.argv[0] and now["release"] in box.plain("status").out
    box.inv("stop")
    box.inv("disable")
    assert (status()["service"], status()["enabled"]) == ("inactive (dead)", False)
    assert "stopped" in box.inv("doctor").err
    box.inv("enable")
    for verb in ("start", "restart"):
        invocation = box.show("InvocationID")
        with box.holding("load"):
            running = box.start(verb).until_said("waiting for the model to load")
        running.wait()
        assert box.show("InvocationID") != invocation and "done finish" in box.run(f"tail -1 {HOME}/ninfer_serve.log")
    assert box.inv("start").statuses == {"start": "ok"} and box.inv("provision").busy == []


def test_logs(box):
    assert "listening on" in box.plain("logs").out and len(box.plain("logs", "--lines", "2").out.splitlines()) == 2
    assert "Linking CXX executable" in box.plain("logs", "--step", "build").out
    assert "it has: driver, tools" in box.plain("logs", "--step", "nope", code=2).err
    assert box.inv("logs", "--step", "driver").host["warnings"] == ["the log of driver is empty"]
    running = Running("logs", "--follow", "--lines", "1", "--host", "lab", "--inventory", box.inventory)
    try:
        running.process.stdout.readline()
        box.run(f"logrotate -f /etc/logrotate.d/ninfer; echo after rotation >> {HOME}/ninfer_serve.log")
        assert running.process.stdout.readline() == "after rotation\n"
        running.process.send_signal(signal.SIGINT)
        assert "error" not in running.wait(130).text
    finally:
        running.kill()


def test_doctor_on_a_host(box):
    def diagnosis():
        return box.inv("doctor", code=1).host["diagnosis"]

    assert "direct P2P disabled" in box.inv("doctor").host["diagnosis"]["noise"][0]
    box.run(f"sed -i 's/--port 8080/& --bogus/' {UNIT}; systemctl daemon-reload; systemctl restart ninfer")
    until(lambda: box.show("SubState") == "auto-restart")
    assert diagnosis()["lines"][0].endswith("unknown argument: --bogus")
    assert "does not accept a flag" in box.inv("status").host["status"]["last_error"]
    box.run("rm /var/lib/gpubox/ninfer/releases/*/ninfer-serve -f; systemctl restart ninfer || true")
    assert "status=203" in diagnosis()["lines"][0]


def test_doctor_finds_a_step_that_failed(bare, world):
    world.misbehave("archive.ubuntu.com", status=503)
    bare.inv("tools", settings={"network.patience": 1}, code=1)
    assert "network.apt_mirror" in bare.inv("doctor", code=1).host["diagnosis"]["fix"]


def test_bench_reports_what_the_server_streamed(box):
    figures = box.inv("bench", "--runs", "2", "--prompt-tokens", "500", "--output-tokens", "40").host["bench"]
    assert len(figures["samples"]) == 2 and figures["output_tokens"] == 40 and 498 <= figures["prompt_tokens"] <= 501
    for sample in figures["samples"]:
        assert sample["prompt_tokens_per_second"] == sample["prompt_tokens"] / sample["first_token_seconds"]
    assert "DECODE TOK/S" in box.plain("bench", "--runs", "1", "--output-tokens", "8").out
    assert "lower --prompt-tokens" in box.inv("bench", "--prompt-tokens", "9000", code=1).err


def test_uninstall_then_purge(box):
    box.run(f"echo mine > {HOME}/ninfer_models/notes.txt", "ocadmin")
    box.inv("uninstall")
    assert box.run("find /etc -iname '*ninfer*'; pgrep ninfer-serve", check=False) == "" and box.exists(MODEL_PATH)
    assert box.inv("provision").busy == ["gateway", "service", "verify"]
    said = box.inv("uninstall", "--purge", code=2).err
    assert MODEL_PATH in said and CLONE in said and box.post() == GREETING
    terminal = pexpect.spawn(
        GPUBOX, ["uninstall", "--purge", "--host", "lab", "--inventory", str(box.inventory)], env=environment()
    )
    terminal.expect(r"\[y/N\] ")
    terminal.sendline("y")
    terminal.read()
    assert terminal.wait() == 0
    assert box.run(f"find {HOME}/[nN]* -type f") == f"{HOME}/ninfer_models/notes.txt"
    assert not box.exists("/var/lib/gpubox/ninfer/releases") and "V100" in box.run("nvidia-smi -L")
    box.inv("uninstall", "--purge", "--yes")


def test_a_terminal_gets_bars_with_rate_and_time_left(bare, world):
    world.misbehave(CDN, rate=2 * MIB)
    argv = ["model", "--host", "lab", "--inventory", str(bare.inventory)]
    terminal = pexpect.spawn(GPUBOX, argv, env=environment(), dimensions=(24, 80), encoding="utf-8")
    terminal.expect(r"model: downloading +\d+%\|.*\| [\d.]+M/33.6M [\d.]+MB/s 00:0\d left")
    terminal.expect("changed model")
    assert terminal.wait() == 0


def test_a_build_shows_its_count_and_no_time_left(box):
    box.run(f"echo 0.3 > /etc/lab/edge-seconds; cd {CLONE}/build-v100-duo; ninja -t clean", "root")
    terminal = box.terminal("build")
    terminal.expect(r"build: compiling[^\r]*\| [2-9]/\d+ 00:\d\d *\r")
    terminal.expect("changed build")
    assert "left" not in terminal.before and terminal.wait() == 0


def test_a_rack(lab, boot):
    boxes = {name: boot(over=snapshots.provisioned(lab)) for name in "abcd"}
    a, b, c, d = boxes.values()
    a.inventory = lab.inventory(a.folder, **{name: box.guest for name, box in boxes.items()})

    def outcome(ran):
        return [host["ok"] for host in ran.json["hosts"]], [box.argv[-1] for box in boxes.values()]

    b.run("systemctl stop ssh")
    ran = a.inv("provision", host="rack", settings={"serve.max_context": 1024}, code=4)
    assert outcome(ran) == ([True, False, True, True], ["1024", "8192", "1024", "1024"])
    table = a.plain("status", host="rack", code=4).out.splitlines()
    assert [row.split()[:2] for row in table] == [
        ["HOST", "SERVICE"],
        ["a", "active"],
        ["b", "unknown"],
        ["c", "active"],
        ["d", "active"],
    ]

    b.run("systemctl start ssh")
    b.put(
        f"{UNIT}.d/broken.conf",
        "[Service]\nExecStartPre=/bin/sh -c '! systemctl cat ninfer | grep -q context.[2]048'\n",
    )
    ran = a.inv("provision", "--batch", "2", host="a,b,c,d", settings={"serve.max_context": 2048}, code=1)
    assert outcome(ran) == ([True, False, False, False], ["2048", "8192", "1024", "1024"])
    assert "an earlier batch failed" in ran.err


def test_a_fix_keeps_the_settings_that_its_task_uses(bare):
    bare.inv("tools")
    elsewhere = {"source.url": "https://github.com/somebody/fork.git", "ssh.reconnect": 60}
    fix = bare.inv("build", settings=elsewhere, code=1).host["error"]["fix"]
    assert fix.startswith("gpubox source ") and fix.endswith(" ".join(as_flags(elsewhere)))


def test_a_short_commit_id_that_the_clone_or_a_release_knows(box, world):
    def at(ref, *flags, **options):
        return box.inv("source", *flags, settings={"source.ref": ref}, **options).host["steps"][0]["detail"]

    first = box.inv("status").host["status"]["commit"]
    second = at("next").removeprefix("at ")
    world.reset()
    assert (at(first[:7]), at(second)) == (f"at {first[:12]}", f"at {second}") and world.requests == []
    for flags, options in (((), {}), (("--via", "controller"), {"program": inside_the_lab(box)})):
        box.run(f"rm -rf {CLONE}")
        assert at(first[:12], *flags, **options) == f"at {first[:12]}"
    assert box.inv("source", settings={"source.ref": first[:12]}).busy == []
    assert "must be whole" in box.inv("source", settings={"source.ref": second}, code=1).err
