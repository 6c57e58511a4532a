"""Whether a server needs a key, what it then asks of the gateway, and when it may not join or leave it."""

from collections.abc import Iterator
from typing import Any

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.gateway import server_keys
from gpubox.onhost.gateway.server_keys import Auth
from gpubox.onhost.gateway.state import AUTO, Backend, Frontend, has_user_certificate
from gpubox.onhost.releases.service import Facts
from gpubox.settings.common import GatewaySettings, Serve
from gpubox.step import Host

LEFT_OPEN = "an earlier gpubox left this server open to anybody who can reach its port; say whether it should stay so"
LEFT_OPEN_FIX = """run one of these, and the host remembers the answer. The first restarts the server, and prints a key:
    {inv} provision --set serve.auth=key
    {inv} provision --set serve.auth=none"""


def asked_for(host: Host, serve: Serve) -> bool | None:
    """Whether the settings ask for a key. None leaves that to the host."""
    if isinstance(host.gateway.port, int):
        return True
    if serve.auth != "auto":
        return serve.auth == "key"
    return True if host.secrets.known("api") or host.gateway.keys else None


def needs_key(host: Host, serve: Serve, auth: Auth) -> bool:
    asked = asked_for(host, serve)
    return auth not in ("none", "left open") if asked is None else asked


def wanted(host: Host, serve: Serve) -> Frontend:
    """For a server that needs a key."""
    port = host.gateway.port
    tls = host.gateway.tls
    drain = host.gateway.drain
    if not isinstance(port, int):
        return {"host": serve.host, "port": serve.port, "tls": [], "names": [], "drain": drain, "own_port": False}
    paths = [host.path(tls["certificate"]), host.path(tls["key"])] if isinstance(tls, dict) else []
    return {
        "host": "0.0.0.0" if serve.is_local else serve.host,
        "port": port,
        "tls": AUTO if tls == "auto" else paths,
        "names": list(dict.fromkeys(name.lower() for name in host.gateway.names)),
        "drain": drain,
        "own_port": True,
    }


def members(facts: Facts) -> dict[str, Backend]:
    return facts["gateway"]["state"]["members"]


def own_member(facts: Facts, host: Host) -> Backend | None:
    return members(facts).get(host.instance) if facts["auth"] == "gateway" else None


def has_leftovers(facts: Facts, host: Host) -> bool:
    """Of a gateway that this open server never came to be behind."""
    return host.instance in members(facts) or (facts["gateway"]["present"] and not members(facts))


def sharing(known: dict[str, Backend], host: Host, port: object) -> dict[str, Backend]:
    """The other instances on this port of the gateway."""
    return {name: each for name, each in known.items() if name != host.instance and each["front"]["port"] == port}


def port_given_up(facts: Facts, host: Host, front: Frontend | None) -> int:
    """The gateway's port, if it closes with this run, so that the engine can have it."""
    member = members(facts).get(host.instance)
    port = member["front"]["port"] if member and not front else 0
    return 0 if sharing(members(facts), host, port) else port


def settings_of(front: Frontend) -> dict[str, Any]:
    if not front["own_port"]:
        return {} if front["drain"] == GatewaySettings().drain else {"drain": front["drain"]}
    tls: object = "auto" if front["tls"] else "none"
    if has_user_certificate(front):
        tls = dict(zip(("certificate", "key"), front["tls"], strict=True))
    return {"port": front["port"], "tls": tls, "names": front["names"], "drain": front["drain"]}


def installed_settings(facts: Facts, host: Host) -> dict[str, Any]:
    member = own_member(facts, host)
    hashes = {name: key["hash"] for name, key in facts["gateway"]["people"]["keys"].items()}
    if facts["auth"] == "gateway":
        return {"gateway": {**(settings_of(member["front"]) if member else {}), "keys": hashes}}
    return {}


def forgotten_port(member: Backend | None, host: Host) -> Iterator[Finding]:
    if member and member["front"]["own_port"] and host.gateway.port is None:
        message = "the server is behind a gateway with a port of its own, which these settings leave out"
        fix = "for plain HTTP on serve.port, set gateway.port to none. To keep it, put this in the inventory:"
        yield Finding("service", message, fix, keep={"gateway": settings_of(member["front"])})


def obstacles(facts: Facts, host: Host, serve: Serve, model: str) -> Iterator[Finding]:
    member = own_member(facts, host)
    closed = needs_key(host, serve, facts["auth"])
    if facts["auth"] == "left open" and asked_for(host, serve) is None:
        yield Finding("service", LEFT_OPEN, LEFT_OPEN_FIX)
    if facts["key_lost"] and closed and not host.secrets.known("api"):
        yield Finding("service", server_keys.LOST, server_keys.FIX)
    yield from forgotten_port(member, host)
    front = wanted(host, serve)
    for name, other in sharing(members(facts), host, front["port"]).items():
        is_shared = closed and (front["own_port"] or other["front"]["own_port"])
        if is_shared and model in (each["id"] for each in other["models"]):
            message = f"the instance {name} serves a model named {model} on port {front['port']} too"
            yield Finding("service", message, "give the model another name, or choose another gateway.port")
