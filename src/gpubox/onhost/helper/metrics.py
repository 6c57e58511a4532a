"""This box's figures in Prometheus's text format."""

from __future__ import annotations

import collections
import contextlib
import json
import time
from typing import Iterator, NamedTuple

from ..gateway import haproxy, state, usage
from ..monitor import watchdog_state
from ..pool import balancer, overview, record
from ..runtime import files
from ..system import gpu_metrics, gpus, processes

COUNTS = f"{files.VOLATILE}/gateway-counts.json"
MIB = 1 << 20
SEES_EVERYBODY = "metrics"  # the name of the one key that is shown other people's counts
HELP = {
    "queue_requests": "Requests that wait for a slot.",
    "engine_up": "1 while the engine takes requests.",
    "engine_changing": "1 while its requests are held for a change.",
    "engine_slots": "The requests that it can serve at once.",
    "engine_busy_slots": "The requests that it is serving.",
    "pool_member_up": "1 while this box's balancer reaches that member of its pool.",
    "requests_total": "Requests that came to this gateway. Those with no valid key have no person.",
    "tokens_total": "Tokens of the prompts and the answers, as the engines counted them.",
    "uncounted_answers_total": "Answers that had no token counts.",
    "gpu_memory_total_bytes": "The card's memory.",
    "gpu_memory_used_bytes": "The part of it that is in use.",
    "gpu_temperature_celsius": "The card's temperature.",
    "gpu_power_watts": "The power that it draws.",
    "gpu_throttled": "1 while it is slowed down, for power or for heat.",
    "gpu_ecc_errors": "Its uncorrected memory errors since the driver was loaded.",
}


class Sample(NamedTuple):
    name: str
    labels: str
    value: float | None  # None for a figure that is not known


def labels(**values: object) -> str:
    return ",".join(f"{name}={json.dumps(str(value), ensure_ascii=False)}" for name, value in values.items())


def of_engines() -> Iterator[Sample]:
    rows = {(row["pxname"], row["svname"]): row for row in haproxy.statistics(haproxy.tell("show stat"))}
    for name, backend in state.load()["backends"].items():
        if (name, "engine") not in rows:
            continue
        engine = rows[name, "engine"]
        hold = rows[name, "hold"]
        is_held = hold["status"] != "MAINT"
        own = labels(engine=name, model="".join(model["id"] for model in backend["models"][:1]))
        yield Sample("queue_requests", labels(queue=name), int(rows[name, "BACKEND"]["qcur"]) + int(hold["scur"]))
        yield Sample("engine_up", own, engine["status"].startswith("UP"))
        yield Sample("engine_changing", own, is_held)
        yield Sample("engine_slots", own, int(engine["slim"]))
        yield Sample("engine_busy_slots", own, int(engine["scur"]))


def of_pool() -> Iterator[Sample]:
    if rows := balancer.statistics():
        silent = overview.silent(balancer.copies_in(rows))
        yield Sample("queue_requests", labels(queue="_pool"), balancer.waiting_in(rows))
        for address, member in record.joined(record.load()).items():
            yield Sample("pool_member_up", labels(member=member["name"], address=address), address not in silent)


def new_lines(offset: int) -> tuple[list[str], int]:
    """Return the log's whole lines from this offset on, and where they end. A rotated log is read from its start."""
    start = offset if offset <= files.size(state.LOG) else 0
    data = b""
    with contextlib.suppress(FileNotFoundError), open(state.LOG, "rb") as log:
        log.seek(start)
        data = log.read()
    whole = data[: data.rfind(b"\n") + 1]
    return whole.decode(errors="replace").splitlines(), start + len(whole)


def counts_since_boot() -> dict[str, int]:
    """Add the log's new lines to the stored counts, and return them by series."""
    with state.lock("counts"):
        stored = files.load(COUNTS)
        counts = collections.Counter(stored.get("counts", {}))
        lines, offset = new_lines(stored.get("offset", 0))
        boot = time.strftime(usage.TIME, time.gmtime(processes.started(1)))
        for request in usage.requests_in(line for line in lines if line.lstrip("\0") >= boot):
            person = "" if request.person == "-" else request.person
            counts[f"requests_total {labels(person=person, status=request.status)}"] += 1
            counts[f"tokens_total {labels(person=person, kind='prompt')}"] += request.prompt_tokens
            counts[f"tokens_total {labels(person=person, kind='answer')}"] += request.answer_tokens
            counts[f"uncounted_answers_total {labels(person=person)}"] += request.is_uncounted
        files.store(COUNTS, {"offset": offset, "counts": counts}, mode=0o600, durable=False)
    return counts


def of_people(asker: str) -> Iterator[Sample]:
    for series, count in counts_since_boot().items():
        name, _, own = series.partition(" ")
        if asker == SEES_EVERYBODY or own.startswith(labels(person=asker)):
            yield Sample(name, own, count)


def of_cards(sdk: str) -> Iterator[Sample]:
    """`sdk` is Iluvatar's folder, or "" for NVIDIA's cards."""
    tool = gpus.ixsmi(sdk) if sdk else ["nvidia-smi"]
    cards = gpus.corex("", [sdk])["gpus"] if sdk else gpus.table(gpus.query(tool, gpus.FIELDS).text)
    readings = gpu_metrics.by_card(gpu_metrics.read(tool))
    for card in cards:
        own = labels(gpu=card["index"], name=card["name"])
        reading = readings.get(str(card["index"]), gpu_metrics.of_row([]))
        yield Sample("gpu_memory_total_bytes", own, card["memory"] * MIB)
        yield Sample("gpu_memory_used_bytes", own, card["used"] * MIB)
        yield Sample("gpu_temperature_celsius", own, reading["temperature"])
        yield Sample("gpu_power_watts", own, reading["power"])
        yield Sample("gpu_throttled", own, None if reading["throttling"] is None else bool(reading["throttling"]))
        yield Sample("gpu_ecc_errors", own, reading["ecc_errors"])


def sdks_in_use() -> set[str]:
    watches = filter(None, map(watchdog_state.of_instance, state.load()["backends"]))
    return {watch["cards"]["sdk"] for watch in watches if watch["cards"]["devices"]}


def text(asker: str) -> str:
    samples = [*of_engines(), *of_pool(), *of_people(asker)]
    for sdk in sdks_in_use():
        samples += of_cards(sdk)
    lines = []
    for name, meaning in HELP.items():
        lines.append(f"# HELP gpubox_{name} {meaning}")
        lines.append(f"# TYPE gpubox_{name} {'counter' if name.endswith('_total') else 'gauge'}")
        for sample in samples:
            if sample.name == name and sample.value is not None:
                lines.append(f"gpubox_{name}{{{sample.labels}}} {sample.value:.15g}")
    return "".join(f"{line}\n" for line in lines)
