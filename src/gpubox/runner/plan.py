"""From facts to plans and findings. Nothing here touches a host."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpubox.diagnosis import checks
from gpubox.diagnosis.checks import Finding
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.onhost.system import machine
from gpubox.steps.step import Context, Host, Plan, Step

Steps = Sequence[Step[Any]]


@dataclass(frozen=True)
class Options:
    only: Sequence[str] = ()
    start: str = ""
    dry_run: bool = False
    force: bool = False
    serial: bool = False
    reboot: bool = False
    skipped_checks: Collection[str] = field(default_factory=tuple)


def choose(steps: Steps, options: Options, recipe: str) -> list[Step[Any]]:
    names = [step.name for step in steps]
    for name in filter(None, (*options.only, options.start)):
        if name not in names:
            raise Failure(f"the {recipe} recipe has no step {name}; it has: {', '.join(names)}", code=USAGE)
    rest = steps[names.index(options.start) :] if options.start else steps
    chosen = [step for step in rest if step.name in (options.only or names)]
    if not chosen:
        raise Failure("--only and --from leave no step to run", code=USAGE)
    return chosen


def concerned(steps: Steps, chosen: Steps) -> list[Step[Any]]:
    """The steps to observe: the chosen, what they build on, and the service if they could disturb it."""
    names = {step.name for step in chosen}
    if any(step.disturbs for step in chosen):
        names |= {step.name for step in steps if step.disturbs}
    for step in reversed(steps):
        if step.name in names:
            names.update(step.needs)
    return [step for step in steps if step.name in names]


def plan_all(
    steps: Steps, facts: Mapping[str, Any], host: Host, chosen: Collection[str], forced: Collection[str]
) -> dict[str, Plan]:
    plans: dict[str, Plan] = {}
    for step in steps:
        plans[step.name] = step.plan(facts[step.name], Context(host, plans, step.name in forced, chosen))
    return plans


def findings(steps: Steps, plans: Mapping[str, Plan], facts: machine.Facts) -> list[Finding]:
    """All that is wrong for these steps. What matters only to work is checked only when there is work."""
    busy = [step for step in steps if plans[step.name].job]
    system = next((step.system for step in busy if step.system), "")
    heeded = dict.fromkeys(name for step in steps for name in (*(step.needs if step.heeds_needs else ()), step.name))
    return [
        *checks.of_machine(
            facts, system, any(step.uses_apt for step in busy), max((step.memory for step in busy), default=0)
        ),
        *checks.of_disks(facts, [(step.name, step.folder, plans[step.name].space) for step in busy]),
        *(finding for name in heeded for finding in plans[name].findings),
    ]


def unmet(step: Step[Any], plans: Mapping[str, Plan], chosen: Collection[str]) -> list[str]:
    """The earlier steps that must run before this one can, and that this run leaves out."""
    if not plans[step.name].job:
        return []
    return [name for name in step.needs if name not in chosen and plans[name].job and not plans[name].present]
