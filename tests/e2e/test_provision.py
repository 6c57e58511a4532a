"""The runbook, end to end."""

import signal

import pytest

from tests.e2e.box import BINARY, CLONE, CUTLASS, GREETING, HOME, MODEL_PATH, UNIT
from tests.lab import images, packages
from tests.lab.content import MIB
from tests.lab.system import until
from tests.lab.world import CDN, REVISION

STEPS = "tools cuda libs cutlass model source configure build gateway service verify".split()
FLAGS = "--tp 2 --devices 0,1 --host 0.0.0.0 --port 8080 --max-context 8192".split()


def test_a_bare_guest_answers_and_comes_back_after_a_reboot(untouched, world):
    bare = untouched
    before = bare.files()
    assert bare.inv("provision", "--dry-run").busy == STEPS
    assert bare.files() == before

    world.misbehave(CDN, hold=MIB)
    running = bare.start("provision").until_said("changed source")
    world.behave()
    ran = running.wait()
    assert ran.statuses == {"preflight": "ok", "driver": "ok", **dict.fromkeys(STEPS, "changed")}
    assert bare.chat() == GREETING
    assert bare.argv[1:] == [MODEL_PATH, *FLAGS]
    assert "sm_70" in bare.run(f"/usr/local/cuda-12.8/bin/cuobjdump --list-elf {bare.argv[0]}")
    assert bare.sha256() == world.model.sha256
    assert all(REVISION in request.url for request in world.seen("/resolve/")) and not world.seen("huggingface.co")
    assert ran.err.index("changed source") < ran.err.index("changed model") < ran.err.index("changed service")
    assert "logrotate" in bare.run("grep '^Commandline:.* cmake' /var/log/apt/history.log"), "one apt run for both"

    policy = bare.run("apt-cache policy libnvidia-compute-580")
    assert f"Candidate: {packages.VERSION}-0ubuntu0" in policy and f"{packages.VERSION}-1ubuntu1 -1" in policy
    bare.guest.reboot()
    assert bare.chat() == GREETING


def test_a_host_with_the_oldest_python(untouched):
    bare = untouched
    with images.python("3.8").open("rb") as tarball:
        bare.run("tar -xzC /opt; ln -s /opt/python/bin/python3 /usr/local/bin; rm /usr/bin/python3", stdin=tarball)
    bare.inv("provision")
    assert bare.chat() == GREETING
    assert bare.journal_count("COMMAND=/usr/local/bin/python3")
    for _ in range(5):  # probes import side by side, so one run can be lucky
        assert bare.inv("provision").busy == []
    bare.inv("provision", "--set", "serve.max_context=262144", code=1)
    assert bare.argv[1:] == [MODEL_PATH, *FLAGS]


def test_a_second_run_is_one_command_that_writes_and_asks_nothing(box, world):
    def state():
        asked = box.run(f"grep -c 'req ' {HOME}/ninfer_serve.log")
        return box.files(), box.show("InvocationID"), box.journal_count("sudo"), asked

    before, commands = state(), box.commands()
    ran = box.inv("provision")
    assert list(ran.statuses) == ["preflight", "driver", *STEPS] and ran.busy == []
    assert box.commands() == commands + 1
    assert state() == before and world.requests == []


def test_the_host_code_is_sent_only_while_the_host_has_no_whole_copy(either):
    def sent():
        before = int(either.run("cat /sys/class/net/eth0/statistics/rx_bytes"))
        assert either.inv("tools").busy == []
        return int(either.run("cat /sys/class/net/eth0/statistics/rx_bytes")) - before

    either.inv("tools")
    assert sent() < 30_000
    either.run("printf x | dd of=$(echo /var/lib/gpubox/code/*.pyz) bs=1 seek=5000 conv=notrunc")
    assert sent() > 60_000
    either.inv("cutlass")
    assert sent() < 30_000


@pytest.mark.parametrize(
    "damage, steps",
    [
        ("apt-get remove -y libswresample-dev", ["libs"]),
        ("apt-get remove -y git", ["tools"]),
        ("apt-get remove -y g++", ["tools"]),
        ("apt-get remove -y pkgconf", ["tools", "libs"]),
        ("apt-get remove -y cuda-nvcc-12-8", ["cuda"]),
        (f"rm -r {CUTLASS}", ["cutlass"]),
        (f"rm {CUTLASS}/docs/1.bin", ["cutlass"]),
        (f"truncate -s 20M {MODEL_PATH}", ["model"]),
        (f"rm {MODEL_PATH}", ["model"]),
        (f"rm {BINARY}", ["build"]),
        ("rm /var/lib/gpubox/ninfer/releases/current/ninfer-serve", ["service"]),
        ("systemctl stop ninfer", ["service", "verify"]),
        ("systemctl disable ninfer", ["service"]),
        (f"rm {UNIT}", ["service"]),
        ("systemctl disable --now ninfer-watch.timer", ["service"]),
        ("rm /etc/logrotate.d/ninfer", ["service"]),
    ],
)
@pytest.mark.shares_guest
def test_damage_is_mended_by_the_steps_concerned(box, damage, steps):
    box.run(damage)
    before, invocation = box.files(), box.show("InvocationID")
    assert box.inv("provision", "--dry-run").busy == steps
    assert box.files() == before
    assert box.inv("provision").busy == steps
    assert (box.show("InvocationID") == invocation) == ("verify" not in steps)
    assert box.inv("provision").busy == []
    assert box.chat() == GREETING


@pytest.mark.parametrize(
    "settings, steps",
    [
        ({"serve.port": 9000}, ["service", "verify"]),
        ({"build.defines.EXTRA": "'a b;$c'"}, ["configure", "build", "service", "verify"]),
        ({"source.ref": "next"}, ["source", "build", "service", "verify"]),
        ({"serve.log": "/var/log/ninfer.log"}, ["service", "verify"]),
        ({"source.ref": "v1"}, ["source"]),
    ],
)
def test_a_changed_setting_runs_the_steps_concerned(box, settings, steps):
    predicted = box.inv("provision", "--dry-run", settings=settings).busy
    ran = box.inv("provision", settings=settings)
    # What a ref holds is known only once it is fetched, so a dry run may name more.
    assert ran.busy == steps and set(steps) <= set(predicted) and predicted[0] == steps[0]
    assert "To keep it, put this in the inventory" in ran.err
    assert box.inv("provision", settings=settings).busy == []
    assert ("next" in box.chat(port=settings.get("serve.port", 8080))) == ("next" in settings.values())


def test_a_define_that_is_dropped_leaves_the_cache(box):
    box.inv("configure", settings={"build.defines.EXTRA": 1})
    assert box.inv("configure").busy == ["configure"]
    assert "EXTRA:" not in box.run(f"cat {CLONE}/build-v100-duo/CMakeCache.txt")


def test_local_edits_are_kept_and_built(box):
    box.run(f"sed -i 's/Hello from/Edited by/' {CLONE}/apps/variant.h", "ocadmin")
    assert box.inv("provision").busy == ["build", "service", "verify"]
    assert box.chat().startswith("Edited by")
    assert "local edits" in box.inv("provision", settings={"source.ref": "next"}, code=3).err
    assert "Edited by" in box.run(f"cat {CLONE}/apps/variant.h")


def test_force_checks_again_and_keeps_the_downloads(box, world):
    invocation = box.show("InvocationID")
    assert box.inv("provision", "--force").busy == [
        "cuda",
        "cutlass",
        "model",
        "source",
        "configure",
        "build",
        "gateway",
        "verify",
    ]
    assert world.sent() == world.sent("codeload") == 0 and box.show("InvocationID") == invocation


def test_only_and_from_choose_steps_and_a_lone_step_names_what_it_lacks(bare):
    assert list(bare.inv("provision", "--from", "build", "--only", "tools,verify", "--dry-run", code=1).statuses) == [
        "verify"
    ]
    assert "gpubox source --host lab" in bare.inv("build", code=1).err
    assert bare.inv("provision", "--only", "tools,source").statuses == {"tools": "changed", "source": "changed"}
    assert "needs cuda and libs and cutlass first" in bare.inv("configure", code=1).err


def test_serial_waits_for_the_model(box, world):
    box.run(f"rm -r {MODEL_PATH} {CLONE}")
    world.misbehave(CDN, rate=4 * MIB)
    said = box.inv("provision", "--serial", "--only", "model,source").err
    assert said.index("changed model") < said.index("changed source")


def test_a_download_outlives_the_controller(either, world):
    world.misbehave(CDN, hold=2 * MIB)
    running = either.start("model")
    until(lambda: world.sent() > 4 * MIB)
    running.kill()
    running = either.start("model").until_said("attaching")
    world.behave()
    assert running.wait().statuses == {"model": "changed"}
    assert either.sha256() == world.model.sha256 and world.sent() == world.model.size


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.shares_guest
def test_a_build_outlives_the_controller(box, how):
    box.run(f"cd {CLONE}/build-v100-duo; rm edge* {BINARY}")
    with box.holding("build"):
        running = box.start("build")
        until(lambda: box.exists(f"{CLONE}/build-v100-duo/edges.log"))
        running.process.send_signal(how)
        stopped = running.wait(130 if how == signal.SIGINT else -how)
        assert how == signal.SIGKILL or stopped.json["error"]["code"] == 130
        assert box.show("OOMScoreAdjust", "gpubox-ninfer-build") == "1000"
        running = box.start("build").until_said("attaching")
    running.wait()
    assert sorted(box.run(f"cat {CLONE}/build-v100-duo/edges.log").split()) == list("0123456789")


def test_a_compiler_killed_for_memory_means_fewer_jobs(box):
    box.run(f"touch {CLONE}/apps/serve.cpp; rm {BINARY}")
    running = box.start("build", settings={"build.jobs": 4})
    box.run(
        "until kill -9 $(pgrep -x cc1plus); do sleep 0.02; done",
        timeout=60,
    )
    assert "going on with 2 at a time" in running.wait().err
    assert box.exists(BINARY)


def test_the_compile_check_catches_a_toolkit_that_cannot_work(box):
    box.run("echo '#error damaged' >> /usr/local/cuda-12.8/include/crt/math_functions.h")
    error = box.inv("cuda", "--force", code=1).host["error"]
    assert "#error damaged" in error["message"] and "--reinstall cuda-toolkit-12-8" in error["fix"]


def test_old_ffmpeg_is_refused_by_name(boot):
    old = boot(suite="bookworm")
    assert "libavformat is 59." in old.inv("provision", "--only", "tools,libs", code=3).err
    assert "must be 60 or newer" in old.inv("libs", code=3).err


def test_awkward_text_stays_text(box):
    odd = """a b'c"d$HOME%h${x};中"""
    quoted = lambda text: "'" + text.replace("'", "''") + "'"  # noqa: E731
    settings = {
        "model.dir": quoted(f"~/{odd}"),
        "serve.log": quoted(f"~/{odd}/log"),
        "serve.extra_args": f"[--request-log-jsonl, {quoted(odd + chr(92))}]",
        "serve.environment.ODD": quoted(odd + "\\n"),
    }
    box.inv("provision", settings=settings)
    assert box.argv[1].startswith(f"{HOME}/{odd}/") and box.argv[-1] == odd + "\\"
    assert f"ODD={odd}\\n\0" in box.run(f"cat /proc/{box.show('MainPID')}/environ; echo .")
    assert "listening on" in box.run(f"logrotate -f /etc/logrotate.d/ninfer; zcat {HOME}/a*/log.1.gz")
    assert box.inv("provision", settings=settings).busy == []


def test_a_permanent_error_does_not_restart_for_ever(box):
    box.put(f"{UNIT}.d/quick.conf", "[Service]\nRestartSec=0.1\n")
    box.run(f"truncate -s 1M {MODEL_PATH}; systemctl daemon-reload; systemctl restart ninfer || true")
    until(lambda: box.show("ActiveState") == "failed")
    assert "truncated" in box.inv("doctor", code=1).host["diagnosis"]["cause"]
    assert box.inv("provision").busy == ["model", "service", "verify"]
