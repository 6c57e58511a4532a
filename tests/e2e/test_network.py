"""apt, git, mirrors, proxies, and the way round by the controller."""

import pytest
import yaml

from gpubox.onhost.runtime import files
from tests.e2e.box import CLONE, CUTLASS, GREETING, MODEL_PATH, inside_the_lab
from tests.lab import packages
from tests.lab.content import MIB
from tests.lab.system import CHECKOUT, until
from tests.lab.world import CDN

TSINGHUA = "https://mirrors.tuna.tsinghua.edu.cn/ubuntu"
SOURCES = "/etc/apt/sources.list.d/ubuntu.sources"


@pytest.mark.parametrize(
    "lock", ["/var/lib/dpkg/lock-frontend", "/var/lib/apt/lists/lock", "/var/cache/apt/archives/lock"]
)
def test_apt_waits_for_a_lock_and_names_its_holder(either, lock):
    with either.locking(lock):
        running = either.start("tools").until_said("waiting for python3 (pid")
    assert lock in running.wait().err


def test_apt_mends_a_dpkg_that_lost_its_power(either):
    running = either.start("tools")
    either.run(
        "until grep -qs 'half-installed cmake' /var/log/dpkg.log; do sleep 0.01; done; kill -STOP $(pgrep -x dpkg)"
    )
    running.kill()
    either.guest.cut_power()
    either.guest.boot()
    assert "interrupted dpkg" in either.inv("tools").err
    assert either.run("dpkg --audit; cmake --version").startswith("cmake version")


def test_apt_gets_past_a_mirror_in_mid_sync_and_an_unrelated_broken_repository(either, world):
    either.put("/etc/apt/sources.list.d/old.list", "deb http://archive.ubuntu.com/gone stable main\n")
    faults = [world.misbehave("/Packages", corrupt=True, times=2), world.misbehave("/ninja-build", status=503, times=3)]
    assert either.inv("tools").busy == ["tools"] and all(fault.hits for fault in faults)


def test_apt_runs_with_needrestart_held_off(bare):
    bare.put("/etc/apt/apt.conf.d/99spy", 'DPkg::Post-Invoke {"echo $NEEDRESTART_SUSPEND > /tmp/spy";};\n')
    bare.inv("tools")
    assert bare.run("cat /tmp/spy") == "1"


def test_cancel_lets_dpkg_finish(bare):
    wait = "touch /tmp/in-dpkg; until [ -e /var/lib/gpubox/ninfer/jobs/tools/cancelled ]; do sleep 0.1; done"
    bare.put("/etc/apt/apt.conf.d/99slow", f'DPkg::Pre-Invoke {{"{wait}";}};\n')
    running = bare.start("tools")
    until(lambda: bare.exists("/tmp/in-dpkg"))
    running.kill()
    bare.inv("cancel")
    assert bare.run("dpkg --audit") == "" and bare.inv("tools").busy == []


def test_cancel_ends_an_apt_download(bare, world):
    world.misbehave("/cmake_", rate=100_000)
    running = bare.start("tools")
    until(lambda: world.sent("/cmake_") > 200_000)
    bare.inv("cancel")
    assert "cancelled" in running.wait(1).err
    assert int(bare.run("stat -c %s /var/cache/apt/archives/partial/cmake_*")) > 100_000


@pytest.mark.parametrize("one_line", [False, True])
def test_an_apt_mirror_is_tried_first_and_dropped_when_it_fails(bare, world, one_line):
    path = "/etc/apt/sources.list" if one_line else SOURCES
    if one_line:
        bare.run(f"rm {SOURCES}")
        bare.put(path, "deb [signed-by=/usr/share/keyrings/lab.gpg] http://archive.ubuntu.com/ubuntu noble main\n")
    original = bare.run(f"chmod 640 {path}; cat {path}")
    bare.inv("tools", settings={"network.apt_mirror": TSINGHUA})
    assert bare.run(f"stat -c %a {path} {path}.gpubox.orig").split() == ["640", "640"]
    assert world.sent("tsinghua") > MIB and not world.seen("archive.ubuntu.com")
    assert bare.run(f"cat {path}.gpubox.orig") == original
    bare.inv("cuda", settings={"network.apt_mirror": TSINGHUA.replace("https", "http")})
    assert "http://mirrors" in bare.run(f"cat {path}") and bare.run(f"cat {path}.gpubox.orig") == original
    world.misbehave("tsinghua", status=403)
    assert "original sources are back" in bare.inv("libs", settings={"network.apt_mirror": TSINGHUA}).err
    assert bare.run(f"cat {path}") == original


@pytest.mark.parametrize(
    "step, down, cure",
    [
        ("tools", "archive.ubuntu.com", "network.apt_mirror"),
        ("cuda", "nvidia.com", "cuda.repository"),
        ("cutlass", "github.com", "network.github_proxy"),
        ("source", "github.com", "network.github_proxy"),
    ],
)
@pytest.mark.shares_guest
def test_a_failure_names_the_setting_that_would_cure_it(bare, world, step, down, cure):
    world.misbehave(down, status=503)
    ran = bare.inv("provision", "--only", f"tools,{step}", settings={"network.patience": 2}, code=1)
    assert ran.statuses[step] == "failed" and cure in ran.host["error"]["fix"]


def test_the_china_example_needs_no_foreign_host(bare, world):
    china = yaml.safe_load((CHECKOUT / "inventories/china.yml").read_text())["defaults"]
    settings = {
        "network.apt_mirror": china["network"]["apt_mirror"],
        "network.github_proxy": "https://ghproxy.test",
        "cuda.repository": china["cuda"]["repository"],
        "cuda.minimal": china["cuda"]["minimal"],
    }
    bare.inv("provision", settings=settings)
    hosts = {request.url.split("/")[0] for request in world.requests}
    assert hosts == {
        "mirrors.tuna.tsinghua.edu.cn",
        "developer.download.nvidia.cn",
        "ghproxy.test",
        "hf-mirror.com",
        CDN,
    }
    assert bare.chat() == GREETING and not world.seen("libcublas")


def test_a_proxy_reaches_apt_git_and_downloads(bare, world):
    bare.run("sed -i /github.com/d /etc/hosts")
    bare.inv(
        "provision", "--only", "tools,cutlass,model,source", settings={"network.proxy": f"http://{world.address}:3128"}
    )
    assert {"archive.ubuntu.com", "github.com:443", "hf-mirror.com:443"} <= set(world.proxied)


def test_a_repository_that_is_already_listed_is_not_listed_twice(bare):
    url = f"https://developer.download.nvidia.com/{packages.NVIDIA_PATH}/"
    bare.put(
        "/etc/apt/sources.list.d/mine.sources",
        f"Types: deb\nURIs: {url}\nSuites: /\nSigned-By: /usr/share/keyrings/lab.gpg\n",
    )
    bare.inv("provision", "--only", "tools,cuda")
    assert bare.run("apt-get update 2>&1 | grep -cE '^(W|E):|nvidia.*InRelease'") == "1"


def test_a_keyring_with_another_hash_is_not_installed(bare):
    said = bare.inv("provision", "--only", "tools,cuda", settings={"cuda.keyring_sha256": "0" * 64}, code=1).err
    assert "you set cuda.keyring_sha256," in said and not bare.exists("/usr/share/keyrings/cuda-archive-keyring.gpg")


def test_a_clone_gets_through_cuts_and_stalls_and_a_cut_one_never_has_the_name(either, world):
    either.inv("tools")
    world.misbehave("git-upload-pack", cut=500)
    either.inv("source", settings={"network.patience": 2}, code=1)
    assert not either.exists(CLONE)
    world.behave()
    faults = [world.misbehave("git-upload-pack", skip=1, times=1, **how) for how in ({"stall": 500}, {"cut": 500})]
    either.inv("source", settings={"network.patience": 16})
    assert all(fault.hits for fault in faults) and either.run(f"git -C {CLONE} status --short", "ocadmin") == ""
    world.requests.clear()
    assert "couldn't find remote ref" in either.inv("source", settings={"source.ref": "nope"}, code=1).err
    assert len(world.seen("info/refs")) == 1


def test_a_tarball_gets_through_a_server_without_range(bare, world):
    world.misbehave("codeload", cut=300_000, times=2)
    world.misbehave("codeload", status=200, times=1)
    bare.inv("cutlass")
    assert bare.run(f"find {CUTLASS} -type f | wc -l") == "52"


def lacking(folder):
    """The bytes that the record of a download in this folder still lacks."""
    records = [files.load(path) for path in folder.glob("*.part.json")]
    gaps = [gap for record in records for gap in record.get("missing", [])]
    return sum(end - start for start, end in gaps) or float("inf")


def test_fetch_resumes_and_a_rebuilt_box_downloads_nothing_again(bare, world):
    program = inside_the_lab(bare)
    world.misbehave(CDN, hold=3 * MIB)
    running = bare.start("fetch", program=program)
    until(lambda: lacking(bare.folder / "cache/files") <= 21 * MIB)
    running.kill()
    world.behave()
    world.misbehave(CDN, cut=2 * MIB, times=3)
    assert bare.inv("fetch", program=program).statuses == {"cutlass": "ok", "model": "changed", "source": "changed"}
    assert world.sent() < 1.1 * world.model.size

    world.reset()
    bare.inv("provision", "--via", "controller", program=program)
    assert bare.chat() == GREETING and bare.sha256() == world.model.sha256
    assert {request.url.split("/")[0] for request in world.requests} == {
        "archive.ubuntu.com",
        "developer.download.nvidia.com",
    }
    assert bare.inv("provision").busy == []


def test_sending_resumes_a_download_and_the_model_is_fetched_once_for_a_rack(lab, boot, world):
    first, second = boot(), boot()
    world.misbehave(CDN, cut=4 * MIB, times=4)
    world.misbehave(CDN, status=503)
    first.inv("model", settings={"network.patience": 2}, code=1)
    world.reset()
    first.inventory = lab.inventory(first.folder, a=first.guest, b=second.guest)
    received = "cat /sys/class/net/eth0/statistics/rx_bytes"
    before = int(first.run(received))
    first.inv("model", "--via", "controller", host="rack", program=inside_the_lab(first))
    assert first.sha256(MODEL_PATH) == second.sha256(MODEL_PATH) == world.model.sha256
    assert world.sent() == world.model.size
    assert int(first.run(received)) - before < 1.1 * 16 * MIB


@pytest.mark.parametrize("client", ["fabric", "openssh"])
def test_sending_goes_on_after_the_connection_is_cut(lab, boot, world):
    world.resize(400 * MIB)
    box = boot()
    running = box.start("model", "--via", "controller", program=inside_the_lab(box))
    box.run(
        "until [ $(cat /sys/class/net/eth0/statistics/rx_bytes) -gt 100000000 ]; do sleep 0.02; done; "
        "kill $(pgrep sshd-session)"
    )
    assert "connected again" in running.wait().err
    assert box.sha256() == world.model.sha256
    assert int(box.run("cat /sys/class/net/eth0/statistics/rx_bytes")) < 1.1 * world.model.size


def test_a_library_update_does_not_restart_the_server(box):
    def update_a_library():
        before = box.show("InvocationID")
        box.run("NEEDRESTART_SUSPEND=1 apt-get install -y needrestart")
        box.run("lib=$(realpath /usr/lib/x86_64-linux-gnu/libcurl.so.4); cp $lib $lib.new; mv $lib.new $lib")
        box.run("needrestart -l -r a")
        return box.show("InvocationID") != before

    assert not update_a_library()
    box.run("rm /etc/needrestart/conf.d/gpubox-ninfer.conf")
    assert update_a_library()
