"""Events for a person: a line per step, bars on a terminal, and plain lines through a pipe."""

import re
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TextIO

from gpubox.onhost.runtime.errors import FAILED, NEEDS_PERSON, Failure
from gpubox.onhost.runtime.files import size_text
from gpubox.onhost.runtime.meter import Progress
from gpubox.report.events import Aside, Event, Note, Outcome, Output, Progressed, Rows, Stopped, Table

PLAIN_EVERY = 10  # seconds between progress lines, where there is no terminal
BARS = {
    "B": "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} {rate_fmt} {remaining} left",
    "%": "{desc} {percentage:3.0f}%|{bar}| {rate_fmt} {remaining} left",
    # A count has no time left: one file of a build may take as long as all the others.
    "": "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} {elapsed}",
}


def amount(progress: Progress) -> str:
    done = progress["done"]
    total = progress["total"]
    unit = progress["unit"]
    if unit == "B":
        return f" {size_text(done)}" + (f" of {size_text(total)}" if total else "")
    if unit:
        return f" {done:.0f}%"
    return f" {done:.0f}/{total:.0f}" if total else ""


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def wrap(head: str, text: str, width: int) -> list[str]:
    indent = " " * len(head)
    return textwrap.wrap(
        text, width, initial_indent=head, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


class Commands(Protocol):
    """What the user could type next."""

    def command(self, task: str, host: str) -> str:
        """Spell the command for this task on this host, or with no task the present command."""

    def can_repeat(self, fix: str, host: str) -> bool:
        """Whether the present command could work, unchanged, once this fix has been made."""


class Console:
    def __init__(self, out: TextIO, redact: Callable[[str], str], commands: Commands) -> None:
        self.out = out
        self.redact = redact
        self.commands = commands
        self.width = 0  # of the host column, which is there only with several hosts
        self.lock = threading.RLock()
        self.bars: dict[tuple[str, str], tuple[object, Any]] = {}
        self.plain: dict[tuple[str, str], tuple[float, Progress]] = {}

    def show(self, host: str, event: Event) -> None:
        with self.lock:
            match event:
                case Progressed(step, None):
                    self.drop_bars(host, step)
                case Progressed(step, progress) if progress and sys.stderr.isatty():
                    self.bar(host, step, progress)
                case Progressed(step, progress) if progress:
                    self.line(host, step, progress)
                case Outcome(name, status, seconds, detail):
                    self.drop_bars(host, name)
                    took = f" ({duration(seconds)})" if seconds >= 1 else ""
                    self.say(host, f"{status:8}{name:10} ", (detail.partition("\n")[0] + took).strip())
                case Note(text, "warning", lines):
                    self.say(host, "warning: ", text, lines, sys.stderr)
                case Note(text, label, lines):
                    self.say(host, f"{'':8}{label:10} " if label else "", text, lines)
                case Aside(text):
                    self.say(host, "", text, stream=sys.stderr)
                case Rows(rows):
                    for label, value in rows:
                        self.say(host, f"{label:{max(len(label) for label, _ in rows)}}  ", value)
                case Table(rows):
                    self.table(rows, host)
                case Output(text):
                    self.write("".join(self.prefix(host) + line for line in text.splitlines(keepends=True)), self.out)
                case Stopped(failure):
                    self.drop_bars(host)
                    self.fail(host, failure)

    def prefix(self, host: str) -> str:
        return f"{host:{self.width}}  " if self.width and host else ""

    def spell(self, text: str, host: str) -> str:
        """Put a real command in place of each "{inv} TASK". Messages do not know how the user calls this tool."""
        return re.sub(r"\{inv\} (\w+)", lambda found: self.commands.command(found[1], host), text)

    def say(self, host: str, head: str, text: str, lines: Sequence[str] = (), stream: TextIO | None = None) -> None:
        """Write the text after its heading, and the lines indented under it."""
        stream = stream or self.out
        prefix = self.prefix(host)
        first, *more = text.split("\n")
        shown = [head + self.spell(first, host)]
        has_command = "{inv}" in first or re.search(r"\s--?\w+ \S", first)  # which must stay in one piece
        if stream.isatty() and not has_command:
            shown = wrap(head, first, shutil.get_terminal_size().columns - len(prefix)) or shown
        shown += [self.spell(line, host) for line in more]
        shown += [self.spell(f"    {line}", host) for line in lines]
        self.write("".join(f"{prefix}{line}".rstrip() + "\n" for line in shown), stream)

    def write(self, text: str, stream: TextIO) -> None:
        for _, bar in self.bars.values():
            bar.clear()
        stream.write(self.redact(text))
        stream.flush()
        for _, bar in self.bars.values():
            bar.refresh()

    def fail(self, host: str, failure: Failure) -> None:
        self.say(host, "error: ", failure.message, failure.evidence, sys.stderr)
        if failure.fix:
            self.say(host, "fix: ", failure.fix, stream=sys.stderr)
        if host and failure.code in (FAILED, NEEDS_PERSON) and self.commands.can_repeat(failure.fix, host):
            label = "after that" if failure.fix else "to go on"
            self.write(f"{self.prefix(host)}{label}: {self.commands.command('', host)}\n", sys.stderr)

    def line(self, host: str, step: str, progress: Progress) -> None:
        now = time.monotonic()
        then, before = self.plain.get((host, step), (0, progress))
        same = before["label"] == progress["label"]
        if then and now - then < (PLAIN_EVERY if same else 2):
            return
        text = progress["label"] + amount(progress)
        speed = (progress["done"] - before["done"]) / (now - then) if then else 0
        if same and speed > 0 and progress["total"] and progress["unit"]:
            text += f", {size_text(speed)}/s" if progress["unit"] == "B" else ""
            text += f", {duration((progress['total'] - progress['done']) / speed)} left"
        self.plain[host, step] = now, progress
        self.say(host, f"{'':8}{step:10} ", text, stream=sys.stderr)

    def bar(self, host: str, step: str, progress: Progress) -> None:
        from tqdm import tqdm  # slow to import, and an unchanged run shows no bar

        shape = progress["label"], progress["total"]
        if self.bars.get((host, step), [None])[0] != shape:
            self.drop_bars(host, step)
            unit = progress["unit"]
            bar = tqdm(
                desc=f"{self.prefix(host)}{step}: {progress['label']}",
                initial=progress["done"],
                total=progress["total"] or None,
                unit=unit,
                unit_scale=unit == "B",
                bar_format=BARS[unit] if progress["total"] else "{desc} {elapsed}",
                leave=False,
                dynamic_ncols=True,
                miniters=0,
                smoothing=0.05,
            )
            self.bars[host, step] = shape, bar
        bar = self.bars[host, step][1]
        bar.update(progress["done"] - bar.n)

    def drop_bars(self, host: str, step: str = "") -> None:
        """Close the bars of this host and step. An empty name stands for all."""
        for bar_host, bar_step in list(self.bars):
            if host in ("", bar_host) and step in ("", bar_step):
                _, bar = self.bars.pop((bar_host, bar_step))
                bar.close()

    def table(self, rows: Sequence[Sequence[str]], host: str = "") -> None:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows)
        self.write("".join(f"{self.prefix(host)}{line}\n" for line in lines), self.out)


def ask_user(question: str, read: Callable[[str], str]) -> str | None:
    """Return the user's answer, or None if there is nobody to ask."""
    try:
        return read(question) if sys.stdin.isatty() else None
    except EOFError:
        return None
