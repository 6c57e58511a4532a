"""How much memory vLLM takes, and how to suit it to the cards. docs/fit.md says what this was checked against.

vLLM takes a share of each card, and fills what the weights and its work leave of that with one cache for all requests.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpubox.api import Fit, Flag, Need, Quant, Serving, Sizing, parse_flags

from .shape import RECURRENT, SLIDING, Shape

MIB = 1 << 20
# On each card, outside the share, in MiB:
CONTEXT = 800  # CUDA's context, and the kernels that the first requests load
GRAPHS = 200  # the least for CUDA graphs, which grow with the slots and the layers
# On each card, inside the share:
LIBRARIES = 512 * MIB  # their own buffers, and tables of positions
LINKS = 500 * MIB  # NCCL's buffers, with several cards
IMAGES = 2048 * MIB  # an allowance for a vision encoder's work
SAMPLING = 20  # bytes for each request and each token of the vocabulary

USUAL_SHARE = 0.92  # vLLM's own default
LEAST_SHARE = 0.001
SLOT_COUNTS = (256, 128, 64, 32, 16, 8)
USUAL_REQUEST = 1024  # tokens of cache that a slot must have to be worth its memory
LEAST_CONTEXT = 4096
UNKNOWN_CONTEXT = 1 << 20  # for a model that does not say
LARGE_CARD = 70 * 1024  # MiB, from which vLLM's batch is larger
NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "plamo2", "glm4")  # these take float32 on a card without bfloat16
BATCH = Flag("batch", "--max-num-batched-tokens")
# These flags move memory in ways that are not counted here.
UNCOUNTED = """--cpu-offload --offload --speculative --quantization -q --kv-cache-memory --num-gpu-blocks --enable-lora
--data-parallel -dp --hf-overrides""".split()


@dataclass
class VllmSizing(Sizing):
    def __post_init__(self) -> None:
        self.traits = self.info["traits"]
        self.shape = Shape(self.traits["config"])

    @property
    def longest_context(self) -> int:
        return self.traits["context"] or UNKNOWN_CONTEXT

    def generates(self, serve: Serving) -> bool:
        return bool((serve["task"] or self.traits["task"]) == "chat")

    def split(self, serve: Serving) -> tuple[int, int]:
        """Return over how many cards each layer is split, and into how many stages the layers are."""
        stages = serve["pipeline_parallel"]
        cards = 1 if self.traits["is_encoder"] else len(serve["devices"])
        per_stage = max(1, cards // (stages or 1))
        counts = (count for count in range(per_stage, 0, -1) if per_stage % count == 0)
        tensor = serve["tensor_parallel"] or next(filter(self.shape.splits_over, counts))
        return tensor, stages or max(1, cards // tensor)

    def card_count(self, serve: Serving) -> int:
        return math.prod(self.split(serve))

    def value_bytes(self, serve: Serving) -> int:
        lacks_bfloat16 = 0 < self.card.capability < 8
        is_forced = serve["dtype"] == "auto" and lacks_bfloat16 and self.shape.config.get("model_type") in NO_FLOAT16
        return 4 if serve["dtype"] == "float32" or is_forced else 2

    def batch(self, serve: Serving) -> int:
        """Return how many tokens it computes at once."""
        given = parse_flags([BATCH], serve["extra_args"])[0].get("batch")
        if isinstance(given, int):
            return given
        is_large = self.card.memory >= LARGE_CARD and self.card.capability != 8.0  # not on an A100
        return 8192 if is_large else 2048

    def weights(self, quant: Quant, serve: Serving) -> float:
        """Return their bytes on the cards. Weights that are not quantised are converted as they load."""
        if self.shape.is_quantised:
            return quant["size"]
        return quant["size"] * self.value_bytes(serve) / (4 if quant["name"] == "float32" else 2)

    def cache(self, serve: Serving, tokens: int) -> float:
        """Return the bytes of cache for one request of so many tokens, and for every slot's recurrent state."""
        shape = self.shape
        if self.traits["is_encoder"]:
            return 0
        value_bytes = self.value_bytes(serve) if serve["cache_type"] == "auto" else 1
        per_token = shape.cached_values(self.split(serve)[0]) * value_bytes
        in_window = min(tokens, shape.window + self.batch(serve)) if shape.window else tokens
        total = 0
        for layer in shape.layers:
            if layer in RECURRENT:
                total += 4 * shape.state_values() * (serve["slots"] or SLOT_COUNTS[-1])
            else:
                total += per_token * (in_window if layer == SLIDING else tokens)
        return total

    def work(self, serve: Serving) -> float:
        """Return the bytes of one card's share that are for neither weights nor cache."""
        activations = self.batch(serve) * self.shape.activations(self.split(serve)[0]) * self.value_bytes(serve)
        slots = serve["slots"] or SLOT_COUNTS[-1]
        sampling = slots * self.shape.vocabulary * SAMPLING if self.generates(serve) else 0
        images = IMAGES if self.shape.has_vision and "--language-model-only" not in serve["extra_args"] else 0
        links = LINKS if self.card_count(serve) > 1 else 0
        # For other models vLLM has an older runner, which may count the graphs against the share.
        graphs = 0 if self.shape.is_dense and self.generates(serve) else self.graphs(serve) * MIB
        return max(activations, sampling) + images + links + graphs + LIBRARIES

    def graphs(self, serve: Serving) -> int:
        """Return the MiB of one card's CUDA graphs."""
        graphed_requests = min(serve["slots"] or SLOT_COUNTS[-1], SLOT_COUNTS[0])
        return int(GRAPHS + graphed_requests * self.shape.layer_count // 16)

    def outside(self, serve: Serving) -> int:
        """Return the MiB to leave free on a card, beside the share. vLLM itself leaves none."""
        return CONTEXT + self.graphs(serve)

    def context(self, serve: Serving) -> int:
        return int(serve["max_context"] or min(self.longest_context, LEAST_CONTEXT))

    def need(self, quant: Quant, serve: Serving) -> Need:
        cards = self.card_count(serve)
        weights = math.ceil(self.weights(quant, serve) / MIB)
        work = cards * math.ceil(self.work(serve) / MIB)
        cache = math.ceil(self.cache(serve, self.context(serve)) / MIB)
        if serve["memory_share"]:
            cache = max(cache, cards * self.mib_of(serve["memory_share"]) - weights - work)
        return Need(weights, cache, work + cards * self.outside(serve))

    def mib_of(self, share: float) -> int:
        return int(share * self.card.memory)

    def free_share(self, serve: Serving) -> float:
        """Return the largest share that gpubox would choose on these cards."""
        free = (self.card.free - self.outside(serve)) / self.card.memory
        return max(LEAST_SHARE, min(USUAL_SHARE, math.floor(10_000 * free) / 10_000))

    def limit(self, serve: Serving) -> float:
        share = serve["memory_share"] or self.free_share(serve)
        on_each = min(self.card.free, self.mib_of(share) + self.outside(serve))
        return min(self.card_count(serve), len(serve["devices"])) * on_each

    def chosen(self, fit: Fit, quant: Quant) -> dict[str, Any]:
        tensor, stages = self.split(fit.serve)
        slots = fit.serve["slots"] or self.most_slots(fit, quant)
        return {
            "tensor_parallel": tensor,
            "pipeline_parallel": stages,
            "slots": slots,
            "memory_share": self.share({**fit.serve, "slots": slots}, quant),
            "attention": self.attention(fit.serve),
        }

    def most_slots(self, fit: Fit, quant: Quant) -> int:
        for slots in SLOT_COUNTS:
            tokens = max(self.context(fit.serve), slots * USUAL_REQUEST)
            if fit.fits(quant, slots=slots, max_context=tokens):
                return slots
        return SLOT_COUNTS[-1]

    def share(self, serve: Serving, quant: Quant) -> float:
        """Return the share of each card to take: what is free, but no more than all slots could fill."""
        if self.uncertainty(serve):
            return self.free_share(serve)
        requests = serve["slots"] if self.generates(serve) else 2
        cache = requests * self.cache(serve, serve["max_context"] or self.longest_context)
        on_each = (self.weights(quant, serve) + cache) / self.card_count(serve) + self.work(serve)
        useful = math.ceil(1000 * 1.2 * on_each / MIB / self.card.memory) / 1000
        return min(self.free_share(serve), useful)

    def attention(self, serve: Serving) -> str | None:
        """Name an attention back end where vLLM would choose FlashInfer, which needs the CUDA toolkit."""
        generation = int(self.card.capability)
        if not generation or self.shape.has_latent_cache:
            return None
        lacks_fp8 = serve["cache_type"] != "auto" and generation != 9
        lacks_large_heads = self.shape.head_size > 128 and generation == 10
        if generation < 8 or lacks_fp8 or lacks_large_heads:  # FlashAttention cannot serve it
            return "TRITON_ATTN"
        return "FLASH_ATTN" if generation == 10 else None

    def uncertainty(self, serve: Serving) -> str:
        flags = (word.replace("_", "-") for word in serve["extra_args"])
        return next((f"{flag} is not accounted for" for flag in flags if flag.startswith(tuple(UNCOUNTED))), "")

    def ways_to_fit(self, serve: Serving) -> Mapping[str, Sequence[Any]]:
        share = serve["memory_share"]
        shares = sorted(shares_below(0.97), key=lambda other: abs(other - share)) if share else []
        has_fp8 = serve["cache_type"] == "auto" and not 0 < self.card.capability < 8.9
        return {
            "memory_share": shares,
            "slots": [count for count in SLOT_COUNTS if count < (serve["slots"] or 0)],
            "cache_type": ["fp8"] if has_fp8 else [],
        }

    def ways_to_free(self, serve: Serving) -> Mapping[str, Sequence[Any]]:
        return {"memory_share": shares_below(serve["memory_share"] or USUAL_SHARE)}

    def advice(self, fit: Fit) -> str:
        if fit.fits(fit.selected) or self.shape.is_quantised:
            return ""
        return "A 4-bit quant has about a third of these weights: look for its AWQ repository, or a GGUF one."


def shares_below(share: float) -> list[float]:
    return [percent / 100 for percent in range(99, 0, -1) if percent / 100 < share]
