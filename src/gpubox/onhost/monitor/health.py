"""What is wrong with a box now: for `status --check`, and for the watchdog's alerts."""

from __future__ import annotations

import os
import time
from typing import Iterator, TypedDict

from ..gateway import certificates, frontend_check
from ..gateway import state as gateway
from ..pool import overview
from ..runtime import files
from ..server import access, records
from ..server.spec import Cards, Server, log_path, restarts_stamp
from ..system import gpu_metrics, gpus, processes, systemd, units
from . import liveness, stalls

LEAST_FREE = 2 * 10**9
PATIENCE = 10  # seconds, for the route that takes no slot
SERVER = "server"
GATEWAY = "gateway"
HOT = "hot"


class Facts(TypedDict):
    metrics: dict[str, gpu_metrics.Metrics]  # by the card's index
    disks: dict[str, int]  # free bytes, by mount point
    restarts: int
    problems: dict[str, str]  # each by a name that stays the same while it lasts


def restarts(server: Server) -> int:
    """Count the restarts by systemd and by the watchdog since the last change. A watchdog restart zeroes systemd's."""
    return systemd.state(server["unit"]).restarts + int(files.load(restarts_stamp(server)).get("count", 0))


def disks(server: Server) -> dict[str, int]:
    unit = units.on_disk(server["unit"])
    release = records.installed(server, unit)
    paths = [server["state"], log_path(server), unit.workdir, *records.model_of(release)["files"]]
    found = dict(files.file_system(path) for path in paths if path.startswith("/"))
    return {mount: free for mount, free in found.items() if not os.statvfs(mount).f_flag & os.ST_RDONLY}


def of_server(server: Server) -> str:
    name = server["unit"]
    state = systemd.state(name)
    if not state.running:
        return f"{name}.service is {state.active} ({state.detail})"
    seen = liveness.inspect(server, PATIENCE)
    if seen["answer_problem"]:
        return seen["answer_problem"]
    if not seen["listening"]:
        return f"{name}.service runs, but is {'frozen' if processes.is_frozen(name) else 'loading or hung'}"
    if liveness.dying_line(server, state.pid):
        return "its log shows a dead engine"
    return stalls.of_server(server)


def of_gateway(server: Server, engine_answers: bool) -> str:
    """Say what a client would meet at the gateway, other than an engine that is down."""
    instance = server["unit"]
    if not (access.has_gateway(instance) and units.on_disk(instance).text):
        return ""
    return frontend_check.problem(instance, engine_answers and access.is_closed(instance))


def of_certificate(server: Server) -> Iterator[tuple[str, str]]:
    now = gateway.load()
    if backend := now["backends"].get(server["unit"]):
        certificate = now["certificates"].get(gateway.certificate_key(backend["frontend"]))
        if certificate and certificate["ends"] < time.time() + certificates.WARNING_SECONDS:
            yield "certificate", f"the gateway's certificate lasts only until {files.day(certificate['ends'])}"


def of_driver(server: Server, cards: Cards) -> tuple[gpus.Facts, str]:
    """Return the driver's facts, and why it needs a reboot if it does."""
    if cards["sdk"]:
        return gpus.corex(server["unit"], [cards["sdk"]]), ""
    facts = gpus.nvidia(server["unit"])
    return facts, gpus.reboot_reason(facts)


def of_cards(server: Server, cards: Cards, lines: list[str]) -> Iterator[tuple[str, str]]:
    facts, reboot = of_driver(server, cards)
    output = facts["text"].splitlines()
    seen = [gpu["index"] for gpu in facts["gpus"]]
    if reboot:
        yield "reboot", f"the driver needs a reboot: {reboot}"
    elif lost := gpus.lost(output):
        yield "lost", f"a card is lost: {lost[0]}"
    elif absent := [str(index) for index in cards["devices"] if index not in seen]:
        why = f": {output[0]}" if output and not seen else ""
        yield "lost", f"the driver does not reach GPU {' or '.join(absent)}{why}"
    for index, error, _ in gpus.faults([*output, *lines]):
        yield f"fault {index}", f"GPU {index} is faulty: it answers with {error}"
    for index, card in gpu_metrics.by_card(lines).items():
        if card["ecc_errors"]:
            yield f"ecc {index}", f"GPU {index} is faulty: it has had {card['ecc_errors']} uncorrected ECC errors"
        if gpu_metrics.THERMAL in (card["throttling"] or []):
            yield f"{HOT} {index}", f"GPU {index} is in thermal slowdown, at {card['temperature'] or 0:g} °C"


def inspect(server: Server, cards: Cards, find_problems: bool = True) -> Facts:
    """Read the metrics, and look for problems. The latter may wait for a server that does not answer."""
    tool = gpus.ixsmi(cards["sdk"]) if cards["sdk"] else ["nvidia-smi"]
    metric_lines = gpu_metrics.read(tool) if cards["devices"] else []
    free = disks(server)
    return {
        "metrics": gpu_metrics.by_card(metric_lines),
        "disks": free,
        "problems": problems_of(server, cards, metric_lines, free) if find_problems else {},
        "restarts": restarts(server),
    }


def problems_of(server: Server, cards: Cards, metric_lines: list[str], free: dict[str, int]) -> dict[str, str]:
    problems = {}
    if reason := of_server(server):
        problems[SERVER] = f"the server does not answer: {reason}"
    if reason := of_gateway(server, engine_answers=SERVER not in problems):
        problems[GATEWAY] = reason
    problems.update(of_certificate(server))
    problems.update(overview.problems(server["unit"]))
    if cards["devices"]:
        problems.update(of_cards(server, cards, metric_lines))
    for mount, left in free.items():
        if left < LEAST_FREE:
            problems[f"disk {mount}"] = f"the disk {mount} has only {files.size_text(left)} free"
    return problems
