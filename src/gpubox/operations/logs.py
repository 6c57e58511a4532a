"""Showing a log, and following it."""

import time

from gpubox.onhost.server import logs
from gpubox.remote.calls import call
from gpubox.report.events import Note, Output
from gpubox.runner import plan
from gpubox.runner.options import Options
from gpubox.runner.target import Target


def show(target: Target, step: str, lines: int, follow: bool) -> None:
    plan.choose(target.steps, Options(start=step), target.host.recipe)
    offset = None
    while True:
        text, reached = target.session.ask(
            call(logs.read, target.service.server, target.host.instance, step, offset, lines)
        )
        if offset is None:
            target.result.data["lines"] = text.splitlines()
            if not text:
                target.emit(Note(f"the log of {step or 'the server'} is empty", "warning"))
        target.emit(Output(text))
        if not follow:
            return
        offset = reached
        time.sleep(0.5)
