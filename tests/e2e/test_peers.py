"""--via peers: a rack downloads once and builds once."""

import re
import signal

import pytest

from tests.e2e import snapshots
from tests.e2e.box import BINARY, CLONE, CUTLASS, GREETING, MODEL_PATH, compiled, rack
from tests.e2e.test_llama import knows_paris
from tests.lab.content import MIB
from tests.lab.system import sh, until
from tests.lab.world import CDN

PEERS = "--via", "peers"


def listening(box):
    return box.run("ss -Hltnp | awk '/busybox/ {print $4}'")


def is_closed(box):
    return not listening(box) and not box.run("ls /tmp | grep gpubox-peers", check=False)


def slowed(box):
    sh("tc", "-n", box.guest.name, *"qdisc add dev eth0 root tbf rate 32mbit burst 64kb latency 100ms".split())


def until_received(box, size):
    until(lambda: int(box.run("cat /sys/class/net/eth0/statistics/rx_bytes")) > size)


@pytest.fixture
def lacking(lab, boot):
    """Provisioned, but for its model."""
    box = boot(over=snapshots.provisioned(lab))
    box.run(f"systemctl stop ninfer; rm {MODEL_PATH}")
    return box


def test_a_bare_rack_downloads_once_and_builds_once(boot, world):
    boxes = [boot() for _ in range(3)]
    boxes[2].inv("provision", "--only", "tools,source")
    boxes[2].run(f"sed -i 's/Hello from the stand-in/Hello from the edited/' {CLONE}/apps/*", "ocadmin")
    first = rack(*boxes)
    first.inv("provision", *PEERS, host="rack")
    assert [box.chat() for box in boxes] == [GREETING, GREETING, "Hello from the edited engine."]
    assert world.sent() == world.model.size and len(world.seen("codeload.github.com")) == 1
    assert sorted(map(compiled, boxes[:2])) == [False, True] and compiled(boxes[2])
    until(lambda: all(map(is_closed, boxes)))
    assert {step["status"] for host in first.inv("provision", host="rack").json["hosts"] for step in host["steps"]} == {
        "ok"
    }


def test_an_earlier_box_is_the_source_and_is_left_as_it_was(box, bare, world):
    world.misbehave("hf-mirror.com", status=503)
    world.misbehave("huggingface.co", status=503)
    before = {line for line in box.files() if not re.search(r"^/tmp|/(settings|holder)\.json ", line)}
    rack(bare, box).inv("provision", *PEERS, host="rack", settings={"network.peer_port": 7001})
    assert bare.chat() == GREETING and not compiled(bare) and bare.sha256(BINARY) == box.sha256(BINARY)
    assert {request.url.split("/")[0] for request in world.requests} == {
        "archive.ubuntu.com",
        "developer.download.nvidia.com",
        "github.com",
    }
    until(lambda: is_closed(box))
    assert box.files() >= before

    bare.run(f"echo // mine >> $(find {CUTLASS} -name '*.h' | head -1); rm {BINARY}", "ocadmin")
    bare.inv("build", *PEERS, host="rack")
    assert compiled(bare)


def test_a_box_that_must_hash_its_model_again_is_still_the_source(box, lacking, world):
    box.run(f"touch {MODEL_PATH}")
    rack(lacking, box).inv("model", *PEERS, host="rack")
    assert lacking.sha256() == world.model.sha256 and world.sent() == 0


def test_a_peer_that_dies_in_mid_transfer_costs_only_the_rest(box, lacking, world):
    slowed(box)
    running = rack(lacking, box).start("model", *PEERS, host="rack")
    until_received(lacking, 12 * MIB)
    box.guest.cut_power()
    assert "going on without it" in running.wait().err
    assert lacking.sha256() == world.model.sha256 and 0 < world.sent() < 24 * MIB


def test_a_peer_with_wrong_bytes_costs_only_time(box, lacking, world):
    spoil = "touch -r {0} /run/then; printf x | dd of={0} bs=1 seek=999 conv=notrunc; touch -r /run/then {0}"
    box.run(spoil.format(MODEL_PATH))
    assert "wrong bytes" in rack(lacking, box).inv("model", *PEERS, host="rack").err
    assert lacking.sha256() == world.model.sha256


def test_a_peer_that_cannot_be_reached_or_cannot_serve_costs_only_time(box, lacking, world):
    lacking.run(f"rm {BINARY} {CLONE}/build-v100-duo/edge*")
    sh("ip", "-n", box.guest.name, "route", "add", "blackhole", lacking.guest.address)
    assert "going on without it" in rack(lacking, box).inv("build", *PEERS, host="rack").err
    assert compiled(lacking)

    world.misbehave("busybox", status=404)
    assert "apt-get install busybox" in lacking.inv("model", *PEERS, host="rack").err
    assert lacking.sha256() == world.model.sha256
    until(lambda: is_closed(box))


def test_when_the_first_box_fails_the_next_takes_its_turn(lab, lacking, boot, world):
    other = boot(over=snapshots.provisioned(lab))
    other.run(f"systemctl stop ninfer; rm {MODEL_PATH}")
    world.misbehave(CDN, hold=MIB)
    running = rack(lacking, other).start("model", *PEERS, host="rack")
    first = until(lambda: next((each for each in (lacking, other) if each.job_runs("model")), None))
    second = other if first is lacking else lacking
    until(lambda: world.sent() >= 4 * MIB)
    assert not second.job_runs("model")
    first.run("touch /var/lib/gpubox/ninfer/jobs/model/cancelled; systemctl stop gpubox-ninfer-model")
    world.behave()
    assert sorted(host["ok"] for host in running.wait(1).json["hosts"]) == [False, True]
    assert second.sha256() == world.model.sha256


@pytest.mark.parametrize(("client", "ending"), [("fabric", signal.SIGINT), ("openssh", signal.SIGKILL)])
def test_only_the_token_opens_the_files_and_no_port_outlasts_the_run(box, lacking, world, ending):
    slowed(box)
    running = rack(lacking, box).start("model", *PEERS, host="rack")
    until_received(lacking, 4 * MIB)
    place, token = listening(box), box.run("ls /tmp/gpubox-peers-*/www")
    assert box.run("ls /tmp/gpubox-peers-*/www/*") == world.model.sha256 and token not in box.run("ps -ef")

    def status(path):
        return lacking.run(f"curl -s --path-as-is -r 1-9 -o /dev/null -w '%{{http_code}}' http://{place}/{path}")

    assert status(f"{token}/{world.model.sha256}") == "206"
    assert {status(path) for path in ("", world.model.sha256, f"{token}/", "../../../etc/passwd")} <= {"400", "404"}
    running.process.send_signal(ending)
    until(lambda: is_closed(box), 30)
    assert token not in running.wait(None).text
    lacking.inv("model", host="h0")
    assert lacking.sha256() == world.model.sha256


def test_the_real_llama_cpp_is_built_on_one_guest_and_serves_on_another(served, bare, world):
    rack(bare, served).inv("provision", *PEERS, host="h0-llama,h1-llama")
    assert knows_paris(bare) and world.sent() == 0
    assert bare.run("find /home/ocadmin/llama.cpp -name '*.cpp.o' | wc -l") == "0"
    assert bare.inv("provision", host="h0-llama").busy == []
