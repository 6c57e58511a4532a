"""What a pool adds to the gateway's configuration. It names no other member, so they come and go with no reload.

The gateway passes its clients' requests to the balancer, and takes requests from every member's balancer.
"""

from __future__ import annotations

from .replies import DOWN
from .routing import (
    HAS_BACKEND,
    HAS_INSTANCE,
    REQUIRE_BACKEND,
    USE_BACKEND,
    model_details,
    pattern_of,
    quick_backend,
    routes_of,
    routing,
    several_models,
)
from .state import ALIVE_SOCKET, BALANCER_SOCKET, HELPER, POOL_IDENTITY, POOL_MAP, ROUTES_MAP, Backend, PoolSettings

SCOPE = "pool"  # in the pool's table, this stands where a port's number does in the table of routes
POOL = "gateway:pool"
SENDERS = "gateway:senders"  # the table of how many requests each member has sent to each instance
MODEL = "X-Gpubox-Model"
PERSON = "X-Gpubox-Person"
CONVERSATION = "X-Gpubox-Conversation"
LOAD = "X-Gpubox-Load"
MUTUAL_TLS = f"ssl crt {POOL_IDENTITY} ca-file {POOL_IDENTITY} verify required"
SILENCE = "tcp-ut 5s"  # after which the other end is taken to have lost its power
DIGEST = f"str(digest),map({POOL_MAP})"  # the table has it once the balancer has been started
BALANCER_IS_UP = f"{{ nbsrv({POOL}) gt 0 }} {{ {DIGEST} -m found }}"
OWN_INSTANCE = f"http-request set-var(txn.instance) str(instance:),concat(,txn.pool_model),map({ROUTES_MAP})"


def keepalive(side: str) -> list[str]:
    """Probe a silent connection, on the side "cli" or "srv"."""
    return [f"option {side}tcpka", f"{side}tcpka-idle 2s", f"{side}tcpka-intvl 1s", f"{side}tcpka-cnt 3"]


def to_balancer(backends: dict[str, Backend]) -> list[str]:
    """Choose among the pool's models. While the balancer is down, this box's own engines still serve."""
    quick = [route for backend in backends.values() for route in backend["routes"]["quick"]]
    is_for_pool = f"{{ var(txn.pool_model) -m found }} !{{ var(txn.backend) -m str {HELPER} }} {BALANCER_IS_UP}"
    is_quick = f"{{ var(txn.request) -m reg {pattern_of(quick)} }}"
    return [
        *several_models(SCOPE, POOL_MAP),
        *model_details(SCOPE, POOL_MAP),
        "http-request set-var(txn.pool_model) var(txn.instance)",
        "http-request unset-var(txn.instance)",
        OWN_INSTANCE,
        *routing(routes_of(backends)),
        f"http-request set-var(txn.backend) str({POOL}) if {is_for_pool}",
        f"http-request set-var(txn.backend) str({quick_backend(POOL)}) if {is_for_pool} {is_quick}",
        f"http-request return {DOWN} unless {HAS_BACKEND} || {HAS_INSTANCE}",
    ]


def balancer_backends() -> list[list[str]]:
    both = [
        "retries 1",
        f"http-request set-header {MODEL} %[var(txn.pool_model)]",
        f"http-request set-header {PERSON} %[var(txn.person)]",
        "http-request lua.find_conversation",
        f"http-request set-header {CONVERSATION} %[var(txn.opening),sha1,hex]",
        "http-after-response set-status 503 if { status 502 }",
    ]
    server = f"server balancer {BALANCER_SOCKET}"
    return [
        [f"backend {POOL}", *both, "option httpchk GET /health", f"{server} check inter 500 fall 1 rise 1"],
        [f"backend {quick_backend(POOL)}", *both, server],
    ]


def health_for_members(backends: dict[str, Backend]) -> list[str]:
    """Answer a balancer's check: 404 while the engine is being changed, and with the load from the other members."""
    lines = ["acl health path /health", f"http-request set-var(txn.own) var(txn.sender),table_conn_cur({SENDERS})"]
    for name in backends:
        if_asked = f"hdr {LOAD} %[be_conn({name}),sub(txn.own)] if health {{ var(txn.instance) -m str {name} }}"
        lines.append(f"http-request return status 404 {if_asked} {{ srv_is_up({name}/hold) }}")
        lines.append(f"http-request return status 200 {if_asked} {{ nbsrv({name}) gt 0 }}")
    return [*lines, f"http-request return {DOWN} if health"]


def members_frontend(pool: PoolSettings, backends: dict[str, Backend]) -> list[str]:
    everywhere = "::" if ":" in pool["peer_address"] else "0.0.0.0"
    return [
        "frontend gateway:members",
        f"bind {everywhere}:{pool['peer_port']} {MUTUAL_TLS} alpn http/1.1 {SILENCE}",
        *keepalive("cli"),
        f"# Whatever began as a client's request has {MODEL}, and so cannot reach the helper.",
        f"acl names_model req.hdr({MODEL}) -m found",
        f"http-request return status 200 content-type text/plain lf-string %[{DIGEST}] if METH_GET !names_model",
        f"http-request set-var(txn.backend) str({HELPER}) unless names_model",
        f"http-request set-var(txn.pool_model) req.hdr({MODEL})",
        f"http-request set-var(txn.person) req.hdr({PERSON})",
        "http-request del-header x-gpubox- -m beg",
        OWN_INSTANCE,
        "http-request set-var(txn.address) src",
        "http-request set-var(txn.sender) var(txn.instance),concat(/,txn.address)",
        *health_for_members(backends),
        f"http-request return {DOWN} unless {HAS_BACKEND} || {HAS_INSTANCE}",
        "http-request wait-for-body time 10m",
        *routing(routes_of(backends)),
        *REQUIRE_BACKEND,
        f"http-request track-sc0 var(txn.sender) table {SENDERS} if takes_slot",
        USE_BACKEND,
    ]


def sections(pool: PoolSettings, backends: dict[str, Backend]) -> list[list[str]]:
    return [
        members_frontend(pool, backends),
        *balancer_backends(),
        [f"backend {SENDERS}", "stick-table type string len 128 size 10k expire 1s store conn_cur"],
        ["frontend gateway:alive", f"bind {ALIVE_SOCKET} mode 600", "http-request return status 200"],
    ]
