"""What is worth varying in vLLM."""

from gpubox.api import Flag, Knob, Tuning, Workload, parse_flags

from .memory import BATCH, SLOT_COUNTS

MODE = Flag("mode", "--performance-mode", "balanced")
# Tokens that are computed at once. vLLM's own choice is 2048 or 8192.
SMALL_BATCHES = (256, 512)  # these spread a prompt over the steps of other answers, in which the card waits for memory
LARGE_BATCHES = (16384, 4096)
STEADY_REQUESTS = 5  # in a row from each client, so that prompts arrive while answers are being written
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
        Knob([{BATCH: size} for size in batches(workload) if size != given.get("batch")], tries=3),
        Knob([{MODE: "interactivity"}] if has_few_clients else []),
    ]
    hint = "serve.cache_type=fp8" if has_plain_cache else ""
    return Tuning(knobs, hint, COMPILE_SECONDS, STEADY_REQUESTS if workload.clients > 1 else 1)


def batches(workload: Workload) -> list[int]:
    """Return the sizes to try. vLLM refuses one that has fewer tokens than there are slots."""
    slots = max(workload.clients, workload.serve["slots"] or SLOT_COUNTS[0])
    sizes = SMALL_BATCHES + LARGE_BATCHES if workload.clients > 1 else LARGE_BATCHES
    return [size for size in sizes if size >= slots]


def splits(tensor: int, stages: int) -> Knob:
    """Try twice as many stages. They send less between the cards, which matters without NVLink."""
    return Knob([{"tensor_parallel": tensor // 2, "pipeline_parallel": stages * 2}] if tensor % 2 == 0 else [])
