"""Which settings to try next, and whether the best is truly better than the present ones."""

from __future__ import annotations

import statistics
from typing import Callable, List, Sequence, TypedDict

PRESENT = 0
REMATCHES = 4
WORTH_KEEPING = 1.02
WORTH_TELLING = 1.05

Choice = List[int]  # the option that is taken for each knob, where 0 leaves it as it is


class Timing(TypedDict):
    candidate: int
    rates: list[float]  # tokens a second in each round; none if the trial failed


def speed(trials: Sequence[Timing]) -> float:
    return statistics.median([rate for trial in trials for rate in trial["rates"]] or [0])


def search(choices: list[Choice], measure: Callable[[int], Timing], allowed: Callable[[], int]) -> None:
    """Turn one knob after another, keeping what helps. Then the best and the present take turns.

    `allowed` says how many more trials there is time for.
    """
    trials = [measure(PRESENT)]
    saved = min(REMATCHES, max(1, allowed() // 2))
    for knob in range(len(choices[PRESENT])):
        base = choices[leader(trials)]
        for number, choice in enumerate(choices):
            if choice[knob] and [*choice[:knob], 0, *choice[knob + 1 :]] == base and allowed() > saved:
                trials.append(measure(number))
    best = leader(trials)
    for turn in range(REMATCHES if best != PRESENT else 0):
        if allowed():
            measure(best if turn % 2 else PRESENT)


def outcome(trials: Sequence[Timing]) -> tuple[int, float]:
    """The winner and its gain; or the present settings and 1, where the difference could be noise."""
    again = next((at for at, trial in enumerate(trials) if at and trial["candidate"] == PRESENT), None)
    if again is None:
        return PRESENT, 1.0
    best = leader(trials[:again])
    old = [trial for trial in trials if trial["candidate"] == PRESENT]
    new = [trial for trial in trials if trial["candidate"] == best]
    new = new[1:] or new  # its first trial may have been chosen for its luck
    if not all(trial["rates"] for trial in (*old, *new)):
        return PRESENT, 1.0
    olds, news = (sorted(speed([trial]) for trial in each) for each in (old, new))
    always = news[0] - olds[-1] > olds[-1] - olds[0]  # by more than the present settings differ from themselves
    clearly = quartiles(new)[0] > quartiles(old)[-1]
    gain = speed(new) / speed(old)
    return (best, gain) if always and clearly and gain >= WORTH_TELLING else (PRESENT, 1.0)


def leader(trials: Sequence[Timing]) -> int:
    """The last that was worth keeping."""
    best = trials[0]
    for trial in trials:
        best = trial if speed([trial]) > speed([best]) * WORTH_KEEPING else best
    return best["candidate"]


def quartiles(trials: Sequence[Timing]) -> list[float]:
    return statistics.quantiles([rate for trial in trials for rate in trial["rates"]], n=4, method="inclusive")
