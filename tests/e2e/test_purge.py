"""Only what gpubox made is deleted."""

import shlex

import pytest

from tests.e2e import snapshots
from tests.e2e.box import CLONE, CUTLASS, GREETING, HOME, MODEL_PATH

GIT = "git -c user.name=me -c user.email=me@example.invalid"
COMMIT = f"{GIT} commit -qm mine"


def purge(box, **options):
    """What was listed as removed, and all that was said."""
    said = box.inv("uninstall", "--purge", "--yes", **options).err
    listed = said.partition("which gpubox made:\n")[2].partition("it spares")[0]
    return [line.strip() for line in listed.splitlines() if line.startswith("    /")], said


def test_a_home_that_is_a_repository_is_spared(box):
    box.run(f"git init -q; git add .bashrc; {COMMIT}", "ocadmin")
    removed, said = purge(box, settings={"source.dir": HOME})
    assert box.exists(f"{HOME}/.git/HEAD") and box.exists(f"{HOME}/.bashrc") and f"    {HOME} (yours" in said
    assert {CLONE, CUTLASS, MODEL_PATH} <= set(removed) and not any(map(box.exists, removed)) and "rm -rf" not in said


def test_what_was_adopted_is_spared_with_the_line_that_removes_it(hand_built):
    box, theirs = hand_built, [CLONE, CUTLASS, MODEL_PATH, f"{HOME}/ninfer_serve.log"]
    box.inv("provision")
    removed, said = purge(box)
    assert all(path.startswith("/var/lib/gpubox/") for path in removed) and all(map(box.exists, theirs))
    line = next(line for line in said.splitlines() if "rm -rf" in line)
    assert set(theirs) <= set(shlex.split(line))
    box.run(line, "ocadmin")
    assert not any(map(box.exists, theirs))


@pytest.mark.parametrize(
    "change",
    [
        "echo mine > notes.txt",
        "echo // >> kernel.cu",
        f"echo // >> kernel.cu; git add -u; {COMMIT}",
        f"(echo From: me '<me@example.invalid>'; echo Subject: mine; echo; echo // >> kernel.cu; git diff) > /tmp/p; "
        f"git checkout -q kernel.cu; {GIT} am /tmp/p",
    ],
)
def test_what_a_person_has_since_made_theirs_is_spared(box, change):
    box.run(f"cd {CLONE}; {change}; rm {MODEL_PATH}; echo mine > {MODEL_PATH}", "ocadmin")
    removed, said = purge(box)
    assert box.exists(f"{CLONE}/kernel.cu") and box.run(f"cat {MODEL_PATH}") == "mine"
    assert CUTLASS in removed and "files of yours" in said


@pytest.mark.parametrize("change", ["touch -d 2001-01-01 mine.h", "echo // >> $(find . -name '*.h' | head -1)"])
def test_an_unpacked_tarball_with_a_persons_work_is_spared(box, change):
    box.run(f"cd {CUTLASS}; {change}", "ocadmin")
    removed, said = purge(box)
    assert CLONE in removed and box.exists(CUTLASS) and f"{CUTLASS} (it holds edits" in said


@pytest.mark.parametrize(
    "change, mine",
    [
        ("cp -p build-v100-duo/apps/ninfer-serve{,.good}", "build-v100-duo/apps/ninfer-serve.good"),
        ("rm -rf .git; echo // >> kernel.cu", "kernel.cu"),
        ("git update-index --assume-unchanged kernel.cu; echo // >> kernel.cu", "kernel.cu"),
        ("touch -d 2001-01-01 .git/hooks/mine", ".git/hooks/mine"),
    ],
)
def test_a_file_that_git_does_not_show_is_spared(box, change, mine):
    box.run(f"cd {CLONE}; {change}", "ocadmin")
    removed, said = purge(box)
    assert box.exists(f"{CLONE}/{mine}") and f"such as {mine}" in said and CUTLASS in removed


def test_files_beside_gpuboxs_own_are_spared_and_its_rebuilds_are_not(box):
    state, log = "/var/lib/gpubox", "/var/log/gpubox-gateway.log"
    release = box.run(f"realpath {state}/ninfer/releases/current")
    mine = [f"{release}/notes", f"{state}/ninfer/releases/backup/release.json", f"{state}/ninfer/stamps/notes"]
    mine += [f"{state}/_gateway/notes", f"{state}/_gateway/tls/mine.pem", f"{log}.backup"]
    box.run("\n".join(f"install -D /dev/null {path}" for path in mine))
    box.settings = {"serve.keep_releases": 1, "gateway.port": 8443}
    box.inv("provision", settings={"source.ref": "next"})
    box.inv("provision", settings={"source.ref": "crashes"}, code=1)
    box.run("git -C NInfer-V100-Duo status", "ocadmin")
    removed, _ = purge(box)
    assert all(map(box.exists, mine)) and box.run(f"ls {release}") == "notes" and CLONE in removed
    assert box.run(f"grep -rl PRIVATE {state}/_gateway", check=False) == "" and not box.exists(log)


def test_a_model_that_another_instance_reaches_by_a_link_is_spared(box):
    box.run("ln -s ninfer_models linked", "ocadmin")
    second = {"instance": "second", "serve.port": 9000, "model.dir": "~/linked"}
    box.inv("provision", settings=second)
    assert f"{MODEL_PATH} (the instance second needs it)" in purge(box)[1]
    box.inv("restart", settings=second)
    assert MODEL_PATH in purge(box, settings=second)[0] and not box.exists(MODEL_PATH)


def test_a_file_that_comes_while_the_question_is_open_is_spared(box):
    terminal = box.terminal("uninstall", "--purge")
    terminal.expect_exact("[y/N]")
    box.run(f"touch {CUTLASS}/mine", "ocadmin")
    terminal.sendline("y")
    terminal.expect("is removed")
    assert box.exists(f"{CUTLASS}/mine") and not box.exists(CLONE)


def test_an_environment_with_a_persons_file_is_neither_cleared_nor_purged(bare):
    bare.guest.add_iluvatar()
    bare.inv("provision", host="lab-ocr")
    folder = bare.run(f"echo {HOME}/paddleocr-vl/environments/env-*")
    bare.run(f"echo mine > {folder}/first; rm {folder}/finished", "ocadmin")
    assert bare.inv("provision", host="lab-ocr").busy == ["packages"]
    bare.run(f": > $(find {folder} -name api_server.py)")
    assert "is running from it" in bare.inv("packages", "--force", host="lab-ocr", code=3).err
    bare.inv("stop", host="lab-ocr")
    fault = bare.world.misbehave("paddlepaddle.org.cn", status=404)
    bare.inv("provision", host="lab-ocr", code=1)
    assert fault.hits and bare.exists(f"{folder}/first")
    bare.world.behave()
    bare.inv("provision", host="lab-ocr")
    bare.run(f"echo mine > {folder}/lib/second", "ocadmin")
    purge(bare, host="lab-ocr")
    assert bare.run(f"cat {folder}.aside-*/first {folder}/lib/second") == "mine\nmine"


def test_a_box_of_the_first_release_loses_what_can_be_proved(old):
    purge(old)
    purge(old, host="lab-ocr")
    left = old.run(f"cd {HOME}; find [a-zA-Z]* -type f").splitlines()
    assert left == ["paddleocr-vl/log/workerlog.0"]


def test_a_hand_built_box_that_the_first_release_adopted_keeps_all(hand_built):
    hand_built.inv("provision", program=snapshots.as_released(hand_built))
    before = hand_built.run(f"find {HOME} -type f")
    purge(hand_built)
    assert hand_built.run(f"find {HOME} -type f") == before


def test_it_runs_on_a_full_disk(keyed):
    keyed.run(
        "cp -a /var/lib/gpubox /tmp/state; mount -t tmpfs -o size=16M tmpfs /var/lib/gpubox; "
        "cp -a /tmp/state/. /var/lib/gpubox"
    )
    assert keyed.post(key=snapshots.KEY) == GREETING
    keyed.run("rm /var/lib/gpubox/code/*; cat /dev/zero > /var/lib/gpubox/filler", check=False)
    assert "/var/lib/gpubox/ninfer/releases" in purge(keyed)[0]
    assert not keyed.exists(MODEL_PATH) and keyed.run("pgrep ninfer-serve", check=False) == ""


def test_a_purge_does_not_advise_removing_what_the_owners_other_service_uses(hand_built):
    hand_built.put("/etc/systemd/system/mine.service", f"[Service]\nExecStart=/bin/cat {MODEL_PATH}\n")
    said = hand_built.inv("uninstall", "--purge", "--yes").err
    (advice,) = (line for line in said.splitlines() if "rm -rf" in line)
    assert CLONE in advice and MODEL_PATH not in advice and hand_built.exists(MODEL_PATH)
