"""Whether a model fits: the memory that an engine needs for it, and what would make it fit."""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpubox.onhost.artifacts.model_info import ModelInfo, Quant
from gpubox.onhost.net.gguf import stem_of

Serving = Mapping[str, Any]  # the section `serve`, as plain data
CONTEXT_STEP = 256


class Need(NamedTuple):
    """MiB on the cards that serve.devices names, or in RAM if it names none."""

    weights: int
    cache: int
    overhead: int

    @property
    def total(self) -> int:
        return sum(self)


@dataclass
class Sizing:
    """An engine's arithmetic for one GGUF model, in any of its quants."""

    info: ModelInfo

    @property
    def longest_context(self) -> int:
        raise NotImplementedError

    def need(self, quant: Quant, serve: Serving) -> Need:
        raise NotImplementedError

    def uncertainty(self, serve: Serving) -> str:
        """Say why the figures are only an estimate, if they are."""
        return ""

    def economies(self, serve: Serving) -> Mapping[str, Sequence[Any]]:
        """Return the values to try for each memory-saving `serve` setting except max_context, smallest change first."""
        return {}


@dataclass
class Fit:
    sizing: Sizing
    serve: Serving
    room: int  # MiB

    def fits(self, quant: Quant, **changes: Any) -> bool:
        return self.sizing.need(quant, {**self.serve, **changes}).total <= self.room

    def max_context(self, quant: Quant) -> int:
        """Return the largest context that fits, for each slot."""
        longest = self.sizing.longest_context
        steps = range(CONTEXT_STEP, longest + CONTEXT_STEP, CONTEXT_STEP)
        fitting = bisect.bisect(steps, False, key=lambda context: not self.fits(quant, max_context=context))
        return min(longest, fitting * CONTEXT_STEP)

    def economies(self, quant: Quant) -> dict[str, Any]:
        """Return each setting that alone would make it fit, with the mildest value that does."""
        found = {}
        for setting, values in self.sizing.economies(self.serve).items():
            for value in values:
                if self.fits(quant, **{setting: value}):
                    found[setting] = value
                    break
        return found

    def is_same_model(self, quant: Quant) -> bool:
        """Whether it is a quant of the model whose header was read. A repository may hold other models too."""
        return stem_of(quant["file"]) == stem_of(self.sizing.info["selected"]["file"])

    def quants(self) -> list[Quant]:
        """Return the quants of this very model, the smallest first."""
        return list(filter(self.is_same_model, self.sizing.info["quants"]))

    def largest_quant(self) -> Quant | None:
        return next(filter(self.fits, reversed(self.quants())), None)


def usable(memory: int) -> int:
    """Return the MiB of a card that a program can have. The driver keeps some: 616 on an H200."""
    return memory - min(650, memory * 3 // 100)
