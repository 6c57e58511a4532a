"""Changing a live server."""

import re
import threading

import anthropic
import openai
import pytest

from tests.e2e.box import CLONE, GREETING, HOME, MODEL_PATH, UNIT
from tests.lab.system import until
from tests.lab.world import GSQ

TRIAL = "/run/systemd/system.control/ninfer.service"
KEY = """s3cret $HOME "q" 'k' \\ %h `x`"""


@pytest.mark.parametrize(
    "settings, cause, line",
    [
        ({"source.ref": "broken"}, "does not compile", "not_declared"),
        ({"source.ref": "crashes"}, "a CUDA call failed", "cudaErrorIllegalAddress"),
        ({"source.ref": "mute"}, "does not generate", "service_unavailable"),
        ({"serve.max_context": 262144}, "does not fit", "runtime reservation requires"),
    ],
)
@pytest.mark.shares_guest
def test_a_bad_change_leaves_the_old_server_answering(box, settings, cause, line):
    unit = box.run(f"cat {UNIT}")
    said = box.inv("provision", settings=settings, code=1).err
    assert cause in said and line in said and "usage:" not in said
    assert box.post() == GREETING and box.run(f"cat {UNIT}") == unit
    assert box.inv("provision").busy == []
    afterwards = box.inv("doctor")
    assert (
        not afterwards.host["diagnosis"]["fault"]
        and "the last change failed" in afterwards.err
        and line in afterwards.err
    )


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.shares_guest
def test_the_cutover_completes_with_the_controller_gone(box, at_once):
    with box.holding("load"):
        running = box.start("provision", settings={"source.ref": "mute"})
        until(lambda: box.exists(TRIAL))
        running.kill()
        if at_once:
            running = box.start("provision").until_said("attaching")
    if not at_once:
        until(lambda: not box.job_runs("service"))
        assert box.post() == GREETING
        running = box.start("provision")
    assert running.wait().busy == []
    assert box.post() == GREETING


def test_a_power_cut_in_mid_cutover_boots_the_server_that_worked(box):
    with box.holding("load"):
        running = box.start("provision", settings={"source.ref": "mute"})
        until(lambda: box.exists(TRIAL))
        running.kill()
        box.guest.cut_power()
        box.guest.boot()
    assert box.chat() == GREETING
    assert "does not generate" in box.inv("provision", code=1).err  # the change that was cut short gets its trial
    assert box.inv("provision").busy == []


def test_rollback_is_not_undone_in_silence_and_three_releases_are_kept(box):
    assert "no earlier release" in box.inv("rollback", code=1).err
    for context in (1024, 2048, 4096):
        box.inv("provision", settings={"serve.max_context": context})
    assert box.run("find /var/lib/gpubox/ninfer/releases -mindepth 1 -type d | wc -l") == "3"
    box.inv("rollback")
    assert box.argv[-1] == "2048"
    assert "rolled back" in box.inv("provision", settings={"serve.max_context": 4096}, code=3).err
    assert box.inv("provision", settings={"serve.max_context": 2048}).busy == []
    box.inv("service", "--force", settings={"serve.max_context": 4096})
    assert box.argv[-1] == "4096"


def test_a_dead_engine_is_restarted_with_no_controller(box):
    invocation = box.show("InvocationID")
    assert box.post("LAB_DIE") == 500
    until(lambda: box.show("InvocationID") != invocation, 120, "the watchdog")
    assert box.chat() == GREETING


def test_a_dead_engine_is_diagnosed_and_mended_by_a_run(box):
    box.run("systemctl stop ninfer-watch.timer")
    assert (box.post("LAB_DIE"), box.post()) == (500, 503)
    assert "dead" in box.inv("doctor", code=1).host["diagnosis"]["cause"]
    assert "dead" in box.inv("verify", code=1).err
    assert box.inv("provision").busy == ["service", "verify"] and box.post() == GREETING


def test_a_busy_loading_or_stopped_engine_is_left_alone(opened):
    box = opened

    def watch():
        box.run("systemctl start ninfer-watch.service")
        return box.show("InvocationID"), box.show("ActiveState"), box.run(f"grep -c 'req ' {HOME}/ninfer_serve.log")

    settings = {"serve.extra_args": "--pending-timeout-ms 1000"}
    box.inv("provision", settings=settings)
    user = threading.Thread(target=until, args=[lambda: box.post("LAB_HOLD") == GREETING])
    with box.holding("slot"):
        user.start()
        until(lambda: box.post() == 503)
        before = watch()
        assert box.inv("provision", settings=settings).busy == [] and watch() == before
        running = box.start("verify", "--force").until_said("busy")
    running.wait()
    assert box.show("InvocationID") == before[0]
    user.join()

    assert (box.post("LAB_DIE"), box.post()) == (500, 503)
    box.inv("stop")
    assert watch()[1] == "inactive"
    with box.holding("load"):
        box.run("systemctl start ninfer")
        assert watch() == watch()


def test_verify_wants_the_port_to_be_the_units_own(opened):
    box = opened
    box.run(
        f"systemd-run -q --uid ocadmin {' '.join(box.argv)}; "
        "until [ $(ss -ltn | grep -c 8080) = 2 ]; do sleep 0.1; done"
    )
    assert "held by ninfer-serve (pid" in box.inv("verify", code=1).err


def test_verify_warns_when_the_controller_cannot_reach_the_port(box, world):
    box.run(f"ip rule add to {world.address} sport 8080 blackhole")
    assert "cannot reach" in box.inv("verify").host["warnings"][-1]


@pytest.mark.parametrize("auth, key", [("none", None), ("key", None), ("auto", KEY)])
def test_the_official_clients_work_from_the_closing_lines(opened, auth, key):
    said = opened.plain("provision", "--set", f"serve.auth={auth}", env={"GPUBOX_API_KEY": key} if key else {})
    told = dict(re.findall(r"(?m)^(\w+(?: \w+)?)  +(\S.*)$", said.out))
    assert ("GPUBOX_API_KEY" in told["API key"]) == bool(key) and "serve.profile" in told["Tip"]
    key = key or re.search(r"sk-\w+", told["API key"])[0]
    messages = [{"role": "user", "content": "hi"}]
    chat = openai.OpenAI(base_url=told["Base URL"], api_key=key).chat.completions
    assert chat.create(model=told["Model"], messages=messages).choices[0].message.content == GREETING
    claude = anthropic.Anthropic(base_url=told["Anthropic URL"], api_key=key).messages
    assert claude.create(model=told["Model"], messages=messages, max_tokens=200).content[-1].text == GREETING


def test_a_key_is_stored_nowhere_and_outlasts_runs_rollbacks_and_failures(box):
    ran = box.inv("provision", env={"GPUBOX_API_KEY": KEY})
    assert "s3cret" not in ran.text and (box.post(), box.post(key=KEY)) == (401, GREETING)
    assert box.run("grep -rl -D skip s3cret /etc /var/lib/gpubox /run/gpubox /home", check=False) == ""
    assert box.inv("provision").busy == box.inv("provision", env={"GPUBOX_API_KEY": KEY}).busy == []
    box.inv("provision", settings={"serve.max_context": 4096})
    box.inv("rollback")
    box.inv("provision", settings={"serve.max_context": 262144}, env={"GPUBOX_API_KEY": "other"}, code=1)
    assert (box.post(), box.post(key=KEY)) == (401, GREETING)
    box.inv("provision", env={"GPUBOX_API_KEY": "other"})
    assert (box.post(key=KEY), box.post(key="other")) == (401, GREETING)
    box.inv("provision", settings={"serve.auth": "none"})
    assert box.post() == GREETING


def test_a_profile_and_the_smaller_model(box, world):
    box.inv("provision", settings={"serve.profile": "fast"})
    assert "--spec mtp --lm-head-draft --draft-tokens 5" in " ".join(box.argv)
    small = next(iter(world.repos[GSQ[0]].values()))[GSQ[1]]
    box.inv("provision", settings={"serve.profile": "gsq-text", "model.size": small.size, "model.sha256": small.sha256})
    assert box.argv[1].endswith(GSQ[1]) and "262144" in box.argv and box.exists(MODEL_PATH)


def test_a_commit_that_was_rolled_back_does_not_return_with_another_change(box):
    box.inv("provision", settings={"source.ref": "next"})
    box.inv("rollback")
    assert "rolled back" in box.inv("provision", settings={"serve.port": 9000}, code=3).err
    box.inv("provision", settings={"serve.port": 9000, "source.ref": "v1"})
    assert box.chat(port=9000) == GREETING


def test_a_failed_build_does_not_move_a_clone_that_a_person_has_committed_in(box):
    box.inv("source", settings={"source.ref": "next"})
    commit = "git -c user.name=me -c user.email=me@example.invalid commit -qam mine; git rev-parse HEAD"
    theirs = box.run(f"cd {CLONE}; echo oops >> kernel.cu; {commit}", "ocadmin")
    box.inv("build", code=1)
    assert box.run(f"git -C {CLONE} rev-parse HEAD", "ocadmin") == theirs
