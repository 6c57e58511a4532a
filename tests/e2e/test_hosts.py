"""Hosts as people keep them."""

import pytest

from tests.e2e.box import GREETING
from tests.lab import images


def test_an_old_conda_first_in_the_path(bare):
    with images.python("3.7").open("rb") as tarball:
        bare.run("tar -xzC /opt; ln -s /bin/false /opt/python/bin/pkg-config", stdin=tarball)
    bare.run("sed -i '1i export PATH=/opt/python/bin:$PATH' .bashrc", "ocadmin")
    bare.inv("provision")
    assert bare.chat() == GREETING
    bare.run("rm /usr/bin/python3")
    assert "older than 3.8" in bare.inv("preflight", code=3).err


def test_the_advice_on_open_ports_goes_by_the_state_of_ufw(bare):
    def advice():
        settings = {"ssh.port": 2200, "serve.network": "host"}
        warnings = bare.inv("preflight", host="lab-ocr", settings=settings).host["warnings"]
        return next(warning for warning in warnings if warning.startswith("exposure"))

    bare.guest.add_iluvatar()
    bare.sshd("Port 2200")
    assert "not installed" in advice() and "apt-get install ufw" in advice()
    with (images.extras() / "ufw.tar").open("rb") as archive:
        bare.run("tar -xC /; cp /usr/share/ufw/ufw.conf /etc/ufw", stdin=archive)
    off = advice()
    assert "ufw is off" in off and off.index("allow 2200/tcp") < off.index("8186,8187") < off.index("ufw enable")
    bare.run("sed -i s/ENABLED=no/ENABLED=yes/ /etc/ufw/ufw.conf")
    assert "closes them unless" in advice() and "enable" not in advice()
    bare.run("sed -i '/INPUT_POLICY/s/DROP/ACCEPT/' /etc/default/ufw")
    assert "lets in what no rule denies" in advice()


PROXIES = {
    "/etc/environment": 'no_proxy="localhost:1"\nhttp_proxy="{0}"\nhttps_proxy="{0}"\n',
    "/etc/apt/apt.conf.d/95proxy": 'Acquire::http::Proxy "{0}/";\nAcquire::https::Proxy "{0}/";\n',
    "/home/ocadmin/.curlrc": "# proxy = http://old:1\nproxy = {0}\n",
}


@pytest.mark.parametrize("path", PROXIES)
def test_a_proxy_that_the_host_knows_is_named_when_it_is_the_only_way_out(bare, world, path):
    bare.inv("tools")
    bare.put(path, PROXIES[path].format(proxy := f"http://{world.address}:3128"))
    bare.run("sed -i /github.com/d /etc/hosts")
    ran = bare.inv("model", settings={"network.patience": 2}, code=1)
    (line,) = [line for line in ran.host["error"]["fix"].splitlines() if "--set" in line]
    assert line.startswith(path) and line.endswith(f"--set network.proxy={proxy}")
    assert ran.err.index(line) < ran.err.index("error:")
    bare.inv("model", *line.split()[-2:])


def test_dead_proxies_do_no_harm(bare, world):
    for path, text in PROXIES.items():
        bare.put(path, text.format(f"http://{world.address}:9"))
    bare.inv("provision")
    assert bare.chat() == GREETING
