"""Bringing HAProxy to a new state. The caller must take `state.changing()` before it reads the old state."""

from __future__ import annotations

from typing import Callable

from ..runtime import files
from ..runtime.errors import Failure
from ..system import processes, systemd
from . import certificates, config, haproxy, holds, state, tables, unit_files
from .state import CONFIG, ROUTES_MAP, UNIT, Backend, Frontend, State

MAX_WAIT_FOR_IDLE = 6 * 3600  # seconds. Reloading while busy lets the old and new worker each fill every slot


def frontends_of(now: State) -> list[Frontend]:
    return [backend["frontend"] for backend in now["backends"].values()]


def with_backend(now: State, instance: str, backend: Backend | None) -> State:
    """Return the state with this backend for the instance, or with none.

    Other instances on its port take its address and its certificate.
    """
    backends = {name: other for name, other in now["backends"].items() if name != instance}
    if backend:
        ours = backend["frontend"]
        for name, other in backends.items():
            if other["frontend"]["port"] == ours["port"]:
                backends[name] = {**other, "frontend": {**other["frontend"], "host": ours["host"], "tls": ours["tls"]}}
        backends[instance] = backend
    return {**now, "backends": backends}


def static_config(now: State) -> str:
    """Return the configuration without what a running HAProxy can be told by its socket."""
    backends: dict[str, Backend] = {name: {**backend, "slots": 0} for name, backend in now["backends"].items()}
    return config.text({**now, "backends": backends})


def set_routes(now: State) -> None:
    had = haproxy.table(ROUTES_MAP)
    engine_keys = [f"key:{name}" for name, backend in now["backends"].items() if backend["keyed"]]
    entries = {**{entry: had[entry] for entry in engine_keys if entry in had}, **tables.routes(now)}
    if entries != had or not state.is_as_written(ROUTES_MAP):
        state.write(ROUTES_MAP, haproxy.table_text(entries))
    haproxy.update_table(ROUTES_MAP, entries)


def needs_reload(now: State, wanted: State) -> bool:
    is_as_known = files.read(CONFIG) == config.text(now)
    is_open = all(processes.port_owner(frontend["port"], UNIT) == UNIT for frontend in frontends_of(wanted))
    return static_config(now) != static_config(wanted) or not is_as_known or not is_open


def apply(wanted: State, before_reload: Callable[[], None] = lambda: None) -> None:
    """Make HAProxy run the wanted state, and record it.

    A reload ends a hold and would strand its requests, so `before_reload` must let them in.
    """
    now = state.load()
    text = config.text(wanted)
    set_routes(wanted)
    before_reload()
    try:
        if wanted["backends"]:
            if text != files.read(CONFIG):
                haproxy.check(text)
            haproxy.configure(text, needs_reload(now, wanted))
        else:
            haproxy.stop()
    except Failure:
        set_routes(now)
        raise
    files.store(state.RECORD, wanted, version=2)
    certificates.drop_unused(now, wanted)


def try_out(wanted: State) -> None:
    """Make HAProxy run the wanted state until the next `apply` or boot. Nothing is stored."""
    if wanted["backends"]:
        stored = files.read(CONFIG)
        haproxy.configure(config.text(wanted), reload=True)
        state.write(CONFIG, stored, 0o640)
    else:
        systemd.systemctl("stop", f"{UNIT}.service")


def renew() -> None:
    """Renew the box's own certificate before it ends, and take the user's once its files have changed.

    A timer runs it.
    """
    now = state.load()
    if all(certificates.is_current(now, frontend, frontends_of(now)) for frontend in frontends_of(now)):
        return
    holds.wait_until_idle(MAX_WAIT_FOR_IDLE)
    with state.changing():
        now = state.load()
        if now["backends"] and (wanted := certificates.obtain(now, frontends_of(now))) != now:
            apply(wanted)


def uninstall_if_unused() -> None:
    """Remove the gateway's units once it has no backend. Its keys and its certificate authority stay."""
    if not state.load()["backends"]:
        unit_files.remove()
