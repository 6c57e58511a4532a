"""Preflight: saying everything that is wrong with a host at once, and stopping if any of it is fatal."""

import shlex
from collections.abc import Collection, Sequence

from gpubox.diagnosis.checks import NAMES, Finding
from gpubox.diagnosis.reading import Explained
from gpubox.onhost.runtime.errors import NEEDS_PERSON, Failure
from gpubox.recipe import Recipe
from gpubox.report.events import Note, Outcome
from gpubox.runner import plan
from gpubox.runner.memory_check import MemoryCheck
from gpubox.runner.target import Target
from gpubox.settings.inventory import Entry
from gpubox.settings.layers import as_flags, as_inventory


def of_sudo(target: Target) -> list[Finding]:
    try:
        target.session.with_reconnect(target.session.superuser)
    except Failure as failure:
        if failure.code != NEEDS_PERSON:
            raise
        return [Finding("sudo", failure.message, failure.fix, evidence=failure.evidence)]
    return []


def of_task(target: Target) -> list[Finding]:
    """Refuse to replace a model with one for another task, which none of its clients could use."""
    facts = target.service_facts
    release = facts["release"]
    task = target.service.engine.task()
    if not (target.traits and facts["unit"] and release) or release["task"] == task:
        return []
    message = f"this run would replace the {release['task']} model {release['endpoint']['model']} with one for {task}"
    return [Finding("task", message, "to serve both, use --add; to replace it, add --skip-check task")]


def enforce(target: Target, findings: Sequence[Finding], skipped: Collection[str], warn: bool = True) -> None:
    """Show the warnings, and raise the fatal findings as one failure."""
    distinct = {finding.message: finding for finding in findings}  # two steps may find the same thing
    fatal = []
    for finding in distinct.values():
        if finding.check in skipped:
            continue
        if finding.fatal:
            fatal.append(finding)
        elif warn:
            target.result.warnings.append(f"{finding.check}: {finding.message}; {finding.fix}")
            target.emit(Note(f"{finding.message}; {finding.fix} [{finding.check}]", "warning"))
    if fatal:
        raise refusal(target.entry, fatal)


def fix_of(entry: Entry[Recipe], finding: Finding) -> str:
    if not finding.keep:
        return finding.fix
    lines = [finding.fix, as_inventory({entry.listed_as: finding.keep}).rstrip()]
    if entry.remembered is not None:
        lines.append(f"# or, with no inventory, add: {shlex.join(as_flags(finding.keep))}")
    return "\n".join(lines)


def refusal(entry: Entry[Recipe], fatal: Sequence[Finding]) -> Failure:
    if len(fatal) == 1:
        (finding,) = fatal
        name = f" [{finding.check}]" if finding.check in NAMES else ""  # only those can be skipped
        return Explained(finding.message + name, fix_of(entry, finding), finding.evidence, NEEDS_PERSON)
    lines = []
    for finding in fatal:
        lines.append(f"[{finding.check}] {finding.message}")
        lines += [f"  {line}" for line in finding.evidence]
        lines.append(f"  fix: {fix_of(entry, finding)}")
    names = ", ".join(finding.check for finding in fatal)
    return Explained(f"{len(fatal)} things need a person: {names}", "", lines, NEEDS_PERSON)


def check_host(target: Target, skipped: Collection[str]) -> None:
    """Run the task `preflight`. Unlike a run, it tries sudo even when there is no work to do."""
    target.observe()
    memory = MemoryCheck(target, target.plans)
    try:
        memory_findings = memory.findings()  # first, since it may change the plans
        findings = plan.findings(target.steps, target.plans, target.machine)
        enforce(target, [*of_sudo(target), *findings, *memory_findings], skipped)
        for step in target.steps:
            target.check_as_root(step)
    except Failure as failure:
        target.result.steps = [Outcome("preflight", "failed", 0, failure.message)]
        raise
    first_plan = target.plans[target.steps[0].name]
    outcome = Outcome("preflight", "ok", 0, f"{target.machine['system']}, {first_plan.detail}")
    target.result.steps = [outcome]
    target.emit(outcome)
