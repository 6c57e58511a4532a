"""`fit` for vLLM against what really starts. Type it on an Ubuntu 24.04 box with an idle card of 40 GB or more:

    .venv/bin/python -m benchmarks.card_vllm_fit --host local --recipe vllm [more of gpubox's flags]

For each case this process fills the card until `fit` only just passes the model. Then the model must start, and serve a
request in every slot. What it really needs is the memory in use, less the cache that exceeds one context.
"""

import re
import sys
import tempfile
from pathlib import Path

from benchmarks import zeros
from benchmarks.card_fit import Filler
from benchmarks.card_load import ANY_ANSWER
from benchmarks.real_card import gpubox, memory_used, run
from tests.lab.vllm import LLAMA_3B, LLAMA_8B

# Shape, context and slots.
CASES = [(LLAMA_3B, 32768, 256), (LLAMA_8B, 4096, 8), (LLAMA_8B, 65536, 64)]
FIGURES = r"GPU KV cache size|Actual usage is"


def at_the_edge(filler, settings, context, slots):
    """The MiB that fit reckons, and those that the server really needs."""
    settings = [*settings, f"serve.max_context={context}", f"serve.slots={slots}", "serve.devices=0"]
    (row,) = gpubox("fit", settings=settings)[0]["fit"]
    need = row["weights"] + row["cache"] + row["overhead"]
    filler.take(gpubox("fit", settings=[*settings, "serve.memory_share=1.0"])[0]["room"] - need - 16)
    idle = memory_used()
    gpubox("provision", *ANY_ANSWER, settings=settings)
    gpubox("bench", "--clients", str(slots), "--runs", "1", "--output-tokens", "64", settings=settings)
    used = memory_used() - idle
    lines = gpubox("logs", "--lines", "2000")[0]["lines"]
    start = max(number for number, line in enumerate(lines) if "gpubox: starting" in line)
    print(*(line for line in lines[start:] if re.search(FIGURES, line)), sep="\n")
    tokens = int(re.findall(r"KV cache size: ([\d,]+)", "\n".join(lines))[-1].replace(",", ""))
    gpubox("stop")
    filler.free(1)
    return need, used - (tokens - context) * row["cache"] // context


def main():
    filler = Filler()
    ratios = []
    with tempfile.TemporaryDirectory(dir=Path.home()) as top:
        for number, (config, context, slots) in enumerate(CASES):
            folder = zeros.write(Path(top, f"case-{number}"), config)
            need, real = at_the_edge(filler, [f"model.path={folder}"], context, slots)
            ratios.append(need / real)
            case = f"{config['num_hidden_layers']} layers, context {context}, {slots} slots"
            print(f"{case}: reckoned {need} MiB and served; it needs {real}: {ratios[-1]:.3f}", flush=True)
    if max(ratios) > 1.1:
        sys.exit("FAILED: fit would refuse a model that has 10% to spare")


if __name__ == "__main__":
    run(main, __doc__)
