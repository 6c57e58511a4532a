"""What is worth varying in vLLM."""

import re

from gpubox.api import Flag, Knob, Option, Tuning, Workload, parse_flags

from .memory import BATCH, SLOT_COUNTS

MODE = Flag("mode", "--performance-mode", "balanced")
GRAPHS = Flag("graphs", "-cc.cudagraph_mode", "FULL_AND_PIECEWISE")
LARGE_BATCHES = (16384, 4096)  # tokens that are computed at once. vLLM's own choice is 2048 or 8192
SMALL_BATCHES = (512, 256)  # vLLM makes CUDA graphs for no larger ones
STEADY_REQUESTS = 10  # in a row from each client, so that prompts arrive while answers are being written
FP8_CACHE = Knob([{"cache_type": "fp8"}, {"cache_type": "fp8", "attention": "TRITON_ATTN"}])  # the first needs Hopper
FINE_GRAPHS = 32  # requests at once, up to which the mode "interactivity" has a CUDA graph for every count
COMPILE_SECONDS = 600


def tuning(workload: Workload) -> Tuning:
    serve = workload.serve
    given, _ = parse_flags([BATCH, MODE], serve["extra_args"])
    has_few_clients = 1 < workload.clients <= FINE_GRAPHS and given["mode"] != "interactivity"
    has_plain_cache = serve["cache_type"] == "auto"
    large_batches: list[Option] = [{BATCH: size} for size in LARGE_BATCHES if size != given.get("batch")]
    knobs = [
        Knob([{"slots": workload.clients}] if workload.clients > (serve["slots"] or 0) else []),
        splits(serve["tensor_parallel"] or 1, serve["pipeline_parallel"] or 1),
        FP8_CACHE if has_plain_cache and workload.lossy else Knob([]),
        Knob([*spread_prompts(workload), *large_batches], tries=3),
        Knob([{MODE: "interactivity"}] if has_few_clients else []),
    ]
    hint = "serve.cache_type=fp8" if has_plain_cache else ""
    return Tuning(knobs, hint, COMPILE_SECONDS, STEADY_REQUESTS if workload.clients > 1 else 1)


def spread_prompts(workload: Workload) -> list[Option]:
    """Try batches so small that prompts are computed in the steps of other answers, where the card waits for memory.

    That pays only if each such step is one CUDA graph.
    """
    serve = workload.serve
    given, others = parse_flags([BATCH, GRAPHS], serve["extra_args"])
    slots = max(workload.clients, serve["slots"] or SLOT_COUNTS[0])
    present = given.get("batch") if given["graphs"] == "FULL" else None
    would_replace_users_config = any(re.match(r"--compilation.config|-cc=|-cc$", word) for word in others)
    if workload.clients == 1 or would_replace_users_config:
        return []
    return [{BATCH: size, GRAPHS: "FULL"} for size in SMALL_BATCHES if size >= slots and size != present]


def splits(tensor: int, stages: int) -> Knob:
    """Try twice as many stages. They send less between the cards, which matters without NVLink."""
    return Knob([{"tensor_parallel": tensor // 2, "pipeline_parallel": stages * 2}] if tensor % 2 == 0 else [])
