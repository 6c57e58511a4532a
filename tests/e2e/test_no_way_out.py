"""--via controller-only and --offline, on guests that reach nothing."""

import contextlib
import json
import shutil
import signal

import pytest

from tests.e2e import snapshots
from tests.e2e.box import GREETING, MODEL_PATH, compiled, cut_off, inside_the_lab, rack
from tests.lab import packages
from tests.lab.content import MIB
from tests.lab.system import until
from tests.lab.world import CDN

ONLY = "--via", "controller-only"


def carried(box, tmp_path):
    """The box's cache, as it is after a trip on another disk."""
    return {"env": {"GPUBOX_CACHE": shutil.copytree(box.folder / "cache", tmp_path / "usb disk")}}


@contextlib.contextmanager
def without(disk, name):
    """The cache, less the file that came from a URL with this end."""
    cache = disk["env"]["GPUBOX_CACHE"]
    items = [item for record in cache.glob("requests/*") for item in json.loads(record.read_text()).get("carried", [])]
    path = cache / "files" / next(item["hash"] for item in items if item["path"].endswith(name))
    away = path.rename(f"{path}.away")
    yield
    away.rename(path)


def missing(box, *flags, **options):
    before = box.files()
    error = box.inv("provision", "--offline", *flags, code=3, **options).host["error"]
    assert {line for line in box.files() ^ before if not line.startswith("/run/gpubox")} == set()
    return dict(line.split(": ", 1) for line in error["evidence"])


def test_ninfer_by_the_controller_and_then_a_like_box_from_the_cache_alone(boot, world, tmp_path):
    first, second = cut_off(boot()), cut_off(boot())
    assert set(missing(second)) == {"apt", "cuda", "cutlass", "model", "source"}
    assert "cannot be written" in second.inv("provision", "--offline", code=1, env={"GPUBOX_CACHE": "/proc/x"}).err
    assert world.requests == []

    sources = first.run("cat /etc/apt/sources.list.d/*")
    with first.holding("build"):
        running = first.start("provision", *ONLY, program=inside_the_lab(first))
        until(lambda: first.job_runs("build"), 300)
        running.process.send_signal(signal.SIGINT)
        running.wait(130)
        running = first.start("provision", *ONLY, program=inside_the_lab(first))
        running.until_said("attaching")
    running.wait()
    assert first.chat() == GREETING and compiled(first) and first.inv("provision").busy == []
    assert first.run("cat /etc/apt/sources.list.d/ubuntu.sources") == sources

    world.reset()
    disk = carried(first, tmp_path) | {"program": inside_the_lab(second)}
    assert second.inv("prune", "--cache", "--yes", **disk).json["pruned"] == []
    stored = {path.stat().st_size: path for path in (tmp_path / "usb disk/files").iterdir()}
    deb, model = stored[next(world.nvidia.glob("cuda-nvcc*")).stat().st_size], stored[world.model.size]
    deb.write_bytes(deb.read_bytes()[:-1] + b"?")
    model.unlink()
    assert missing(second, "--dry-run", **disk) == {
        "apt": "cuda-nvcc-12-8_12.8.93-1_all.deb",
        "model": "qwen3_8_27b_nvfp4.ninfer",
    }
    for path in (deb, model):
        shutil.copy(first.folder / "cache/files" / path.name, path)
    with without(disk, f"{packages.NVIDIA_PATH}/InRelease"):
        assert set(missing(second, **disk)) == {"cuda"}
    second.inv("provision", "--offline", **disk)
    assert second.chat() == GREETING and not compiled(second) and second.inv("provision").busy == []
    second.inv("build", "--force", "--offline", **disk)
    assert compiled(second)
    assert world.requests == []


def test_paddleocr_with_its_wheels(boot, world, tmp_path):
    first, second = cut_off(boot()), cut_off(boot())
    for box in (first, second):
        box.guest.add_iluvatar()
    assert "paddle" in missing(second, host="lab-ocr")["packages"]
    options = {"host": "lab-ocr", "program": inside_the_lab(first)}
    junk = [world.misbehave(where, junk=True, times=1) for where in ("InRelease", ".whl")]
    assert first.inv("provision", *ONLY, **options).host["server"]["answer"] == "GPUBOX 2468"
    assert all(fault.hits for fault in junk)

    world.reset()
    disk = carried(first, tmp_path) | {"program": inside_the_lab(second), "host": "lab-ocr"}
    for other in ({"python.requirements": "[six]"}, {"python.index": "https://wheels.test/other"}):
        assert set(missing(second, settings=other, **disk)) == {"packages"}
    with without(disk, "wheels.test/simple/paddleformers/"):
        assert set(missing(second, **disk)) == {"packages"}
    first.inv("packages", "--force", *ONLY, env={"GPUBOX_CACHE": tmp_path / "other"}, **options)
    assert "packages" in missing(second, **disk | {"env": {"GPUBOX_CACHE": tmp_path / "other"}})
    world.reset()
    assert second.inv("provision", "--offline", **disk).host["server"]["answer"] == "GPUBOX 2468"
    assert world.requests == []


def test_llama_cpp_with_the_program_of_a_box_that_was_built_earlier(lab, boot, world):
    built, new = cut_off(boot(over=snapshots.llama_built(lab))), cut_off(boot())
    options = {"program": inside_the_lab(new), "settings": {"gateway.port": 8443}}
    rack(new, built).inv("build", *ONLY, host="h1-llama", **options)
    new.inv("provision", *ONLY, host="h0-llama", env={"GPUBOX_API_KEY": "k"}, **options)
    assert "Paris" in new.inv("verify", host="h0-llama", **options).host["server"]["answer"]
    assert new.run("find /home/ocadmin/llama.cpp -name '*.cpp.o' | wc -l") == "0"


@pytest.mark.parametrize("client", ["openssh"])
def test_a_rack_gets_its_driver_from_a_mirror_with_a_login_and_each_package_is_fetched_once(boot, world):
    first = rack(cut_off(boot()), cut_off(boot()))
    first.run(f"apt-get purge -y {' '.join(packages.DRIVER)}")
    first.guest.reboot()
    world.misbehave("tsinghua", login="me:s3cret pass")
    mirror = {"network.apt_mirror": "https://me:s3cret%20pass@mirrors.tuna.tsinghua.edu.cn/ubuntu"}
    flags = ["--only", "driver,tools", "--reboot", *ONLY]
    ran = first.inv("provision", *flags, host="rack", settings=mirror, program=inside_the_lab(first))
    assert ran.statuses == {"driver": "changed", "tools": "changed"} and "s3cret" not in ran.text
    assert world.sent("/cmake_") == next(world.archives[None].glob("debs/cmake_*")).stat().st_size
    assert not world.seen("archive.ubuntu.com") and first.run("grep -rl s3cret /var/cache", check=False) == ""
    assert not [path for path in first.folder.glob("cache/*/*.json") if "s3cret" in path.read_text()]


def test_apt_still_checks_the_signature_and_the_relay_wants_its_token(either, world):
    cut_off(either).run(
        "cp /usr/share/keyrings/lab.gpg /run; cd /usr/share/keyrings; cp debian-archive-keyring.gpg lab.gpg"
    )
    options = {"program": inside_the_lab(either), "settings": {"network.patience": 3}}
    assert "signing key is missing" in either.inv("tools", *ONLY, code=1, **options).err and not either.exists(
        "/usr/bin/cmake"
    )

    either.run("cp /run/lab.gpg /usr/share/keyrings")
    either.put("/etc/apt/sources.list.d/dead.list", "deb [trusted=yes] http://ghproxy.test/dead stable main\n")
    world.misbehave("ghproxy.test/dead", status=503)
    held = world.misbehave("/cmake_", hold=1)
    running = either.start("tools", *ONLY, program=inside_the_lab(either))
    until(lambda: held.hits)
    port = either.run("ss -Hltn src 127.0.0.1 | awk '{print $4}'").rpartition(":")[2]
    asked = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET http://wheels.test/ HTTP/1.0\\r\\n\\r\\n' >&3; head -1 <&3"
    assert " 403 " in either.run(asked) and not world.seen("wheels.test")
    world.behave()
    assert running.wait().statuses == {"tools": "changed"}


def test_apt_gives_up_soon_after_the_run_that_relays_for_it_has_ended(bare):
    """With the usual network.patience it would keep the next run waiting for ten minutes."""
    with cut_off(bare).locking("/var/lib/dpkg/lock-frontend"):
        bare.start("tools", *ONLY, program=inside_the_lab(bare)).until_said("waiting for python3").kill()
    ran = bare.inv("tools", *ONLY, program=inside_the_lab(bare))
    assert "has been gone for 60 s" in ran.err and ran.statuses == {"tools": "changed"}


def test_a_model_on_its_way_holds_up_no_other_hosts_packages(boot, world):
    first = rack(boot(), cut_off(boot()))
    options = {"program": inside_the_lab(first)}
    held = world.misbehave(CDN, hold=MIB)
    running = first.start("model", *ONLY, host="h0", **options)
    until(lambda: held.hits)
    assert first.inv("tools", *ONLY, host="h1", **options).statuses == {"tools": "changed"}
    world.behave()
    assert running.wait().statuses == {"model": "changed"}


def test_a_wrong_model_on_the_box_counts_as_missing_before_any_step(bare, world):
    bare.run(f"install -D /dev/null {MODEL_PATH}; truncate -s {world.model.size} {MODEL_PATH}", "ocadmin")
    lacking = bare.inv("provision", "--offline", code=3).host["error"]["evidence"]
    assert "model: qwen3_8_27b_nvfp4.ninfer" in lacking and not bare.exists("/usr/bin/cmake")
