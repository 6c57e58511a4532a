"""What the trials came to: a table, the inventory lines, and the JSON."""

import shlex
import statistics
from typing import Any

from gpubox.onhost.measure import search
from gpubox.onhost.measure.tune import Trial
from gpubox.onhost.runtime.errors import Failure
from gpubox.operations.candidates import Changes, label_of
from gpubox.report.events import Note, Output, Table
from gpubox.runner.target import Target
from gpubox.settings.layers import as_flags, as_inventory, merge

TITLES = ["SETTINGS", "TOK/S IN ALL", "", "PER CLIENT", "FIRST TOKEN", "MEMORY", "TRIALS"]
BAR = 20


def cause_of(target: Target, trial: Trial) -> str | None:
    if not trial["failure"]:
        return None
    return target.reader.explain(Failure(**trial["failure"])).message.replace("\n", "; ")


def as_json(target: Target, trial: Trial) -> dict[str, Any]:
    return {
        "settings": {"serve": trial["serve"]} if trial["serve"] else {},
        "tokens_per_second": search.speed([trial]),
        "per_client": trial["per_client"],
        "first_token_seconds": trial["first_token_seconds"],
        "memory": trial["memory"],
        "error": cause_of(target, trial),
    }


def row(trials: list[Trial], fastest: float) -> list[str]:
    """Return the table's row for the trials of one candidate."""
    label = label_of(trials[0]["serve"])
    speed = search.speed(trials)
    count = str(len(trials))
    if any(trial["failure"] for trial in trials):
        return [label, "failed", "", "", "", "", count]
    each = statistics.median(trial["per_client"] for trial in trials)
    first = statistics.median(trial["first_token_seconds"] for trial in trials)
    bar = "█" * max(1, round(BAR * speed / fastest))
    memory = max(trial["memory"] for trial in trials)
    return [label, f"{speed:.1f}", bar, f"{each:.1f}", f"{first:.3f} s", f"{memory} MiB", count]


def show(target: Target, trials: list[Trial], with_lines: bool) -> Changes:
    """Show the trials, and return the best settings, or none if nothing is clearly faster."""
    by_candidate: dict[int, list[Trial]] = {}
    for trial in trials:
        by_candidate.setdefault(trial["candidate"], []).append(trial)
    if len(by_candidate) < 2:
        message = "the time ran out before two settings could be compared; the server that was there answers"
        raise Failure(message, "add more --minutes, or lower --prompt-tokens or --output-tokens")
    best, gain = search.outcome(trials)
    changes = by_candidate[best][0]["serve"]
    fastest = max(map(search.speed, by_candidate.values()))
    listed = [as_json(target, trial) for trial in trials]
    target.result.data["tune"] = {"trials": listed, "best": {"serve": changes} if changes else {}, "gain": gain}
    target.emit(Table([TITLES, *(row(each, fastest) for each in by_candidate.values())]))
    for trial, shown in zip(trials, listed, strict=True):
        if shown["error"]:
            target.emit(Note(f"{label_of(trial['serve'])} failed: {shown['error']}"))
    if not changes:
        target.emit(Output("\nThere is no gain: nothing was clearly faster than the present settings.\n"))
        return {}
    target.emit(Output(f"\n{label_of(changes)} is {gain:.2f} times as fast as the present settings.\n"))
    if with_lines and target.entry.remembered is not None:
        target.emit(Note(f"To use it: {{inv}} provision {shlex.join(as_flags({'serve': changes}))}"))
    elif with_lines:
        lines = as_inventory({target.entry.listed_as: merge(target.entry.overrides, {"serve": changes})})
        target.emit(Output(f"To use it, put this in the inventory, and provision:\n{lines}"))
    return changes
