"""disk and prune: on a host, and in the controller's cache."""

import pexpect

from tests.cli import GPUBOX, environment, gpubox
from tests.e2e import snapshots
from tests.e2e.box import CLONE, GREETING, HOME, MODEL_PATH, as_flags, inside_the_lab
from tests.lab.content import MIB
from tests.lab.system import until
from tests.lab.world import CDN, FILE, MODEL


def newer(world):
    blob = list(world.repos[MODEL].values())[-1][FILE]
    return {"model.revision": "main", "model.size": blob.size, "model.sha256": blob.sha256}


def holdings(box, **options):
    return {each["path"]: each["needed_by"] for each in box.inv("disk", **options).host["disk"]}


def pruned(box, *flags, **options):
    return {each["path"] for each in box.inv("prune", *flags, **options).host["pruned"]}


def test_an_old_model_goes_only_with_its_last_release_of_any_instance(box, world):
    second = {"instance": "second", "serve.port": 9000}
    assert pruned(box) == set()
    box.inv("provision", settings=second)
    box.inv("model", settings=second | newer(world))
    assert ["second's next release"] in holdings(box).values()
    box.settings = newer(world)
    box.inv("provision")
    needers = [who.partition(" release")[0] for who in holdings(box)[MODEL_PATH]]
    assert needers == ["ninfer", "second", "second.service", "a running program"]
    box.settings["serve.keep_releases"] = 1
    box.inv("provision")
    assert pruned(box, "--yes") == set()
    box.inv("provision", settings=second)

    shown = box.plain("disk", *as_flags(box.settings)).out
    assert f"33.6 MB  {MODEL_PATH}  " in shown and "to free 33.6 MB: gpubox prune " in shown
    assert pruned(box, "--dry-run") == {MODEL_PATH} and "add --yes" in box.inv("prune", code=2).err
    assert pruned(box, "--yes") == {MODEL_PATH} and not box.exists(MODEL_PATH)
    box.inv("restart")
    assert box.inv("provision").busy == [] and box.post() == box.post(port=9000) == GREETING
    box.settings = {}
    assert box.inv("provision").busy == ["model", "service", "verify"]


def test_parts_clones_code_and_set_aside_downloads_go_and_a_persons_stay(box, world):
    box.settings["serve.keep_releases"] = 1
    box.inv("source", settings={"source.dir": "~/edited"})
    box.run("echo mine > edited/notes", "ocadmin")
    box.inv("provision", settings={"source.dir": "~/moved"})
    box.settings["source.dir"] = "~/moved"
    box.inv("stop")
    box.run(f"dd if=/dev/zero of={MODEL_PATH} bs=9 count=1 conv=notrunc", "ocadmin")
    box.inv("model")
    [ours] = box.run(f"ls {MODEL_PATH}.aside-*").split()
    box.run(f"echo mine > new; mv new {MODEL_PATH}; touch ninfer_models/mine.ninfer", "ocadmin")
    box.inv("provision")
    [theirs] = set(box.run(f"ls {MODEL_PATH}.aside-*").split()) - {ours}
    box.run("touch /var/lib/gpubox/code/000000000000.pyz")

    world.misbehave(CDN, rate=MIB // 4)
    run = box.start("model", settings=newer(world))
    until(lambda: box.run("ls ninfer_models/*.part.json", "ocadmin", check=False))
    assert "job model is running" in box.inv("prune", "--yes", code=5).err
    box.inv("cancel")
    run.wait(1)
    [part] = box.run(f"ls {HOME}/ninfer_models/*.part").split()
    assert holdings(box, settings=newer(world))[part] == ["these settings"]
    assert "not known to have made" in holdings(box)[theirs][0] and "of yours" in holdings(box)[f"{HOME}/edited"][0]

    box.run(f"systemd-run --unit=mine --uid=ocadmin --working-directory={CLONE}/apps sleep 999")
    box.put("/etc/systemd/system/stopped.service", f"[Service]\nExecStart=/bin/true --model={ours}\n")
    assert (holdings(box)[CLONE], holdings(box)[ours]) == (["a running program"], ["stopped.service"])
    box.run("systemctl stop mine; rm /etc/systemd/system/stopped.service")

    assert pruned(box, "--yes") == {part, ours, CLONE, "/var/lib/gpubox/code/000000000000.pyz"}
    assert all(map(box.exists, (theirs, f"{HOME}/edited/notes", f"{HOME}/ninfer_models/mine.ninfer")))
    assert not box.exists(f"{part}.json") and box.inv("provision").busy == []


def test_a_released_box_keeps_what_its_releases_run_on(old, world):
    box = old
    before = holdings(box)
    assert all(before[path] for path in (CLONE, MODEL_PATH))
    assert all("/code/" in path for path in pruned(box, "--yes", host="lab-ocr") | pruned(box, "--yes"))
    box.inv("provision", host="lab-ocr", settings={"python.requirements": "paddleformers", "serve.keep_releases": 1})
    [environment] = pruned(box, "--yes", host="lab-ocr", settings={"python.requirements": "paddleformers"})
    assert "/environments/env-" in environment
    box.inv("restart", host="lab-ocr")
    box.inv("rollback")
    box.settings = {**newer(world), "serve.keep_releases": 1}
    box.inv("provision")
    assert pruned(box, "--yes") == {MODEL_PATH} and box.post(key=snapshots.RELEASED_KEY) == GREETING


def test_the_cache_keeps_what_any_entry_needs(box, world):
    cache, here = box.folder / "cache", {"program": inside_the_lab(box)}
    box.inv("fetch", **here)
    needed = set(cache.glob("*/*"))
    box.inv("fetch", settings={**newer(world), "source.ref": "next"}, **here)
    (mine := cache / "files/notes.txt").touch()
    spare = set(cache.glob("*/*")) - needed - {mine}
    env = {"GPUBOX_CACHE": cache, "GPUBOX_INVENTORY": box.inventory}

    assert "no inventory here" in gpubox("prune", "--cache", "--yes", env={"GPUBOX_CACHE": cache}, cwd="/", code=2).err
    listed = gpubox("prune", "--cache", "--dry-run", "--json", env=env).json["pruned"]
    assert {each["path"] for each in listed} == set(map(str, spare)) and len(spare) == 4
    terminal = pexpect.spawn(GPUBOX, ["prune", "--cache"], env=environment(**env), encoding="utf-8", timeout=100)
    terminal.expect_exact("[y/N]")
    terminal.sendline("y")
    terminal.expect("freed")
    world.reset()
    box.inv("fetch", **here)
    assert set(cache.glob("*/*")) == needed | {mine} and world.requests == []


def test_a_model_in_shards_stays_or_goes_whole(served):
    box = served
    box.llama("model", settings={"model.quant": "Q8_0"})
    shards = box.run(f"find {HOME}/models -name '*-of-00003.gguf' | sort").split()
    assert len(shards) == 3 and pruned(box, "--dry-run", host="lab-llama") >= set(shards)
    box.run(f"systemd-run --unit=mine tail -f {shards[0]}")
    box.llama("prune", "--yes")
    assert all(map(box.exists, shards))
