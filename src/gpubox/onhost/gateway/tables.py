"""HAProxy's table of routes, which changes with no reload. A model's name is only here, and only in an encoded form."""

from __future__ import annotations

import base64
import json
from typing import Any, Mapping, TypedDict

from ..artifacts.model_traits import TASKS, Task
from .replies import error
from .state import LIMITS, Backend, State, by_port, pool_model, pooled


class Serves(TypedDict):
    models: list[dict[str, Any]]
    tasks: list[Task]


def encoded(value: str) -> str:
    return base64.b64encode(value.encode()).decode()


def in_hex(name: str) -> str:
    return name.encode().hex().upper()


def with_task(backends: Mapping[str, Serves], task: Task) -> list[str]:
    return [name for name, backend in backends.items() if task in backend["tasks"]]


def limit_entries(port: int, backends: dict[str, Backend]) -> dict[str, str]:
    """Return the port's limits, for everybody and by person. Where its instances differ, the lowest counts."""
    lowest: dict[str, int] = {}
    for backend in backends.values():
        given = backend["frontend"]["limits"]
        for person, own in {"": given, **given.get("people", {})}.items():
            for limit in own.keys() & LIMITS:
                entry = f"{limit}:{port}:{person}"
                lowest[entry] = min(own[limit], lowest.get(entry, own[limit]))
    return {entry: str(count) for entry, count in sorted(lowest.items())}


def model_entries(port: int | str, backends: Mapping[str, Serves]) -> dict[str, str]:
    """Return the port's models, their backends, and the replies about them."""
    models = [model for backend in backends.values() for model in backend["models"]]
    message = f"the request names no model that is served here; those are: {', '.join(m['id'] for m in models)}"
    table = {
        f"list:{port}": encoded(json.dumps({"object": "list", "data": models, "has_more": False})),
        f"unknown:{port}": encoded(error("not_found_error", "model_not_found", message)),
    }
    for task in TASKS:
        able = with_task(backends, task)
        if len(able) == 1:
            table[f"only:{port}:{task}"] = able[0]
    for name, backend in backends.items():
        for model in backend["models"]:
            table[f"model:{port}:{in_hex(model['id'])}"] = name
            table[f"details:{port}:{in_hex(model['id'])}"] = encoded(json.dumps(model))
    return table


def routes(state: State) -> dict[str, str]:
    table = {}
    for port, backends in by_port(state).items():
        table.update(limit_entries(port, backends))
        table.update(model_entries(port, backends))
    for name, backend in pooled(state).items():
        for model in backend["models"][:1]:
            table[f"instance:{pool_model(model['id'])}"] = name
    return table
