"""Taking one host through its steps."""

import time
from dataclasses import replace
from typing import Any

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.runtime.errors import NEEDS_PERSON, Failure
from gpubox.onhost.system import apt
from gpubox.remote.calls import call
from gpubox.report.events import Note, Outcome, Status
from gpubox.runner import plan, preflight
from gpubox.runner.jobs import Jobs, value_of
from gpubox.runner.memory_check import MemoryCheck
from gpubox.runner.options import Options, require_consent
from gpubox.runner.target import Target, reboot
from gpubox.runner.via import DIRECT, Via
from gpubox.step import Job, Step

PREFLIGHT = "preflight"


class Run:
    def __init__(self, target: Target, options: Options, via: Via = DIRECT) -> None:
        self.target = target
        self.options = options
        self.via = via
        self.chosen = {step.name: step for step in plan.choose(target.steps, options, target.host.recipe)}
        self.observed = plan.concerned(target.steps, list(self.chosen.values()))
        self.forced = set(self.chosen) if options.force else set()
        self.jobs = Jobs(target, via)
        self.queued: dict[str, Job] = {}  # by step, while another host fetches or builds what they want
        self.memory = MemoryCheck(target, self.chosen, options.skipped_checks, via)
        self.outcomes: dict[str, Outcome] = {}
        self.began = {PREFLIGHT: time.monotonic()}
        self.current = PREFLIGHT  # the step that a failure belongs to
        self.helped: set[str] = set()  # steps that a job other than their planned one has worked on

    @property
    def busy(self) -> set[str]:
        return {*self.jobs.watched, *self.queued}

    def go(self) -> None:
        try:
            self.check()
            for step in self.chosen.values():
                self.current = step.name
                self.began.setdefault(step.name, time.monotonic())
                if self.options.dry_run:
                    self.predict(step)
                else:
                    self.advance(step)
            self.wait(*self.busy)
            self.reboot_if_needed()
        except Failure as failure:
            self.finish(self.current, "failed", failure.message)
            for name in self.jobs.watched.keys() - {self.current}:
                self.finish(name, "skipped", "its job is still running on the host")
            raise
        finally:
            self.via.leave(self.target)
            self.target.result.steps = self.report()

    def report(self) -> list[Outcome]:
        first = [self.outcomes[PREFLIGHT]] if PREFLIGHT in self.outcomes else []
        return first + [self.outcomes.get(name, Outcome(name, "skipped", 0, "not reached")) for name in self.chosen]

    def finish(self, name: str, status: Status, detail: str) -> None:
        seconds = round(time.monotonic() - self.began.get(name, time.monotonic()), 2)
        self.outcomes[name] = Outcome(name, status, seconds, detail)
        self.target.emit(Outcome(name, status, seconds, "" if status == "failed" else detail))

    def observe(self) -> None:
        self.target.observe(self.observed, self.chosen, self.forced, self.options.skipped_checks)

    def findings(self) -> list[Finding]:
        waiting = [step for name, step in self.chosen.items() if name not in self.jobs.watched]
        return plan.findings(waiting, self.target.plans, self.target.machine)

    def check(self) -> None:
        target = self.target
        skipped = self.options.skipped_checks
        self.observe()
        unfinished = self.jobs.unfinished()
        has_work = not self.options.dry_run and (unfinished or any(target.plans[name].job for name in self.chosen))
        sudo = preflight.of_sudo(target) if has_work else []
        if has_work and not sudo and target.machine["systemd"]:
            target.session.lock()
            self.began |= dict.fromkeys(unfinished, time.monotonic())
            self.helped.update(self.jobs.wait_out())
            self.began[PREFLIGHT] = time.monotonic()
            self.observe()  # afresh, since another run may have ended just before the lock was ours
        preflight.judge(target, [*sudo, *self.findings(), *self.memory.findings()], skipped)
        for name, step in self.chosen.items():
            if has_work and (precondition := target.plans[name].precondition):
                target.session.as_root(precondition)
            if earlier := plan.unmet(step, target.plans, self.chosen):
                self.current = name
                lacking = [f"{other}: {target.plans[other].detail}" for other in earlier]
                raise Failure(f"{name} needs {' and '.join(earlier)} first", f"{{inv}} {earlier[0]}", lacking)
        if has_work:
            self.ask_questions()
        if has_work and self.via is not DIRECT:
            self.look_before_sending()
        self.via.prepare(target, list(self.chosen.values()), self.options.dry_run)
        if len(self.chosen) == len(target.steps):
            self.finish(PREFLIGHT, "ok", target.machine["system"])

    def ask_questions(self) -> None:
        target = self.target
        for name in self.chosen:
            question = target.plans[name].question
            if question and target.session.as_root(question.arises):
                target.result.warnings.append(question.text)
                target.emit(Note(question.text, "warning"))
                require_consent(self.options.confirm, f"Go on with {target.entry.name}?", "nothing was changed")
                target.session.as_root(question.on_yes)

    def predict(self, step: Step[Any]) -> None:
        planned = self.target.plans[step.name]
        if planned.diff:
            self.target.emit(Note("the unit would change:", step.name, planned.diff))
        self.finish(step.name, "pending" if planned.job or planned.reboot else "ok", planned.detail)

    def advance(self, step: Step[Any]) -> None:
        self.wait(*step.dependencies)
        if step.uses_gpus:
            self.reboot_if_needed()
        self.current = step.name
        if self.target.plans[step.name].job:
            self.judge(step.name)  # again, since hours may have passed
            preflight.judge(self.target, self.memory.findings(), self.options.skipped_checks)
            if step.disturbs:
                self.safeguard()
        planned = self.target.plans[step.name]
        if not planned.job:
            return self.settle(step.name, "changed" if step.name in self.helped else "ok")
        if planned.diff:
            self.target.emit(Note("the unit changes:", step.name, planned.diff))
        self.stop_dependants(step)
        self.queued[step.name] = self.equipped(step, planned.job)
        self.start_queued()
        if self.options.serial or not step.background:
            self.wait(step.name)

    def judge(self, name: str) -> None:
        preflight.judge(self.target, self.target.plans[name].findings, self.options.skipped_checks, warn=False)

    def look_before_sending(self) -> None:
        """Nobody need fetch or send what the host turns out to have."""
        for name in self.chosen:
            if check := self.target.plans[name].check:
                self.current = name
                self.via.await_word(self.target)
                self.jobs.run(name, check)
                self.helped.add(name)
                self.observe()
        self.current = PREFLIGHT

    def safeguard(self) -> None:
        for name, planned in self.target.plans.items():
            if planned.safeguard:
                self.jobs.run(name, planned.safeguard)
                self.observe()

    def stop_dependants(self, step: Step[Any]) -> None:
        """A build that an earlier run left going must not have its inputs changed under it."""
        for other in self.target.steps:
            job = self.target.jobs.get(other.name)
            if step.name in other.dependencies and job and job["running"] and job["stoppable"]:
                self.jobs.stop(other.name)

    def equipped(self, step: Step[Any], job: Job) -> Job:
        """Install what the job itself needs."""
        target = self.target
        if job.packages and (missing := target.session.ask(call(apt.missing, job.packages))):
            target.emit(Note(f"installing {' '.join(missing)} first", step.name))
            work = call(apt.install, missing, target.host.web)
            self.jobs.run(step.name, Job(work, root=True, stoppable=False, installs=call(apt.missing, missing)))
        # An apt run is slow to begin, so this one takes along what later jobs need.
        if job.requires.apt:
            later = filter(None, (target.plans[name].job for name in self.chosen))
            return replace(job, call=job.call.plus(also=[package for other in later for package in other.packages]))
        return job

    def start_queued(self) -> None:
        waiting_in = self.current
        for name, job in list(self.queued.items()):
            self.current = name
            if supplied := self.via.supply(self.target, self.chosen[name], job):
                del self.queued[name]
                self.jobs.start(name, supplied)
        self.current = waiting_in

    def wait(self, *names: str) -> None:
        """Wait for these jobs. Any other that ends meanwhile is concluded too."""
        waiting_in = self.current
        while self.busy & set(names):
            self.start_queued()
            for name, result in self.jobs.poll().items():
                self.current = name
                self.conclude(name, result)
                self.current = waiting_in

    def conclude(self, name: str, result: dict[str, Any]) -> None:
        """A step has changed only if it is seen to be done."""
        value_of(result)
        self.forced.discard(name)
        self.observe()
        planned = self.target.plans[name]
        self.judge(name)
        if planned.job:
            raise Failure(
                f"its job succeeded, yet this is still to do: {planned.detail}", f"see {{inv}} logs --step {name}"
            )
        self.settle(name, "changed")
        self.via.finished(self.target, self.chosen[name])

    def settle(self, name: str, status: Status) -> None:
        planned = self.target.plans[name]
        if planned.proof:
            self.target.session.ask(planned.proof)
        self.finish(name, status, planned.detail)

    def reboot_if_needed(self) -> None:
        target = self.target
        concerned = [
            *self.chosen,
            *(name for step in self.chosen.values() if step.uses_gpus for name in step.dependencies),
        ]
        name = next((name for name in concerned if target.plans[name].reboot), "")
        if not name or self.options.dry_run:
            return
        self.wait(*self.busy)
        if not self.options.reboot:
            fix = "reboot the host, or add --reboot; the steps before the first that needs a GPU are done"
            raise Failure(f"the host needs a reboot: {target.plans[name].reboot}", fix, code=NEEDS_PERSON)
        target.emit(Note(f"rebooting: {target.plans[name].reboot}", name))
        reboot(target)
        self.observe()
        if target.plans[name].reboot:
            raise Failure(
                f"the reboot did not help: {target.plans[name].reboot}", "see dmesg on the host", code=NEEDS_PERSON
            )
        self.judge(name)
        self.finish(name, "changed", f"{target.plans[name].detail}, after a reboot")
