"""Starting, stopping, rolling back and removing the service, and cancelling jobs."""

import time
from collections.abc import Callable

from gpubox.onhost.runtime import files, jobs
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.onhost.serving import control, cutover
from gpubox.remote.calls import call
from gpubox.report.events import Note, Outcome, Status
from gpubox.runner.jobs import Jobs
from gpubox.runner.target import Target
from gpubox.steps.step import Job


def done(target: Target, name: str, detail: str, began: float, status: Status = "changed") -> None:
    target.result.steps.append(Outcome(name, status, round(time.monotonic() - began, 2), detail))
    target.emit(target.result.steps[-1])


def service(target: Target, verb: str) -> None:
    began, server = time.monotonic(), target.service.server
    target.observe()
    facts = target.facts[target.service.name]
    already = {
        "start": facts["process"],
        "stop": facts["state"].startswith("inactive"),
        "enable": facts["enabled"],
        "disable": not facts["enabled"],
    }
    check = target.gpu_check()
    leaving = facts["release"]["id"] if facts["release"] else ""
    work = (
        call(cutover.rollback, server, leaving, check)
        if verb == "rollback"
        else call(control.control, server, verb, check)
    )
    detail = Jobs(target).run(target.service.name, Job(work, root=True, stoppable=False))
    done(target, verb, detail, began, "ok" if already.get(verb) else "changed")


def cancel(target: Target) -> None:
    """This takes no lock, so that it also works on a run that is being watched."""
    began = time.monotonic()
    stopped = target.session.as_root(call(jobs.cancel, target.host.recipe))
    detail = f"ended {', '.join(stopped)}; their progress is kept" if stopped else "no job is running"
    done(target, "cancel", detail, began, "changed" if stopped else "ok")


def uninstall(target: Target, purge: bool, confirm: Callable[[str], bool] | None) -> None:
    began = time.monotonic()
    target.observe()
    owned = [path for planned in target.plans.values() for path in planned.owns] if purge else []
    doomed = target.session.ask(call(files.existing, owned))
    if doomed:
        target.emit(Note("--purge removes these, with any local edits in them:", lines=doomed))
        if confirm and not confirm(f"Remove them from {target.entry.name}? [y/N] "):
            raise Failure("nothing was removed", "answer y in a terminal, or add --yes", code=USAGE)
    target.session.lock()
    target.session.as_root(call(jobs.cancel, target.host.recipe))
    work = call(control.uninstall, target.service.server, list(target.service.templates), doomed)
    done(target, "uninstall", Jobs(target).run("uninstall", Job(work, root=True, stoppable=False)), began)
