"""What is worth varying in llama-server."""

import math

from gpubox.api import Flag, Knob, Tuning, Workload
from gpubox.engine import flags
from gpubox.recipes.llama_cpp.memory import BATCH, FLASH, MICROBATCH, SPLIT, Run

THREADS = Flag("threads", "--threads -t")
BATCHES = [(2048, 8192), (1024, 2048), (512, 2048)]  # tokens that are computed, and accepted, at once
CPU_BATCHES = [(128, 2048), (2048, 2048), (512, 2048)]


def tuning(workload: Workload) -> Tuning:
    serve, clients, lossy, cores = workload
    run = Run(serve)
    threads = flags.parse_flags([THREADS], serve["extra_args"])[0].get("threads")
    halves = dict.fromkeys(math.ceil(clients / 2**step) for step in range(8))
    slots = [count for count in halves if count > run.slots or (count == clients and count != run.slots)]
    batches = [pair for pair in (BATCHES if run.cards else CPU_BATCHES) if pair[0] != run.extra["microbatch"]]
    uses_cpu = not run.cards or serve["cpu_experts"] or serve["gpu_layers"] != "all"
    counts = [count for count in dict.fromkeys([cores, cores // 2, cores // 4]) if count and count != threads]
    splits = [mode for mode in ("layer", "tensor", "row") if mode != run.extra["split"]]
    smaller = run.smaller_caches()
    is_quantised = run.value_bits < 16  # which needs flash attention
    knobs = [
        Knob([{"slots": count} for count in slots], tries=2),
        Knob([{SPLIT: mode} for mode in splits if run.cards > 1]),
        Knob([{THREADS: count} for count in counts if uses_cpu]),
        Knob([{MICROBATCH: micro, BATCH: batch} for micro, batch in batches]),
        Knob([{"cache_type": kind} for kind in smaller if lossy]),
        Knob([] if is_quantised else [{FLASH: "off" if run.flash else "on"}]),
    ]
    return Tuning(knobs, "a smaller serve.cache_type" if smaller else "")
