"""`fit` against nvidia-smi, at the edge. Type it on an Ubuntu 24.04 box with sudo and an idle NVIDIA card:

    .venv/bin/python -m benchmarks.card_fit --host local --recipe llama-cpp [more of gpubox's flags]

For each case this process fills the first card until the model only just fits. Then the model must load and serve.
The files have real models' shapes and zeros for weights. It serves as real_card does.
"""

import ctypes
import sys
import tempfile
from pathlib import Path

from benchmarks.card_load import ANY_ANSWER
from benchmarks.real_card import gpubox, memory_used, run
from tests.lab import shapes

MIB = 1 << 20
# Shape, context, slots, cache type. Each needs more than the one before, which keeps serving while the card is filled.
CASES = [
    ("llama_8b", 4096, 2, "q8_0"),
    ("llama_8b", 32768, 1, "f16"),
    ("llama_8b", 32768, 4, "q4_0"),
    ("qwen3_30b", 16384, 1, "f16"),
    ("qwen3_30b", 32768, 3, "q8_0"),
]


class Filler:
    def __init__(self):
        self.cuda, self.blocks, context = ctypes.CDLL("libcuda.so.1"), [], ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name, *args):
        if code := getattr(self.cuda, name)(*args):
            sys.exit(f"FAILED: {name} returned {code}")

    def take(self, mib):
        self.blocks.append(ctypes.c_uint64())
        self.call("cuMemAlloc_v2", ctypes.byref(self.blocks[-1]), ctypes.c_size_t(mib * MIB))

    def free(self, count):
        for _ in range(count):
            self.call("cuMemFree_v2", self.blocks.pop())


def at_the_edge(filler, settings, slots):
    """What fit reckons, the room that was left for it, and what the card shows under load."""
    host = gpubox("fit", settings=settings)[0]
    need = sum(host["fit"][0][part] for part in ("weights", "cache", "overhead"))
    if host["room"] < need + 16:
        return None
    filler.take((host["room"] - need - 4) // 2 * 2)
    filler.take(16)
    assert "[gpu-memory]" in gpubox("provision", settings=settings, code=3)[0]["error"]["message"]
    filler.free(1)
    room = gpubox("fit", settings=settings)[0]["room"]
    gpubox("provision", *ANY_ANSWER, settings=settings)
    load = "--clients", str(slots), "--runs", "1", "--prompt-tokens", "400", "--output-tokens", "16"
    gpubox("bench", *load, settings=settings)
    filler.free(1)
    return need, room, memory_used()


def main():
    filler, ratios = Filler(), []
    idle = memory_used()
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        for shape, context, slots, kind in CASES:
            if not (path := Path(folder, f"{shape}.gguf")).exists():
                shapes.write(path, *shapes.header(*shapes.SHAPES[shape]()))
            settings = [f"model.path={path}", "serve.devices=0", f"serve.max_context={context}"]
            settings += [f"serve.slots={slots}", f"serve.cache_type={kind}", "serve.extra_args=-ub 512"]
            said = "too large for this card"
            if figures := at_the_edge(filler, settings, slots):
                need, room, used = figures
                ratios.append(need / (used - idle))
                said = f"reckoned {need} MiB, served in a room of {room}, used {used - idle}: {ratios[-1]:.3f}"
            print(f"{shape}, {slots} x {context}, {kind}: {said}", flush=True)
    if not (ratios and all(1 <= ratio <= 1.1 for ratio in ratios)):
        sys.exit("FAILED: the figures are not all from 1 to 1.1 times what was used")


if __name__ == "__main__":
    run(main, __doc__)
