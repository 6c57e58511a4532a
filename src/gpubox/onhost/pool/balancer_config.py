"""The balancer's configuration, as text.

It is an HAProxy of its own, for two reasons. To try a request again, HAProxy copies its whole buffer, and the
gateway's is large. And it is reloaded when members come and go, which would cost the gateway its count of slots.
"""

from __future__ import annotations

from ..gateway import config, pool_config, state
from ..gateway.pool_config import CONVERSATION, LOAD, MODEL, MUTUAL_TLS, PERSON, SILENCE
from ..gateway.replies import DOWN, HEALTHY, IS_DOWN, RETRY_AFTER, fixed_reply
from ..gateway.routing import FAIR_QUEUE, REQUIRE_BACKEND, USE_BACKEND, quick_backend, routing
from ..gateway.state import BALANCER, BALANCER_SOCKET
from ..server.spec import Routes
from . import record
from .record import Copy, Record

STATS_SOCKET = f"/run/{BALANCER}/stats.sock"
# With no copy up, HAProxy would refuse what waits in the queue. This backup server takes it back to the frontend,
# which passes it straight to a box that is being changed, to be held there.
AGAIN = "again"
AGAIN_SOCKET = f"/run/{BALANCER}/again.sock"
RETRIED_BYTES = 2 << 20  # a larger request is tried again only if its box took no connection
RETRIES = 2
CHECKS_A_SECOND = 10  # the most that one balancer makes

TOP = f"""\
# Written by gpubox, from what the pool's members say. An edit here is replaced.
global
    user haproxy
    group haproxy
    nbthread 1
    hard-stop-after 2h
    tune.bufsize {RETRIED_BYTES + config.HEADER_ROOM}
    stats socket {STATS_SOCKET} mode 666 level user
    lua-load {state.script("turns")}
    lua-load {state.script("choice")}

defaults
    mode http
    option http-no-delay
    option abortonclose
    option redispatch 1
    retries {RETRIES}
    retry-on conn-failure empty-response 503
    http-reuse always
    timeout queue {config.LONGEST_WAIT}s
    timeout connect 3s
    timeout check 3s
    timeout client 1h
    timeout server 1h
    http-error {DOWN}
    http-error {fixed_reply(502, IS_DOWN)} hdr Retry-After {RETRY_AFTER}
"""


def check_seconds(known: Record) -> float:
    """Return the time between two health checks of one copy."""
    return max(1, sum(len(member["copies"]) for member in record.joined(known).values()) // CHECKS_A_SECOND)


def all_routes(copies: dict[str, Copy]) -> Routes:
    queued = {route for copy in copies.values() for route in copy["routes"]["queued"]}
    quick = {route for copy in copies.values() for route in copy["routes"]["quick"]}
    return {"queued": sorted(queued), "quick": sorted(quick)}


def frontend_section(models: dict[str, dict[str, Copy]]) -> list[str]:
    lines = [
        "frontend balancer",
        f"bind {BALANCER_SOCKET} mode 660 group haproxy",
        f"bind {AGAIN_SOCKET} mode 660 group haproxy name {AGAIN}",
        "option http-buffer-request",
        f"http-request set-var(txn.instance) req.hdr({MODEL})",
        f"http-request set-var(txn.person) req.hdr({PERSON})",
        f"http-request set-var(txn.conversation) req.hdr({CONVERSATION}) if {{ req.hdr({CONVERSATION}) -m len gt 0 }}",
        "acl has_model always_false",
    ]
    for model, copies in models.items():
        lines.append(f"acl has_model var(txn.instance) -m str {model}")
        for address in copies:
            lines.append(f"http-request return {HEALTHY} if {{ path /health }} {{ srv_is_up({model}/{address}) }}")
    return [
        *lines,
        f"http-request return {DOWN} unless has_model",
        *routing({model: all_routes(copies) for model, copies in models.items()}),
        *REQUIRE_BACKEND,
        "http-request lua.choose_box",
        f"use_backend {quick_backend('%[var(txn.instance)]')} if {{ so_name -m str {AGAIN} }}",
        USE_BACKEND,
    ]


def backend_sections(model: str, copies: dict[str, Copy], known: Record) -> list[list[str]]:
    both = [
        "balance leastconn",
        *pool_config.keepalive("srv"),
        "option httpchk",
        "http-check disable-on-404",
        f"http-response set-header X-Served-By %s unless {{ srv_name -m str {AGAIN} }}",
    ]
    queued = [
        *FAIR_QUEUE,
        "http-response lua.remember_box",
        "http-check connect default linger",
        f"http-check send meth GET uri /health ver HTTP/1.1 hdr Host pool hdr {MODEL} {model}",
        f"http-check expect status 200 on-success %[res.hdr({LOAD})]",
        f"server {AGAIN} {AGAIN_SOCKET} backup maxconn {config.MOST_HELD}",
    ]
    chosen = "use-server %[var(txn.box)] if { var(txn.box) -m found }"
    quick = []
    checks = f"check inter {check_seconds(known)}s fall 2 rise 1"
    for address, copy in copies.items():
        port = known["members"][address]["port"]
        server = f"server {address} {address}:{port} {MUTUAL_TLS} {SILENCE} pool-purge-delay 1m"
        queued.append(f"{server} {checks} maxconn {copy['slots']}")
        quick.append(f"{server} track {model}/{address}")
    return [[f"backend {model}", *both, *queued, chosen], [f"backend {quick_backend(model)}", *both, *quick, chosen]]


def text(known: Record) -> str:
    models = record.copies_by_model(known)
    sections = [frontend_section(models)]
    for model, copies in models.items():
        sections += backend_sections(model, copies, known)
    return config.joined(TOP, sections)
