"""Starting, stopping and rolling back the service, and cancelling jobs."""

import time

from gpubox.engine import service_checks
from gpubox.onhost.gateway import registration
from gpubox.onhost.releases import control, cutover
from gpubox.onhost.releases.service import Facts
from gpubox.onhost.runtime import jobs
from gpubox.onhost.runtime.errors import UNREACHABLE, USAGE, Failure
from gpubox.onhost.server import records
from gpubox.remote.calls import call
from gpubox.report.events import Note, Outcome, Status
from gpubox.runner.jobs import Jobs, value_of
from gpubox.runner.preflight import refusal
from gpubox.runner.target import Target
from gpubox.step import Job, paths_of


def report_outcome(target: Target, name: str, detail: str, began: float, status: Status = "changed") -> None:
    target.result.steps.append(Outcome(name, status, round(time.monotonic() - began, 2), detail))
    target.emit(target.result.steps[-1])


def probe_own_service(target: Target) -> Facts:
    """Probe the host, and stop if the instance's unit runs another program."""
    target.observe()
    facts = target.service_facts
    if facts["foreign"]:
        raise refusal(target.entry, [service_checks.foreign_unit(target.host.instance, facts)])
    return facts


def service(target: Target, verb: str, to: str = "") -> None:
    """Start, stop, restart, enable, disable or roll back. `to` is the start of the id of a rollback's release."""
    began = time.monotonic()
    target.session.lock()
    probe_own_service(target)
    earlier = target.jobs.get(target.service.name)
    to = release_named(target, to) if to else ""
    mark_seen = call(jobs.mark_seen, target.host.instance, target.service.name)
    try:
        if earlier and is_same_request(earlier, verb, to):
            report_outcome(target, verb, resume(target, earlier), began)
        else:
            run_anew(target, verb, to, began)
    except Failure as failure:
        if failure.code != UNREACHABLE:
            target.session.as_root(mark_seen)
        raise
    target.session.as_root(mark_seen)


def prepare_gateway(target: Target, facts: Facts, host_jobs: Jobs) -> None:
    """Install the gateway for an engine that checks a key itself, since no release is ever given a key."""
    if facts["auth"] == "engine":
        step = target.service
        order: registration.Order = {
            "frontend": step.frontend,
            "address": target.address.lower(),
            "hashes": {},
            "force": False,
            "opens": False,
        }
        work = call(registration.prepare, step.server, order, target.host.network_options)
        host_jobs.run("gateway", Job(work, root=True, stoppable=False))


def is_already_done(facts: Facts, verb: str) -> bool:
    stopped = facts["state"].startswith("inactive")
    enabled = facts["enabled"]
    already = {"start": bool(facts["process"]), "stop": stopped, "enable": enabled, "disable": not enabled}
    return already.get(verb, False)


def run_anew(target: Target, verb: str, to: str, began: float) -> None:
    host_jobs = Jobs(target)
    if host_jobs.unfinished():
        host_jobs.wait_out()
        probe_own_service(target)
    facts = target.service_facts
    leaving = facts["release"]["id"] if facts["release"] else ""
    if to and to == leaving:
        report_outcome(target, verb, f"it is at release {to} already", began, "ok")
        return
    if verb == "rollback" and leaving:
        prepare_gateway(target, facts, host_jobs)
    detail = host_jobs.run(target.service.name, job_for(target, verb, leaving, to), f"{verb} {leaving} {to}")
    report_outcome(target, verb, detail, began, "ok" if is_already_done(facts, verb) else "changed")


def release_named(target: Target, start: str) -> str:
    kept = target.session.ask(call(records.history, target.service.server))["releases"]
    found = [name for name in kept if name.startswith(start)]
    if len(found) != 1:
        message = f"{len(found)} of the kept releases begin with {start!r}; they are: {', '.join(kept) or 'none'}"
        raise Failure(message, "{inv} releases", code=USAGE)
    return found[0]


def purpose_of(job: jobs.Report) -> list[str]:
    """Return the job's verb, the release that it leaves, and the one that it goes to."""
    return [*job["purpose"].split(" "), "", ""][:3]


def is_same_request(earlier: jobs.Report, verb: str, to: str) -> bool:
    """Whether to go on with the earlier job. A second rollback would go back a second release."""
    its_verb, _, its_goal = purpose_of(earlier)
    return (its_verb, its_goal) == (verb, to) and (earlier["running"] or (verb == "rollback" and not earlier["seen"]))


def resume(target: Target, earlier: jobs.Report) -> str:
    name = target.service.name
    (verb, leaving, to) = purpose_of(earlier)
    if earlier["result"]:
        target.emit(Note(f"an earlier run's {verb} has ended, and nothing more is done; to do another, run this again"))
        return str(value_of(earlier["result"]))
    host_jobs = Jobs(target)
    if earlier["running"]:
        host_jobs.attach(name, earlier)
        return str(host_jobs.finish(name))
    return str(host_jobs.run(name, job_for(target, verb, leaving, to), earlier["purpose"]))


def job_for(target: Target, verb: str, leaving: str, to: str) -> Job:
    step = target.service
    paths = paths_of(target.plans)
    if verb == "rollback":
        kept = target.session.ask(call(records.kept, step.server))
        by_release = {each["id"]: step.prerequisites(paths, each["command"]) for each in kept}
        work = call(cutover.rollback, step.server, leaving, to, by_release, step.frontend)
    else:
        needs = step.prerequisites(paths, target.facts[step.name]["launch"]["command"])
        work = call(control.control, step.server, verb, needs)
    return Job(work, root=True, stoppable=False)


def cancel(target: Target) -> None:
    """Cancel the host's jobs. This takes no lock, so that it also works on a run that is being watched."""
    began = time.monotonic()
    stopped = target.session.as_root(call(jobs.cancel, target.host.instance))
    detail = f"ended {', '.join(stopped)}; their progress is kept" if stopped else "no job is running"
    report_outcome(target, "cancel", detail, began, "changed" if stopped else "ok")
