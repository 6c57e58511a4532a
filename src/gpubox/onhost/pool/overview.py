"""The pool as this box's balancer sees it: for `status`, and for alerts."""

from __future__ import annotations

from typing import TypedDict

from ..gateway import state
from ..runtime import files, jobs
from . import authority, balancer, floating, record, sync

MEMBER = "member"  # begins the name of a problem with another member
BALANCER = "balancer"
ADDRESS = "address"
AUTHORITY = "authority"
JOB = "pool"  # the name of the step, and so of its job


class Row(TypedDict):
    box: str
    address: str
    model: str
    state: str
    busy: int
    slots: int


class Overview(TypedDict):
    name: str
    address: str | None  # the floating one
    has_address: bool  # this box has it now
    waiting: int  # requests, at this box's balancer
    copies: list[Row]


def silent(copies: list[balancer.Seen]) -> list[str]:
    """Return the addresses of the members that cannot be reached."""
    reached = {copy.address for copy in copies if copy.state != "box down"}
    return sorted({copy.address for copy in copies} - reached)


def of_instance(instance: str) -> Overview | None:
    now = state.load()
    pool = now["pool"]
    if not (pool and instance in state.pooled(now)):
        return None
    statistics = balancer.statistics()
    seen = {(copy.model, copy.address): copy for copy in balancer.copies_in(statistics)}
    rows = []
    for address, member in record.joined(record.load()).items():
        for model, copy in member["copies"].items():
            found = seen.get((model, address))
            row = Row(
                box=member["name"],
                address=address,
                model=copy["models"][0]["id"],
                state=found.state if found else "unknown",
                busy=found.busy if found else 0,
                slots=copy["slots"],
            )
            rows.append(row)
    return {
        "name": pool["name"],
        "address": pool["address"] or None,
        "has_address": bool(pool["address"]) and floating.is_local(pool["address"]),
        "waiting": balancer.waiting_in(statistics),
        "copies": sorted(rows, key=lambda row: (row["box"], row["model"])),
    }


def problems_of_members(pool: state.PoolSettings, down: list[str]) -> dict[str, str]:
    known = record.load()
    set_otherwise = record.set_otherwise(known, pool["peer_address"])
    refusals = files.load(sync.REFUSALS).get("members", {})
    found = {}
    for address, member in sync.others(known).items():
        name = member["name"]
        if address in set_otherwise:
            found[f"{MEMBER} {address} settings"] = f"{name} has another gateway.address, port or TLS than this box"
        if address in down:
            found[f"{MEMBER} {address} down"] = f"{name}, of the pool {pool['name']}, does not answer"
        elif address in refusals:
            found[f"{MEMBER} {address} keys"] = f"{name} does not take the pool's keys: {refusals[address]}"
    return found


def problems(instance: str) -> dict[str, str]:
    now = state.load()
    pool = now["pool"]
    if not (pool and instance in state.pooled(now)):
        return {}
    statistics = balancer.statistics()
    found = problems_of_members(pool, silent(balancer.copies_in(statistics)))
    if not statistics:
        found[BALANCER] = "the pool's balancer is not running, so this gateway serves only its own box's models"
    if pool["address"] and not floating.is_set_up(pool["address"]):
        found[ADDRESS] = f"keepalived is not running, so this box cannot take the address {pool['address']}"
    if not authority.is_in_use(now):
        found[AUTHORITY] = "this box's certificate is not from the pool's present authority"
    return found


def is_changing() -> bool:
    """Whether the job of any instance is changing the box's place in the pool."""
    return any(jobs.is_alive(folder.name, JOB) for folder in jobs.states())


def reports_members(instance: str) -> bool:
    """Whether this instance is the one that sends the alerts about other members: the first that can, and is up."""
    pool = state.load()["pool"]
    down = silent(balancer.copies_in(balancer.statistics()))
    members = record.joined(record.load())
    able = [(address, member["alerting"]) for address, member in members.items() if member["alerting"]]
    live = [(address, name) for address, name in able if address not in down]
    return bool(pool and live[:1] == [(pool["peer_address"], instance)])
