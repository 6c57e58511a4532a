"""The lines of HAProxy's configuration that choose a request's model and its backend."""

from __future__ import annotations

import re

from ..artifacts.model_traits import Task
from ..server.spec import Routes
from .replies import BODY_LIMIT, NO_ROUTE, TOO_LARGE, table_reply
from .state import HELPER, Backend

HAS_INSTANCE = "{ var(txn.instance) -m found }"
HAS_BACKEND = "{ var(txn.backend) -m found }"
TASK_PATHS: dict[Task, str] = {
    "chat": "/(completions?|responses|messages|infill)(/|$)",
    "embedding": "/embeddings?$",
    "reranking": "/rerank(ing)?$",
}
REQUIRE_BACKEND = [
    f"http-request return {NO_ROUTE} unless {HAS_BACKEND}",
    "acl takes_slot var(txn.takes_slot) -m found",
    f"http-request set-var(txn.takes_slot) bool(1) unless {{ var(txn.backend) -m end :quick {HELPER} }}",
]
USE_BACKEND = "use_backend %[var(txn.backend)]"
FAIR_QUEUE = ["http-request lua.join_round", "http-response lua.advance_round"]


def quick_backend(name: str) -> str:
    return f"{name}:quick"


def one_model(name: str) -> list[str]:
    return ["http-request wait-for-body time 10m", f"http-request set-var(txn.instance) str({name})"]


def several_models(port: int | str, table: str) -> list[str]:
    """Choose the instance: the only one that has the route's task, or else the one whose model the request names."""
    only_chat = f"str(only:{port}:chat),map({table})"  # for a route of no task, such as /tokenize
    only = f"str(only:{port}:),concat(,txn.task),map({table})"
    listing = table_reply(200, f"str(list:{port})", table)
    unknown = table_reply(404, f"str(unknown:{port})", table)
    return [
        f"http-request return {listing} if METH_GET {{ path_reg ^(/v1)?/models/?$ }}",
        f"http-request return {TOO_LARGE} if {{ req.hdr_val(content-length) gt {BODY_LIMIT} }}",
        "http-request wait-for-body time 10m",
        f"http-request return {TOO_LARGE} if {{ req.body_len gt {BODY_LIMIT} }}",
        "http-request lua.find_model",
        f"http-request set-var(txn.instance) str(model:{port}:),concat(,txn.model),map({table})",
        *(f"http-request set-var(txn.task) str({task}) if {{ path_reg {path} }}" for task, path in TASK_PATHS.items()),
        f"http-request set-var(txn.instance) {only} if {{ var(txn.task) -m found }}",
        f"http-request set-var(txn.instance) {only_chat} unless {HAS_INSTANCE} || {{ var(txn.task) -m found }}",
        f"http-request return {unknown} unless {HAS_INSTANCE} || {HAS_BACKEND}",
    ]


def model_details(port: int | str, table: str) -> list[str]:
    """Answer /v1/models/NAME in the gateway, since llama-server has no such route."""
    entry = f"str(details:{port}:),concat(,txn.asked)"
    return [
        "http-request set-var(txn.asked) path,bytes(11),url_dec,hex if METH_GET { path_beg /v1/models/ }",
        f"http-request return {table_reply(200, entry, table)} if {{ {entry},map({table}) -m found }}",
    ]


def pattern_of(routes: list[str]) -> str:
    """Return a pattern for METHOD:PATH. In a route, * stands for anything."""
    patterns = (re.escape(route.replace(" ", ":")).replace(r"\*", ".*") for route in routes)
    return f"'^({'|'.join(patterns)})$'"


def routing(routes: dict[str, Routes]) -> list[str]:
    """Choose the backend by the instance and the route. A route that is both queued and quick counts as quick."""
    lines = [
        "http-request set-var(txn.path) path unless { path -m sub -i .. %2e }",
        "http-request set-var(txn.request) method,concat(:,txn.path)",
    ]
    for name, own in routes.items():
        for section, listed in {name: own["queued"], quick_backend(name): own["quick"]}.items():
            matches = f"{{ var(txn.instance) -m str {name} }} {{ var(txn.request) -m reg {pattern_of(listed)} }}"
            lines.append(f"http-request set-var(txn.backend) str({section}) if {matches}")
    return lines


def routes_of(backends: dict[str, Backend]) -> dict[str, Routes]:
    return {name: backend["routes"] for name, backend in backends.items()}
