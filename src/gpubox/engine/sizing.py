"""Whether a model fits: the memory that an engine needs for it, and what would make it fit."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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


class Card(NamedTuple):
    """The cards that would serve, by the least that any of them has."""

    memory: int = 0  # MiB that a program can have
    free: int = 0  # MiB
    capability: float = 0  # 0 if it is not known


@dataclass
class Sizing:
    """An engine's arithmetic for one model, in any of its quants. A setting that is None is left to `chosen`."""

    info: ModelInfo
    card: Card = Card()

    @property
    def longest_context(self) -> int:
        raise NotImplementedError

    def need(self, quant: Quant, serve: Serving) -> Need:
        """Work out the memory. A setting that has yet to be chosen counts with its least value."""
        raise NotImplementedError

    def limit(self, serve: Serving) -> float:
        """Return the most MiB that the engine would take under these settings, however much is free."""
        return math.inf

    def chosen(self, fit: "Fit", quant: Quant) -> dict[str, Any]:
        """Return the best values that fit, for the settings that the user has left to gpubox."""
        return {}

    def uncertainty(self, serve: Serving) -> str:
        """Say why the figures are only an estimate, if they are."""
        return ""

    def ways_to_fit(self, serve: Serving) -> Mapping[str, Sequence[Any]]:
        """Return the values to try for each memory-saving `serve` setting except max_context, smallest change first."""
        return {}

    def ways_to_free(self, serve: Serving) -> Mapping[str, Sequence[Any]]:
        """Like `ways_to_fit`, but return what a running server could give up to make room for another."""
        return {}

    def advice(self, fit: "Fit") -> str:
        """Say which other engine would serve this box better, if one would."""
        return ""


@dataclass
class Fit:
    sizing: Sizing
    serve: Serving
    room: int  # MiB

    def fits(self, quant: Quant, **changes: Any) -> bool:
        serve = {**self.serve, **changes}
        return self.sizing.need(quant, serve).total <= self.room_for(serve)

    def room_for(self, serve: Serving) -> int:
        return int(min(self.room, self.sizing.limit(serve)))

    @property
    def selected(self) -> Quant:
        return self.sizing.info["selected"]

    @property
    def need(self) -> Need:
        return self.sizing.need(self.selected, self.serve)

    def max_context(self, quant: Quant) -> int:
        """Return the largest context that fits, for each slot."""
        longest = self.sizing.longest_context
        steps = range(CONTEXT_STEP, longest + CONTEXT_STEP, CONTEXT_STEP)
        fitting = bisect.bisect(steps, False, key=lambda context: not self.fits(quant, max_context=context))
        return min(longest, fitting * CONTEXT_STEP)

    def ways_to_fit(self, quant: Quant) -> dict[str, Any]:
        """Return each setting that alone would make it fit, with the mildest value that does."""
        return self.first_that_fit(quant, self.sizing.ways_to_fit(self.serve))

    def ways_to_free(self, wanted: int) -> dict[str, Any]:
        """Return each setting that alone would free this many MiB, with the mildest value that does."""
        smaller = replace(self, room=self.need.total - wanted)
        return smaller.first_that_fit(self.selected, self.sizing.ways_to_free(self.serve))

    def first_that_fit(self, quant: Quant, options: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        found = {}
        for setting, values in options.items():
            for value in values:
                if self.fits(quant, **{setting: value}):
                    found[setting] = value
                    break
        return found

    def is_same_model(self, quant: Quant) -> bool:
        """Whether it is a quant of the model whose header was read. A repository may hold other models too."""
        return stem_of(quant["file"]) == stem_of(self.selected["file"])

    def quants(self) -> list[Quant]:
        """Return the quants of this very model, the smallest first."""
        return list(filter(self.is_same_model, self.sizing.info["quants"]))

    def largest_quant(self) -> Quant | None:
        return next(filter(self.fits, reversed(self.quants())), None)


def usable(memory: int) -> int:
    """Return the MiB of a card that a program can have. The driver keeps some: 616 on an H200."""
    return memory - min(650, memory * 3 // 100)
