"""A run's end: the JSON document, the table of hosts and the exit code."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from gpubox.onhost.runtime.errors import FAILED
from gpubox.report.console import duration
from gpubox.report.events import Result


def exit_code(results: Sequence[Result]) -> int:
    """Return the failed hosts' code if they agree, and 1 if they do not."""
    codes = {result.code for result in results if result.code}
    return FAILED if len(codes) > 1 else max(codes, default=0)


def document(results: Sequence[Result]) -> dict[str, Any]:
    def of(result: Result) -> dict[str, Any]:
        error = {"error": result.failure.as_json()} if result.failure else {}
        steps = [asdict(step) for step in result.steps]
        return {
            "host": result.host,
            **({"instance": result.instance} if result.instance else {}),
            "ok": result.ok,
            "steps": steps,
            "warnings": result.warnings,
            **result.data,
            **error,
        }

    return {"hosts": [of(result) for result in results]}


def table(results: Sequence[Result]) -> list[list[str]]:
    def row(result: Result) -> list[str]:
        busy = [step for step in result.steps if step.status in ("changed", "pending")]
        status = busy[0].status if busy else "ok"
        detail = result.failure.message.partition("\n")[0] if result.failure else ", ".join(step.name for step in busy)
        if not result.reached:
            return [result.label, "skipped", "", "an earlier batch failed"]
        return [result.label, "failed" if result.code else status, duration(result.seconds), detail[:100]]

    return [["HOST", "RESULT", "TIME", "DETAIL"], *map(row, results)]
