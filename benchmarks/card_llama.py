"""The llama-cpp recipe with no settings against llama-server's defaults. Type it on an Ubuntu 24.04 box with a card:

    .venv/bin/python -m benchmarks.card_llama --host local --recipe llama-cpp [more of gpubox's flags]

The model has the shape of Llama 3 8B in 16 bits, and zeros for weights. It serves as real_card does.
"""

import statistics
import tempfile
from pathlib import Path

from benchmarks.card_load import NO_SETTINGS, goal, installed_program, load_of, rival, speeds, through_gateway
from benchmarks.real_card import gpubox, run
from tests.lab import shapes

LOADS = [load_of(1), load_of(8)]
TURNS = 2
ROUNDS = 3


def ours(path, *more):
    settings = [f"model.path={path}", *more]
    server = gpubox("provision", *NO_SETTINGS, settings=settings)[0]["server"]
    print(" ".join(gpubox("status")[0]["status"]["flags"]), flush=True)
    with through_gateway(server) as process:
        return speeds(process, LOADS, ROUNDS)


def its_own(path):
    gpubox("stop")
    print("llama-server's defaults", flush=True)
    with rival([installed_program(), "--model", path]) as process:
        return speeds(process, LOADS, ROUNDS)


def medians(turns):
    return [statistics.median(rates) for rates in zip(*turns, strict=True)]


def main():
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        path = f"{folder}/llama_8b.gguf"
        shapes.write(path, *shapes.header(*shapes.llama_8b(), "F16"))
        turns = [(ours(path), its_own(path)) for _ in range(TURNS)]
        small_batch = ours(path, "serve.extra_args=--ubatch-size 512")
    default, theirs = map(medians, zip(*turns, strict=True))
    for at, least in enumerate((1.0, 1.2)):
        clients = LOADS[at]["clients"]
        goal(f"{clients} clients, against llama-server's defaults", default[at], theirs[at], least)
        goal(f"{clients} clients, against its usual batch size", default[at], small_batch[at], 1.0)


if __name__ == "__main__":
    run(main, __doc__)
