"""Everyday tasks on a provisioned host."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.operations.scope import Scope
from gpubox.tasks.command import command

if TYPE_CHECKING:
    from invoke.tasks import Task

    from gpubox.runner.target import Target
    from gpubox.tasks.request import Request


@command
def status(request: Request, check: bool = False, alert: bool = False) -> None:
    """Show each model with its base URL and state, the GPUs, free disk, running jobs and the last error."""
    from gpubox.operations import status

    if alert and not check:
        raise Failure("--alert goes with --check", code=USAGE)
    if check:
        return request.on_hosts(lambda target: status.check(target, alert), Scope.ALL, table=False)
    request.on_hosts(status.collect, Scope.ALL_AND_FAILED, table=False)
    for event in status.report(request.results):
        request.console.width = 0
        request.console.show(request.results[0].label, event)


@command
def logs(request: Request, follow: bool = False, step: str = "", lines: str = "") -> None:
    """Show the server's log, or a step's."""
    from gpubox.operations.logs import Tails
    from gpubox.tasks.request import number

    tails = Tails(step, number("lines", lines, 50))
    if follow and not request.forks:
        request.forks = "1000"  # or the hosts past the tenth would never get a turn
    request.on_hosts(
        tails.show,
        Scope.ALL_AND_FAILED if step else Scope.ALL,
        table=False,
        afterwards=tails.follow if follow else None,
    )


@command
def doctor(request: Request, log: str = "") -> None:
    """Name the root cause of a failure, the line that proves it, and the cure. Exits 1 if there is a fault."""
    from gpubox.operations import doctor

    if log:
        request.document = doctor.of_logs(log, request.recipes(), lambda event: request.console.show("", event))
        request.code = int(request.document["fault"])
    else:
        request.on_hosts(doctor.of_host, Scope.ALL_AND_FAILED)


def control(verb: str, purpose: str) -> Task[Any]:
    def run(request: Request, batch: str = "") -> None:
        from gpubox.operations import control

        request.changing().on_hosts(lambda target: control.service(target, verb), Scope.ONE, batch)

    run.__doc__ = purpose
    return command(run, verb)


start = control("start", "Start the server, and return when it answers.")
stop = control("stop", "Stop the server. It stays stopped until a start, a provision or a reboot.")
restart = control("restart", "Restart the server, and return when it answers.")
enable = control("enable", "Start the server at boot.")
disable = control("disable", "Do not start the server at boot.")


@command
def releases(request: Request) -> None:
    """List the kept releases, what each changed, and which one runs."""
    from gpubox.operations import releases

    request.on_hosts(releases.show, Scope.ALL, table=False)


@command
def rollback(request: Request, batch: str = "", to: str | None = None) -> None:
    """Go back to the previous release, or to another. Later runs do not undo this without --force."""
    from gpubox.operations import control

    if to == "":
        raise Failure("--to needs a release's id", code=USAGE)
    request.changing().on_hosts(lambda target: control.service(target, "rollback", to or ""), Scope.ONE, batch)


@command
def cancel(request: Request) -> None:
    """Stop the host's jobs, keeping their progress. dpkg and a cutover are left to finish."""
    from gpubox.operations import control

    request.changing().on_hosts(control.cancel, Scope.ONE)


@command
def disk(request: Request) -> None:
    """Show what gpubox holds on a host, with sizes, and what each thing is still needed by."""
    from gpubox.operations import disk

    request.on_hosts(disk.show, Scope.ALL, table=False)


@command
def prune(request: Request, yes: bool = False, dry_run: bool = False, cache: bool = False) -> None:
    """Remove what gpubox made and no kept release needs, such as old models, after listing it."""
    confirm = None if yes else request.confirm
    dry_run = dry_run or request.dry
    if cache:
        from gpubox.operations import prune_cache

        emit = functools.partial(request.console.show, "")
        request.document = {"pruned": prune_cache.prune(request.every_entry(), request.secrets, emit, confirm, dry_run)}
    else:
        from gpubox.operations import disk

        request.on_hosts(lambda target: disk.prune(target, confirm, dry_run), Scope.ONE)


@command
def uninstall(request: Request, purge: bool = False, yes: bool = False) -> None:
    """Remove the service and what was added for it. The driver and apt's packages stay."""
    from gpubox.operations.uninstall import uninstall

    request.changing().on_hosts(lambda target: uninstall(target, purge, None if yes else request.confirm), Scope.ONE)


@command
def keys(
    request: Request, add: str | None = None, revoke: str | None = None, ca: bool = False, since: str | None = None
) -> None:
    """List the gateway's keys with their use, add some, or revoke one. That holds at once, and restarts nothing."""
    from gpubox.operations import keys

    if [add is not None, revoke is not None, ca, since is not None].count(True) > 1:
        raise Failure("give only one of --add, --revoke, --ca and --since", code=USAGE)
    printed = ""
    if add is not None or ca:
        request.console.out = sys.stderr  # stdout is the keys or the authority alone
    if add is not None:
        names = [keys.checked_name(name.strip(" ")) for name in add.split(",")]
        entries = request.changing().entries(Scope.ANY)
        addition = keys.Addition(names, entries)
        request.on_hosts(addition.add, entries)
        printed = addition.printed(request.results)
    elif revoke is not None:
        name = keys.checked_name(revoke)
        request.changing().on_hosts(lambda target: keys.revoke(target, name), Scope.ANY)
    elif ca:
        request.on_hosts(keys.authority, Scope.ANY, table=False)
        printed = keys.bundle(request.results)
    else:
        seconds = None if since is None else keys.period_seconds(since)
        shown_by: dict[str, Target] = {}
        request.on_hosts(lambda target: keys.show(target, seconds, shown_by), Scope.ANY, table=False)
    if not request.json:
        request.console.write(printed, sys.stdout)


@command
def export(request: Request) -> None:
    """Print the inventory entry that reproduces a host: its flags, source commit and model."""
    from gpubox.operations import export

    request.console.out = sys.stderr  # stdout is the inventory alone
    request.on_hosts(export.collect, Scope.ALL, table=False)
    if not request.json:
        request.console.write(export.inventory(request.results, request.read_inventory().members), sys.stdout)
