"""One host in one task: its settings, its connection, its steps, and what was last seen on it."""

import contextlib
import shlex
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from gpubox.diagnosis.reading import Diagnosis, Reader
from gpubox.engine.installed import installed_settings, is_hand_written
from gpubox.engine.sizing import Serving
from gpubox.onhost.artifacts.model_traits import Traits
from gpubox.onhost.net import proxies
from gpubox.onhost.releases.service import Facts as ServiceFacts
from gpubox.onhost.runtime import jobs, permissions
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.runtime.jobs import Report
from gpubox.onhost.server import instances, logs
from gpubox.onhost.system import machine
from gpubox.onhost.system.machine import Facts as MachineFacts
from gpubox.recipe import Recipe
from gpubox.remote.calls import Call, call
from gpubox.remote.session import Session
from gpubox.report.events import Emit, Note, Result
from gpubox.runner.assemble import service_of, steps_of
from gpubox.runner.plan import Steps, context_for, plan_all
from gpubox.settings.inventory import Entry
from gpubox.settings.remembered import to_remember
from gpubox.step import Context, Job, Plan, Step
from gpubox.steps.service import Service


class Target:
    # `observe` sets these.
    machine: MachineFacts
    jobs: dict[str, Report]
    neighbours: list[instances.Neighbour]
    facts: dict[str, Any]  # by step
    plans: dict[str, Plan]

    def __init__(self, entry: Entry[Recipe], session: Session, emit: Emit, result: Result) -> None:
        self.session = session
        self.emit = emit
        self.result = result
        self.secrets = session.secrets
        # It returns the entries of the box's other servers, as the host remembers them.
        self.other_servers: Callable[[], list[Entry[Recipe]]] = list
        self.use(entry)

    def use(self, entry: Entry[Recipe]) -> None:
        """Go on with these settings, on the same connection."""
        self.entry = entry
        host = entry.settings.host_of(*self.session.account, self.secrets)
        name = "" if entry.name == "local" else entry.name.rpartition("@")[2]
        self.host = replace(host, address=self.address, name=name, to_remember=to_remember(entry))
        self.steps = steps_of(entry, self.host)
        self.reader = Reader(entry.settings.log_format)
        self.service = service_of(self.steps)
        self.traits: Traits | None = None
        self.sized: Serving | None = None  # what this run has chosen for the cards, in place of what the host has

    def observe(
        self,
        steps: Steps = (),
        chosen: Collection[str] = (),
        forced: Collection[str] = (),
        skipped_checks: Collection[str] = (),
        overrules: bool = False,
    ) -> None:
        """Probe these steps, or all, in one round trip, and plan them."""
        steps = steps or self.steps
        host = self.host
        general: list[Call[Any]] = [
            call(permissions.require_readable),
            call(machine.inspect, [step.folder for step in steps]),
            call(jobs.reports, host.instance),
            call(instances.others, host.instance, host.recipe),
        ]
        probes = [step.probe(host) for step in steps]
        _, self.machine, self.jobs, self.neighbours, *facts = self.session.gather([*general, *probes])
        self.facts = {step.name: answer for step, answer in zip(steps, facts, strict=True)}
        if self.session.root and self.is_server_hidden():
            self.facts[self.service.name] = self.session.as_root(self.service.probe(host))
        self.forced = set(forced)
        self.context = Context(
            host,
            self.machine,
            chosen=chosen,
            neighbours=self.neighbours,
            skipped_checks=skipped_checks,
            facts=self.facts,
            overrules=overrules,
        )
        model = self.service.engine.serves
        self.plan(model.traits(self.facts[model.name]) if model and model.name in self.facts else None)

    def is_server_hidden(self) -> bool:
        """Whether another user runs a hand-built server, so that only root can see its folder and variables."""
        facts = self.facts.get(self.service.name)
        return bool(facts and facts["process"] and not facts["process"]["executable"] and is_hand_written(facts))

    def plan(self, traits: Traits | None) -> None:
        """Plan the steps that were probed, for a model with these traits, or else with those last known."""
        self.traits = traits or self.traits
        self.suit(self.service)
        steps = [step for step in self.steps if step.name in self.facts]
        self.plans = plan_all(steps, self.facts, self.context, self.forced)

    def suit(self, service: Service) -> None:
        earlier = self.installed_serve if self.sized is None else self.sized
        service.suit(self.traits, self.entry.given.get("serve", {}), earlier)

    @property
    def kept(self) -> dict[str, Any]:
        """The settings that gpubox would choose, with the values that the host's unit has for them."""
        return self.service.engine_as_given.kept_from(self.installed_serve)

    @property
    def has_unset_choice(self) -> bool:
        """Whether the user had set one of those for the installed release, and now leaves it to gpubox."""
        remembered = self.facts.get(self.service.name, {}).get("remembered")
        was_given = remembered["settings"].get("serve", {}) if remembered else {}
        return any(name in was_given and name not in self.entry.given.get("serve", {}) for name in self.kept)

    def size(self, chosen: Serving) -> None:
        """Plan again, with these values for the settings that the user has left to gpubox."""
        self.sized = chosen
        self.plan(None)

    @property
    def installed_serve(self) -> dict[str, Any]:
        """The `serve` settings of the host's unit, if it has been probed."""
        facts = self.facts.get(self.service.name)
        if not facts or facts["foreign"]:
            return {}
        return dict(installed_settings(self.service.engine, facts).get("serve", {}))

    def context_for(self, step: Step[Any]) -> Context:
        return context_for(step, self.plans, self.context, self.forced)

    def check_as_root(self, step: Step[Any]) -> None:
        if check := step.root_check(self.facts[step.name], self.context_for(step)):
            self.session.as_root(check)

    def verify_existing(self, step: Step[Any]) -> Job | None:
        if not self.plans[step.name].job:
            return None
        return step.verify_existing(self.facts[step.name], self.context_for(step))

    def reboot(self) -> None:
        """Reboot the host, and wait until it has started."""
        old_boot = self.machine["boot"]
        deadline = time.monotonic() + self.entry.settings.ssh.reconnect
        self.session.lock()
        self.session.as_root(call(machine.reboot, old_boot))
        while self.session.ask(call(machine.boot)) == old_boot and time.monotonic() < deadline:
            time.sleep(0.5)
        self.session.ask(call(machine.wait_for_boot))

    def read_logs(self, earlier: bool = False) -> Diagnosis:
        """Diagnose the server's logs, of its latest start or of the one before it."""
        found = self.session.ask(call(logs.of_server, self.service.server, self.reader.landmarks, earlier))
        return self.reader.read_all(found)

    def reader_of(self, name: str) -> Reader:
        """Return the reader for this step's log. The recipe's signatures are not about apt, git or curl."""
        is_general = any(step.name == name and (step.downloads or step.uses_apt) for step in self.steps)
        return Reader() if is_general else self.reader

    def explain(self, failure: Failure) -> Failure:
        """Add the root cause to a failure."""
        failed = next((step.name for step in self.result.steps if step.status == "failed"), "")
        explained = self.reader_of(failed).explain(failure)
        if "network.proxy" in explained.fix:
            with contextlib.suppress(Failure):
                explained.fix = f"{explained.fix}\n{self.proxy_advice()}".strip()
        return explained

    def proxy_advice(self) -> str:
        """Name the proxies that the host knows, for when it cannot reach something."""
        known = {} if self.host.network.proxy else self.session.ask(call(proxies.known))
        return "\n".join(
            f"{place} names a proxy, which jobs use only when told to: --set {shlex.quote(f'network.proxy={url}')}"
            for url, place in known.items()
        )

    @property
    def address(self) -> str:
        return self.session.destination.address if self.session.destination else "127.0.0.1"

    @property
    def service_facts(self) -> ServiceFacts:
        facts: ServiceFacts = self.facts[self.service.name]
        return facts

    def warn(self, text: str) -> None:
        """Show a warning, and add it to the JSON."""
        self.result.warnings.append(text)
        self.emit(Note(text, "warning"))
