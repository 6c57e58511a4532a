"""The live server's speed, as medians."""

import statistics
from collections.abc import Sequence

from gpubox.onhost.serving import bench
from gpubox.remote.calls import call
from gpubox.report.events import Moved, Result
from gpubox.runner.target import Target

COLUMNS = {
    "prompt_tokens": ("PROMPT", "{:.0f}"),
    "output_tokens": ("OUTPUT", "{:.0f}"),
    "first_token_seconds": ("FIRST TOKEN", "{:.3f} s"),
    "prompt_tokens_per_second": ("PROMPT TOK/S", "{:.0f}"),
    "decode_tokens_per_second": ("DECODE TOK/S", "{:.1f}"),
}


def measure(target: Target, runs: int, prompt_tokens: int, output_tokens: int) -> None:
    samples = []
    for done in range(runs):
        target.emit(Moved("bench", {"label": "timing", "done": done, "total": runs, "unit": ""}))
        samples.append(
            dict(target.session.ask(call(bench.sample, target.service.server, prompt_tokens, output_tokens)))
        )
    medians = {name: statistics.median(float(str(sample[name])) for sample in samples) for name in COLUMNS}
    target.result.data["bench"] = {**medians, "samples": samples}


def table(results: Sequence[Result]) -> list[list[str]]:
    measured = [(result.host, result.data["bench"]) for result in results if "bench" in result.data]
    rows = [[host, *(form.format(figures[name]) for name, (_, form) in COLUMNS.items())] for host, figures in measured]
    return rows and [["HOST", *(title for title, _ in COLUMNS.values())], *rows]
