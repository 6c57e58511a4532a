"""Showing logs, and following them."""

import time
from collections.abc import Sequence

from gpubox.onhost.server import logs
from gpubox.remote.calls import call
from gpubox.report.events import Output
from gpubox.runner import plan
from gpubox.runner.options import Options
from gpubox.runner.target import Target


class Tails:
    """The last lines of each server's log, or of a step's, and how far each log has been read."""

    def __init__(self, step: str, lines: int) -> None:
        self.step = step
        self.lines = lines
        self.offsets: dict[Target, int] = {}

    def show(self, target: Target) -> None:
        plan.choose(target.steps, Options(start=self.step), target.host.recipe)
        text = self.show_more(target)
        target.result.data["lines"] = text.splitlines()
        if not text:
            target.warn(f"the log of {self.step or 'the server'} is empty")

    def show_more(self, target: Target) -> str:
        read = call(
            logs.read, target.service.server, target.host.instance, self.step, self.offsets.get(target), self.lines
        )
        text, self.offsets[target] = target.session.ask(read)
        target.emit(Output(text))
        return text

    def follow(self, targets: Sequence[Target]) -> None:
        """Go on showing the logs of one box."""
        while readable := [target for target in targets if target in self.offsets]:
            time.sleep(0.5)
            for target in readable:
                self.show_more(target)
