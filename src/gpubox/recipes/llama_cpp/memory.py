"""How much memory llama-server takes. docs/fit.md says what this was checked against."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpubox.api import Fit, Flag, Need, Quant, Serving, Sizing, parse_flags

from .layers import Layer, Model

MIB = 1 << 20
CUDA = 600 * MIB  # its context and kernels, on each card
POOL = 128 * MIB  # what the first requests add, beside one batch's activations
IMAGES = 1024 * MIB  # an allowance for a projector's work
BITS = {"f32": 32, "f16": 16, "bf16": 16, "q8_0": 8.5, "f8_e4m3": 8, "q5_1": 6, "q5_0": 5.5, "q4_1": 5}
BITS |= {"q4_0": 4.5, "iq4_nl": 4.5}

BATCH = Flag("batch", "--batch-size -b", 2048)
MICROBATCH = Flag("microbatch", "--ubatch-size -ub", 512)
FLASH = Flag("flash", "--flash-attn -fa", "auto")
SPLIT = Flag("split", "--split-mode -sm", "layer")
EXTRAS = [
    *(BATCH, MICROBATCH, FLASH, SPLIT),
    Flag("cache_type_v", "--cache-type-v -ctv", ""),
    Flag("no_window", "--swa-full", False),
    Flag("cache_in_ram", "--no-kv-offload -nkvo", False),
    Flag("experts_in_ram", "--cpu-moe -cmoe", False),
    Flag("projector_in_ram", "--no-mmproj-offload", False),
]
MOST_CHOSEN_SLOTS = 8
LARGE_BATCH = ["--ubatch-size", "2048", "--batch-size", "8192"]  # it reads prompts faster, and takes more memory
# These flags and variables move memory in ways that are not counted here.
UNCOUNTED = ("-ot", "--override-", "-ts", "--tensor-split", "-md", "--model-draft", "--spec-", "--dflash", "--lora")
UNCOUNTED_VARIABLES = ("LLAMA_ARG_", "GGML_CUDA_ENABLE_UNIFIED_MEMORY")


def padded(tokens: int) -> int:
    return math.ceil(tokens / 256) * 256


def nominal_bits(quant: str) -> float:
    """Estimate the bits of a weight from the quant's name. Its scales add about half a bit."""
    number = re.search(r"Q([1-8])|FP(4)", quant)
    return int(number[1] or number[2]) + 0.5 if number else 16


def sets_batch(extra_args: Sequence[str]) -> bool:
    return not {*BATCH.names, *MICROBATCH.names}.isdisjoint(extra_args)


class RunOptions:
    """The options that bear on memory, from the settings and from serve.extra_args."""

    def __init__(self, serve: Serving) -> None:
        self.extra, _ = parse_flags(EXTRAS, serve["extra_args"])
        self.context = padded(serve["max_context"])
        self.slots = serve["slots"] or 1
        self.cards = len(serve["devices"])
        sizes = [self.extra["batch"], self.extra["microbatch"], self.context * self.slots]
        self.batch: int = min(size for size in sizes if isinstance(size, int) and size > 0)
        self.key_bits = BITS.get(serve["cache_type"], 16)
        self.value_bits = BITS.get(self.extra["cache_type_v"], self.key_bits)
        self.flash = self.extra["flash"] not in ("off", "0", "false", "disabled")

    def smaller_caches(self) -> list[str]:
        """Return the smaller cache types, the mildest first. They need flash attention."""
        return [kind for kind in ("q8_0", "q4_0") if BITS[kind] < self.key_bits and self.flash]

    def cache(self, layer: Layer) -> float:
        """Return the bytes of one layer's cache, for all slots."""
        slides = layer.window and not self.extra["no_window"]
        tokens = padded(min(self.context, layer.window + self.batch)) if slides else self.context
        per_token = (layer.keys * self.key_bits + layer.values * self.value_bits) / 8
        return float(self.slots * (tokens * per_token + 4 * layer.state))

    def scratch(self, layers: Sequence[Layer]) -> float:
        """Return the bytes for computing. One layer is computed at a time, for one batch of tokens."""
        activations = 4 * self.batch * max((layer.activations for layer in layers), default=0)
        mask = 2 * self.batch * self.context * (4 if self.cards > 1 else 1)  # several cards work on four batches
        if not self.flash:
            attention = 4 * self.batch * self.context * max((layer.heads for layer in layers), default=0) + mask
        elif self.cards and min(self.key_bits, self.value_bits) < 16:  # the layer's cache is unpacked
            attention = 2 * self.context * self.slots * max((layer.keys + layer.values for layer in layers), default=0)
        else:
            attention = 0
        return float(2 * activations + mask + attention + POOL)


@dataclass
class LlamaSizing(Sizing):
    def __post_init__(self) -> None:
        self.model = Model(self.info["selected"]["file"], self.info["header"])

    @property
    def longest_context(self) -> int:
        return self.model.longest_context

    def need(self, quant: Quant, serve: Serving) -> Need:
        """Work out the memory for a quant, by scaling all tensors of the one whose header was read."""
        run = RunOptions(serve)
        scale = quant["size"] / self.info["selected"]["size"]
        weights, cache, overhead = self.on_cards(run, serve, scale) if run.cards else self.in_ram(run, scale)
        if self.info["projector"] and not (run.cards and run.extra["projector_in_ram"]):
            weights = weights + self.info["projector"]
            overhead = overhead + IMAGES
        return Need(*(math.ceil(size / MIB) for size in (weights, cache, overhead)))

    def chosen(self, fit: Fit, quant: Quant) -> dict[str, Any]:
        """Take as many slots as fit, and then a large batch if that fits too. On a CPU, take neither."""
        serve = fit.serve
        cards = len(serve["devices"])
        if self.uncertainty(serve):  # then count on only half of the spare memory
            fit = replace(fit, room=(fit.room + self.need(quant, serve).total) // 2)
        counts = range(1, MOST_CHOSEN_SLOTS + 1) if cards else ()
        slots = serve["slots"] or max((count for count in counts if fit.fits(quant, slots=count)), default=1)
        extra_args = [*LARGE_BATCH, *serve["extra_args"]]
        may_enlarge = cards == 1 and not sets_batch(serve["extra_args"])  # several cards overlap small batches
        if may_enlarge and fit.fits(quant, slots=slots, extra_args=extra_args):
            return {"slots": slots, "extra_args": extra_args}
        return {"slots": slots}

    def advice(self, fit: Fit) -> str:
        """Point to vLLM if the cards suit it, and hold the weights in 16 bits with a quarter to spare."""
        bits = nominal_bits(fit.selected["name"])
        unquantised = fit.selected["size"] * 16 / bits / MIB
        is_too_old = 0 < self.card.capability < 8
        if not fit.serve["devices"] or is_too_old or unquantised + 4096 > 0.75 * fit.room:
            return ""
        cards = "These cards" if self.card.capability else "From the RTX 30 series or the A100 on, such cards"
        return f"{cards} would serve many clients much faster with vLLM: give --model its safetensors repository."

    def ways_to_free(self, serve: Serving) -> Mapping[str, Sequence[Any]]:
        return {"slots": range(RunOptions(serve).slots - 1, 0, -1)}

    def in_ram(self, run: RunOptions, scale: float) -> tuple[float, float, float]:
        model = self.model
        weights = model.input + model.output + sum(layer.weights for layer in model.layers)
        return scale * weights, sum(map(run.cache, model.layers)), run.scratch(model.layers)

    def on_cards(self, run: RunOptions, serve: Serving, scale: float) -> tuple[float, float, float]:
        model = self.model
        # serve.gpu_layers counts from the output backwards, and serve.cpu_experts from the input.
        first_on_card = 0 if serve["gpu_layers"] == "all" else max(0, model.count + 1 - int(serve["gpu_layers"]))
        experts_in_ram = model.count if run.extra["experts_in_ram"] else serve["cpu_experts"]
        layers = model.layers[first_on_card:]
        weights = sum(layer.weights for layer in layers)
        weights -= sum(layer.experts for layer in model.layers[first_on_card:experts_in_ram])
        if first_on_card <= model.count:
            weights += model.output + model.tied
        cache = 0 if run.extra["cache_in_ram"] else sum(map(run.cache, layers))
        # For a long prompt, weights in RAM are copied to a card, a tensor at a time.
        layers_in_ram = model.layers[: max(first_on_card, experts_in_ram)]
        copied = scale * max((layer.weights for layer in layers_in_ram), default=0) / 2
        # A card takes only whole layers, so several cards are not filled evenly.
        largest_layer = max((scale * layer.weights + run.cache(layer) for layer in layers), default=0)
        overhead = run.cards * (CUDA + run.scratch(model.layers)) + copied + (run.cards - 1) * largest_layer
        return scale * weights, cache, overhead

    def uncertainty(self, serve: Serving) -> str:
        if not self.model.is_known:
            return f"the architecture {self.model.architecture} is not one that gpubox knows"
        uncounted = [word for word in serve["extra_args"] if word.startswith(UNCOUNTED)]
        uncounted += [name for name in serve["environment"] if name.startswith(UNCOUNTED_VARIABLES)]
        if RunOptions(serve).extra["split"] != "layer":
            uncounted.append("--split-mode")
        return f"{uncounted[0]} is not accounted for" if uncounted else ""

    def ways_to_fit(self, serve: Serving) -> Mapping[str, Sequence[Any]]:
        has_experts = serve["devices"] and any(layer.experts for layer in self.model.layers)
        return {
            "cpu_experts": range(serve["cpu_experts"] + 1, len(self.model.layers) + 1) if has_experts else (),
            "cache_type": RunOptions(serve).smaller_caches(),
        }
