"""Removing the service, and with --purge what gpubox made for it."""

import time

from gpubox.onhost.gateway.state import AUTO, State
from gpubox.onhost.releases import control
from gpubox.onhost.runtime import jobs
from gpubox.onhost.server.instances import holds_any
from gpubox.onhost.storage import purge
from gpubox.operations.control import probe_own_service, report_outcome
from gpubox.operations.disk import named_paths
from gpubox.remote.calls import call
from gpubox.report.events import Note
from gpubox.runner.options import Confirm, require_consent
from gpubox.runner.target import Target


def show_selection(target: Target) -> list[str]:
    """Say what a purge removes and what it spares, and return the first."""
    found = target.session.ask(call(purge.select, target.service.server, named_paths(target)))
    if found["to_remove"]:
        target.emit(Note("--purge removes these, which gpubox made:", lines=found["to_remove"]))
    if spared := found["spared"]:
        target.emit(Note("it spares these:", lines=[f"{path} ({why})" for path, why in spared.items()]))
    yours = [path for path in found["unneeded"] if not holds_any(path, [target.host.home])]
    if yours:
        # Always quoted, since the asterisks of a redacted secret in a path would otherwise be a glob.
        quoted = ("'" + path.replace("'", "'\\''") + "'" for path in yours)
        target.emit(Note("to remove yours too, on the host:", lines=[f"rm -rf -- {' '.join(quoted)}"]))
    return found["to_remove"]


def loses_authority(now: State, instance: str) -> list[str]:
    """Name the instances that use the pool's authority, if the box leaves its pool with this one."""
    others = {name: backend["frontend"] for name, backend in now["backends"].items() if name != instance}
    if not now["pool"] or any(frontend["pool"] for frontend in others.values()):
        return []
    return [name for name, frontend in others.items() if frontend["tls"] == AUTO]


def uninstall(target: Target, purging: bool, confirm: Confirm) -> None:
    began = time.monotonic()
    facts = probe_own_service(target)
    if names := loses_authority(facts["gateway"]["state"], target.host.instance):
        target.warn(f"the box leaves its pool, so the clients of {', '.join(names)} then need: {{inv}} keys --ca")
        require_consent(confirm, f"Go on with {target.entry.name}?", "nothing was removed")
    agreed = show_selection(target) if purging else []
    if agreed:
        require_consent(confirm, f"Remove them from {target.entry.name}?", "nothing was removed")
    target.session.lock()
    target.session.as_root(call(jobs.cancel, target.host.instance))
    server = target.service.server
    support = target.service.support_files(target.host)
    shared = bool(target.neighbours)
    if purging:
        work = call(purge.uninstall, server, support, named_paths(target), agreed, shared)
    else:
        work = call(control.uninstall, server, support, None, shared)
    report_outcome(target, "uninstall", target.session.as_root(work), began)
