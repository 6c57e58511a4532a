"""NInfer serving Qwen3.8-27B on two V100s. Its steps are in runbook.py."""

from typing import Any

from gpubox.api import Host, Step

from . import runbook
from .settings import NinferSettings
from .signatures import LOG_FORMAT


class Ninfer(NinferSettings, frozen=True):
    """Qwen3.8-27B under NInfer, on two V100s."""

    name = "ninfer"
    log_format = LOG_FORMAT

    def steps(self, host: Host) -> list[Step[Any]]:
        return runbook.steps(self, host)

    def advice(self, url: str) -> list[tuple[str, str]]:
        rows = [
            ("Chat client", "choose OpenAI API, then type the base URL, key and model above"),
            ("Anthropic URL", url),
        ]
        if self.serve.profile == "runbook":
            rows.append(("Tip", "tuned profiles give more speed and context: see serve.profile"))
        return rows
