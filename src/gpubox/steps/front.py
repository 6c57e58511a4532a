"""What a service has to do with the gateway: what it asks of it, and when it may not join or leave it."""

from collections.abc import Iterator
from typing import Any

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.gateway.state import AUTO, Front, Member, is_own
from gpubox.onhost.serving.service import Facts
from gpubox.settings.common import Serve
from gpubox.steps.step import Host

SHIFT = 10000  # of the engine's port when the gateway takes it, to one that is not given to outgoing connections
FIRST_EPHEMERAL = 32768


def wanted(host: Host, serve: Serve) -> Front | None:
    port, tls = host.gateway.port, host.gateway.tls
    if not isinstance(port, int):
        return None
    paths = [host.path(tls["certificate"]), host.path(tls["key"])] if isinstance(tls, dict) else []
    shifted = port + SHIFT if port + SHIFT < FIRST_EPHEMERAL else port % SHIFT + SHIFT
    return {
        "host": "0.0.0.0" if serve.is_local else serve.host,
        "port": port,
        "tls": AUTO if tls == "auto" else paths,
        "names": list(dict.fromkeys(name.lower() for name in host.gateway.names)),
        "drain": host.gateway.drain,
        "engine_port": shifted if serve.port == port else serve.port,
    }


def members(facts: Facts) -> dict[str, Member]:
    return facts["gateway"]["state"]["members"] if facts["gateway"] else {}


def own_member(facts: Facts, host: Host) -> Member | None:
    return members(facts).get(host.instance) if facts["loopback"] else None


def has_leftovers(facts: Facts, host: Host) -> bool:
    """Of a gateway that this instance never came to be behind, and is now told to do without."""
    is_idle = bool(facts["gateway"] and facts["gateway"]["present"] and members(facts).keys() <= {host.instance})
    return host.gateway.port == "none" and (is_idle or host.instance in members(facts))


def sharing(known: dict[str, Member], host: Host, port: object) -> dict[str, Member]:
    """The other instances on this port of the gateway."""
    return {name: each for name, each in known.items() if name != host.instance and each["front"]["port"] == port}


def port_given_up(facts: Facts, host: Host) -> int:
    """The gateway's port, if it closes with this run, so that the engine can have it."""
    member = members(facts).get(host.instance)
    port = member["front"]["port"] if member and member["front"]["port"] != host.gateway.port else 0
    return 0 if sharing(members(facts), host, port) else port


def settings_of(front: Front) -> dict[str, Any]:
    tls: object = "auto" if front["tls"] else "none"
    if is_own(front):
        tls = dict(zip(("certificate", "key"), front["tls"], strict=True))
    return {"port": front["port"], "tls": tls, "names": front["names"], "drain": front["drain"]}


def installed_settings(facts: Facts, host: Host) -> dict[str, Any]:
    member = own_member(facts, host)
    if not (member and facts["gateway"]):
        return {}
    people = facts["gateway"]["people"]
    keys = {"keys": {name: key["hash"] for name, key in people["keys"].items()}} if people else {}
    return {"gateway": {**settings_of(member["front"]), **keys}}


def obstacles(facts: Facts, host: Host, key: str | None, model: str) -> Iterator[Finding]:
    """`key` is the one that this run gives the server."""
    asked, member = host.gateway.port, members(facts).get(host.instance)
    if facts["loopback"] and asked is None:
        fix = "to remove it, set gateway.port to none. To keep it, " + (
            "put this in the inventory:" if member else "set gateway.port"
        )
        keep = {"gateway": settings_of(member["front"])} if member else None
        yield Finding("service", "the server is behind a gateway, which these settings leave out", fix, keep=keep)
    if facts["loopback"] and asked == "none" and key is None:
        message = "without the gateway nobody's key would work"
        yield Finding("service", message, "give the server one in GPUBOX_API_KEY, or set serve.auth=none to do without")
    for name, other in sharing(members(facts), host, asked).items():
        if model in (each["id"] for each in other["models"]):
            message = f"the instance {name} serves a model named {model} on port {asked} too"
            yield Finding("service", message, "give the model another name, or choose another gateway.port")
