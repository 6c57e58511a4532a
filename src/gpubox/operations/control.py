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


def done(target: Target, name: str, detail: str, began: float, status: Status = "changed") -> None:
    target.result.steps.append(Outcome(name, status, round(time.monotonic() - began, 2), detail))
    target.emit(target.result.steps[-1])


def own_service(target: Target) -> Facts:
    """Observe the host, and stop if the instance's name is another program's."""
    target.observe()
    facts = target.service_facts
    if facts["foreign"]:
        raise refusal(target.entry.name, [service_checks.foreign_unit(target.host.instance, facts)])
    return facts


def service(target: Target, verb: str, to: str = "") -> None:
    """Do it, unless an earlier run that was cut short has begun the very same. `to` is a rollback's release."""
    began = time.monotonic()
    name = target.service.name
    runs = Jobs(target)
    target.session.lock()
    facts = own_service(target)
    earlier = target.jobs.get(name)
    to = to and release_named(target, to)
    try:
        if earlier and is_same(earlier, verb, to):
            done(target, verb, go_on_with(target, earlier), began)
        else:
            if runs.unfinished():
                runs.wait_out()
                facts = own_service(target)
            leaving = facts["release"]["id"] if facts["release"] else ""
            if to and to == leaving:
                return done(target, verb, f"it is at release {to} already", began, "ok")
            if verb == "rollback" and leaving:
                prepare_gateway(target, facts, runs)
            detail = runs.run(name, job_for(target, verb, leaving, to), f"{verb} {leaving} {to}")
            done(target, verb, detail, began, "ok" if is_so(facts, verb) else "changed")
    except Failure as failure:
        if failure.code != UNREACHABLE:
            target.session.as_root(call(jobs.mark_seen, target.host.instance, name))
        raise
    target.session.as_root(call(jobs.mark_seen, target.host.instance, name))


def prepare_gateway(target: Target, facts: Facts, runs: Jobs) -> None:
    """A release is never given a key, so an engine that has had one goes behind the gateway when it is rolled back."""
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
        runs.run("gateway", Job(work, root=True, stoppable=False))


def is_so(facts: Facts, verb: str) -> bool:
    stopped = facts["state"].startswith("inactive")
    enabled = facts["enabled"]
    already = {"start": bool(facts["process"]), "stop": stopped, "enable": enabled, "disable": not enabled}
    return already.get(verb, False)


def release_named(target: Target, start: str) -> str:
    kept = target.session.ask(call(records.history, target.service.server))["releases"]
    if len(found := [name for name in kept if name.startswith(start)]) != 1:
        message = f"{len(found)} of the kept releases begin with {start!r}; they are: {', '.join(kept) or 'none'}"
        raise Failure(message, "{inv} releases", code=USAGE)
    return found[0]


def purpose_of(job: jobs.Report) -> list[str]:
    """Its verb, the release that it leaves, and the one that it goes to."""
    return [*job["purpose"].split(" "), "", ""][:3]


def is_same(earlier: jobs.Report, verb: str, to: str) -> bool:
    """Doing any other twice does no harm, but a second rollback would go back a second release."""
    its_verb, _, its_goal = purpose_of(earlier)
    return (its_verb, its_goal) == (verb, to) and (earlier["running"] or (verb == "rollback" and not earlier["seen"]))


def go_on_with(target: Target, earlier: jobs.Report) -> str:
    name = target.service.name
    (verb, leaving, to) = purpose_of(earlier)
    if earlier["result"]:
        target.emit(Note(f"an earlier run's {verb} has ended, and nothing more is done; to do another, run this again"))
        return str(value_of(earlier["result"]))
    runs = Jobs(target)
    if earlier["running"]:
        runs.attach(name, earlier)
        return str(runs.finish(name))
    return str(runs.run(name, job_for(target, verb, leaving, to), earlier["purpose"]))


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
    """This takes no lock, so that it also works on a run that is being watched."""
    began = time.monotonic()
    stopped = target.session.as_root(call(jobs.cancel, target.host.instance))
    detail = f"ended {', '.join(stopped)}; their progress is kept" if stopped else "no job is running"
    done(target, "cancel", detail, began, "changed" if stopped else "ok")
