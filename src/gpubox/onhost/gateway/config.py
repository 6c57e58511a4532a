"""The gateway's configuration, as text. HAProxy 2.4 can run it, but then counts no tokens."""

from __future__ import annotations

import re

from ..server.spec import engine_socket
from . import pool_config
from .replies import (
    BODY_LIMIT,
    DOWN,
    HEALTHY,
    IS_DOWN,
    NO_KEY,
    RETRY_AFTER,
    fixed_reply,
    over_limit,
)
from .routing import (
    FAIR_QUEUE,
    REQUIRE_BACKEND,
    USE_BACKEND,
    model_details,
    one_model,
    quick_backend,
    routes_of,
    routing,
    several_models,
)
from .state import (
    AUTO,
    HELPER,
    HELPER_SOCKET,
    LIMITS,
    PEOPLE_MAP,
    ROUTES_MAP,
    Backend,
    Frontend,
    State,
    by_port,
    certificate_key,
    pooled,
    script,
)

HEADER_ROOM = 128 << 10
LONGEST_WAIT = 3600  # seconds, for a slot or for a hold to end
MOST_HELD = 100_000
MOST_QUICK = 16  # requests at once to an engine's routes that take no slot
REQUESTS = "gateway:requests"  # the table of requests in progress, each as KEY_HASH/CLIENT_ADDRESS:PORT
PEOPLE = "gateway:people"  # the table of how many requests each person has in progress
WITH_FILTERS = ".if version_atleast(2.5)"
TOP = f"""\
# Written by gpubox. Change gateway.* in the inventory; an edit here is replaced, and a copy of it kept.
global
    user haproxy
    group haproxy
    nbthread 1
    hard-stop-after 2h
    # A request takes a slot only once all of it is here.
    tune.bufsize {BODY_LIMIT + HEADER_ROOM}
    lua-load {script("limits")}
    lua-load {script("model")}
    lua-load {script("turns")}
    {WITH_FILTERS}
    lua-load {script("tokens")}
    .endif

defaults
    mode http
    option http-no-delay
    option http-server-close
    option abortonclose
    option dontlognull
    # A held request is one whose connection is refused. It is tried again each second, and none of it has been sent.
    option redispatch 1
    retries {LONGEST_WAIT}
    timeout queue {LONGEST_WAIT}s
    timeout connect 5s
    timeout check 15s
    # This counts only while it is the client's turn to send or to read.
    timeout client 1m
    timeout server 1h
    timeout http-request 10s
    timeout http-keep-alive 2m
    http-error {DOWN}
    http-error {fixed_reply(502, IS_DOWN)} hdr Retry-After {RETRY_AFTER}

backend {REQUESTS}
    stick-table type string len 128 size 100k expire 1s

backend {PEOPLE}
    stick-table type string len 128 size 100k expire 1s store conn_cur

backend {HELPER}
    retries 0
    timeout queue 1m
    timeout server 2m
    http-request set-header {pool_config.PERSON} %[var(txn.person)]
    server helper {HELPER_SOCKET} maxconn 4
"""

LOGGING = [
    "log stdout format raw local0",
    'log-format "%[date,utime(%Y-%m-%dT%H:%M:%SZ)] %[var(txn.person)] %ci %HM %[var(txn.route)] %ST %b %Ta'
    ' %[var(txn.prompt_tokens)] %[var(txn.answer_tokens)]"',
    "# Only the route's own words are logged, since a key may have been put anywhere in a URL.",
    r"""http-request set-var(txn.route) 'path,regsub("^((?:/(?:v1|[a-z_]{1,15})(?=/|$)){0,3}).*","\1")'""",
    WITH_FILTERS,
    "filter lua.tokens",
    ".endif",
]
BROWSERS = [
    "acl from_browser var(txn.origin) -m found",
    "acl engine_chose_origin res.hdr(access-control-allow-origin) -m found",
    "http-request set-var(txn.origin) req.fhdr(origin)",
    "http-request return status 200"
    " hdr Access-Control-Allow-Credentials true"
    " hdr Access-Control-Allow-Methods 'GET, POST, DELETE, OPTIONS'"
    " hdr Access-Control-Allow-Headers %[req.fhdr(access-control-request-headers)] if METH_OPTIONS",
    "http-after-response set-header Access-Control-Allow-Origin %[var(txn.origin)]"
    " if from_browser !engine_chose_origin",
]
KEY_CHECK = [
    "acl has_key var(txn.person) -m found",
    "http-request set-var(txn.hash) 'req.fhdr(authorization),regsub(\"^bearer +\",,i),sha2(256),hex,lower'",
    f"http-request set-var(txn.person) var(txn.hash),map({PEOPLE_MAP})",
    "http-request set-var(txn.hash) req.fhdr(x-api-key),sha2(256),hex,lower unless has_key",
    f"http-request set-var(txn.person) var(txn.hash),map({PEOPLE_MAP}) unless has_key",
    f"http-request return {NO_KEY} hdr WWW-Authenticate Bearer unless has_key",
    "http-request del-header authorization",
    "http-request del-header x-api-key",
    "http-request set-var(txn.address) src",
    "http-request set-var(txn.port) src_port",
    f"http-request track-sc0 var(txn.hash),concat(/,txn.address),concat(:,txn.port) table {REQUESTS}",
]
METRICS = f"http-request set-var(txn.backend) str({HELPER}) if METH_GET {{ path /metrics }}"


def frontend_name(port: int) -> str:
    """Return the section's name. Its colon keeps it apart from a backend's, which is an instance's name."""
    return f"gateway:{port}"


def frontend_section(port: int, backends: dict[str, Backend], state: State) -> list[str]:
    frontend = next(iter(backends.values()))["frontend"]
    tls = ""
    if frontend["tls"]:
        certificate = state["certificates"][certificate_key(frontend)]
        tls = f" ssl crt {certificate['path']} alpn http/1.1"
    is_pooled = backends.keys() <= pooled(state).keys()
    return [
        f"frontend {frontend_name(port)}",
        f"bind {frontend['host']}:{port}{tls}",
        *LOGGING,
        *BROWSERS,
        *health(backends, is_pooled),
        *KEY_CHECK,
        METRICS,
        *(pool_config.to_balancer(backends) if is_pooled else to_engines(port, backends)),
        *REQUIRE_BACKEND,
        *limits(port),
        USE_BACKEND,
    ]


def to_engines(port: int, backends: dict[str, Backend]) -> list[str]:
    return [
        *(one_model(*backends) if len(backends) == 1 else several_models(port, ROUTES_MAP)),
        *model_details(port, ROUTES_MAP),
        *routing(routes_of(backends)),
    ]


def health(backends: dict[str, Backend], is_pooled: bool) -> list[str]:
    """Answer /health with 200 while any engine is up, here or in the pool.

    With ?instance=NAME it is about that engine, and fails during a hold too.
    """
    lines = [
        "acl health path /health /v1/health",
        "acl names_instance url_param(instance) -m found",
        "http-request set-log-level silent if health",
    ]
    for name in backends:
        when_up = f"http-request return {HEALTHY} if health {{ nbsrv({name}) gt 0 }}"
        lines.append(f"{when_up} !names_instance")
        lines.append(f"{when_up} {{ url_param(instance) -m str {name} }} !{{ srv_is_up({name}/hold) }}")
    if is_pooled:
        lines.append(f"http-request return {HEALTHY} if health !names_instance {pool_config.BALANCER_IS_UP}")
    return [*lines, f"http-request return {DOWN} if health"]


def limits(port: int) -> list[str]:
    """Refuse a request that takes a slot and is over the person's own limit, or else over everybody's."""
    lines = []
    for limit in LIMITS:
        entry = f"http-request set-var(txn.{limit}) str({limit}:{port}:)"
        lines.append(f"{entry},map({ROUTES_MAP})")
        lines.append(f"{entry},concat(,txn.person),map({ROUTES_MAP})")
    too_many = over_limit("concurrent", "at once", "1")
    too_fast = over_limit("per_minute", "a minute", "%[var(txn.retry_after)]")
    return [
        *lines,
        f"acl at_limit var(txn.person),table_conn_cur({PEOPLE}),sub(txn.concurrent) ge 0",
        "http-request lua.pause if takes_slot at_limit",
        f"http-request return {too_many} if takes_slot at_limit",
        "http-request lua.count_per_minute if takes_slot { var(txn.per_minute) -m found }",
        f"http-request return {too_fast} if {{ var(txn.retry_after) -m found }}",
        f"http-request track-sc1 var(txn.person) table {PEOPLE} if takes_slot",
    ]


def backend_sections(name: str, backend: Backend) -> list[list[str]]:
    """Return one section whose requests queue for the engine's slots, and one for the routes that take none."""
    headers = {"Authorization": f'"Bearer %[str(key:{name}),map({ROUTES_MAP}),b64dec]"'} if backend["keyed"] else {}
    both = [
        *(f"http-request set-header {header} {value}" for header, value in headers.items()),
        "# The socket takes a connection, and then drops it, while the engine is down.",
        "http-after-response set-status 503 if { status 502 }",
        f"http-response set-header Retry-After {RETRY_AFTER} if {{ status 503 }}",
        "# Nothing listens there. During a hold it takes the engine's place.",
        f"server hold 127.0.0.1:1 backup disabled maxconn {MOST_HELD}",
    ]
    check_headers = "".join(f" hdr {header} {value}" for header, value in headers.items())
    engine = f"server engine {engine_socket(name)}"
    queued = [
        *FAIR_QUEUE,
        "option httpchk",
        "http-check connect linger",  # or each check ends in a reset, which some engines log as an error
        f"http-check send meth GET uri {backend['ready']} ver HTTP/1.1 hdr Host 127.0.0.1{check_headers}",
        "http-check expect status 200",
        f"{engine} maxconn {backend['slots']} check inter 2s fastinter 500 downinter 500 fall 2 rise 1",
    ]
    return [
        [f"backend {name}", *both, *queued],
        [f"backend {quick_backend(name)}", *both, f"{engine} maxconn {MOST_QUICK} track {name}/engine"],
    ]


def text(state: State) -> str:
    sections = [frontend_section(port, backends, state) for port, backends in by_port(state).items()]
    for name, backend in sorted(state["backends"].items()):
        sections += backend_sections(name, backend)
    if state["pool"] and pooled(state):
        sections += pool_config.sections(state["pool"], pooled(state))
    return joined(TOP, sections)


def joined(top: str, sections: list[list[str]]) -> str:
    return "\n".join([top, *("\n    ".join(lines) + "\n" for lines in sections)])


def frontend_in(text: str, instance: str) -> Frontend | None:
    """Read from a configuration where clients reach this instance."""
    for section in text.split("\nfrontend ")[1:]:
        bind = re.search(r"bind (\S+):(\d+)( ssl)?", section)
        if bind and f"nbsrv({instance})" in section:
            tls = AUTO if bind[3] else []
            return {
                "host": bind[1],
                "port": int(bind[2]),
                "tls": tls,
                "names": [],
                "drain": 0,
                "limits": {},
                "pool": None,
                "own_port": True,
            }
    return None
