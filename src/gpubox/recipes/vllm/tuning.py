"""What is worth varying in vLLM."""

from gpubox.api import Flag, Knob, Tuning, Workload, parse_flags

from .memory import BATCH

MODE = Flag("mode", "--performance-mode", "balanced")
BATCHES = (16384, 4096)  # tokens that are computed at once. vLLM's own choice is 2048 or 8192
FP8_CACHE = Knob([{"cache_type": "fp8"}, {"cache_type": "fp8", "attention": "TRITON_ATTN"}])  # the first needs Hopper
FINE_GRAPHS = 32  # requests at once, up to which the mode "interactivity" has a CUDA graph for every count
COMPILE_SECONDS = 600


def tuning(workload: Workload) -> Tuning:
    serve = workload.serve
    given, _ = parse_flags([BATCH, MODE], serve["extra_args"])
    has_few_clients = 1 < workload.clients <= FINE_GRAPHS and given["mode"] != "interactivity"
    has_plain_cache = serve["cache_type"] == "auto"
    knobs = [
        Knob([{"slots": workload.clients}] if workload.clients > (serve["slots"] or 0) else []),
        splits(serve["tensor_parallel"] or 1, serve["pipeline_parallel"] or 1),
        FP8_CACHE if has_plain_cache and workload.lossy else Knob([]),
        Knob([{BATCH: size} for size in BATCHES if size != given.get("batch")]),
        Knob([{MODE: "interactivity"}] if has_few_clients else []),
    ]
    return Tuning(knobs, "serve.cache_type=fp8" if has_plain_cache else "", COMPILE_SECONDS)


def splits(tensor: int, stages: int) -> Knob:
    """Try twice as many stages. They send less between the cards, which matters without NVLink."""
    return Knob([{"tensor_parallel": tensor // 2, "pipeline_parallel": stages * 2}] if tensor % 2 == 0 else [])
