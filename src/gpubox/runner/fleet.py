"""Doing a task on several hosts side by side. One host's failure stops no other."""

import contextlib
import functools
import getpass
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from gpubox.onhost.runtime.errors import FAILED, Failure
from gpubox.recipe import Recipe
from gpubox.remote.session import Session
from gpubox.report.console import Console, ask_user
from gpubox.report.events import Aside, Result, Stopped
from gpubox.runner.boxes import by_box
from gpubox.runner.target import Target
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets

Work = Callable[[Target], object]
# It finds the servers that an entry means, each with whether commands must name its instance.
Resolve = Callable[[Entry[Recipe], Session], list[tuple[Entry[Recipe], bool]]]


class Fleet:
    """Hosts run in threads. The main thread only waits and asks for passwords, so Ctrl-C always reaches it."""

    def __init__(self, entries: Sequence[Entry[Recipe]], resolve: Resolve, secrets: Secrets, console: Console) -> None:
        self.entries = entries
        self.resolve = resolve
        self.afterwards: Callable[[Sequence[Target]], object] = lambda targets: None  # with all of one connection's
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
        """Connect, and do the work for each server that the entry means."""
        with contextlib.ExitStack() as closing, self.reporting(result):
            session = Session(entry.settings.ssh, self.secrets, lambda text: self.console.show(entry.name, Aside(text)))
            closing.callback(session.close)
            servers = self.resolve(entry, session)
            targets = []
            for (server, _), own_result in zip(servers, self.results_for(servers, result), strict=True):
                with self.reporting(own_result):
                    emit = functools.partial(self.console.show, own_result.label)
                    targets.append(Target(server, session, emit, own_result))
                    work_explained(work, targets[-1])
            self.afterwards(targets)

    def results_for(self, servers: list[tuple[Entry[Recipe], bool]], first: Result) -> list[Result]:
        """Give each further server of a host a result, after the host's own."""
        results = [first, *(Result(first.host) for _ in servers[1:])]
        with self.console.lock:
            for result, (entry, has_others) in zip(results, servers, strict=True):
                result.instance = entry.settings.instance_name if has_others else ""
                if self.console.width or len(servers) > 1:
                    self.console.width = max(self.console.width, len(result.label))
            place = self.results.index(first) + 1
            self.results[place:place] = results[1:]
        return results

    @contextlib.contextmanager
    def reporting(self, result: Result) -> Iterator[None]:
        """Time the block, and put its failure into the result."""
        began = time.monotonic()
        result.reached = True
        try:
            yield
        except BrokenPipeError:
            result.code = FAILED
        except Exception as error:
            result.failure = Failure.of(error)
            result.code = result.failure.code
            self.console.show(result.label, Stopped(result.failure))
        finally:
            result.seconds = time.monotonic() - began


def work_explained(work: Work, target: Target) -> None:
    """Do the work, and add the root cause to its failure."""
    try:
        work(target)
    except BrokenPipeError:
        raise
    except Exception as error:
        raise target.explain(Failure.of(error)) from None
