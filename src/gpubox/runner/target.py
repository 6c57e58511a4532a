"""One host in one task: its settings, its connection, its steps, and what was last seen on it."""

from collections.abc import Collection
from typing import Any

from gpubox.diagnosis.reading import Reader
from gpubox.onhost.runtime import jobs
from gpubox.onhost.serving import instances
from gpubox.onhost.system import machine
from gpubox.recipes.registry import blaming
from gpubox.remote.calls import Call, call
from gpubox.remote.session import Session
from gpubox.report.events import Emit, Note, Result
from gpubox.runner.plan import Steps, check_order, plan_all
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets
from gpubox.steps.recipe import Recipe
from gpubox.steps.service import Service
from gpubox.steps.step import Context, Host, Step


def offline(entry: Entry[Recipe], secrets: Secrets, home: str = "") -> tuple[Host, list[Step[Any]]]:
    """The host and its steps as the settings alone suggest, with the runbook's user where they name none."""
    user = entry.settings.ssh.user or "ocadmin"
    host = entry.settings.host_of(user, user, home or ("/root" if user == "root" else f"/home/{user}"), secrets)
    return host, steps_of(entry, host)


def steps_of(entry: Entry[Recipe], host: Host) -> list[Step[Any]]:
    with blaming(entry.given["recipe"]):
        steps = list(entry.settings.steps(host))
        check_order(steps)
    return steps


def service_of(steps: Steps) -> Service:
    return next(step for step in steps if isinstance(step, Service))


class Target:
    def __init__(self, entry: Entry[Recipe], secrets: Secrets, emit: Emit, result: Result) -> None:
        self.entry, self.emit, self.result, settings = entry, emit, result, entry.settings
        self.session = Session(settings.ssh, secrets, lambda text: emit(Note(text)))
        self.host = settings.host_of(*self.session.account, secrets)
        self.steps, self.reader = steps_of(entry, self.host), Reader(settings.log_format)
        self.service = service_of(self.steps)

    def observe(self, steps: Steps = (), chosen: Collection[str] = (), forced: Collection[str] = ()) -> None:
        """Probe these steps, or all, in one round trip, and plan them."""
        steps = steps or self.steps
        host = self.host
        general: list[Call[Any]] = [
            call(machine.inspect, [step.folder for step in steps]),
            call(jobs.reports, host.instance),
            call(instances.others, host.instance, host.recipe),
        ]
        answers = self.session.gather([*general, *(step.probe(host) for step in steps)])
        self.machine: machine.Facts = answers[0]
        self.jobs: dict[str, jobs.Report] = answers[1]
        self.neighbours: list[instances.Neighbour] = answers[2]
        self.facts: dict[str, Any] = {step.name: facts for step, facts in zip(steps, answers[3:], strict=True)}
        self.plans = plan_all(steps, self.facts, Context(host, chosen=chosen, neighbours=self.neighbours), forced)

    @property
    def address(self) -> str:
        return self.session.destination.address if self.session.destination else "127.0.0.1"
