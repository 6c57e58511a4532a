"""What every recipe provides."""

from typing import Any

from gpubox.settings.common import Settings
from gpubox.steps.step import Host, Step


class Recipe(Settings, frozen=True):
    def steps(self, host: Host) -> list[Step[Any]]:
        raise NotImplementedError

    def advice(self, url: str) -> list[tuple[str, str]]:
        """Closing lines of its own, as label and text, for a server at this URL."""
        return []
