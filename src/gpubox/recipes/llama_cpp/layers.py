"""A model's layers as llama.cpp reads them from a GGUF header: the weights, activations and cache of each."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from gpubox.api import Failure, Header

PLAIN = """llama mistral3 qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3vl qwen3vlmoe phi2 phi3 phimoe gemma chatglm glm4
glm4moe granite granitemoe command-r internlm2 starcoder2 smollm3 seed_oss hunyuan-dense hunyuan-moe ernie4_5
ernie4_5-moe minimax-m2 olmoe deepseek deepseek2""".split()
# DEFAULTS has llama.cpp's values for keys that a header omits. With a PERIOD of N, every Nth layer has full attention.
MOST_LAYERS = 1024
PERIOD = "attention.sliding_window_pattern"
WINDOW = "attention.sliding_window"
INTERVAL = "full_attention_interval"
DEFAULTS: dict[str, dict[str, int]] = {
    **{name: {} for name in (*PLAIN, "gemma4")},
    **{name: {INTERVAL: 4} for name in ("qwen3next", "qwen35", "qwen35moe")},
    "gemma2": {PERIOD: 2, WINDOW: 4096},
    "gemma3": {PERIOD: 6},
    "gpt-oss": {PERIOD: 2},
    "cohere2": {PERIOD: 4},
    "olmo2": {PERIOD: 4},
    "llama4": {PERIOD: 4, WINDOW: 8192},
}
INPUT = ("token_embd.weight", "per_layer_token_embd.weight")  # these stay in RAM
EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch)?exps"


@dataclass(frozen=True)
class Layer:
    weights: int  # bytes, with its experts
    experts: int
    activations: int  # values that one token takes while it is computed
    heads: int
    keys: int  # values in the cache, for each token
    values: int
    window: int  # how many tokens it looks back; 0 for all
    state: int  # values for each slot, in a layer that is recurrent


class Model:
    def __init__(self, name: str, header: Header) -> None:
        self.name = name
        self.read_keys(header["keys"])
        self.read_tensors(header["tensors"])
        self.layers = [self.layer(index) for index in range(self.count - self.number("nextn_predict_layers", 0))]
        if self.is_known:
            self.require(all(layer.weights for layer in self.layers), "a layer")
            self.require(any(layer.keys or layer.state for layer in self.layers), "a count of heads")

    def read_keys(self, keys: dict[str, Any]) -> None:
        self.architecture = keys.get("general.architecture")
        if not (isinstance(self.architecture, str) and re.fullmatch(r"[\w.-]{1,64}", self.architecture, re.ASCII)):
            raise self.bad_key("general.architecture")
        self.is_known = self.architecture in DEFAULTS
        own = {key.removeprefix(f"{self.architecture}."): value for key, value in keys.items()}
        self.keys: dict[str, Any] = {**DEFAULTS.get(self.architecture, {}), **own}
        self.count = self.number("block_count")
        self.width = self.number("embedding_length")
        self.longest_context = self.number("context_length")
        self.require(0 < self.count <= MOST_LAYERS, "block_count")
        self.require(self.longest_context, "context_length")
        for key in ("nextn_predict_layers", "attention.shared_kv_layers"):
            self.require(self.number(key, 0) < self.count, key)

    def read_tensors(self, tensors: dict[str, int]) -> None:
        self.weights: Counter[int] = Counter()  # bytes by layer, with -1 for the tensors of no layer
        self.experts: Counter[int] = Counter()
        for tensor, size in tensors.items():
            block = re.match(r"blk\.(\d{1,4})\.", tensor)
            index = int(block[1]) if block else -1
            self.weights[index] += size
            if re.search(EXPERTS, tensor):
                self.experts[index] += size
        self.input = sum(tensors.get(tensor, 0) for tensor in INPUT)
        self.output = self.weights[-1] - self.input
        self.tied = 0 if "output.weight" in tensors else tensors.get(INPUT[0], 0)  # a card gets a copy, for the output

    def require(self, condition: object, key: str) -> None:
        if not condition:
            raise self.bad_key(key)

    def bad_key(self, key: str) -> Failure:
        return Failure(
            f"{self.name} has an invalid GGUF header: {key} is missing or out of range", "choose another file"
        )

    def number(self, key: str, default: int | None = None, layer: int = 0) -> int:
        """Return a key's value. A key has one value for all layers, or one for each."""
        value = self.keys.get(key, default)
        if isinstance(value, list) and layer < len(value):
            value = value[layer]
        if not (isinstance(value, int) and 0 <= value < 1 << 31):
            raise self.bad_key(key)
        return value

    def slides(self, index: int) -> bool:
        """Whether this layer's attention has a sliding window."""
        period = self.number(PERIOD, 1, index)
        if isinstance(self.keys.get(PERIOD), list):
            return bool(period)
        return not period or (index + 1) % period != 0

    def is_recurrent(self, index: int, groups: int) -> bool:
        between = (index + 1) % (self.number(INTERVAL, 1) or 1) != 0
        return bool(self.number("attention.recurrent_layers", between or not groups, index))

    def state(self) -> int:
        """Return how many values a recurrent layer keeps for each slot."""
        names = "state_size", "inner_size", "conv_kernel", "group_count"
        size, inner, kernel, groups = (self.number(f"ssm.{name}", 0) for name in names)
        return size * inner + max(0, kernel - 1) * (inner + 2 * groups * size)

    def activations(self, index: int) -> int:
        dense = self.number("feed_forward_length", 4 * self.width, index)
        expert = self.number("expert_feed_forward_length", dense, index)
        used = self.number("expert_used_count", 0, index)
        return 4 * self.width + (used * (3 * expert + self.width) if self.experts[index] else 3 * dense)

    def layer(self, index: int) -> Layer:
        heads = self.number("attention.head_count", 0, index)
        groups = self.number("attention.head_count_kv", heads, index)
        window = self.number(WINDOW, 0) if self.slides(index) else 0
        is_recurrent = self.is_recurrent(index, groups)
        shares_cache = index >= self.count - self.number("attention.shared_kv_layers", 0)

        def cached(kind: str) -> int:
            length = self.number(f"attention.{kind}_length", self.width // (heads or 1))
            if window:
                length = self.number(f"attention.{kind}_length_swa", length)
            return 0 if is_recurrent or shares_cache else groups * length

        return Layer(
            weights=self.weights[index],
            experts=self.experts[index],
            activations=self.activations(index),
            heads=heads,
            keys=cached("key"),
            values=0 if "attention.key_length_mla" in self.keys else cached("value"),  # MLA keeps them in its keys
            window=window,
            state=self.state() if is_recurrent else 0,
        )
