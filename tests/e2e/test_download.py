"""The download mechanism against misbehaving servers, with the bytes counted at the server."""

import pytest

from tests.e2e.box import HOME, MODEL_PATH
from tests.lab.content import MIB, Blob
from tests.lab.system import until
from tests.lab.world import CDN, FILE, MODEL

FOLDER = f"{HOME}/ninfer_models"
IMPATIENT = {"network.patience": 8}
FAULTS = {
    "cuts": [(CDN, {"cut": 3 * MIB})],
    "resets": [(CDN, {"reset": 3 * MIB, "times": 6})],
    "stalls": [(CDN, {"stall": MIB, "times": 5})],
    "5xx": [(CDN, {"status": 503, "times": 6}), ("hf-mirror", {"status": 502, "times": 3})],
    "an expired signature": [(CDN, {"cut": MIB, "times": 4}), (CDN, {"status": 403, "times": 4})],
    "an unmarked error": [
        (CDN, {"junk": True, "times": 2}),
        (CDN, {"cut": MIB, "times": 4}),
        (CDN, {"junk": True, "times": 4}),
    ],
    "a page with status 200": [(CDN, {"cut": MIB, "times": 4}), (CDN, {"status": 200, "times": 5})],
}


def complete(box, world, most=1.1, missing=None):
    assert box.sha256() == world.model.sha256
    assert world.sent() <= most * (missing or world.model.size)
    assert box.run(f"ls {FOLDER} | grep -c part", check=False) == "0"


def test_it_carries_on_through_faults(either, world):
    for name, faults in FAULTS.items():
        world.reset()
        either.run(f"rm -f {MODEL_PATH}")
        made = [world.misbehave(where, **how) for where, how in faults]
        either.inv("model", settings=IMPATIENT)
        assert all(fault.hits for fault in made), name
        complete(either, world)


@pytest.mark.parametrize("connections", [4, 2])
def test_it_uses_as_many_connections_as_it_may(bare, world, connections):
    world.misbehave(CDN, rate=4 * MIB)
    running, most = bare.start("model", settings={"network.connections": 2} if connections == 2 else {}), 0
    while running.process.poll() is None:
        most = max(most, until(lambda: 1 + sum(request.open for request in world.seen(CDN))) - 1)
    running.wait()
    assert most == connections


@pytest.mark.parametrize("told", [{"Retry-After": 3}, {"RateLimit": '"resolvers";r=0;t=3'}])
def test_it_waits_as_told_even_past_its_patience(bare, world, told):
    world.misbehave("hf-mirror", status=429, headers=told, times=1)
    bare.inv(
        "model", settings={"model.endpoints": "https://hf-mirror.com", "network.connections": 1, "network.patience": 2}
    )
    first, second = world.seen("hf-mirror")
    assert second.at - first.at >= 3
    complete(bare, world)


def test_a_server_that_is_slow_to_answer_is_given_more_time(bare, world):
    world.misbehave(CDN, delay=22)
    said = bare.inv("model", settings={"network.patience": 120}).err
    assert "nothing arrived for 20 s" in said
    complete(bare, world, most=2)


def test_a_server_without_range(either, world):
    world.misbehave(CDN, no_range=True, cut=5 * MIB, times=4)
    world.misbehave(CDN, no_range=True)
    either.inv("model")
    complete(either, world, most=4)


def test_while_bytes_arrive_it_never_gives_up(bare, world):
    slow = Blob(200_000, seed=5)
    world.publish("slow/model", {"m.ninfer": slow})
    world.misbehave(CDN, rate=25_000, cut=30_000)
    bare.inventory.write_text(bare.inventory.read_text().replace(world.model.sha256, slow.sha256))
    bare.inv(
        "model",
        settings={"model.repo": "slow/model", "model.file": "m.ninfer", "model.size": slow.size, "network.patience": 2},
    )
    assert bare.sha256(f"{FOLDER}/m.ninfer") == slow.sha256


@pytest.mark.parametrize("how", ["reboot", "power cut"])
def test_one_invocation_goes_on_through_a_restart_of_the_host(either, world, how):
    world.misbehave(CDN, rate=MIB // 2)
    running = either.start("model")
    until(lambda: world.sent() > 6 * MIB)
    if how == "reboot":
        either.guest.reboot()
    else:
        either.guest.cut_power()
        either.guest.boot()
    world.behave()
    assert "connected again" in running.wait().err
    complete(either, world)


def test_it_moves_to_the_next_endpoint_with_its_bytes(bare, world):
    world.misbehave(CDN, cut=4 * MIB, times=4)
    world.misbehave("hf-mirror", status=503, skip=4)
    assert "trying huggingface.co" in bare.inv("model").err
    assert world.seen("/resolve/")[0].url.startswith("hf-mirror.com")
    complete(bare, world)


def test_without_progress_it_names_each_endpoint_and_the_cures(bare, world):
    world.misbehave("hf-mirror", status=503)
    world.misbehave("huggingface.co", status=200)
    said = bare.inv("model", settings={"network.patience": 2}, code=1).err
    assert "hf-mirror.com: HTTP 503" in said and "huggingface.co: an HTML page" in said
    assert "network.proxy" in said and "--via controller" in said and not bare.exists(MODEL_PATH)


def test_a_model_with_no_pinned_hash_comes_from_a_mirror_only_when_the_settings_name_it(bare, world):
    unpinned = {"model.repo": "PaddlePaddle/PaddleOCR-VL-1.5", "network.patience": 2}
    world.misbehave("huggingface.co", status=503)
    world.misbehave("modelscope.cn", status=503)
    error = bare.inv("model", host="lab-ocr", settings=unpinned, code=1).host["error"]
    assert not world.seen("hf-mirror")
    flags = error["message"].splitlines()[1].rpartition(": ")[2].split()
    assert bare.inv("model", *flags, host="lab-ocr", settings=unpinned).busy == ["model"] and world.seen("hf-mirror")


@pytest.mark.parametrize(
    "settings, answer",
    [
        ({"model.repo": "no/such"}, "RepoNotFound"),
        ({"model.revision": "f" * 40}, "RevisionNotFound"),
        ({"model.file": "other.ninfer"}, "EntryNotFound"),
        (
            {"model.repo": "no/such", "model.endpoints": "[https://hf-mirror.com, https://huggingface.co:1]"},
            "RepoNotFound",
        ),
    ],
)
@pytest.mark.shares_guest
def test_a_wrong_name_fails_at_once(bare, world, settings, answer):
    assert answer in bare.inv("model", settings=settings, code=1).err
    assert len(world.seen("/resolve/")) <= 8


def test_a_gated_repository_is_named_at_once_and_a_dry_run_asks_the_hub(bare, world):
    world.publish("a/gated", {"m-Q4_K_M.gguf": Blob(MIB)})
    world.unlicensed |= {"a/gated", MODEL}
    gguf = {"host": "lab-llama", "code": 1}
    for ran in (
        bare.inv("model", code=1),
        bare.inv("model", "--model", "a/gated", **gguf),
        bare.inv("provision", "--dry-run", "--model", "a/gated", **gguf),
    ):
        assert "needs a token and an accepted licence" in ran.err and "HF_TOKEN" in ran.host["error"]["fix"]
    assert len(world.seen("/resolve/")) <= 8

    missing = bare.inv("provision", "--dry-run", "--model", "no/such", **gguf)
    assert "RepoNotFound" in missing.err and "after that" not in missing.err
    assert "RepoNotFound" in bare.inv("model", "--dry-run", host="lab-ocr", settings={"model.repo": "a/b"}, code=1).err


def test_a_token_goes_only_where_it_is_meant_to(either, world):
    world.gated[MODEL] = token = "hf_rightToken"
    assert "GatedRepo" in either.inv("model", env={"HF_TOKEN": "hf_wrong"}, code=1).err
    world.misbehave(CDN, hold=MIB)
    running = either.start("model", env={"HF_TOKEN": token})
    until(lambda: world.sent())
    assert token not in either.run(
        "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ; systemctl show 'gpubox-*'", check=False
    )
    world.behave()
    assert token not in running.wait().text + either.run(
        "journalctl; grep -rh hf_ /var/lib/gpubox/ninfer /run/gpubox", check=False
    )
    assert {request.url.split("/")[0] for request in world.requests if request.headers["Authorization"]} == {
        "huggingface.co"
    }


def leave(box, data, name=MODEL_PATH):
    (box.folder / "left").write_bytes(data)
    with open(box.folder / "left") as file:
        box.run(f"mkdir -p {FOLDER}; cat > {name}", "ocadmin", stdin=file)


def test_a_complete_file_is_kept_and_hashed_once(bare, world):
    leave(bare, world.model.read())
    inode = bare.run(f"stat -c %i {MODEL_PATH}")
    assert bare.inv("model").busy == ["model"]
    assert world.sent() == 0 and bare.run(f"stat -c %i {MODEL_PATH}") == inode
    bare.run(f"chmod 0 {MODEL_PATH}")
    assert bare.inv("model").busy == []


def test_a_curl_partial_is_resumed(bare, world):
    leave(bare, world.model.read(20 * MIB))
    assert "resuming" in bare.inv("model").err
    complete(bare, world, missing=12 * MIB)


@pytest.mark.parametrize("kind", ["error page", "page then bytes", "aria2c", "another revision", "bad middle"])
def test_anything_else_is_set_aside(bare, world, kind):
    page, right = b"<html>502</html>", world.model.read()
    data = {
        "error page": page,
        "page then bytes": page + right[len(page) :],
        "aria2c": right[:MIB] + bytes(9 * MIB),
        "another revision": Blob(31 * MIB, seed=1).read(),
        "bad middle": right[:MIB] + bytes(MIB),
    }[kind]
    leave(bare, data)
    if kind == "aria2c":
        leave(bare, b"control", f"{MODEL_PATH}.aria2")
    said = bare.inv("model").err
    kept = bare.run(f"ls {MODEL_PATH}.aside-* | head -1")
    assert kept in said
    with open(bare.folder / "left", "wb") as file:
        file.write(data)
    with open(bare.folder / "left") as file:
        bare.run(f"cmp -n {len(data)} - {kept}", stdin=file)
    complete(bare, world, most=2 if kind == "bad middle" else 1.1)


def test_a_wrong_hash_gets_one_clean_retry(bare, world):
    world.misbehave(CDN, corrupt=True, times=1)
    bare.inv("model")
    complete(bare, world, most=2)
    bare.run(f"rm {MODEL_PATH}")
    world.reset()
    said = bare.inv("model", settings={"model.sha256": "0" * 64}, code=1).err
    assert f"expected {'0' * 64}, got {world.model.sha256}" in said and "you set model.sha256," in said
    assert f"={world.model.sha256}" not in said
    assert world.sent() == 2 * world.model.size and bare.run(f"ls {FOLDER}") == ""


def test_space_is_checked_first_and_a_full_disk_is_resumed(bare, world):
    bare.run(f"mkdir {FOLDER}; mount -t tmpfs -o size=20M,uid=1000 tmpfs {FOLDER}")
    assert f"{FOLDER} has 21.0 MB of free space" in bare.inv("model", code=3).err and world.sent() == 0
    bare.run(f"mount -o remount,size=40M {FOLDER}")
    world.misbehave(CDN, hold=2 * MIB, rate=MIB)
    running = bare.start("model")
    until(lambda: world.sent() > 4 * MIB)
    bare.run(f"fallocate -l 20M {FOLDER}/filler")
    world.behave()
    assert "the disk filled up" in running.wait(1).err
    bare.run(f"rm {FOLDER}/filler")
    bare.inv("model")
    complete(bare, world)


def test_another_model_takes_its_size_and_hash_from_one_commit(bare, world):
    text = bare.inventory.read_text()
    bare.inventory.write_text(
        text.replace(f"sha256: {world.model.sha256}", "").replace(f"size: {world.model.size}", "")
    )
    first = Blob(8 * MIB, seed=7)
    commit = world.publish("other/model", {FILE: first})
    world.misbehave(CDN, hold=MIB // 2, cut=MIB // 2)
    running = bare.start("model", settings={"model.repo": "other/model"})
    until(lambda: world.sent() > MIB)
    world.publish("other/model", {FILE: Blob(8 * MIB, seed=8)})
    world.behave()
    running.wait()
    assert bare.sha256() == first.sha256 and commit in world.seen("/resolve/")[-1].url
    world.requests.clear()
    assert bare.inv("model", settings={"model.repo": "other/model"}).busy == [] and world.requests == []
