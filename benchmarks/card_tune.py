"""`tune` against llama-server's own defaults and a whole grid. Type it on an Ubuntu 24.04 box with sudo and a card:

    .venv/bin/python -m benchmarks.card_tune --host local --model OWNER/NAME-GGUF:QUANT [more of gpubox's flags]

It serves as real_card does. The rivals are that release's program, started from here and timed as `bench` does.
"""

import itertools
import statistics

from benchmarks import card_load
from benchmarks.card_load import load_of
from benchmarks.real_card import gpubox, run

CONTEXT, TURNS = 8192, 3
USUAL, SHORT, ALONE = load_of(8), load_of(8, prompt_tokens=32), load_of(1)
GRID = list(itertools.product((1, 2, 4, 8, 16), ((256, 2048), (512, 2048), (2048, 8192)), ("on", "off")))
ONE_SLOT = ["serve.slots=1", "serve.extra_args=--ubatch-size 512"]  # where the search starts


def speeds(argv, loads, rounds):
    """Tokens a second under each load, on one fresh start."""
    with card_load.rival(argv) as process:
        return card_load.speeds(process, loads, rounds)


def in_turns(commands, loads, rounds):
    """For each load, each command's median."""
    turns = [{name: speeds(argv, loads, rounds) for name, argv in commands.items()} for _ in range(TURNS)]
    print(f"in turns: {turns}", flush=True)
    return [
        {name: statistics.median(turn[name][at] for turn in turns) for name in commands} for at in range(len(loads))
    ]


def goal(what, figures, ours, theirs, least):
    card_load.goal(f"{what}, {ours} against {theirs}", figures[ours], figures[theirs], least)


def main():
    print(
        *(
            step["detail"]
            for step in gpubox("provision", settings=ONE_SLOT)[0]["steps"]
            if step["name"] in ("driver", "model")
        ),
        sep="; ",
    )
    host, seconds = gpubox("tune", "--yes", *(f"--{name.replace('_', '-')}={value}" for name, value in USUAL.items()))
    found, status = host["tune"], gpubox("status")[0]["status"]
    print(
        f"tune: {len(found['trials'])} trials in {seconds:.0f} s, {found['best']}, gain {found['gain']:.2f}", flush=True
    )
    gpubox("stop")

    start, best = [card_load.installed_program(), "--model", status["model"]], found["best"].get("serve", {})

    def ours(slots, flags):
        return [
            *start,
            *status["flags"],
            "-c",
            str(CONTEXT * slots),
            "-np",
            str(slots),
            *flags,
        ]

    own = [*start, "-c"]  # left alone, it has four slots that share the context
    (alone,) = in_turns({"untuned": ours(1, []), "its own": [*own, str(CONTEXT)]}, [ALONE], 3)
    goal("one client", alone, "untuned", "its own", 0.98)

    grid = {}
    for point in GRID:
        slots, (micro, batch), flash = point
        argv = ours(slots, ["-ub", str(micro), "-b", str(batch), "-fa", flash])
        grid[point] = speeds(argv, [USUAL], 1)[0], argv
        print(f"grid {point}: {grid[point][0]:.0f}", flush=True)
    tuned = ours(best.get("slots", 1), best.get("extra_args", []))
    rivals = {"tuned": tuned, "its own": [*own, str(4 * CONTEXT)], "the grid's best": max(grid.values())[1]}
    usual, short = in_turns(rivals, [USUAL, SHORT], 2)
    goal("eight clients", usual, "tuned", "its own", 1.3)
    goal("eight clients, short prompts", short, "tuned", "its own", 1.3)
    goal(f"{len(found['trials'])} trials against {len(GRID)}", usual, "tuned", "the grid's best", 0.95)


if __name__ == "__main__":
    run(main, __doc__)
