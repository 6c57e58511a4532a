"""Starting jobs on a host, or attaching to them, and passing on what they report."""

import os
from dataclasses import dataclass
from typing import Any

from gpubox.onhost.net import download
from gpubox.onhost.net.web import RETRY_NOTE_MARKER
from gpubox.onhost.runtime import jobs, redaction
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.runtime.files import digest
from gpubox.remote.calls import Call, call
from gpubox.report.events import Note, Progressed
from gpubox.runner.target import Target
from gpubox.runner.via import DIRECT, ORIGINS, Supply, Via
from gpubox.step import Job

MOST_RESTARTS = 2  # of a job that is killed while the host stays up
MOST_REBOOTS = 10  # of the host that interrupt a job, counted since the job last made progress


@dataclass
class Watched:
    """What the controller knows of a running job."""

    ticket: str
    order: jobs.Order | None  # None for an earlier run's job that is only waited for
    connections: int  # how many the session had made when the job started
    notes_shown: int = 0
    restarts: int = 0
    reboots: int = 0
    furthest: float = 0  # the most progress that it has reported


class Jobs:
    def __init__(self, target: Target, via: Via = DIRECT) -> None:
        self.target = target
        self.via = via
        self.session = target.session
        self.instance = target.host.instance
        self.folders = {step.name: step.folder for step in target.steps if step.folder != "/"}
        self.watched: dict[str, Watched] = {}
        self.has_given_proxy_advice = False

    def run(self, name: str, job: Job, purpose: str = "") -> Any:
        """Start one job, and wait for its value."""
        self.start(name, job, purpose=purpose)
        return self.finish(name)

    def start(
        self, name: str, job: Job, supply: Supply = ORIGINS, purpose: str = "", if_killed: Call[None] | None = None
    ) -> None:
        """Attach to the running job of this name if its inputs are the same, and otherwise start this one.

        The host makes the call `if_killed` if the job ends with no result. Such a job is not started again.
        """
        self.session.lock()
        order = self.order_for(name, job, supply, purpose, if_killed)
        earlier = self.session.as_root(call(jobs.report, self.instance, name))
        if earlier["running"] and earlier["inputs"] == order["inputs"]:
            self.attach(name, earlier, order)
            return
        if earlier["running"] and not earlier["stoppable"]:
            self.attach(name, earlier)
            self.wait_for(name)
        self.session.as_root(call(jobs.start, self.instance, name, order))
        self.watched[name] = Watched(order["ticket"], order, self.session.connections)

    def order_for(self, name: str, job: Job, supply: Supply, purpose: str, if_killed: Call[None] | None) -> jobs.Order:
        work = job.call.plus(manifest=supply.manifest) if supply.manifest else job.call
        network = self.via.environment(self.target, job)
        if supply.cache:
            network[download.CACHE] = supply.cache
        return {
            "ticket": new_ticket(),
            "call": work.as_json(),
            "inputs": digest(work.as_json(), network),  # a job can do without its stores, so they are no input
            "user": self.target.host.user,
            "root": job.root,
            "environment": {**network, **redaction.referenced_secrets(), download.STORES: " ".join(supply.stores)},
            "low_priority": job.low_priority,
            "stoppable": job.stoppable,
            "purpose": purpose,
            "if_killed": if_killed.as_json() if if_killed else None,
            "place": "" if job.root else self.folders.get(name, ""),
        }

    def attach(self, name: str, report: jobs.Report, order: jobs.Order | None = None) -> None:
        self.target.emit(Note("attaching to the job that an earlier run started", name))
        self.watched[name] = Watched(report["ticket"], order, self.session.connections)

    def stop(self, name: str) -> None:
        self.session.as_root(call(jobs.stop, self.instance, name))

    def finish(self, name: str) -> Any:
        """Wait for the job, and return its value or raise its failure."""
        return value_of(self.wait_for(name))

    def wait_for(self, name: str) -> dict[str, Any]:
        ended: dict[str, dict[str, Any]] = {}
        while name not in ended:
            ended = self.poll(name)
        return ended[name]

    def poll(self, *names: str) -> dict[str, dict[str, Any]]:
        """Show a moment's progress of these jobs, or of all, and return the results of those that have ended."""
        ended = {}
        reports = self.session.as_root(call(jobs.watch, self.instance, list(names or self.watched)))
        for name, report in reports.items():
            if result := self.result_of(name, report):
                ended[name] = result
                del self.watched[name]
        return ended

    def result_of(self, name: str, report: jobs.Report) -> dict[str, Any] | None:
        """Return None while the job runs, or if it has been started again."""
        if report["ticket"] == self.watched[name].ticket:
            self.show_notes(name, report)
            if report["running"]:
                self.show_progress(name, report)
                return None
            if report["result"]:
                return report["result"]
        if self.restart(name):
            return None
        fix = f"see its log: {{inv}} logs --step {name}"
        return {"failure": Failure("the job was killed, or could not record its result", fix).as_json()}

    def show_notes(self, name: str, report: jobs.Report) -> None:
        watched = self.watched[name]
        for note in report["notes"][watched.notes_shown :]:
            self.target.emit(Note(note, name))
            watched.notes_shown += 1
            # The failure itself may be ten minutes away.
            if RETRY_NOTE_MARKER in note and not self.has_given_proxy_advice:
                self.has_given_proxy_advice = True
                if advice := self.target.proxy_advice():
                    self.target.emit(Note(advice, name))

    def show_progress(self, name: str, report: jobs.Report) -> None:
        watched = self.watched[name]
        progress = report["progress"]
        if not (progress and progress["label"]):
            return
        self.target.emit(Progressed(name, progress))
        if progress["done"] > watched.furthest:
            watched.furthest = progress["done"]
            watched.reboots = 0

    def restart(self, name: str) -> bool:
        """Start again a job that a reboot or a kill has cut short, unless that has happened too often."""
        watched = self.watched[name]
        if watched.connections == self.session.connections:
            watched.restarts += 1
        else:
            watched.reboots += 1
        order = watched.order
        if not order or order["if_killed"] or watched.restarts > MOST_RESTARTS or watched.reboots > MOST_REBOOTS:
            return False
        self.target.emit(Note("the job was cut short, and starts again from where it was", name))
        order["ticket"] = new_ticket()
        self.session.as_root(call(jobs.start, self.instance, name, order))
        watched.ticket = order["ticket"]
        watched.connections = self.session.connections
        watched.notes_shown = 0
        return True

    def unfinished(self) -> list[str]:
        """Name an earlier run's running jobs that cannot be stopped, such as apt. They would make any plan stale."""
        return [name for name, job in self.target.jobs.items() if job["running"] and not job["stoppable"]]

    def wait_out(self) -> list[str]:
        """Wait for the unfinished jobs, and return the names of those that succeed."""
        for name in self.unfinished():
            self.attach(name, self.target.jobs[name])
        succeeded = []
        while self.watched:
            for name, result in self.poll().items():
                if "failure" in result:
                    self.target.warn(f"an earlier run's {name} failed: {result['failure']['message']}")
                else:
                    succeeded.append(name)
        return succeeded


def new_ticket() -> str:
    return os.urandom(8).hex()


def value_of(result: dict[str, Any]) -> Any:
    if "failure" in result:
        raise Failure(**result["failure"])
    return result["value"]
