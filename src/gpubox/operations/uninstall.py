"""Removing the service, and with --purge what gpubox made for it."""

import time

from gpubox.onhost.runtime import jobs
from gpubox.onhost.serving import control, purge
from gpubox.onhost.serving.instances import holds_any
from gpubox.onhost.serving.service import Facts
from gpubox.operations.control import done, own_service
from gpubox.remote.calls import call
from gpubox.report.events import Note
from gpubox.runner import consent
from gpubox.runner.consent import Confirm
from gpubox.runner.target import Target
from gpubox.steps.step import Plan


def survey(target: Target, facts: Facts) -> list[str]:
    """Say what a purge removes and what it spares, and return the first."""
    engine, wanted = target.service.engine, {name: list(planned.owns) for name, planned in target.plans.items()}
    models = [*target.plans.get(engine.model_step, Plan("")).paths, *engine.models_in(facts["launch"]["command"])]
    found = target.session.ask(call(purge.survey, target.service.server, wanted, models))
    if found["doomed"]:
        target.emit(Note("--purge removes these, which gpubox made:", lines=found["doomed"]))
    if spared := found["spared"]:
        target.emit(Note("it spares these:", lines=[f"{path} ({why})" for path, why in spared.items()]))
    if theirs := [
        path for path, why in spared.items() if "instance" not in why and not holds_any(path, [target.host.home])
    ]:
        # Always quoted, since a mask in a path would otherwise be a glob.
        quoted = ("'" + path.replace("'", "'\\''") + "'" for path in theirs)
        target.emit(Note("to remove yours too, on the host:", lines=[f"rm -rf -- {' '.join(quoted)}"]))
    return found["doomed"]


def uninstall(target: Target, purging: bool, confirm: Confirm) -> None:
    began = time.monotonic()
    facts = own_service(target)
    doomed = survey(target, facts) if purging else None
    if doomed:
        consent.require(confirm, f"Remove them from {target.entry.name}?", "nothing was removed")
    target.session.lock()
    target.session.as_root(call(jobs.cancel, target.host.instance))
    work = call(
        control.uninstall, target.service.server, target.service.support(target.host), doomed, bool(target.neighbours)
    )
    done(target, "uninstall", target.session.as_root(work), began)
