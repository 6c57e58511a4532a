"""The pool's floating address, which keepalived gives to one member whose gateway answers."""

from __future__ import annotations

import ipaddress
import socket
import sys
import time
from typing import Collection

from ..gateway import haproxy
from ..gateway.state import ALIVE_SOCKET, FOLDER
from ..gateway.state import UNIT as GATEWAY
from ..net.web import NetworkOptions
from ..runtime import backups, commands, files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..system import apt, systemd, units
from . import link

UNIT = "gpubox-address"
CONFIG = f"{FOLDER}/keepalived.conf"
PACKAGES = ["keepalived", "curl"]
GROUP = "224.0.0.90"  # not VRRP's usual multicast group, so that no router takes notice
TAKEOVER_SECONDS = 20
UNIT_TEXT = f"""\
# Written by gpubox.
[Unit]
Description=The floating address of gpubox's pool
Wants=network-online.target
After=network-online.target {GATEWAY}.service
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/sbin/keepalived --dont-fork --vrrp -f {CONFIG} -p /run/{UNIT}/main.pid -r /run/{UNIT}/vrrp.pid
RuntimeDirectory={UNIT}
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"""


def is_local(address: str) -> bool:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            return False
    return True


def interface_for(address: str) -> str:
    """Return the interface on whose own subnet the address is, or ""."""
    wanted = int.from_bytes(ipaddress.IPv4Address(address).packed, sys.byteorder)
    for line in files.read("/proc/net/route").splitlines()[1:]:
        interface, network, router, _, _, _, _, mask, *_ = line.split()
        if int(mask, 16) and not int(router, 16) and wanted & int(mask, 16) == int(network, 16):
            return interface
    return ""


def config_text(address: str) -> str:
    return f"""\
# Written by gpubox.
global_defs {{
    vrrp_version 3
    vrrp_mcast_group4 {GROUP}
    # Two boxes may take the address in the same instant. The one that keeps it must then tell the clients again.
    vrrp_higher_prio_send_advert true
    vrrp_garp_master_delay 1
    script_user root
    enable_script_security
}}

vrrp_script gateway {{
    script "/usr/bin/curl -q --silent --max-time 2 --unix-socket {ALIVE_SOCKET} localhost"
    interval 2
    timeout 3
    fall 2
}}

vrrp_instance gpubox {{
    interface {interface_for(address)}
    virtual_router_id {int(ipaddress.IPv4Address(address)) % 255 + 1}
    # A box that comes back leaves the address where it is, so that no answer is cut.
    state BACKUP
    nopreempt
    advert_int 1
    virtual_ipaddress {{
        {address}/32
    }}
    track_script {{
        gateway
    }}
}}
"""


def is_set_up(address: str) -> bool:
    """Whether keepalived runs for this address, or with "" is gone."""
    if not address:
        return not files.read(units.own_path(UNIT))
    unit = systemd.state(UNIT)
    has_files = files.read(CONFIG) == config_text(address) and files.read(units.own_path(UNIT)) == UNIT_TEXT
    return has_files and unit.running and unit.enabled


def is_pools(address: str, ports: Collection[int]) -> bool:
    """Whether a member answers at the address."""
    for port in ports:
        try:
            link.digest_at(address, port)
        except Failure:
            continue
        return True
    return False


def require_unused(address: str, ports: Collection[int]) -> None:
    """Refuse an address that a machine outside the pool has. The first try makes the kernel ask for it by ARP."""
    if is_pools(address, ports):
        return
    entries = (line.split() for line in files.read("/proc/net/arp").splitlines())
    holders = [entry[3] for entry in entries if entry[0] == address and entry[2] != "0x0"]
    if holders and not is_pools(address, ports):
        message = f"gateway.address {address} belongs to a machine outside the pool ({holders[0]})"
        fix = "choose one that nothing has; or, if that is a member, let its firewall take gateway.peer_port"
        raise Failure(message, fix, code=NEEDS_PERSON)


def install(network: NetworkOptions) -> None:
    haproxy.install_without_service("keepalived", network)
    apt.install(PACKAGES, network)


def start(address: str, ports: Collection[int]) -> None:
    """Start keepalived, and wait until some member has the address."""
    backups.write(FOLDER, CONFIG, config_text(address))
    backups.write(FOLDER, units.own_path(UNIT), UNIT_TEXT)
    systemd.systemctl("enable", f"{UNIT}.service")
    systemd.restart(UNIT)
    deadline = time.monotonic() + TAKEOVER_SECONDS
    while not is_pools(address, ports):
        if time.monotonic() > deadline:
            raise Failure(f"no member has taken the address {address}", f"see why: journalctl -u {UNIT}")
        time.sleep(0.2)


def remove() -> None:
    if not is_set_up(""):
        commands.run("systemctl", "disable", "--now", f"{UNIT}.service")
        backups.remove(FOLDER, CONFIG)
        backups.remove(FOLDER, units.own_path(UNIT), UNIT_TEXT)
        systemd.systemctl("daemon-reload")
