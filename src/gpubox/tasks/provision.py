"""provision, its steps one by one, and preflight."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.operations.scope import Scope
from gpubox.tasks.command import command, split

if TYPE_CHECKING:
    from invoke.tasks import Task

    from gpubox.recipe import Recipe
    from gpubox.runner.options import Options
    from gpubox.runner.target import Target
    from gpubox.runner.via import Via
    from gpubox.settings.inventory import Entry
    from gpubox.tasks.request import Request

# The steps that are tasks too, with the flags that only some steps take. Any other step runs by --only.
STEPS: dict[str, list[str]] = {
    "driver": ["reboot"],
    **{name: [] for name in "tools cuda libs cutlass model source python packages configure build".split()},
    "gateway": ["yes"],
    "service": ["reboot", "save"],
    "verify": [],
}


def known_checks(names: list[str] | None) -> list[str]:
    if not names:
        return []
    from gpubox.diagnosis.checks import NAMES
    from gpubox.settings.validation import nearest

    for name in split(names):
        if name not in NAMES:
            raise Failure(f"--skip-check: there is no check {name}; {nearest(name, NAMES)}", code=USAGE)
    return split(names)


def check_steps(request: Request, entry: Entry[Recipe], options: Options, save: bool) -> None:
    """Refuse, before any connection, steps that could not run."""
    from gpubox.runner import assemble, plan

    _, steps = assemble.from_settings(entry, request.secrets)
    chosen = plan.choose(steps, options, entry.settings.recipe)
    if not entry.is_provisional:
        plan.require_settings(steps, chosen)
    if save and assemble.service_of(steps) not in chosen:
        message = "--save writes settings only once the server runs them, so the service must be among the steps"
        raise Failure(message, code=USAGE)


def via_of(name: str, offline: bool, force: bool, hosts: int) -> Via:
    """Return the way of delivery that --via and --offline ask for."""
    from gpubox.runner.via import DIRECT

    if name not in ("", "peers", "controller", "controller-only"):
        raise Failure(f"--via takes peers, controller or controller-only, not {name!r}", code=USAGE)
    if offline and name == "peers":
        raise Failure("--offline uses only this machine's cache, so it does not go with --via peers", code=USAGE)
    if offline or name == "controller-only":
        from gpubox.delivery.controller_only import ControllerOnly

        return ControllerOnly(force, offline)
    if name == "peers":
        from gpubox.delivery.peers import Peers

        return Peers(hosts)
    if name == "controller":
        from gpubox.delivery.via_controller import ViaController

        return ViaController(force)
    return DIRECT


def run_steps(
    request: Request,
    only: str = "",
    from_: str = "",
    dry_run: bool = False,
    force: bool = False,
    serial: bool = False,
    reboot: bool = False,
    skip_check: list[str] | None = None,
    via: str = "",
    offline: bool = False,
    batch: str = "",
    save: bool = False,
    yes: bool = False,
    add: bool = False,
) -> None:
    """Take a box from a bare OS to a server that has answered a request. Safe to run again at any time."""
    from gpubox.runner.options import Options

    options = Options(
        only=split([only]),
        start=from_,
        dry_run=dry_run or request.dry,
        force=force,
        serial=serial,
        reboot=reboot,
        skipped_checks=known_checks(skip_check),
        confirm=None if yes else request.confirm,
    )
    request.adds = add
    entries = request.entries(Scope.ONE_OR_NEW, lambda entry: check_steps(request, entry, options, save), save)
    run_on_hosts(request, entries, options, via_of(via, offline, force, len(entries)), batch, save)


def run_on_hosts(
    request: Request, entries: list[Entry[Recipe]], options: Options, way: Via, batch: str, save: bool
) -> None:
    from gpubox.runner import apply, summary
    from gpubox.runner.first_key import FirstKey
    from gpubox.runner.pools import Pools

    request.via = way
    first_key = None if options.dry_run else FirstKey()
    pools = Pools(entries, lambda: request.read_inventory(may_create=True))

    def work(target: Target) -> None:
        summary.show_remembered(target)
        apply.Run(target, options, way, pools).run()
        summary.show(target, len(entries) > 1, first_key, None if options.dry_run else saver)

    with contextlib.closing(way), request.saving(entries, save) as saver:
        request.on_hosts(work, entries, batch)
    if len(entries) > 1 and first_key and first_key.is_shown:  # the other hosts' lines may have buried it
        request.console.table([["", ""], ["New API key", first_key.key]])


def step_task(name: str) -> Task[Any]:
    def run(request: Request, **flags: Any) -> None:
        run_steps(request, only=name, **flags)

    def describe() -> str:
        from gpubox.tasks import help

        return help.of_step(name)

    run.__wrapped__ = run_steps  # type: ignore[attr-defined]
    unused = [flag for flag in ("only", "from_", "serial", "reboot", "save", "yes", "add") if flag not in STEPS[name]]
    task = command(run, name, without=tuple(unused))
    task.describe = describe
    return task


def describe_provision() -> str:
    from gpubox.tasks import help

    return f"{run_steps.__doc__}\n\n{help.of_recipes()}"


provision = command(run_steps, "provision")
provision.describe = describe_provision
STEP_TASKS = [step_task(name) for name in STEPS]


@command
def preflight(request: Request, skip_check: list[str] | None = None, add: bool = False) -> None:
    """Say whether a host is fit, with every problem and its fix. Changes nothing."""
    from gpubox.runner.preflight import check_host

    skipped = known_checks(skip_check)
    request.adds = add
    request.on_hosts(lambda target: check_host(target, skipped), Scope.ONE_OR_NEW)
