"""A host on one screen, or a rack in one table."""

from collections.abc import Sequence
from typing import Any

from gpubox.engine import gateway_rules
from gpubox.engine.engine import Engine
from gpubox.engine.installed import cards_of
from gpubox.onhost.monitor import alerts, health
from gpubox.onhost.releases import service
from gpubox.onhost.runtime.errors import FAILED, Failure
from gpubox.onhost.runtime.files import size_text
from gpubox.onhost.system import gpu_metrics, units
from gpubox.remote.calls import call
from gpubox.report.console import amount, duration
from gpubox.report.events import Note, Result, Rows
from gpubox.runner.target import Target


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
    return [*argv[first : at - has_flag], *argv[at + 1 :]]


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
        "model": model,
        "flags": flags_of(target.service.engine, argv),
        "needs_key": facts["auth"] in ("gateway", "engine"),
        "gateway": gateway_of(target, facts),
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
        target.session.as_root(call(alerts.send, target.service.server, ["this is a trial message", *problems]))
        target.emit(Note("alerts.command has taken a trial message"))


def show(target: Target) -> None:
    status = collect(target)
    rows = [
        ("Service", f"{status['service']}, {'starts' if status['enabled'] else 'does not start'} at boot"),
        ("Uptime", uptime_text(status)),
        ("Restarts", f"{status['restarts']} since the last change"),
        ("Release", (status["release"] or "-") + (f", commit {status['commit'][:12]}" if status["commit"] else "")),
        ("Model", status["model"] or "-"),
        ("Flags", units.command_line(status["flags"]) or "-"),
        ("API key", "required" if status["needs_key"] else "none"),
        *([("Gateway", gateway_text(status["gateway"]))] if status["gateway"] else []),
        *(row for gpu in status["gpus"] for row in gpu_rows(gpu)),
        ("Free disk", ", ".join(f"{size_text(free)} on {mount}" for mount, free in status["free_bytes"].items())),
        *(("Job", text) for text in jobs_text(status) or ["none running"]),
        ("Last error", status["last_error"] or "none"),
    ]
    target.emit(Rows(rows))


def table(results: Sequence[Result]) -> list[list[str]]:
    def row(result: Result) -> list[str]:
        if not (status := result.data.get("status")):
            return [result.host, "unknown", "-", "-", "-", result.failure.message[:60] if result.failure else ""]
        note = "; ".join(jobs_text(status)) or status["last_error"][:60]
        return [
            result.host,
            status["service"],
            uptime_text(status),
            status["release"] or "-",
            str(len(status["gpus"])),
            note,
        ]

    return [["HOST", "SERVICE", "UPTIME", "RELEASE", "GPUS", "JOBS, OR LAST ERROR"], *map(row, results)]
