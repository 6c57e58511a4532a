"""What is worth varying in llama-server."""

import math

from gpubox.api import Flag, Knob, Tuning, Workload, parse_flags

from .memory import BATCH, FLASH, MICROBATCH, SPLIT, RunOptions

THREADS = Flag("threads", "--threads -t")
BATCHES = [(2048, 8192), (1024, 2048), (512, 2048)]  # tokens that are computed, and accepted, at once
CPU_BATCHES = [(128, 2048), (2048, 2048), (512, 2048)]


def tuning(workload: Workload) -> Tuning:
    run = RunOptions(workload.serve)
    smaller_caches = run.smaller_caches()
    knobs = [
        slots(run, workload.clients),
        split_modes(run),
        threads(run, workload),
        batch_sizes(run),
        Knob([{"cache_type": kind} for kind in smaller_caches if workload.lossy]),
        flash_attention(run),
    ]
    return Tuning(knobs, "a smaller serve.cache_type" if smaller_caches else "")


def slots(run: RunOptions, clients: int) -> Knob:
    """Try a slot for each client, and then half as many, and so on, as long as that is more than now."""
    halves = dict.fromkeys(math.ceil(clients / 2**step) for step in range(8))
    counts = [count for count in halves if count > run.slots or (count == clients and count != run.slots)]
    return Knob([{"slots": count} for count in counts], tries=2)


def split_modes(run: RunOptions) -> Knob:
    modes = ("layer", "tensor") if run.cards > 1 else ()  # the pinned CUDA back end has no "row"
    return Knob([{SPLIT: mode} for mode in modes if mode != run.extra["split"]])


def threads(run: RunOptions, workload: Workload) -> Knob:
    serve = workload.serve
    if run.cards and not serve["cpu_experts"] and serve["gpu_layers"] == "all":
        return Knob([])
    given, _ = parse_flags([THREADS], serve["extra_args"])
    counts = dict.fromkeys([workload.cores, workload.cores // 2, workload.cores // 4])
    return Knob([{THREADS: count} for count in counts if count and count != given.get("threads")])


def batch_sizes(run: RunOptions) -> Knob:
    sizes = BATCHES if run.cards else CPU_BATCHES
    return Knob([{MICROBATCH: micro, BATCH: batch} for micro, batch in sizes if micro != run.extra["microbatch"]])


def flash_attention(run: RunOptions) -> Knob:
    if run.value_bits < 16:  # a quantised cache needs it
        return Knob([])
    return Knob([{FLASH: "off" if run.flash else "on"}])
