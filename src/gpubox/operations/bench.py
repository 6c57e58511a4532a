"""The live server's speed, as medians and 95th percentiles."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from gpubox.onhost.measure import bench
from gpubox.operations.differences import refuse_other_settings
from gpubox.remote.calls import call
from gpubox.report.events import Progressed, Result
from gpubox.runner.target import Target

COLUMNS = {
    "prompt_tokens": ("PROMPT", "{:.0f}"),
    "output_tokens": ("OUTPUT", "{:.0f}"),
    "first_token_seconds": ("FIRST TOKEN", "{:.3f} s"),
    "prompt_tokens_per_second": ("PROMPT TOK/S", "{:.0f}"),
    "decode_tokens_per_second": ("DECODE TOK/S", "{:.1f}"),
}


def p95(name: str, values: Sequence[float]) -> float:
    """Return what 95% of the answers were at least as good as. For a rate, that is at the slow end."""
    return sorted(values, reverse=name.endswith("per_second"))[math.ceil(0.95 * len(values)) - 1]


def measure(target: Target, load: bench.Load) -> None:
    if target.entry.overrides:
        target.observe()
        refuse_other_settings(target)
    target.emit(Progressed("bench", {"label": "timing", "done": 0, "total": 0, "unit": ""}))
    timed = target.session.ask(call(bench.of_running_server, target.service.server, load))
    samples: list[Any] = timed["samples"]
    values = {name: [float(sample[name]) for sample in samples] for name in COLUMNS}
    target.result.data["bench"] = {
        **{name: statistics.median(values[name]) for name in COLUMNS},
        "p95": {name: p95(name, values[name]) for name in COLUMNS},
        "clients": load["clients"],
        "tokens_per_second": timed["tokens_per_second"],
        "samples": samples,
    }


def table(results: Sequence[Result]) -> list[list[str]]:
    def cells(figures: dict[str, Any]) -> list[str]:
        return [form.format(figures[name]) for name, (_, form) in COLUMNS.items()]

    rows = []
    for result in results:
        if figures := result.data.get("bench"):
            rows.append([result.label, "median", *cells(figures), f"{figures['tokens_per_second']:.1f}"])
            rows.append([result.label, "p95", *cells(figures["p95"]), ""])
    titles = ["HOST", "", *(title for title, _ in COLUMNS.values()), "TOK/S IN ALL"]
    return [titles, *rows] if rows else []
