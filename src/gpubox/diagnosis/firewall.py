"""Advice on ports that holds for this host's ufw. gpubox never changes a firewall itself."""

from collections.abc import Sequence

from gpubox.onhost.system.firewall import Facts


def state(ufw: Facts) -> str:
    if not ufw["installed"]:
        return "ufw is not installed"
    return "ufw is on" if ufw["enabled"] else "ufw is off"


def to_close(ufw: Facts, ports: Sequence[int], served: int) -> str:
    listed = ",".join(map(str, ports))
    deny = f"sudo ufw prepend deny proto tcp to any port {listed}"
    if ufw["enabled"] and ufw["refuses"]:
        return f"ufw is on, and closes them unless one of its rules lets them in; to be sure: {deny}"
    if ufw["enabled"]:
        return f"ufw is on, and lets in what no rule denies; close them: {deny}"
    install = "" if ufw["installed"] else "sudo apt-get install ufw && "
    allow = " && ".join(f"sudo ufw allow {port}/tcp" for port in (ufw["ssh_port"], served))
    return (
        f"{state(ufw)}, so it closes nothing. This closes them, and every other port but SSH's and the server's: "
        f"{install}{allow} && {deny} && sudo ufw enable"
    )


def to_open(ufw: Facts, port: int) -> str:
    if ufw["enabled"]:
        return f"ufw is on there; if that is why: sudo ufw allow {port}/tcp"
    return f"{state(ufw)} there, so look for another firewall, on the host or on the way"
