"""A host on one screen, or a rack in one table."""

from collections.abc import Sequence
from typing import Any

from gpubox.engine import gateway_rules
from gpubox.engine.engine import Engine
from gpubox.engine.installed import cards_of
from gpubox.onhost.monitor import alerts, health
from gpubox.onhost.pool import overview
from gpubox.onhost.releases import service
from gpubox.onhost.runtime.errors import FAILED, Failure
from gpubox.onhost.runtime.files import size_text
from gpubox.onhost.system import gpu_metrics, units
from gpubox.remote.calls import call
from gpubox.report.console import amount, duration
from gpubox.report.events import Event, Note, Result, Rows, Table
from gpubox.runner.summary import client_address, url_of
from gpubox.runner.target import Target

NOTE = "JOBS, OR LAST ERROR"


def last_failure(target: Target) -> tuple[str, Failure] | None:
    """Return the last step whose job failed. A failed `tune` does not count, since it leaves the server as it was."""
    jobs = {name: job for name, job in target.jobs.items() if name in target.plans}
    failed = [(name, job["result"]["failure"]) for name, job in jobs.items() if "failure" in job["result"]]
    return (failed[-1][0], Failure(**failed[-1][1])) if failed else None


def last_error(target: Target, facts: service.Facts) -> str:
    process = facts["process"]
    is_down_or_dying = process["dying"] if process else facts["unit"]
    if is_down_or_dying:
        found = target.read_logs()
        if found.lines:
            return found.signature.cause if found.signature else found.lines[-1]
    last = last_failure(target)
    if not last:
        return ""
    step, failure = last
    signature = target.reader_of(step).read(failure.evidence).signature
    return f"{step}: {signature.cause if signature else failure.message}"


def gateway_of(target: Target, facts: service.Facts) -> dict[str, Any] | None:
    backend = gateway_rules.own_backend(facts, target.host)
    if not backend:
        return None
    engine_port = facts["recorded"]["port"] or None  # none in a network of its own
    if not facts["recorded"]["auth"] and facts["process"]:
        engine_port = facts["process"]["port"]
    return {"port": backend["frontend"]["port"], "running": facts["gateway"]["running"], "engine_port": engine_port}


def pool_of(target: Target, facts: service.Facts) -> overview.Overview | None:
    if not facts["gateway"]["state"]["pool"]:
        return None
    return target.session.ask(call(overview.of_instance, target.host.instance))


def gateway_text(gateway: dict[str, Any]) -> str:
    state = f"on port {gateway['port']}" if gateway["running"] else "not running"
    engine = f"is on 127.0.0.1:{gateway['engine_port']}" if gateway["engine_port"] else "has a network of its own"
    return f"{state}; the engine {engine}"


def flags_of(engine: Engine, argv: list[str]) -> list[str]:
    """Return the command without its program and its model."""
    model = engine.model_in(argv)
    program = engine.server()["program"]
    first = argv.index(program, 1) + 1 if program in argv[1:] else 1  # an interpreter's own come before it
    if model not in argv[first:]:
        return argv[first:]
    at = argv.index(model, first)
    has_flag = at > first and engine.model_in([*argv[: at - 1], *argv[at:]]) != model
    start = at - 1 if has_flag else at
    return argv[first:start] + argv[at + 1 :]


def base_url(target: Target, facts: service.Facts) -> str | None:
    backend = gateway_rules.own_backend(facts, target.host)
    frontend = backend["frontend"] if backend else None
    listen = frontend or facts["launch"]["listen"]
    port = listen["port"] or (facts["process"] and facts["process"]["port"])
    if not (port and facts["launch"]["command"]):
        return None
    return f"{url_of(client_address(target, listen['host']), port, frontend)}/v1"


def model_id(target: Target, facts: service.Facts) -> str | None:
    """Return the name by which clients ask for the model."""
    running = facts["process"] and facts["process"]["model"]
    return (running or facts["launch"]["endpoint"]["model"]) if facts["launch"]["command"] else None


def collect(target: Target, find_problems: bool = False) -> dict[str, Any]:
    target.observe()
    facts = target.service_facts
    cards = cards_of(target.service.engine, facts["launch"], target.plans)
    health_facts = target.session.ask(call(health.inspect, target.service.server, cards, find_problems))
    gpus = [gpu for seen in target.facts.values() if isinstance(seen, dict) for gpu in seen.get("gpus", [])]
    process = facts["process"]
    argv = (process or facts["launch"])["command"]
    release = (process and process["release"]) or facts["release"]
    model = target.service.engine.model_in(argv)
    status = {
        "service": facts["state"] if facts["unit"] or facts["process"] else "not installed",
        "enabled": facts["enabled"],
        "uptime_seconds": round(process["uptime"]) if process else None,
        "release": release["id"] if release else None,
        "commit": release["commit"] if release else None,
        "instance": target.host.instance,
        "url": base_url(target, facts),
        "model_id": model_id(target, facts),
        "task": process["task"] if process else release and release["task"],
        "model": model,
        "flags": flags_of(target.service.engine, argv),
        "needs_key": None if facts["auth"] == "unknown" else facts["auth"] in ("gateway", "engine"),
        "unmanaged": facts["unmanaged"],
        "gateway": gateway_of(target, facts),
        "pool": pool_of(target, facts),
        "gpus": [gpu | health_facts["metrics"].get(str(gpu["index"]), gpu_metrics.of_row([])) for gpu in gpus],
        "restarts": health_facts["restarts"],
        "free_bytes": health_facts["disks"],
        **({"troubles": list(health_facts["problems"].values())} if find_problems else {}),
        "jobs": {name: job["progress"] for name, job in target.jobs.items() if job["running"]},
        "last_error": last_error(target, facts),
    }
    target.result.data["status"] = status
    return status


def jobs_text(status: dict[str, Any]) -> list[str]:
    return [
        f"{name}: {progress['label']}{amount(progress)}" if progress else name
        for name, progress in status["jobs"].items()
    ]


def uptime_text(status: dict[str, Any]) -> str:
    return "-" if status["uptime_seconds"] is None else duration(status["uptime_seconds"])


def gpu_rows(gpu: dict[str, Any]) -> list[tuple[str, str]]:
    def shown(value: float | None, unit: str = "") -> str:
        return "-" if value is None else f"{value:.0f}{unit}"

    throttling = "-" if gpu["throttling"] is None else " and ".join(gpu["throttling"]) or "none"
    figures = f"temperature {shown(gpu['temperature'], ' °C')}, power {shown(gpu['power'], ' W')}"
    return [
        (f"GPU {gpu['index']}", f"{gpu['name']}, {gpu['used']} of {gpu['memory']} MiB used"),
        ("", f"{figures}, throttling {throttling}, ECC errors {shown(gpu['ecc_errors'])}"),
    ]


def check(target: Target, alert: bool) -> None:
    problems = collect(target, find_problems=True)["troubles"]
    for line in problems or ["all is well"]:
        target.emit(Note(line))
    target.result.code = FAILED if problems else 0
    if alert:
        target.session.as_root(call(alerts.send, target.service.server, ["this is a test message", *problems]))
        target.emit(Note("sent a test message with alerts.command"))


def details(status: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        ("Service", f"{status['service']}, {'starts' if status['enabled'] else 'does not start'} at boot"),
        ("Uptime", uptime_text(status)),
        ("Restarts", f"{status['restarts']} since the last change"),
        ("Release", (status["release"] or "-") + (f", commit {status['commit'][:12]}" if status["commit"] else "")),
        ("Base URL", status["url"] or "-"),
        ("Model id", f"{status['model_id']}, for {status['task']}" if status["model_id"] else "-"),
        ("Model", status["model"] or "-"),
        ("Flags", units.command_line(status["flags"]) or "-"),
        ("API key", {True: "required", False: "none", None: "unknown, until the server answers"}[status["needs_key"]]),
        *(("Unmanaged", f"the engine also runs as {other}") for other in status["unmanaged"]),
        *([("Gateway", gateway_text(status["gateway"]))] if status["gateway"] else []),
        *box_rows(status),
        *(("Job", text) for text in jobs_text(status) or ["none running"]),
        ("Last error", status["last_error"] or "none"),
    ]


def box_rows(status: dict[str, Any]) -> list[tuple[str, str]]:
    disks = ", ".join(f"{size_text(free)} on {mount}" for mount, free in status["free_bytes"].items())
    return [*(row for gpu in status["gpus"] for row in gpu_rows(gpu)), ("Free disk", disks)]


def cells(result: Result) -> dict[str, str]:
    """Return one server's row, by the titles of its columns."""
    if not (status := result.data.get("status")):
        reason = result.failure.message[:60] if result.failure else ""
        return {"HOST": result.label, "INSTANCE": result.instance, "SERVICE": "unknown", NOTE: reason}
    return {
        "HOST": result.label,
        "INSTANCE": status["instance"],
        "SERVICE": status["service"],
        "MODEL ID": status["model_id"] or "-",
        "FOR": status["task"] or "-",
        "BASE URL": status["url"] or "-",
        "UPTIME": uptime_text(status),
        "RELEASE": status["release"] or "-",
        "GPUS": str(len(status["gpus"])),
        NOTE: "; ".join(jobs_text(status)) or status["last_error"][:60],
    }


def table(results: Sequence[Result], titles: list[str]) -> Table:
    return Table([titles, *([row.get(title, "-") for title in titles] for row in map(cells, results))])


def pool_tables(results: Sequence[Result]) -> list[Event]:
    """Return each pool once, as the first of its members sees it."""
    views: dict[str, list[tuple[str, overview.Overview]]] = {}
    for result in results:
        if pool := result.data.get("status", {}).get("pool"):
            views.setdefault(pool["name"], []).append((result.host, pool))
    events: list[Event] = []
    for name, seen in views.items():
        _, pool = seen[0]
        holders = " and ".join(dict.fromkeys(host for host, each in seen if each["has_address"])) or "another member"
        address = f"; {pool['address']} is on {holders}" if pool["address"] else ""
        events.append(Rows([("", ""), ("Pool", f"{name}; {pool['waiting']} requests wait{address}")]))
        rows = [
            [row["box"], row["address"], row["model"], row["state"], f"{row['busy']} of {row['slots']}"]
            for row in pool["copies"]
        ]
        events.append(Table([["BOX", "ADDRESS", "MODEL ID", "STATE", "BUSY SLOTS"], *rows]))
    return events


def report(results: Sequence[Result]) -> list[Event]:
    return [*servers(results), *pool_tables(results)]


def servers(results: Sequence[Result]) -> list[Event]:
    """Return all of one server, or a row for each model of one box, or a row for each server of a rack."""
    statuses = [result.data["status"] for result in results if "status" in result.data]
    if len(results) == 1:
        return [Rows(details(status)) for status in statuses]
    if len({result.host for result in results}) > 1:
        return [table(results, ["HOST", "SERVICE", "MODEL ID", "BASE URL", "UPTIME", "RELEASE", "GPUS", NOTE])]
    models = table(results, ["INSTANCE", "SERVICE", "MODEL ID", "FOR", "BASE URL", "UPTIME", NOTE])
    with_most_cards = sorted(statuses, key=lambda status: len(status["gpus"]))[-1:]
    return [models, *(Rows([("", ""), *box_rows(status)]) for status in with_most_cards)]
