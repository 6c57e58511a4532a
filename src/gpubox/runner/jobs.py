"""Starting jobs on a host, or attaching to them, and passing on what they report."""

import os
from dataclasses import dataclass
from typing import Any

from gpubox.onhost.net.web import STUCK
from gpubox.onhost.runtime import jobs, redaction
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.runtime.files import digest
from gpubox.remote.calls import Call, call
from gpubox.report.events import Note, Progressed
from gpubox.runner.target import Target
from gpubox.runner.via import DIRECT, Via
from gpubox.step import Job

RESTARTS = 2  # of a job that is killed while the host stays up
REBOOTS = 10  # that cut a job short before it has got any further


@dataclass
class Watched:
    ticket: str
    order: jobs.Order | None  # None for an earlier run's job that is merely waited out
    connections: int
    notes: int = 0
    restarts: int = 0
    reboots: int = 0
    furthest: float = 0


class Jobs:
    def __init__(self, target: Target, via: Via = DIRECT) -> None:
        self.via = via
        self.target = target
        self.session = target.session
        self.instance = target.host.instance
        self.places = {step.name: step.folder for step in target.steps if step.folder != "/"}
        self.watched: dict[str, Watched] = {}
        self.advised = False

    def start(self, name: str, job: Job, purpose: str = "", if_killed: Call[None] | None = None) -> None:
        """Attach to the running job of this name if its inputs are the same, and otherwise start this one."""
        self.session.lock()
        environment = self.via.environment(self.target, job)
        order: jobs.Order = {
            "ticket": os.urandom(8).hex(),
            "call": job.call.as_json(),
            "inputs": digest(job.call.as_json(), environment),
            "user": self.target.host.user,
            "root": job.root,
            "environment": {**environment, **redaction.referenced_secrets(), jobs.STORES: " ".join(job.stores)},
            "low_priority": job.low_priority,
            "stoppable": job.stoppable,
            "purpose": purpose,
            "if_killed": if_killed.as_json() if if_killed else None,
            "place": "" if job.root else self.places.get(name, ""),
        }
        now = self.session.as_root(call(jobs.report, self.instance, name))
        if now["running"] and now["inputs"] == order["inputs"]:
            return self.attach(name, now, order)
        if now["running"] and not now["stoppable"]:
            self.attach(name, now)
            while name not in self.poll(name):
                pass
        self.session.as_root(call(jobs.start, self.instance, name, order))
        self.watched[name] = Watched(order["ticket"], order, self.session.connections)

    def attach(self, name: str, report: jobs.Report, order: jobs.Order | None = None) -> None:
        self.target.emit(Note("attaching to the job that an earlier run started", name))
        self.watched[name] = Watched(report["ticket"], order, self.session.connections)

    def stop(self, name: str) -> None:
        self.session.as_root(call(jobs.stop, self.instance, name))

    def poll(self, *names: str) -> dict[str, dict[str, Any]]:
        """Pass on a moment's progress of these jobs, or of all, and return the results of those that ended."""
        ended = {}
        for name, report in self.session.as_root(call(jobs.watch, self.instance, list(names or self.watched))).items():
            watched = self.watched[name]
            ours = report["ticket"] == watched.ticket
            for note in report["notes"][watched.notes :] if ours else ():
                self.target.emit(Note(note, name))
                watched.notes += 1
                if STUCK in note and not self.advised:  # the failure itself may be ten minutes away
                    self.advised = True
                    if advice := self.target.proxy_advice():
                        self.target.emit(Note(advice, name))
            if ours and report["running"]:
                if report["progress"] and report["progress"]["label"]:
                    self.target.emit(Progressed(name, report["progress"]))
                    if report["progress"]["done"] > watched.furthest:
                        watched.furthest = report["progress"]["done"]
                        watched.reboots = 0
            elif (ours and report["result"]) or not self.revive(name, watched):
                killed = Failure(
                    "the job was killed, or could not record its result", f"see its log: {{inv}} logs --step {name}"
                )
                ended[name] = report["result"] if ours and report["result"] else {"failure": killed.as_json()}
                del self.watched[name]
        return ended

    def revive(self, name: str, watched: Watched) -> bool:
        """A job that ends with no result met a reboot or a kill. Most jobs can simply be run again."""
        if watched.connections == self.session.connections:
            watched.restarts += 1
        else:
            watched.reboots += 1
        if not watched.order or watched.order["if_killed"] or watched.restarts > RESTARTS or watched.reboots > REBOOTS:
            return False
        self.target.emit(Note("the job was cut short, and starts again from where it was", name))
        watched.ticket = watched.order["ticket"] = os.urandom(8).hex()
        self.session.as_root(call(jobs.start, self.instance, name, watched.order))
        watched.connections = self.session.connections
        watched.notes = 0
        return True

    def unfinished(self) -> list[str]:
        """While apt or a cutover runs, the host is between two states, and no plan would hold."""
        return [name for name, job in self.target.jobs.items() if job["running"] and not job["stoppable"]]

    def wait_out(self) -> list[str]:
        """Wait for those, and return the names of the ones that succeed."""
        succeeded = []
        for name in self.unfinished():
            self.attach(name, self.target.jobs[name])
        while self.watched:
            for name, result in self.poll().items():
                if "failure" in result:
                    self.target.emit(Note(f"an earlier run's {name} failed: {result['failure']['message']}", "warning"))
                else:
                    succeeded.append(name)
        return succeeded

    def run(self, name: str, job: Job, purpose: str = "") -> Any:
        """Start one job, and wait for its value."""
        self.start(name, job, purpose)
        return self.finish(name)

    def finish(self, name: str) -> Any:
        while name not in (ended := self.poll(name)):
            pass
        return value_of(ended[name])


def value_of(result: dict[str, Any]) -> Any:
    if "failure" in result:
        raise Failure(**result["failure"])
    return result["value"]
