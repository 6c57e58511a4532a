"""Whether a server needs a key, and where the gateway is then to listen for it."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from gpubox.diagnosis.checks import Finding, warning
from gpubox.onhost.artifacts.model_traits import Task
from gpubox.onhost.gateway import server_keys, tables
from gpubox.onhost.gateway.server_keys import Auth
from gpubox.onhost.gateway.state import AUTO, Backend, Frontend, PoolSettings, has_user_certificate
from gpubox.onhost.releases.service import Facts
from gpubox.settings.common import GatewaySettings, Serve
from gpubox.step import Host

LEFT_OPEN = "an earlier gpubox left this server open to anybody who can reach its port; say whether it should stay so"
LEFT_OPEN_FIX = """run one of these, and the host remembers the answer. The first restarts the server, and prints a key:
    {inv} provision --set serve.auth=key
    {inv} provision --set serve.auth=none"""
UNKNOWN = "the hand-built server is down or does not answer, so it cannot be asked whether it needs a key"
UNKNOWN_FIX = "start it ({inv} start) and run again; or say which it is to be: --set serve.auth=key, or none"


def key_setting(host: Host, serve: Serve) -> bool | None:
    """Whether the settings ask for a key. None leaves that to what the host has."""
    if isinstance(host.gateway.port, int):
        return True
    if serve.auth != "auto":
        return serve.auth == "key"
    return True if host.secrets.known("api") or host.gateway.keys else None


def needs_key(host: Host, serve: Serve, auth: Auth) -> bool:
    setting = key_setting(host, serve)
    if setting is None:
        return auth not in ("none", "left open")
    return setting


def wanted_pool(gateway: GatewaySettings) -> PoolSettings | None:
    if not (gateway.pool_name and isinstance(gateway.port, int)):
        return None
    return {
        "name": gateway.pool_name,
        "address": gateway.address or "",
        "peer_address": gateway.peer_address or "",
        "peer_port": gateway.peer_port,
    }


def settings_of_pool(pool: PoolSettings | None) -> dict[str, Any]:
    if not pool:
        return {}
    settings: dict[str, Any] = {"pool": pool["name"], "address": pool["address"], "peer_address": pool["peer_address"]}
    if pool["peer_port"] != GatewaySettings().peer_port:
        settings["peer_port"] = pool["peer_port"]
    return {key: value for key, value in settings.items() if value}


def wanted_frontend(host: Host, serve: Serve) -> Frontend:
    """Return where the gateway listens for this server, if the server needs a key."""
    port = host.gateway.port
    tls = host.gateway.tls
    plain: Frontend = {
        "host": serve.host,
        "port": serve.port,
        "tls": [],
        "names": [],
        "drain": host.gateway.drain,
        "limits": {name: value for name, value in asdict(host.gateway.limits).items() if value},
        "pool": wanted_pool(host.gateway),
        "own_port": False,
    }
    if not isinstance(port, int):
        return plain
    paths = [host.path(tls["certificate"]), host.path(tls["key"])] if isinstance(tls, dict) else []
    return {
        **plain,
        "host": "0.0.0.0" if serve.is_local and port != serve.port else serve.host,
        "port": port,
        "tls": AUTO if tls == "auto" else paths,
        "names": list(dict.fromkeys(name.lower() for name in host.gateway.names)),
        "own_port": True,
    }


def backends_of(facts: Facts) -> dict[str, Backend]:
    return facts["gateway"]["state"]["backends"]


def own_backend(facts: Facts, host: Host) -> Backend | None:
    return backends_of(facts).get(host.instance) if facts["auth"] == "gateway" else None


def has_leftovers(facts: Facts, host: Host) -> bool:
    """Whether a gateway was set up for this server, which then stayed open."""
    return host.instance in backends_of(facts) or (facts["gateway"]["present"] and not backends_of(facts))


def others_on_port(backends: dict[str, Backend], host: Host, port: object) -> dict[str, Backend]:
    """Return the other instances on this port of the gateway."""
    return {name: each for name, each in backends.items() if name != host.instance and each["frontend"]["port"] == port}


def released_port(facts: Facts, host: Host, frontend: Frontend | None) -> int:
    """Return the gateway's port if this run closes it, so that the engine can have it. Otherwise return 0."""
    backend = backends_of(facts).get(host.instance)
    if frontend or not backend:
        return 0
    port = backend["frontend"]["port"]
    return 0 if others_on_port(backends_of(facts), host, port) else port


def settings_of(frontend: Frontend) -> dict[str, Any]:
    limits = {"limits": frontend["limits"]} if frontend["limits"] else {}
    if not frontend["own_port"]:
        return limits if frontend["drain"] == GatewaySettings().drain else {"drain": frontend["drain"], **limits}
    tls: object = "auto" if frontend["tls"] else "none"
    if has_user_certificate(frontend):
        tls = dict(zip(("certificate", "key"), frontend["tls"], strict=True))
    settings = {"port": frontend["port"], "tls": tls, "names": frontend["names"], "drain": frontend["drain"]}
    return settings | limits | settings_of_pool(frontend["pool"])


def installed_settings(facts: Facts, host: Host) -> dict[str, Any]:
    if facts["auth"] != "gateway":
        return {}
    backend = own_backend(facts, host)
    settings = settings_of(backend["frontend"]) if backend else {}
    hashes = {name: key["hash"] for name, key in facts["gateway"]["key_store"]["keys"].items()}
    return {"gateway": {**settings, "keys": hashes}}


def omitted(backend: Backend | None, host: Host) -> Iterator[Finding]:
    """Refuse settings that leave out gateway.port or gateway.pool for a server that has one."""
    if backend and backend["frontend"]["own_port"] and host.gateway.port is None:
        message = "the server is behind a gateway with a port of its own, which these settings leave out"
        fix = "for plain HTTP on serve.port, set gateway.port to none. To keep it, put this in the inventory:"
        yield Finding("service", message, fix, keep={"gateway": settings_of(backend["frontend"])})
    elif backend and (pool := backend["frontend"]["pool"]) and host.gateway.pool is None:
        message = f"the server is in the pool {pool['name']}, which these settings leave out"
        fix = "to leave the pool, set gateway.pool to none. To stay, put this in the inventory:"
        yield Finding("service", message, fix, keep={"gateway": settings_of(backend["frontend"])})


def findings(facts: Facts, host: Host, serve: Serve, model: str, task: Task) -> Iterator[Finding]:
    backend = own_backend(facts, host)
    is_closed = needs_key(host, serve, facts["auth"])
    if facts["auth"] == "left open" and key_setting(host, serve) is None:
        yield Finding("service", LEFT_OPEN, LEFT_OPEN_FIX)
    if facts["auth"] == "unknown" and key_setting(host, serve) is None:
        yield Finding("service", UNKNOWN, UNKNOWN_FIX)
    if facts["key_lost"] and is_closed and not host.secrets.known("api"):
        yield Finding("service", server_keys.LOST, server_keys.FIX)
    yield from omitted(backend, host)
    frontend = wanted_frontend(host, serve)
    others = others_on_port(backends_of(facts), host, frontend["port"])
    rivals = [others[name] for name in tables.with_task(others, task)]
    is_there = backend and backend["frontend"]["port"] == frontend["port"] and task in backend["tasks"]
    if is_closed and len(rivals) == 1 and not is_there:
        ids = " or ".join(each["id"] for each in rivals[0]["models"])
        message = f"there will be two {task} models on this port, so each request must name its model"
        yield warning("model-name", message, f"have the present clients send {ids}")
    for name, other in others.items():
        is_shared = is_closed and (frontend["own_port"] or other["frontend"]["own_port"])
        if is_shared and model in (each["id"] for each in other["models"]):
            message = f"the instance {name} serves a model named {model} on port {frontend['port']} too"
            yield Finding("service", message, "give the model another name, or choose another gateway.port")
