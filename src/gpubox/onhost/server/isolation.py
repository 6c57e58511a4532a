"""Keeping an engine in a network namespace of its own, with a Unix socket as the one way in.

    client -> gateway -> socket -> [ the namespace: systemd-socket-proxyd -> engine ]

PrivateNetwork= would start the engine on the host's network if it could not make a namespace. Here a unit of its own
makes one, and the engine does not start without it.
"""

from __future__ import annotations

import ipaddress
import os
import re
import socket
from typing import NamedTuple

from ..net.plain_http import local_address
from ..runtime import backups, commands, files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..system import systemd, units
from . import engine_key
from .spec import Address, Server, engine_socket

PRIVATE = "private"
HOST = "host"
# These variables are in an engine's unit and in its process.
NETWORK = "GPUBOX_NETWORK"
AUTH = "GPUBOX_AUTH"
PROXY = "/lib/systemd/systemd-socket-proxyd"
CAP_NET_ADMIN = 1 << 12
USE_HOST = "this keeps the engine on loopback, where the host's users reach it with no key: --set serve.network=host"
HEADER = "# Written by gpubox, from serve.auth and serve.network.\n"
END = "# The end of what serve.auth and serve.network add.\n"
BLOCK = f"(?s){re.escape(HEADER)}.*?({re.escape(END)}|\\Z)"


class Placement(NamedTuple):
    """Where an engine runs, and how requests reach it."""

    network: str  # PRIVATE or HOST; "" for an engine that clients reach directly
    closed: bool  # the gateway is in front of the socket. Otherwise the socket unit also listens at `listen`
    engine: Address
    listen: Address

    @property
    def is_private(self) -> bool:
        return self.network == PRIVATE

    @property
    def host_port(self) -> int:
        """The port that the server takes on the host, or 0."""
        if not self.closed:
            return self.listen["port"]
        return self.engine["port"] if self.network == HOST else 0


class UnitNames(NamedTuple):
    proxy: str
    socket: str
    network: str  # makes the namespace


def unit_names(instance: str) -> UnitNames:
    prefix = f"gpubox-{instance}"
    return UnitNames(f"{prefix}.proxy.service", f"{prefix}.proxy.socket", f"{prefix}.network.service")


def drop_in(instance: str) -> str:
    return f"{instance}.service.d/gpubox-network.conf"


def namespace_file(instance: str) -> str:
    return f"{files.VOLATILE}/{instance}.net"


def namespace_lines(instance: str, placement: Placement) -> tuple[str, str]:
    """Return the lines for [Unit] and for [Service] that start a service inside the namespace, or not at all."""
    if not placement.is_private:
        return "", ""
    maker = unit_names(instance).network
    place = namespace_file(instance)
    check = f"ExecStartPre=/usr/bin/test /proc/self/ns/net -ef {place}\n"  # in case NetworkNamespacePath is overridden
    return f"Requires={maker}\nAfter={maker}\n", f"NetworkNamespacePath={place}\n{check}"


def block(server: Server, placement: Placement) -> str:
    """Return the lines that place the engine.

    They stand at the top of its unit and again in a drop-in, so that either may be lost or rewritten.
    """
    if not placement.network:
        return ""
    in_unit, in_service = namespace_lines(server["unit"], placement)
    key_variables = " ".join(engine_key.variables(server["key"]))
    return (
        f"{HEADER}[Unit]\n"
        f"Wants={unit_names(server['unit']).socket}\n"
        f"{in_unit}[Service]\n"
        f"{in_service}Environment={NETWORK}={placement.network} {AUTH}={'key' if placement.closed else 'none'}\n"
        + (f"UnsetEnvironment={key_variables}\n" if key_variables else "")
        + END
    )


def without_block(unit: str) -> str:
    return re.sub(BLOCK, "", unit)


def resolve(host: str) -> str:
    try:
        return str(socket.getaddrinfo(host, None, socket.AF_UNSPEC if ":" in host else socket.AF_INET)[0][4][0])
    except OSError:
        raise Failure(f"the host does not know the name {host}", "correct serve.host") from None


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def proxy_units(instance: str, login: str, placement: Placement) -> dict[str, str]:
    service_name, socket_name, _ = unit_names(instance)
    in_unit, in_service = namespace_lines(instance, placement)
    target = host_and_port(local_address(resolve(placement.engine["host"])), placement.engine["port"])
    if placement.closed:
        clients = "SocketGroup=haproxy\nSocketMode=0660\n"
    else:
        address = host_and_port(resolve(placement.listen["host"]), placement.listen["port"])
        clients = f"SocketMode=0600\nListenStream={units.literal(address)}\nFreeBind=yes\nNoDelay=yes\n"
    socket_text = f"""{HEADER}[Unit]
Description=The way in to {instance}.service
PartOf={instance}.service
{in_unit}DefaultDependencies=no

[Socket]
ListenStream={engine_socket(instance)}
SocketUser={units.literal(login)}
{clients}RemoveOnStop=yes
"""
    service_text = f"""{HEADER}[Unit]
Description=Pass requests on to {instance}.service
PartOf={instance}.service
Requires={socket_name}
{in_unit}StartLimitIntervalSec=0

[Service]
User={units.literal(login)}
{in_service}# It would log each health check while the model loads.
Environment=SYSTEMD_LOG_LEVEL=crit
LimitNOFILE=65536
ExecStart={PROXY} --connections-max=8192 {units.literal(target)}
"""
    return {socket_name: socket_text, service_name: service_text}


def namespace_unit(instance: str, engine_host: str) -> str:
    """Return the unit that makes the namespace. If the engine is to listen on an address of the host's, add that."""
    place = namespace_file(instance)
    address = ipaddress.ip_address(resolve(engine_host).partition("%")[0])
    is_there = address.is_unspecified or address.is_loopback
    adding = "" if is_there else f"ExecStart=nsenter --net={place} ip address add {address} dev lo\n"
    return f"""{HEADER}[Unit]
Description=The network of {instance}.service
StartLimitIntervalSec=0

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=install -D /dev/null {place}
ExecStart=unshare --net={place} ip link set lo up
{adding}ExecStopPost=-umount {place}
"""


def texts(server: Server, placement: Placement) -> dict[str, str]:
    """Return each file's text by its path under a folder of units, in the order of writing.

    An unneeded one has none.
    """
    instance = server["unit"]
    wanted = dict.fromkeys(unit_names(instance), "")
    if placement.network:
        wanted.update(proxy_units(instance, server["login"], placement))
    if placement.is_private:
        wanted[unit_names(instance).network] = namespace_unit(instance, placement.engine["host"])
    return {**wanted, drop_in(instance): block(server, placement)}


def damaged(server: Server, placement: Placement) -> list[str]:
    paths = {f"{systemd.SYSTEM}/{name}": text for name, text in texts(server, placement).items()}
    wrong = [path for path, text in paths.items() if files.read(path) != text]
    return [*wrong, engine_socket(server["unit"])] if lacks_socket(server["unit"], placement) else wrong


def lacks_socket(instance: str, placement: Placement) -> bool:
    is_needed = bool(placement.network) and systemd.state(instance).running
    return is_needed and not os.path.exists(engine_socket(instance))


def has_failed(instance: str) -> bool:
    return not commands.run("systemctl", "is-failed", unit_names(instance).network).code


def stop(instance: str) -> None:
    """Stop the engine and all that is around it."""
    commands.run("systemctl", "stop", f"{instance}.service", seconds=300)
    commands.run("systemctl", "stop", *unit_names(instance))
    commands.run("systemctl", "reset-failed", *unit_names(instance))


def try_out(server: Server, placement: Placement) -> None:
    """Write the files where they outrank those in /etc, until `end_trial` or the next boot."""
    for name, text in texts(server, placement).items():
        files.write(f"{units.TRIAL}/{name}", text or HEADER)


def end_trial(instance: str) -> None:
    for name in (*unit_names(instance), drop_in(instance)):
        files.remove(f"{units.TRIAL}/{name}")


def install(server: Server, placement: Placement) -> None:
    """Write the files for the next boot, and give an engine that runs outside a trial the proxy that they describe."""
    instance = server["unit"]
    wanted = texts(server, placement)
    is_on_trial = os.path.exists(units.trial_path(instance))
    changed = [name for name, text in wanted.items() if files.read(f"{systemd.SYSTEM}/{name}") != text]
    for name in changed:
        if wanted[name]:
            backups.write(server["state"], f"{systemd.SYSTEM}/{name}", wanted[name])
        else:
            backups.remove(server["state"], f"{systemd.SYSTEM}/{name}")
    files.remove(boot_link(instance))
    if placement.network and not is_on_trial and (changed or lacks_socket(instance, placement)):
        restart_proxy(instance)


def restart_proxy(instance: str) -> None:
    service_name, socket_name, _ = unit_names(instance)
    systemd.systemctl("daemon-reload")
    commands.run("systemctl", "stop", service_name, socket_name)
    if systemd.state(instance).running:
        systemd.systemctl("start", socket_name)


def boot_link(instance: str) -> str:
    return f"{systemd.SYSTEM}/{instance}.service.wants/{unit_names(instance).socket}"


def add_socket(instance: str, port: int) -> None:
    """Put a socket in front of an engine on the host's loopback, and leave its unit as it is."""
    address: Address = {"host": "127.0.0.1", "port": port}
    login = units.on_disk(instance).last("User") or "root"
    for name, text in proxy_units(instance, login, Placement(HOST, True, address, address)).items():
        backups.write(f"{files.STATE}/{instance}", f"{systemd.SYSTEM}/{name}", text)
    systemd.systemctl("add-wants", f"{instance}.service", unit_names(instance).socket)
    restart_proxy(instance)


def remove(instance: str) -> None:
    for name in (*unit_names(instance), drop_in(instance)):
        backups.remove(f"{files.STATE}/{instance}", f"{systemd.SYSTEM}/{name}")
    files.remove(boot_link(instance))
    for path in (f"{systemd.SYSTEM}/{drop_in(instance)}", boot_link(instance)):
        files.remove_if_empty(os.path.dirname(path))


def require_namespaces(fix: str = USE_HOST) -> None:
    """Check that root can make a namespace and bring its loopback up. In a container it may manage only the first."""
    made = commands.run("unshare", "--net", "true")
    capabilities = re.findall(r"CapEff:\s+(\w+)", files.read("/proc/self/status"))[0]
    if made.code or not int(capabilities, 16) & CAP_NET_ADMIN:
        message = "this host cannot make a network namespace for the engine; is it a container without CAP_NET_ADMIN?"
        raise Failure(message, fix, made.lines, NEEDS_PERSON)
