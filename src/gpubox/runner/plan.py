"""From facts to plans and findings. Nothing here touches a host."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpubox.diagnosis import checks
from gpubox.diagnosis.checks import Finding
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.onhost.system import machine
from gpubox.runner.options import Options
from gpubox.settings.document import NotOfRecipe
from gpubox.step import Context, Plan, Step
from gpubox.steps.service import Service

Steps = Sequence[Step[Any]]


def check_order(steps: Steps) -> None:
    """Refuse a recipe's list of steps that no run could carry out."""
    earlier: list[str] = []
    for step in steps:
        if not (isinstance(step, Step) and re.fullmatch(r"\w[\w.-]*", step.name, re.ASCII)):
            raise ValueError(f"{getattr(step, 'name', step)!r} is not a step with a name of letters, digits, _ and -")
        if step.name in (*earlier, "preflight"):
            raise ValueError(f"the name {step.name} is taken by another step")
        if not all(isinstance(needed, Step) for needed in step.needs):
            raise ValueError(f"needs= of the step {step.name} takes the steps themselves, not their names")
        lacking = [name for name in step.dependencies if name not in earlier]
        if lacking:
            raise ValueError(f"the step {step.name} needs {lacking[0]}, which does not come before it")
        earlier.append(step.name)
    if sum(isinstance(step, Service) for step in steps) != 1:
        raise ValueError("a recipe has one Service among its steps")


def choose(steps: Steps, options: Options, recipe: str) -> list[Step[Any]]:
    names = [step.name for step in steps]
    for name in filter(None, (*options.only, options.start)):
        if name == "gateway" and name not in names:
            raise Failure("there is no step gateway, since serve.auth is none", code=USAGE)
        if name not in names:
            raise NotOfRecipe(f"the {recipe} recipe has no step {name}; it has: {', '.join(names)}")
    rest = steps[names.index(options.start) :] if options.start else steps
    chosen = [step for step in rest if step.name in (options.only or names)]
    if not chosen:
        raise Failure("--only and --from leave no step to run", code=USAGE)
    return chosen


def blockers(steps: Steps) -> list[str]:
    """Name the steps whose findings stop these."""
    names = []
    for step in steps:
        if step.blocked_by_dependencies:
            names += step.dependencies
        names.append(step.name)
    return list(dict.fromkeys(names))


def require_settings(steps: Steps, chosen: Steps) -> None:
    for step in steps:
        if step.missing_setting and step.name in blockers(chosen):
            raise Failure(step.missing_setting, code=USAGE)


def steps_to_probe(steps: Steps, chosen: Steps) -> list[Step[Any]]:
    """Return the chosen steps, what they build on, and the service if they could affect it."""
    names = {step.name for step in chosen}
    if any(step.affects_server for step in chosen):
        names |= {step.name for step in steps if step.affects_server}
    for step in reversed(steps):
        if step.name in names:
            names.update(step.dependencies)
    return [step for step in steps if step.name in names]


def context_for(step: Step[Any], plans: Mapping[str, Plan], context: Context, forced: Collection[str]) -> Context:
    """Return the run's context as this step sees it, with only the plans that come before its own."""
    earlier = itertools.takewhile(lambda name: name != step.name, plans)
    return replace(context, earlier={name: plans[name] for name in earlier}, force=step.name in forced)


def plan_all(steps: Steps, facts: Mapping[str, Any], context: Context, forced: Collection[str]) -> dict[str, Plan]:
    plans: dict[str, Plan] = {}
    for step in steps:
        plans[step.name] = step.plan(facts[step.name], context_for(step, plans, context, forced))
    return plans


def findings(steps: Steps, plans: Mapping[str, Plan], facts: machine.Facts) -> list[Finding]:
    """Return all that is wrong for these steps. What matters only to a job is checked only if there is one."""
    requirements = []
    disk_needs = []
    for step in steps:
        if job := plans[step.name].job:
            requirements.append(job.requires)
            disk_needs.append((step.name, step.folder, job.requires.disk))
    known_system = any(each.known_system for each in requirements)
    memory = max((each.memory for each in requirements), default=0)
    return [
        *checks.of_machine(facts, known_system, any(each.apt for each in requirements), memory),
        *checks.of_disks(facts, disk_needs),
        *(finding for name in blockers(steps) for finding in plans[name].findings),
    ]


def unmet(step: Step[Any], plans: Mapping[str, Plan], chosen: Collection[str]) -> list[str]:
    """Name the earlier steps that must run before this one can, and that this run leaves out."""
    if not plans[step.name].job:
        return []
    return [name for name in step.dependencies if name not in chosen and plans[name].job and not plans[name].present]
