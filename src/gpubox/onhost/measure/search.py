"""Which settings to try next, and whether the best is truly better than the present ones."""

from __future__ import annotations

import statistics
from typing import Callable, List, Sequence, TypedDict

PRESENT = 0
REMATCHES = 4  # the trials at the end, of the best and the present settings by turns
LEAST_GAIN_TO_KEEP = 1.02
LEAST_GAIN_TO_REPORT = 1.05

Choice = List[int]  # the option that is taken for each knob, where 0 leaves it as it is


class Timing(TypedDict):
    candidate: int
    rates: list[float]  # tokens a second in each round; none if the trial failed


def speed(trials: Sequence[Timing]) -> float:
    return statistics.median([rate for trial in trials for rate in trial["rates"]] or [0])


def search(choices: list[Choice], measure: Callable[[int], Timing], allowed: Callable[[], int]) -> bool:
    """Vary one knob after another, keeping what helps. Then time the best and the present settings by turns.

    `allowed` says how many more trials there is time for. Return whether there was time for every candidate.
    """
    trials = [measure(PRESENT)]
    tried_all = True
    for knob in range(len(choices[PRESENT])):
        base = choices[best_so_far(trials)]
        for number, choice in enumerate(choices):
            differs_in_this_knob_only = choice[knob] and [*choice[:knob], 0, *choice[knob + 1 :]] == base
            if not differs_in_this_knob_only:
                continue
            if allowed() > reserved(trials, allowed()):
                trials.append(measure(number))
            else:
                tried_all = False
    best = best_so_far(trials)
    for turn in range(REMATCHES if best != PRESENT else 0):
        if turn == 0 or allowed():  # without the first turn nothing can win
            measure(best if turn % 2 else PRESENT)
    return tried_all


def reserved(trials: Sequence[Timing], allowed: int) -> int:
    """Return how many trials to keep for the end. Once there is a winner, that is up to half of all but the first."""
    if best_so_far(trials) == PRESENT:
        return 1
    half = (len(trials) - 1 + allowed) // 2
    return min(REMATCHES, max(1, half))


def outcome(trials: Sequence[Timing]) -> tuple[int, float]:
    """Return the winner and its gain, or the present settings and 1 if the difference could be noise."""
    of_present = [number for number, trial in enumerate(trials) if trial["candidate"] == PRESENT]
    if len(of_present) < 2:
        return PRESENT, 1.0
    best = best_so_far(trials[: of_present[1]])
    old = [trials[number] for number in of_present]
    new = [trial for trial in trials if trial["candidate"] == best]
    new = new[1:] or new  # its first trial may have been chosen for its luck
    if not all(trial["rates"] for trial in (*old, *new)):
        return PRESENT, 1.0
    old_speeds = [speed([trial]) for trial in old]
    noise = max(old_speeds) - min(old_speeds)
    is_always_faster = min(speed([trial]) for trial in new) - max(old_speeds) > noise
    is_clearly_faster = quartiles(new)[0] > quartiles(old)[-1]
    gain = speed(new) / speed(old)
    if is_always_faster and is_clearly_faster and gain >= LEAST_GAIN_TO_REPORT:
        return best, gain
    return PRESENT, 1.0


def best_so_far(trials: Sequence[Timing]) -> int:
    """Return the last candidate that was clearly faster than the best before it."""
    best = trials[0]
    for trial in trials:
        best = trial if speed([trial]) > speed([best]) * LEAST_GAIN_TO_KEEP else best
    return best["candidate"]


def quartiles(trials: Sequence[Timing]) -> list[float]:
    return statistics.quantiles([rate for trial in trials for rate in trial["rates"]], n=4, method="inclusive")
