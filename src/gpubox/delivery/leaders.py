"""Of the hosts that want the same artifact, one fetches or builds it while the others wait."""

import threading
from typing import Any

from gpubox.onhost.artifacts.artifact import Offer
from gpubox.report.events import Progressed
from gpubox.runner.target import Target
from gpubox.step import Step


def offer_of(target: Target, step: Step[Any]) -> Offer | None:
    question = step.offer(target.host)
    return target.session.ask(question) if question else None


def show_waiting(target: Target, step: Step[Any], other: str) -> None:
    target.emit(Progressed(step.name, {"label": f"waiting for {other}", "done": 0, "total": 0, "unit": ""}))


class Leaders:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.kinds: dict[tuple[Target, str], str] = {}  # what each host's step wants
        self.makers: dict[str, Target] = {}  # by kind
        self.made: set[str] = set()

    def kind(self, target: Target, step: Step[Any]) -> str:
        """It is "" for a result that no other host can use."""
        if (target, step.name) not in self.kinds:
            offer = offer_of(target, step)
            self.kinds[target, step.name] = offer["kind"] if offer else ""
        return self.kinds[target, step.name]

    def maker(self, kind: str, target: Target) -> Target:
        """The host to wait for, or this one. If the first could not pass its result on, each makes its own."""
        with self.lock:
            return target if kind in self.made else self.makers.setdefault(kind, target)

    def end(self, target: Target, step: Step[Any]) -> None:
        with self.lock:
            self.made.add(self.kinds.get((target, step.name), ""))

    def leave(self, target: Target) -> None:
        """What it has not finished falls to the next host that asks."""
        with self.lock:
            self.makers = {kind: maker for kind, maker in self.makers.items() if maker is not target}
