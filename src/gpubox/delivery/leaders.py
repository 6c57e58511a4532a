"""Of the hosts that want the same artifact, one is the leader: it fetches or builds it while the others wait."""

import threading
from typing import Any

from gpubox.onhost.artifacts.artifact import Offer
from gpubox.report.events import Progressed
from gpubox.runner.target import Target
from gpubox.step import Step


def offer_of(target: Target, step: Step[Any]) -> Offer | None:
    probe = step.offer(target.host)
    return target.session.ask(probe) if probe else None


def show_waiting(target: Target, step: Step[Any], other: Target) -> None:
    target.emit(Progressed(step.name, {"label": f"waiting for {other.entry.name}", "done": 0, "total": 0, "unit": ""}))


class Leaders:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.kinds: dict[tuple[Target, str], str] = {}  # what each host's step wants; see `Offer`
        self.by_kind: dict[str, Target] = {}
        self.finished_kinds: set[str] = set()

    def kind(self, target: Target, step: Step[Any]) -> str:
        """Return an id shared by the hosts that want the same result of this step, or "" if it cannot be shared."""
        if (target, step.name) not in self.kinds:
            offer = offer_of(target, step)
            self.kinds[target, step.name] = offer["kind"] if offer else ""
        return self.kinds[target, step.name]

    def leader(self, kind: str, target: Target) -> Target:
        """Return the host to wait for, or this one. Once a leader has finished, nobody waits any more."""
        with self.lock:
            return target if kind in self.finished_kinds else self.by_kind.setdefault(kind, target)

    def finished(self, target: Target, step: Step[Any]) -> None:
        with self.lock:
            self.finished_kinds.add(self.kinds.get((target, step.name), ""))

    def leave(self, target: Target) -> None:
        """Drop this host as a leader, so that the next host to ask for one of its artifacts becomes the leader."""
        with self.lock:
            self.by_kind = {kind: leader for kind, leader in self.by_kind.items() if leader is not target}
