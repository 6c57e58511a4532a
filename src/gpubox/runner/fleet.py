"""Doing a task on several hosts side by side. One host's failure stops no other."""

import contextlib
import functools
import getpass
import queue
import threading
import time
from collections.abc import Callable, Sequence

from gpubox.onhost.runtime.errors import FAILED, Failure
from gpubox.recipe import Recipe
from gpubox.remote.session import Session
from gpubox.report.console import Console, ask_user
from gpubox.report.events import Note, Result, Stopped
from gpubox.runner.boxes import by_box
from gpubox.runner.target import Target
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets

Work = Callable[[Target], object]


class Fleet:
    """Hosts run in threads. The main thread only waits and asks for passwords, so Ctrl-C always reaches it."""

    def __init__(self, entries: Sequence[Entry[Recipe]], secrets: Secrets, console: Console) -> None:
        self.entries = entries
        self.secrets = secrets
        self.console = console
        self.results = [Result(entry.name, warnings=list(entry.warnings)) for entry in entries]
        self.main_thread_work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        secrets.prompt = self.prompt
        console.width = max(len(entry.name) for entry in entries) if len(entries) > 1 else 0

    def prompt(self, question: str, read: Callable[[str], str] = getpass.getpass) -> str | None:
        answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()

        def ask() -> None:
            with self.console.lock:
                answers.put(ask_user(question, read))

        self.main_thread_work.put(ask)
        return answers.get()

    def run(self, work: Work, forks: int, batch: int) -> None:
        pairs = list(zip(self.entries, self.results, strict=True))
        size = batch or len(pairs)
        for at in range(0, len(pairs), size):
            self.run_batch(work, pairs[at : at + size], forks)
            if any(result.code for result in self.results):
                break

    def run_batch(self, work: Work, pairs: list[tuple[Entry[Recipe], Result]], forks: int) -> None:
        # Two entries on one box take turns, since one run changes a host at a time.
        results = {entry.name: result for entry, result in pairs}
        boxes = by_box([entry for entry, _ in pairs])
        slots = threading.Semaphore(forks)

        def work_on_box(box: list[Entry[Recipe]]) -> None:
            try:
                with slots:
                    for entry in box:
                        self.work_on(work, entry, results[entry.name])
            finally:
                self.main_thread_work.put(None)

        for box in boxes:
            threading.Thread(target=work_on_box, args=[box], daemon=True).start()
        for _ in boxes:
            while prompt := self.main_thread_work.get():
                prompt()

    def work_on(self, work: Work, entry: Entry[Recipe], result: Result) -> None:
        emit = functools.partial(self.console.show, entry.name)
        began = time.monotonic()
        target = None
        result.reached = True
        with contextlib.ExitStack() as closing:
            try:
                session = Session(entry.settings.ssh, self.secrets, lambda text: emit(Note(text)))
                closing.callback(session.close)

                target = Target(entry, session, emit, result)
                work(target)
            except BrokenPipeError:
                result.code = FAILED
            except Exception as error:
                result.failure = target.explain(Failure.of(error)) if target else Failure.of(error)
                result.code = result.failure.code
                emit(Stopped(result.failure))
            finally:
                result.seconds = time.monotonic() - began
