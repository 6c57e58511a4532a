"""Finding the root cause: in logs at hand, or on a host."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpubox.diagnosis.checks import Finding
from gpubox.diagnosis.reading import Diagnosis, Reader, deepest
from gpubox.diagnosis.signatures import Rank, Signature
from gpubox.onhost.monitor import health, kernel_log, liveness, stalls
from gpubox.onhost.releases import service
from gpubox.onhost.runtime.errors import FAILED, USAGE, Failure
from gpubox.onhost.server import answers, logs
from gpubox.operations.status import last_failure
from gpubox.recipe import Recipe
from gpubox.remote.calls import call
from gpubox.report.events import Emit, Note, Rows
from gpubox.runner import plan, preflight
from gpubox.runner.target import Target

MOST_FILES = 50
RANKS = {"gpu-fault": Rank.HARDWARE, "driver": Rank.DRIVER}  # of preflight's checks


def show(found: Diagnosis, emit: Emit) -> dict[str, Any]:
    """Show the diagnosis, and return it for the JSON."""
    fix = found.signature.fix if found.signature else ""
    rows = [("Cause", found.cause or "no fault found")]
    rows += [("Proof" if found.signature else "Likely", line) for line in found.lines]
    if found.cause and found.source:
        rows.append(("In", found.source))
    if fix:
        rows.append(("Fix", fix))
    rows += [("Also", f"{cause}: {line[:200]}") for cause, line in found.also.items()]
    rows += [("Note", f"before the server's start, {cause}: {line[:200]}") for cause, line in found.past.items()]
    emit(Rows(rows + [("Harmless", f"{line[:200]} ({why})") for why, line in found.noise.items()]))
    return {
        "fault": bool(found.cause),
        "known": bool(found.signature),
        "cause": found.cause,
        "fix": fix,
        "lines": found.lines,
        "source": found.source,
        "also": [{"cause": cause, "line": line} for cause, line in found.also.items()],
        "notes": [{"cause": cause, "line": line} for cause, line in found.past.items()],
        "noise": list(found.noise.values()),
    }


def of_logs(where: str, recipes: Iterable[type[Recipe]], emit: Emit) -> dict[str, Any]:
    reader = Reader(*(recipe.log_format for recipe in recipes))
    if where == "-":
        lines = logs.excerpt(sys.stdin.buffer, reader.landmarks)
        require_text("standard input", lines)
        return show(reader.read(lines), emit)
    top = Path(where).expanduser()
    excerpts = {}
    try:
        for path in log_files(top):
            with path.open("rb") as file:
                excerpts[str(path)] = logs.excerpt(file, reader.landmarks)
    except OSError as error:
        raise Failure(f"{error.filename} cannot be read: {error.strerror}", code=USAGE) from None
    if looks_binary(excerpts.get(str(top), [])):
        raise Failure(f"{top} is not UTF-8 text (UTF-16 or compressed, perhaps); save it as UTF-8", code=USAGE)
    require_text(where, [line for lines in excerpts.values() for line in lines])
    return show(reader.read_all(excerpts), emit)


def require_text(where: str, lines: list[str]) -> None:
    if not any(line.strip() for line in lines):
        raise Failure(f"{where} is empty, so it shows neither a fault nor a healthy server", code=USAGE)


def looks_binary(lines: list[str]) -> bool:
    """Whether the first lines have zeros inside them. Zeros at a line's ends may be from a power cut."""
    return any("\0" in line.strip("\0") for line in lines[:3])


def verdict(cause: str, fix: str, *lines: str) -> Diagnosis:
    return Diagnosis(Signature(pattern="", cause=cause, fix=fix, kind="symptom"), list(lines))


def of_kernel(target: Target) -> Diagnosis:
    lines = target.session.ask(call(kernel_log.read, target.host.instance))
    if lines is None:
        user = target.host.user
        fix = f"to let it: sudo usermod -aG adm {user}"
        text = f"{user} cannot read the kernel's log, so a fault there goes unseen; {fix}"
        target.warn(text)
    return Reader().read(lines or [], "the kernel's log")


def of_server_logs(target: Target, looping: bool) -> Diagnosis:
    found = target.read_logs()
    if looping and not found.lines:  # between two failing starts the latest has said nothing yet
        return target.read_logs(earlier=True)
    return found


def log_files(top: Path) -> list[Path]:
    """Return the file, or a folder's files without rotated copies, oldest first."""
    paths = [path for path in top.rglob("*") if path.is_file() and path.suffix != ".gz"] if top.is_dir() else [top]
    if not paths or len(paths) > MOST_FILES:
        raise Failure(f"{top} holds {len(paths)} files, and --log reads from 1 to {MOST_FILES}", code=USAGE)
    rotated = {path for path in paths if path.suffix[1:].isdigit() and path.with_suffix("") in paths}
    return sorted(set(paths) - rotated, key=lambda path: path.stat().st_mtime)


def of_preflight(target: Target, facts: service.Facts) -> list[Diagnosis]:
    """Turn preflight's findings into diagnoses. Each counts as a symptom, since a log may show its cause."""
    findings = []
    for finding in plan.findings(target.steps, target.plans, target.machine):
        bears_on_server = not facts["process"] or finding.check in (*RANKS, "port")
        is_fault = finding.fatal or (finding.check == "driver" and facts["unit"])  # even one that a run would mend
        if is_fault and finding.check != target.service.name and bears_on_server:
            findings.append(finding)
    for planned in target.plans.values():
        if planned.reboot:
            findings.append(Finding("driver", planned.reboot, "{inv} provision --reboot"))
    return [as_diagnosis(finding, target) for finding in findings]


def of_process(target: Target, facts: service.Facts, seen: liveness.Facts) -> Diagnosis | None:
    """Diagnose a server that is down or silent, with nothing in its log to say why."""
    process = facts["process"]
    state = f"{target.host.instance}.service is {facts['state']}"
    if facts["lacks_namespace"]:
        return verdict(
            "the engine's network namespace could not be made, so it was not started", "{inv} provision", state
        )
    if facts["died"]:
        return verdict("the server has died, and its log does not say why", "{inv} start", state)
    if seen["answer_problem"]:
        return verdict("the engine or its model is broken", answers.FIX, seen["answer_problem"])
    if process and (stall := target.session.ask(call(stalls.of_server, target.service.server))):
        return verdict(f"the engine may be hung: {stall}", "{inv} restart", state)
    check_gateway = call(health.of_gateway, target.service.server, engine_answers=seen["listening"])
    if process and (problem := target.session.ask(check_gateway)):
        return verdict(f"no client reaches the server: {problem}", "{inv} provision", state)
    if not process or seen["listening"]:
        return None
    if process["frozen"]:
        return verdict("the server is frozen: a signal has stopped its process", "{inv} restart", state)
    if seen["has_answered"] or process["uptime"] > target.service.settings.start_timeout:
        return verdict("the server runs, but does not answer", "{inv} restart", state)
    if facts["restarts"] > 1:
        return verdict(
            f"the server keeps dying, and has been started again {facts['restarts']} times", "{inv} logs", state
        )
    return None


def of_last_job(target: Target) -> Diagnosis | None:
    """Diagnose the last job that failed, which is a fault only if it left work undone."""
    if not (last := last_failure(target)):
        return None
    name, failure = last
    why = target.reader_of(name).read(failure.evidence, f"{{inv}} logs --step {name}")
    if name in target.plans and target.plans[name].job:
        if failure.fix and not why.signature:
            why.signature = Signature(pattern="", cause=failure.message, fix=failure.fix)
        why.lines = why.lines or [failure.message]
        return why
    cause = why.signature.cause if why.signature else failure.message
    target.emit(Note(f"the last change failed at {name}, and the host is as it was before: {cause}", lines=why.lines))
    return None


def diagnose(target: Target) -> Diagnosis:
    """Return the root cause among those that preflight, the server's logs, the kernel's log and the last job show."""
    facts = target.service_facts
    seen = target.session.ask(call(liveness.inspect, target.service.server, seconds=15))
    logged = of_server_logs(target, looping=bool(facts["restarts"]) and not seen["listening"])
    # Among causes of one rank the last wins, so these go from the least telling to the most.
    candidates = [*reversed(of_preflight(target, facts)), logged, of_kernel(target)]
    if not logged.cause:
        fault = of_process(target, facts, seen) or of_last_job(target)
        if fault:
            candidates.insert(0, fault)
    found = deepest(candidates)
    if not found.cause and not facts["process"]:
        stopped = "the server is stopped; start it with: {inv} start"
        target.emit(Note(stopped if facts["unit"] else "no server is installed here"))
    return found


def as_diagnosis(finding: Finding, target: Target) -> Diagnosis:
    rank = RANKS.get(finding.check, Rank.ENGINE)
    fix = preflight.fix_of(target.entry, finding)
    signature = Signature(pattern="", cause=finding.message, fix=fix, kind="symptom", rank=rank)
    return Diagnosis(signature, list(finding.evidence) or [f"the {finding.check} check"])


def of_host(target: Target) -> None:
    target.observe()
    diagnosis = show(diagnose(target), target.emit)
    target.result.data["diagnosis"] = diagnosis
    target.result.code = FAILED if diagnosis["fault"] else 0
