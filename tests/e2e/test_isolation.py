"""The engine's own network, and the one way into it."""

from tests.e2e.box import GREETING, UNIT
from tests.e2e.team import listening, open_ports
from tests.lab.system import until

ASK = "curl -s -o /dev/null -w %{http_code} -m 5"
SOCKET = "--unix-socket /run/gpubox/ninfer.sock localhost/v1/models"
DROP_IN = f"{UNIT}.d/gpubox-network.conf"


def test_nobody_goes_round_the_gateway_and_none_gives_the_runbook(box, world):
    assert open_ports(box) == {22, 8080} and "haproxy" in box.run("ss -Hltnp sport = 8080")
    assert box.run(f"{ASK} {SOCKET}", "ocadmin") == "200"
    assert box.run(f"{ASK} {SOCKET}; {ASK} localhost:8080/v1/models", "nobody", check=False) == "000"
    assert box.run(f"{ASK} localhost:8080/v1/models", "nobody") == "401"
    assert box.run(f"nsenter -n -t {box.show('MainPID')} {ASK} {world.address}", check=False) == "000"

    address = {"serve.host": box.guest.address}
    box.inv("provision", settings=address)
    assert listening(box, 8080) == [box.guest.address] and box.post() == GREETING
    assert "cannot bind" in box.inv("provision", settings={"serve.host": "192.0.2.1"}, code=1).err
    assert box.chat() == GREETING and box.inv("provision", settings=address).busy == []

    box.run(f"rm /run/gpubox/ninfer.sock; sed -i 's/8192 /100 /' {UNIT.replace('ninfer', 'gpubox-ninfer.proxy')}")
    assert "the server does not answer" in box.plain("status", "--check", code=1).out
    started = box.show("InvocationID")
    assert "a copy of" in box.inv("provision", settings=address).err
    assert box.post() == GREETING and box.show("InvocationID") == started

    ran = box.inv("provision", settings={"serve.auth": "none"})
    assert "gateway" not in ran.statuses and "ninfer-serve" in box.run("ss -Hltnp sport = 8080")
    assert box.run("find /etc/systemd/system -name 'gpubox-*'") == "" and box.post(key="") == GREETING
    assert box.run(f"cat {UNIT}").startswith("# Written by gpubox. Change") and box.inv("provision").busy == []


def test_it_fails_closed_at_boot_and_a_host_with_no_namespaces_is_told_first(box):
    def boot_with(capability):
        box.guest.cut_power()
        box.guest.capability = capability
        box.guest.boot()
        box.run("systemctl is-system-running --wait", check=False)

    box.run(f"sed -i '/^NetworkNamespacePath=/s/=.*/=/' {DROP_IN}")  # cut short where it undoes the unit's own line
    boot_with("CAP_NET_ADMIN")
    until(lambda: box.show("SubState") == "auto-restart")
    assert box.run("pgrep ninfer-serve", check=False) == ""
    box.inv("provision")
    assert box.post() == GREETING

    boot_with("CAP_CHOWN")
    assert box.run("pgrep ninfer-serve", check=False) == "" and box.post(key="") == 401
    assert "namespace could not be made" in box.inv("doctor", code=1).err
    before = box.files()
    for task in ("preflight", "provision"):
        assert "--set serve.network=host" in box.inv(task, settings={"source.ref": "next"}, code=3).err
    assert {line for line in box.files() ^ before if "/run/gpubox" not in line} == set()

    box.settings["serve.network"] = "host"
    box.inv("provision")
    assert (box.post(), box.post(key="")) == (GREETING, 401) and listening(box, 18080) == ["127.0.0.1"]
    assert box.inv("provision").busy == [] and box.inv("status").host["status"]["gateway"]["engine_port"] == 18080
    exported = box.inv("export").host["entry"]["serve"]
    assert (exported["host"], exported["port"], exported["network"]) == ("0.0.0.0", 8080, "host")
    assert "cannot make a network namespace" in box.inv("rollback", code=3).err and box.post() == GREETING
