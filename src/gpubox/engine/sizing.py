"""Whether a model fits: what an engine needs for it, the room that there is, and what would make it fit."""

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

    survey: ModelInfo

    @property
    def longest_context(self) -> int:
        raise NotImplementedError

    def need(self, quant: Quant, serve: Serving) -> Need:
        raise NotImplementedError

    def doubt(self, serve: Serving) -> str:
        """Why the figures are only an estimate, if they are."""
        return ""

    def economies(self, serve: Serving) -> Mapping[str, Sequence[Any]]:
        """Settings of `serve` that save memory, other than the context. The mildest value of each comes first."""
        return {}


@dataclass
class Fit:
    sizing: Sizing
    serve: Serving
    room: int  # MiB

    def holds(self, quant: Quant, **changes: Any) -> bool:
        return self.sizing.need(quant, {**self.serve, **changes}).total <= self.room

    def max_context(self, quant: Quant) -> int:
        """The largest that fits, for each slot."""
        longest = self.sizing.longest_context
        steps = range(CONTEXT_STEP, longest + CONTEXT_STEP, CONTEXT_STEP)
        fitting = bisect.bisect(steps, False, key=lambda context: not self.holds(quant, max_context=context))
        return min(longest, fitting * CONTEXT_STEP)

    def economies(self, quant: Quant) -> dict[str, Any]:
        """Each setting that alone would make it fit."""
        mildest = {
            setting: next((value for value in values if self.holds(quant, **{setting: value})), None)
            for setting, values in self.sizing.economies(self.serve).items()
        }
        return {setting: value for setting, value in mildest.items() if value is not None}

    def is_kin(self, quant: Quant) -> bool:
        """A repository may hold other models too, which the header that was read says nothing of."""
        return stem_of(quant["file"]) == stem_of(self.sizing.survey["read"]["file"])

    def quants(self) -> list[Quant]:
        """Those of this very model, the smallest first."""
        return list(filter(self.is_kin, self.sizing.survey["quants"]))

    def largest_quant(self) -> Quant | None:
        return next(filter(self.holds, reversed(self.quants())), None)


def usable(memory: int) -> int:
    """Of a card's MiB the driver keeps some for itself, and does not count them as used: 616 on an H200."""
    return memory - min(650, memory * 3 // 100)
