"""What a real power cut leaves: files that are gone, empty, short or full of zeros."""

import os
import random

import pytest

from tests.e2e import snapshots
from tests.e2e.box import BINARY, CLONE, GREETING, HOME, UNIT
from tests.e2e.snapshots import KEY
from tests.lab.content import Bytes
from tests.lab.world import CDN

STATE = "/var/lib/gpubox"
# The files that gpubox wrote, in kinds, so that a few rounds meet each kind.
KINDS = [
    f"{STATE}/code {STATE}/ninfer -maxdepth 1",
    f"{STATE}/ninfer/releases",
    f"{STATE}/_gateway",
    f"{STATE}/ninfer/stamps {STATE}/ninfer/jobs",
    "/etc ( -name '*ninfer*' -o -name 'gpubox*' -o -name 'cuda-*.list' )",
    f"{HOME}/ninfer_models {HOME}/ninfer_serve.log -maxdepth 3",
    f"{CLONE}/.git ! -name '*.sample'",
    f"{CLONE} ! -path '*/.git/*' ! -path '*/build-*'",
    f"{CLONE}/build-v100-duo ! -path '*/3.*'",
]
HARMS = {
    "gone": "rm $f",
    "empty": "truncate -s 0 $f",
    "short": "truncate -s $((size / 2)) $f",
    "zeros": "truncate -s 0 $f; truncate -s $size $f",
}


def harm(box, path, how):
    """On a copy that then takes its name, since a running program cannot be written to."""
    box.run(
        f"f='{path}.harmed'; cp -p '{path}' $f; size=$(stat -c %s $f); {HARMS[how]}; "
        f"rm '{path}'; [ ! -e $f ] || mv $f '{path}'"
    )


def is_mended(box):
    box.inv("provision")
    box.guest.reboot()
    assert (box.chat(), box.chat(key=KEY)) == (401, GREETING)
    assert box.inv("provision").busy in ([], ["verify"])  # a reboot makes a new process, which is yet to be asked
    return box.inv("provision").busy == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUBOX_DAMAGE_ROUNDS", len(KINDS)))))
def test_any_one_file_is_mended(keyed, seed):
    chance, kind = random.Random(seed), KINDS[seed % len(KINDS)].replace("(", r"\(").replace(")", r"\)")
    path, how = chance.choice(sorted(keyed.run(f"find {kind} -type f").splitlines())), chance.choice(list(HARMS))
    print(path, how)
    harm(keyed, path, how)
    assert is_mended(keyed)
    ran = keyed.inv("rollback", code=None)
    assert ran.code == 0 or ran.host["error"]["message"].startswith(("there is no earlier", "release "))
    assert (keyed.post(), keyed.post(key=KEY)) == (401, GREETING)


@pytest.mark.parametrize(
    "pattern, how",
    [
        (f"{STATE}/code/*.pyz", "empty"),
        (f"{STATE}/ninfer/releases/current/ninfer-serve", "short"),
        (f"{STATE}/ninfer/access.json", "gone"),
        (f"{UNIT}.d/gpubox-network.conf", "short"),
        (UNIT, "short"),
        (f"{CLONE}/apps/serve.cpp", "short"),
    ],
)
@pytest.mark.shares_guest
def test_these_are_mended_with_no_restart(keyed, pattern, how):
    started = keyed.show("InvocationID")
    harm(keyed, keyed.run(f"realpath {pattern}"), how)
    keyed.inv("provision")
    assert keyed.show("InvocationID") == started and is_mended(keyed)


def test_a_cut_build_is_not_copied_into_a_release(box):
    for path in (BINARY, f"{CLONE}/build-v100-duo/apps/CMakeFiles/ninfer-serve.dir/serve.cpp.o"):
        harm(box, path, "short")
    box.run(f"systemctl stop ninfer; rm {STATE}/ninfer/releases/current/ninfer-serve")
    assert box.inv("provision").busy == ["build", "service", "verify"] and box.post() == GREETING


@pytest.mark.parametrize(
    "damage", [": > .git/HEAD", "truncate -s 20 .git/index", "rm -rf .git/objects/*", "rm -rf .git"]
)
def test_a_clone_that_git_cannot_read_is_cloned_again_with_its_edits(box, damage):
    box.run(f"git init -q; cd {CLONE}; sed -i 's/Hello from/Edited by/' apps/variant.h; {damage}", "ocadmin")
    assert "git could not read" in box.inv("provision").err
    assert box.post().startswith("Edited by") and box.inv("provision").busy == []


def test_a_persons_damaged_clone_is_set_aside_whole(hand_built):
    hand_built.run(f"cd {CLONE}; echo mine > notes; : > .git/HEAD", "ocadmin")
    hand_built.inv("provision")
    assert hand_built.run(f"cat {CLONE}.aside-*/notes") == "mine" and hand_built.post() == GREETING


def test_a_tarball_that_was_cut_before_it_was_hashed(bare, world):
    cut = Bytes((world.github / "cutlass.tar.gz").read_bytes()[:300_000])
    commit = world.publish("a/b", {"cut.tar.gz": cut})
    settings = {"cutlass.url": f"https://hf-mirror.com/a/b/resolve/{commit}/cut.tar.gz", "cutlass.sha256": cut.sha256}
    error = bare.inv("cutlass", settings=settings, code=1).host["error"]
    assert "is cut short" in error["message"] and "cutlass.sha256" in error["fix"] and not world.seen(CDN)


def test_an_environment_is_made_again_once_its_server_is_down(bare):
    bare.guest.add_iluvatar()
    bare.inv("provision", host="lab-ocr")
    bare.run(f": > $(find {HOME}/paddleocr-vl/environments -name api_server.py); systemctl stop paddleocr-vl")
    assert bare.inv("provision", host="lab-ocr").busy == ["packages", "service", "verify"]

    for path in bare.run(f"ls {HOME}/paddleocr-vl/environments/*/finished").splitlines():
        harm(bare, path, "zeros")
    bare.run("systemctl stop paddleocr-vl")
    assert bare.inv("provision", host="lab-ocr").busy == ["service", "verify"]


def test_the_real_engines_release_is_mended(lab, boot):
    box = boot(over=snapshots.llama_serving(lab))
    harm(box, box.run(f"realpath {STATE}/llama-cpp/releases/current/llama-server"), "short")
    box.guest.reboot()
    assert "Paris" in box.inv("provision", host="lab-llama").host["server"]["answer"]


@pytest.mark.parametrize("lost", [f"{HOME}/logs", f"{STATE}/ninfer/releases/current/secrets.env"])
def test_a_server_is_not_stopped_while_its_unit_lacks_a_file(box, lost):
    settings = {"serve.log": "~/logs/serve.log", "serve.environment.HF_TOKEN": "hunter22"}
    box.inv("provision", settings=settings)
    box.run(f"rm -r {lost}")
    assert "is missing" in box.inv("restart", settings=settings, code=3).err and box.post() == GREETING
    box.inv("provision", settings=settings)
    box.inv("restart", settings=settings)


def test_a_lost_history_loses_no_release(box):
    box.inv("provision", settings={"serve.port": 9000})
    harm(box, f"{STATE}/ninfer/history.json", "empty")
    box.inv("rollback")
    assert box.post() == GREETING
