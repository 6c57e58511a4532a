"""Taking one host through its steps: preflight, then each step's job, then a second probe."""

import contextlib
import time
from dataclasses import replace
from typing import Any

from gpubox.diagnosis.checks import Finding
from gpubox.engine import gateway_rules
from gpubox.onhost.runtime.errors import NEEDS_PERSON, Failure
from gpubox.onhost.server import remembered
from gpubox.onhost.server.records import model_of
from gpubox.onhost.system import apt
from gpubox.remote.calls import call
from gpubox.report.events import Note, Outcome, Status
from gpubox.runner import fitting, plan, preflight
from gpubox.runner.jobs import Jobs, value_of
from gpubox.runner.memory_check import MemoryCheck
from gpubox.runner.options import Options, require_consent
from gpubox.runner.pools import Pools
from gpubox.runner.target import Target
from gpubox.runner.via import DIRECT, Via
from gpubox.step import IndexDownloads, Job, Step
from gpubox.steps.model import HubModel
from gpubox.steps.named_model import RepoModel
from gpubox.steps.pool import POOL_STEP

PREFLIGHT = "preflight"


class Run:
    def __init__(self, target: Target, options: Options, via: Via = DIRECT, pools: Pools | None = None) -> None:
        self.target = target
        self.options = options
        self.via = via
        self.chosen = {step.name: step for step in plan.choose(target.steps, options, target.host.recipe)}
        self.observed = plan.steps_to_probe(target.steps, list(self.chosen.values()))
        self.pools = pools if target.host.gateway.pool and POOL_STEP in self.chosen else None
        self.forced = set(self.chosen) if options.force else set()
        self.jobs = Jobs(target, via)
        self.queued: dict[str, Job] = {}  # by step, while another host fetches or builds what they want
        self.memory_check = MemoryCheck(target, self.chosen, via)
        self.outcomes: dict[str, Outcome] = {}
        self.began = {PREFLIGHT: time.monotonic()}
        self.current = PREFLIGHT  # the step that a failure belongs to
        self.changed_early: set[str] = set()  # steps that a job worked on during preflight

    def run(self) -> None:
        try:
            self.preflight()
            for step in self.chosen.values():
                self.current = step.name
                self.began.setdefault(step.name, time.monotonic())
                if self.options.dry_run:
                    self.predict(step)
                else:
                    self.apply(step)
            self.wait_for(*self.unfinished)
            self.reboot_if_needed()
            if self.pools and not self.options.dry_run:
                has_changed = any(outcome.status == "changed" for outcome in self.outcomes.values())
                self.pools.review(self.target, self.options.force, has_changed)
        except Failure as failure:
            self.report(self.current, "failed", failure.message)
            for name in self.jobs.watched.keys() - {self.current}:
                self.report(name, "skipped", "its job is still running on the host")
            raise
        finally:
            self.via.leave(self.target)
            self.target.result.steps = self.all_outcomes()

    @property
    def unfinished(self) -> set[str]:
        """The steps whose jobs are running or queued."""
        return {*self.jobs.watched, *self.queued}

    def observe(self) -> None:
        self.target.observe(self.observed, self.chosen, self.forced, self.options.skipped_checks, self.options.force)

    def preflight(self) -> None:
        """Probe the host, and stop if anything would keep the run from finishing."""
        target = self.target
        self.observe()
        has_jobs = any(target.plans[name].job for name in self.chosen) or target.has_unset_choice
        has_work = not self.options.dry_run and (has_jobs or bool(self.jobs.unfinished()))
        sudo_findings = preflight.of_sudo(target) if has_work else []
        if has_work and not sudo_findings and target.machine["systemd"]:
            self.take_lock()
        memory_findings = self.memory_check.findings()
        task_findings = self.check_task() if target.service.name in self.chosen else []
        findings = [*sudo_findings, *self.findings(), *memory_findings, *task_findings]
        preflight.enforce(target, findings, self.options.skipped_checks)
        for step in self.chosen.values():
            if has_work:
                target.check_as_root(step)
            self.require_dependencies(step)
        if has_work:
            self.admit_and_ask()
        if has_work and self.via is not DIRECT:
            self.verify_existing()
        self.via.prepare(target, list(self.chosen.values()), self.options.dry_run)
        if has_work:
            self.remember_first_run()
        if len(self.chosen) == len(target.steps):
            self.report(PREFLIGHT, "ok", target.machine["system"])

    def take_lock(self) -> None:
        """Take the host's lock, wait for an earlier run's apt or cutover, and probe again."""
        self.target.session.lock()
        for name in self.jobs.unfinished():
            self.began[name] = time.monotonic()
        self.changed_early.update(self.jobs.wait_out())
        self.began[PREFLIGHT] = time.monotonic()
        self.observe()  # another run may have ended just before the lock was ours

    def check_task(self) -> list[Finding]:
        """Read a new model's header if it replaces or joins another, since its task decides what clients will see."""
        target = self.target
        service = target.service
        model = service.engine.serves
        if isinstance(model, RepoModel) and not (target.traits or self.via.is_offline):
            served = model_of(target.service_facts["release"])["path"]
            backends = gateway_rules.backends_of(target.service_facts)
            replaces = served and target.plans[model.name].path != served
            joins = not served and gateway_rules.others_on_port(backends, target.host, service.frontend["port"])
            if replaces or joins:
                with contextlib.suppress(Failure):  # the download will say what is wrong
                    fitting.model_info_on(target, at_hub=True, via=self.via)
        return preflight.of_task(target)

    def remember_first_run(self) -> None:
        host = self.target.host
        if host.to_remember:
            self.target.session.as_root(call(remembered.store_first, host.instance, host.user, host.to_remember))

    def remember(self) -> None:
        """Record settings that have changed without making another release, such as a mirror."""
        host = self.target.host
        facts = self.target.service_facts
        if host.to_remember and facts["release"] and facts["remembered"] != host.to_remember:
            self.target.session.lock()
            self.target.session.as_root(
                call(remembered.store_committed, host.instance, facts["release"]["id"], host.to_remember)
            )

    def findings(self) -> list[Finding]:
        waiting = [step for step in self.chosen.values() if step.name not in self.jobs.watched]
        return plan.findings(waiting, self.target.plans, self.target.machine)

    def require_dependencies(self, step: Step[Any]) -> None:
        if unmet := plan.unmet(step, self.target.plans, self.chosen):
            self.current = step.name
            details = [f"{name}: {self.target.plans[name].detail}" for name in unmet]
            raise Failure(f"{step.name} needs {' and '.join(unmet)} first", f"{{inv}} {unmet[0]}", details)

    def admit_and_ask(self) -> None:
        """Ask the steps' questions. A pool's can be put only once the host has the pool's secrets."""
        is_invited = self.pools and self.pools.admit(self.target, self.options.confirm)
        try:
            self.ask_questions()
        except Failure:
            if self.pools and is_invited:
                self.pools.withdraw(self.target)
            raise

    def ask_questions(self) -> None:
        target = self.target
        for step in self.chosen.values():
            question = step.question(target.facts[step.name], target.context_for(step))
            if question and target.session.as_root(question.applies):
                target.warn(question.text)
                require_consent(self.options.confirm, f"Go on with {target.entry.name}?", "nothing was changed")
                target.session.as_root(question.on_yes)

    def verify_existing(self) -> None:
        """Hash the files that the host may already have, so that nobody fetches or sends them."""
        for step in self.chosen.values():
            if job := self.target.verify_existing(step):
                self.current = step.name
                self.via.expect(self.target)
                self.jobs.run(step.name, job)
                self.changed_early.add(step.name)
                self.observe()
        self.current = PREFLIGHT

    def predict(self, step: Step[Any]) -> None:
        planned = self.target.plans[step.name]
        if planned.job:
            self.show_diff(step, "the unit would change:")
        if isinstance(step, HubModel) and step.needs_listing(self.target.facts[step.name]) and not self.via.is_offline:
            if reason := self.via.require_at_hub(self.target, step):
                self.target.warn(f"whether the hub has the model is unknown: {reason}")
        self.report(step.name, "pending" if planned.job or planned.reboot else "ok", planned.detail)

    def apply(self, step: Step[Any]) -> None:
        """Start the step's job, if it has one, and wait for it unless it runs in the background."""
        self.wait_for(*step.dependencies)
        if step.uses_gpus:
            self.reboot_if_needed()
        self.current = step.name
        if self.target.plans[step.name].job:
            self.require_no_findings(step.name)  # again, since hours may have passed
            preflight.enforce(self.target, self.memory_check.findings(), self.options.skipped_checks)
            if step.affects_server:
                self.adopt_hand_built_server()
        job = self.target.plans[step.name].job
        if not job:
            self.finish(step, "changed" if step.name in self.changed_early else "ok")
            return
        self.show_diff(step, "the unit changes:")
        self.stop_dependants(step)
        self.install_packages_for(step, job)
        self.queued[step.name] = self.with_later_packages(job)
        self.start_queued()
        if self.options.serial or not step.background:
            self.wait_for(step.name)

    def show_diff(self, step: Step[Any], heading: str) -> None:
        if lines := step.diff(self.target.facts[step.name], self.target.context_for(step)):
            self.target.emit(Note(heading, step.name, lines))

    def require_no_findings(self, name: str) -> None:
        preflight.enforce(self.target, self.target.plans[name].findings, self.options.skipped_checks, warn=False)

    def adopt_hand_built_server(self) -> None:
        service = self.target.service
        if job := service.adoption(self.target.service_facts, self.target.context_for(service)):
            self.jobs.run(service.name, job)
            self.observe()

    def stop_dependants(self, step: Step[Any]) -> None:
        """Stop a job that an earlier run left going, such as a build, before this step changes its inputs."""
        for other in self.target.steps:
            job = self.target.jobs.get(other.name)
            if step.name in other.dependencies and job and job["running"] and job["stoppable"]:
                self.jobs.stop(other.name)

    def install_packages_for(self, step: Step[Any], job: Job) -> None:
        target = self.target
        missing = target.session.ask(call(apt.missing, job.packages)) if job.packages else []
        if missing:
            target.emit(Note(f"installing {' '.join(missing)} first", step.name))
            install = call(apt.install, missing, target.host.network_options)
            downloads = IndexDownloads(call(apt.missing, missing))
            self.jobs.run(step.name, Job(install, root=True, stoppable=False, from_indexes=downloads))

    def with_later_packages(self, job: Job) -> Job:
        """Have an apt job also install what later jobs need, since apt is slow to start."""
        if not job.requires.apt:
            return job
        packages: list[str] = []
        for name in self.chosen:
            if other := self.target.plans[name].job:
                packages += other.packages
        return replace(job, call=job.call.plus(also=packages))

    def start_queued(self) -> None:
        interrupted_step = self.current
        for name, job in list(self.queued.items()):
            self.current = name
            if supply := self.via.supply(self.target, self.chosen[name], job):
                del self.queued[name]
                self.jobs.start(name, job, supply)
        self.current = interrupted_step

    def wait_for(self, *names: str) -> None:
        """Wait for the jobs of these steps. Any other job that ends meanwhile is dealt with too."""
        interrupted_step = self.current
        while self.unfinished.intersection(names):
            self.start_queued()
            for name, result in self.jobs.poll().items():
                self.current = name
                self.after_job(self.chosen[name], result)
                self.current = interrupted_step

    def after_job(self, step: Step[Any], result: dict[str, Any]) -> None:
        """Probe again. The step counts as changed only if it now has nothing left to do."""
        value_of(result)  # raises the job's failure
        self.forced.discard(step.name)
        self.observe()
        self.require_no_findings(step.name)
        planned = self.target.plans[step.name]
        if planned.job:
            message = f"its job succeeded, yet this is still to do: {planned.detail}"
            raise Failure(message, f"see {{inv}} logs --step {step.name}")
        self.finish(step, "changed")
        self.via.finished(self.target, step)

    def finish(self, step: Step[Any], status: Status) -> None:
        if check := step.final_check(self.target.context_for(step)):
            self.target.session.ask(check)
        if step is self.target.service:
            self.remember()
        self.report(step.name, status, self.target.plans[step.name].detail)

    def step_that_needs_reboot(self) -> str:
        names = list(self.chosen)
        for step in self.chosen.values():
            if step.uses_gpus:
                names += step.dependencies
        return next((name for name in names if self.target.plans[name].reboot), "")

    def reboot_if_needed(self) -> None:
        target = self.target
        name = self.step_that_needs_reboot()
        if not name or self.options.dry_run:
            return
        self.wait_for(*self.unfinished)
        if not self.options.reboot:
            fix = "reboot the host, or add --reboot; the steps before the first that needs a GPU are done"
            raise Failure(f"the host needs a reboot: {target.plans[name].reboot}", fix, code=NEEDS_PERSON)
        target.emit(Note(f"rebooting: {target.plans[name].reboot}", name))
        target.reboot()
        self.observe()
        if reason := target.plans[name].reboot:
            raise Failure(f"the reboot did not help: {reason}", "see dmesg on the host", code=NEEDS_PERSON)
        for each in dict.fromkeys([name, *self.chosen]):  # only now can the steps know the driver
            self.require_no_findings(each)
        self.report(name, "changed", f"{target.plans[name].detail}, after a reboot")

    def report(self, name: str, status: Status, detail: str) -> None:
        now = time.monotonic()
        seconds = round(now - self.began.get(name, now), 2)
        self.outcomes[name] = Outcome(name, status, seconds, detail)
        self.target.emit(Outcome(name, status, seconds, "" if status == "failed" else detail))

    def all_outcomes(self) -> list[Outcome]:
        outcomes = [self.outcomes[PREFLIGHT]] if PREFLIGHT in self.outcomes else []
        for name in self.chosen:
            outcomes.append(self.outcomes.get(name, Outcome(name, "skipped", 0, "not reached")))
        return outcomes
