"""The vllm recipe with no settings against `vllm serve` with none. Type it on an Ubuntu 24.04 box with a card:

    .venv/bin/python -m benchmarks.card_vllm --host local --recipe vllm [more of gpubox's flags]

The model has the shape of Llama 3 8B in 16 bits, and zeros for weights. It serves as real_card does.
"""

import os
import tempfile
from pathlib import Path

from benchmarks import zeros
from benchmarks.card_load import NO_SETTINGS, goal, installed_program, label_of, load_of, rival, speeds, through_gateway
from benchmarks.real_card import gpubox, run
from gpubox.recipes.vllm.engine import MODULE, VARIABLES
from gpubox.recipes.vllm.tuning import STEADY_REQUESTS
from tests.lab.vllm import LLAMA_8B

BURST, STEADY = load_of(32), load_of(32, requests=STEADY_REQUESTS)
LOADS = [load_of(1), load_of(8), BURST, STEADY]
ROUNDS = 3


def ours(settings, loads):
    host, seconds = gpubox("provision", *NO_SETTINGS, settings=settings)
    print(f"provision took {seconds:.0f} s: {' '.join(gpubox('status')[0]['status']['flags'])}", flush=True)
    with through_gateway(host["server"]) as process:
        return speeds(process, loads, ROUNDS)


def its_own(python, folder):
    """It has the recipe's variables, without which it would send telemetry and need the CUDA toolkit."""
    environment = os.environ | VARIABLES | {"PATH": f"{os.path.dirname(python)}:{os.environ['PATH']}"}
    print("vllm serve", flush=True)
    with rival([python, "-m", MODULE, "serve", str(folder)], str(folder), env=environment) as process:
        return speeds(process, LOADS, ROUNDS)


def tuned(settings):
    """The settings that `tune` finds, as --set takes them."""
    host, seconds = gpubox("tune", "--yes", "--clients", "32", "--minutes", "15", settings=settings)
    for trial in host["tune"]["trials"]:
        print(f"  {trial['settings']}: {trial['tokens_per_second']:.0f} {trial['error'] or ''}")
    print(f"tune took {seconds:.0f} s, and found {host['tune']['best']}", flush=True)
    best = host["tune"]["best"].get("serve", {})
    return [f"serve.{key}={' '.join(value) if key == 'extra_args' else value}" for key, value in best.items()]


def main():
    with tempfile.TemporaryDirectory(dir=Path.home()) as top:
        folder = zeros.write(Path(top, "llama_8b"), LLAMA_8B)
        settings = [f"model.path={folder}"]
        default = ours(settings, LOADS)
        changes = tuned(settings)
        after = ours([*settings, *changes], [BURST, STEADY]) if changes else default[-2:]
        gpubox("stop")
        theirs = its_own(installed_program(), folder)
    for load, one, other in zip(LOADS, default, theirs, strict=True):
        goal(label_of(load), one, other, 0.97)
    for load, one, other in zip([BURST, STEADY], after, theirs[-2:], strict=True):
        goal(f"{label_of(load)}, after tune", one, other, 1.1)


if __name__ == "__main__":
    run(main, __doc__)
