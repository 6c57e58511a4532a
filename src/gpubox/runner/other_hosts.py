"""Asking hosts other than the one that is being worked on."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gpubox.onhost.runtime.errors import Failure
from gpubox.recipe import Recipe
from gpubox.remote.calls import Call
from gpubox.remote.session import Session
from gpubox.report.events import Aside
from gpubox.runner.target import Target
from gpubox.settings.inventory import Entry

R = TypeVar("R")
MOST_AT_ONCE = 10


def connect(entry: Entry[Recipe], asker: Target) -> Session:
    return Session(entry.settings.ssh, asker.secrets, lambda text: asker.emit(Aside(f"{entry.name}: {text}")))


def ask_each(entries: Sequence[Entry[Recipe]], asker: Target, request: Call[R]) -> list[R | Failure]:
    """Return each host's answer, or why it gave none."""

    def ask(entry: Entry[Recipe]) -> R | Failure:
        try:
            with contextlib.closing(connect(entry, asker)) as session:
                return session.ask(request)
        except Failure as failure:
            return failure

    with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
        return list(threads.map(ask, entries))
