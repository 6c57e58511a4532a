"""The gateway's certificates."""

import json
import socket
import ssl

import openai
import pytest

from tests.e2e.box import GREETING
from tests.e2e.team import STATE, Person, join, listening, worker

AUTHORITY = f"{STATE}/tls/authority-*.pem"


def served(box, ca, name=None):
    """The certificate on the gateway's port, as a client that trusts this and asks for this name verifies it."""
    context = ssl.create_default_context(cadata=ca)
    with socket.create_connection((box.guest.address, 8443)) as link:
        return context.wrap_socket(link, server_hostname=name or box.guest.address).getpeercert()


def make(box, name, key="ec -pkeyopt ec_paramgen_curve:P-256"):
    """A certificate and its key that only root can see, as certbot leaves them."""
    subject = f"-subj /CN={name} -addext subjectAltName=IP:{box.guest.address}"
    box.run(f"cd /root; openssl req -x509 -newkey {key} -nodes -days 9 {subject} -keyout {name}.key -out {name}.crt")
    return box.run(f"cat /root/{name}.crt")


def own(certificate, key):
    return {"gateway.tls": json.dumps({"certificate": f"/root/{certificate}", "key": f"/root/{key}"})}


def test_the_boxs_own_authority(box):
    box.settings |= {"gateway.port": 8443, "gateway.names": "gpu1.example,2001:db8::1"}
    alice, ca = join(box, box.inv("provision"), "alice"), box.plain("keys", "--ca").out
    first = served(box, ca, "gpu1.example")
    assert {name for _, name in first["subjectAltName"]} == {box.guest.address, "gpu1.example", "2001:DB8:0:0:0:0:0:1"}
    assert "PRIVATE" not in ca and box.run(f"grep -rl PRIVATE {STATE} --include '*.pem'", "ocadmin", check=False) == ""
    for name in ("DNS:bank.example", "IP:192.0.2.1"):
        forged = f"openssl req -x509 -CA {AUTHORITY} -newkey rsa -nodes -keyout /tmp/key -subj /CN=x"
        verdict = f"{forged} -addext subjectAltName={name} | openssl verify -CAfile {AUTHORITY} 2>&1"
        assert "permitted subtree violation" in box.run(verdict, check=False)

    started = worker(box)
    box.run("systemctl is-active gpubox-gateway.renew.timer; systemctl start gpubox-gateway.renew")
    assert worker(box) == started
    box.run(f"""sed -i -E 's/"ends": [0-9.]+/"ends": '$(date -d '29 days' +%s)/ {STATE}/gateway.json""")
    box.run("systemctl start gpubox-gateway.renew")
    assert served(box, ca)["serialNumber"] != first["serialNumber"] and alice.ask() == GREETING
    assert box.inv("provision").busy == []

    assert "new authority" not in box.inv("provision", settings={"gateway.names": "gpu1.example"}).err
    further, too_large = {"gateway.names": "gpu2.example"}, {"serve.max_context": 100_000}
    second = {"instance": "second", "serve.port": 9000, "serve.extra_args": "--model-id two"}
    assert "add --yes" in box.inv("provision", settings=further, code=2).err
    for task, failing in (
        ("gateway", {"serve.host": "192.0.2.1"}),
        ("provision", {**too_large, "gateway.port": 8444}),
        ("provision", {**too_large, **second}),
    ):
        box.inv(task, "--yes", settings=further | failing, code=1)
        assert box.plain("keys", "--ca").out == ca and alice.ask() == GREETING
    authority = json.loads(box.run(f"cat {STATE}/gateway.json"))["authority"]
    box.run(f"cp -p {authority} /root/ca; truncate -s 99 {authority}; systemctl start gpubox-gateway.renew")
    assert alice.ask() == GREETING and "gets a new authority" in box.inv("provision", code=2).err
    box.run(f"cp -p /root/ca {authority}")

    ran = box.inv("provision", "--yes", settings=further)
    assert "gets a new authority" in ran.err and ran.busy == ["gateway"]
    assert served(box, box.plain("keys", "--ca").out, "gpu2.example")
    with pytest.raises(openai.APIConnectionError):
        alice.ask()


def test_a_persons_certificate_and_what_haproxy_refuses(hand_built):
    box = hand_built
    box.inv("provision")
    box.settings["gateway.port"] = 8443
    mine, _ = make(box, "mine"), make(box, "other")
    box.run(
        "cd /root; openssl x509 -in mine.crt -key mine.key -not_before 20200101000000Z -not_after 20200102000000Z >old"
    )
    started = box.show("InvocationID")
    for files, said in (
        (("old", "mine.key"), "ended on 2020-01-02"),
        (("mine.crt", "other.key"), "does not match the key"),
        (("mine.key", "mine.crt"), "is not a certificate"),
        (("mine.crt", "lost.key"), "is not a file on the host"),
    ):
        assert said in box.inv("provision", settings={**own(*files), "source.ref": "next"}, code=3).err
    assert (
        not box.exists(STATE)
        and not box.exists("/usr/sbin/haproxy")
        and box.inv("provision", settings={"gateway.port": "none"}).busy == []
    )
    make(box, "weak", "rsa:512")
    assert "HAProxy rejects" in box.inv("provision", settings=own("weak.crt", "weak.key"), code=1).err
    assert box.inv("provision", settings={"gateway.port": "none"}).busy == ["service"]
    assert box.show("InvocationID") == started and not box.exists("/etc/logrotate.d/gpubox-gateway")

    box.settings |= own("mine.crt", "mine.key")
    url = box.inv("provision").host["server"]["url"]
    alice = Person(url, box.inv("keys", "--add", "alice").host["key"], mine)
    assert alice.ask() == GREETING and "no authority" in box.inv("keys", "--ca", code=3).err
    assert "lasts only until" in (ran := box.inv("provision")).err and ran.busy == []

    before = box.run(f"cat {STATE}/haproxy.cfg")
    assert "HAProxy rejects" in box.inv("gateway", settings=own("weak.crt", "weak.key"), code=1).err
    assert "cannot bind" in box.inv("gateway", settings={"serve.host": "192.0.2.1"}, code=1).err
    assert box.run(f"cat {STATE}/haproxy.cfg") == before and listening(box, 8443) == ["0.0.0.0"]
    assert Person(url, alice.key, mine).ask() == GREETING and box.inv("provision").busy == []

    box.run("cp /root/other.key /root/mine.key; systemctl start gpubox-gateway.renew")
    assert Person(url, alice.key, mine).ask() == GREETING
    names = {"gateway.names": "llm.example,gpu1"}
    assert box.inv("provision", settings=names).host["server"]["url"] == "https://llm.example:8443/v1"
    renewed = make(box, "mine")
    box.run("systemctl start gpubox-gateway.renew")
    assert Person(url, alice.key, renewed).ask() == GREETING
