"""HAProxy's configuration and its tables, as text.

A model's name is only in the tables, which change with no reload, and only in an encoded form.
"""

from __future__ import annotations

import base64
import json

from .state import PEOPLE_MAP, ROUTES_MAP, SPELLINGS_MAP, Member, State, source_of

BODY_LIMIT = 32 << 20
HEADER_ROOM = 128 << 10
LONGEST_WAIT = 3600  # seconds, for a slot or for a hold to end
RETRY_AFTER = 10


def error(kind: str, code: str, message: str) -> str:
    """In the shape that both OpenAI's and Anthropic's clients read."""
    return json.dumps({"type": "error", "error": {"type": kind, "code": code, "param": None, "message": message}})


def fixed(status: int, kind: str, code: str, message: str) -> str:
    return f"status {status} content-type application/json string '{error(kind, code, message)}'"


def stored(key: str) -> str:
    return f"%[str({key}),map({ROUTES_MAP}),b64dec]"


NO_KEY = fixed(401, "authentication_error", "invalid_api_key", "the API key is missing, wrong or revoked")
NO_ROUTE = fixed(404, "not_found_error", "not_found", "only /v1/ is served here")
TOO_LARGE = fixed(413, "request_too_large", "request_too_large", f"a request may be {BODY_LIMIT >> 20} MiB at most")
DOWN = fixed(503, "api_error", "server_down", "the server is down, or is being tuned; try again later")
PERSON = f"sha2(256),hex,lower,map({PEOPLE_MAP})"

TOP = """\
# Written by gpubox. Change gateway.* in the inventory; an edit here is replaced, and a copy of it kept.
global
    user haproxy
    group haproxy
    nbthread 1
    maxconn 1000
    hard-stop-after 2h
    tune.bufsize {buffer}

defaults
    mode http
    option http-no-delay
    option http-server-close
    option abortonclose
    option dontlognull
    # A held request is one whose connection is refused. It is tried again each second, and none of it has been sent.
    option redispatch 1
    retries {wait}
    timeout queue {wait}s
    timeout connect 5s
    timeout check 15s
    timeout client 1h
    timeout server 1h
    timeout http-request 30s
    timeout http-keep-alive 2m
    http-error {down} hdr Retry-After {retry_after}
"""


def frontend_of(port: int) -> str:
    """A backend has its instance's name, which has no colon."""
    return f"gateway:{port}"


def frontend(port: int, members: dict[str, Member], state: State) -> list[str]:
    first, front = next(iter(members)), next(iter(members.values()))["front"]
    tls = f" ssl crt {state['certificates'][source_of(front)]['path']} alpn http/1.1" if front["tls"] else ""
    listing = f'http-request return status 200 content-type application/json lf-string "{stored(f"list:{port}")}"'
    is_up = f" {{ nbsrv({first}) gt 0 }}" if len(members) == 1 else ""
    return [
        f"frontend {frontend_of(port)}",
        f"bind {front['host']}:{port}{tls}",
        "log stdout format raw local0",
        'log-format "%[date,utime(%Y-%m-%dT%H:%M:%SZ)] %[var(txn.person)] %ci %HM %[var(txn.route)] %ST %b %Ta"',
        "# Only the route's own words are logged, since a key may have been put anywhere in a URL.",
        r"""http-request set-var(txn.route) 'path,regsub("^((?:/(?:v1|[a-z_]{1,15})(?=/|$)){0,3}).*","\1")'""",
        f"http-request set-var(txn.person) 'req.fhdr(authorization),regsub(\"^bearer +\",,i),{PERSON}'",
        f"http-request set-var(txn.person,ifnotset) req.fhdr(x-api-key),{PERSON}",
        f"http-request return {NO_KEY} hdr WWW-Authenticate Bearer unless {{ var(txn.person) -m found }}",
        f"http-request return {NO_ROUTE} unless {{ path_beg /v1/ }} !{{ path -m sub -i .. %2e }}",
        f"{listing} if METH_GET {{ path /v1/models /v1/models/ }}{is_up}",
        *([f"default_backend {first}"] if len(members) == 1 else choosing(port)),
    ]


def choosing(port: int) -> list[str]:
    """The rules by which the request's model picks an instance."""
    unknown = f'status 404 content-type application/json lf-string "{stored(f"unknown:{port}")}"'
    return [
        f"http-request return {TOO_LARGE} if {{ req.hdr_val(content-length) gt {BODY_LIMIT} }}",
        "http-request wait-for-body time 10m",
        f"http-request return {TOO_LARGE} if {{ req.body_len gt {BODY_LIMIT} }}",
        "http-request set-var(txn.model) path,bytes(11),url_dec,hex if { path_beg /v1/models/ }",
        "http-request set-var(txn.model,ifnotset) req.body,json_query('$.model'),bytes(0,1024),hex",
        "# json_query gives up on most escapes in a name, and past 20 levels of nesting.",
        f"http-request set-var(txn.model) req.body,map_reg({SPELLINGS_MAP}) unless {{ var(txn.model) -m found }}",
        f"http-request set-var(txn.to) str(model:{port}:),concat(,txn.model),map({ROUTES_MAP})",
        f"http-request return {unknown} unless {{ var(txn.to) -m found }}",
        "use_backend %[var(txn.to)]",
    ]


def backend(name: str, member: Member) -> list[str]:
    key, checks = (
        f'Authorization "Bearer {stored(f"key:{name}")}"',
        "inter 2s fastinter 500 downinter 500 fall 2 rise 1",
    )
    return [
        f"backend {name}",
        "http-request del-header x-api-key",
        f"http-request set-header {key}",
        f"http-response set-header Retry-After {RETRY_AFTER} if {{ status 503 }}",
        "option httpchk",
        "http-check connect linger",  # or each check ends in a reset, which some engines log as an error
        f"http-check send meth GET uri {member['ready']} ver HTTP/1.1 hdr Host 127.0.0.1 hdr {key}",
        "http-check expect status 200",
        f"server engine 127.0.0.1:{member['front']['engine_port']} maxconn {member['slots']} check {checks}",
    ]


def by_port(state: State) -> dict[int, dict[str, Member]]:
    ports: dict[int, dict[str, Member]] = {}
    for name, member in sorted(state["members"].items()):
        ports.setdefault(member["front"]["port"], {})[name] = member
    return ports


def text(state: State) -> str:
    ports = by_port(state)
    reads_bodies = len(ports) < len(state["members"])
    buffer = BODY_LIMIT + HEADER_ROOM if reads_bodies else HEADER_ROOM
    sections = [frontend(port, members, state) for port, members in ports.items()]
    sections += [backend(name, member) for name, member in sorted(state["members"].items())]
    top = TOP.format(buffer=buffer, wait=LONGEST_WAIT, down=DOWN, retry_after=RETRY_AFTER)
    return "\n".join([top, *("\n    ".join(lines) + "\n" for lines in sections)])


def encoded(value: str) -> str:
    return base64.b64encode(value.encode()).decode()


def in_hex(name: str) -> str:
    return name.encode().hex().upper()


def spellings(state: State) -> dict[str, str]:
    """For each model, a pattern of the ways in which JSON can name it."""

    def ways(char: str) -> str:
        if char.isascii() and char.isalnum():
            return char
        plain = "".join(f"\\x{byte:02x}" for byte in char.encode())
        numbered = "".join(f"\\\\u(?i:{unit})" for unit in char.encode("utf-16-be").hex(" ", 2).split())
        return f"(?:\\\\?{plain}|{numbered})"

    names = [model["id"] for member in state["members"].values() for model in member["models"]]
    return {rf'"model"\s*:\s*"{"".join(map(ways, name))}"': in_hex(name) for name in names}


def routes(state: State, keys: dict[str, str]) -> dict[str, str]:
    """`keys` has the engines' own, by instance."""
    table = {f"key:{name}": encoded(key) for name, key in keys.items() if key}
    for port, members in by_port(state).items():
        models = [model for member in members.values() for model in member["models"]]
        message = f"the request names no model that is served here; those are: {', '.join(m['id'] for m in models)}"
        table[f"list:{port}"] = encoded(json.dumps({"object": "list", "data": models, "has_more": False}))
        table[f"unknown:{port}"] = encoded(error("not_found_error", "model_not_found", message))
        for name, member in members.items():
            table.update({f"model:{port}:{in_hex(model['id'])}": name for model in member["models"]})
    return table
