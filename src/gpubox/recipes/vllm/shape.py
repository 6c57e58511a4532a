"""A model's dimensions, from its config.json."""

from typing import Any

from gpubox.api import Failure

MOST_LAYERS = 1024
QUANT_GROUP = 128  # a quantised matrix can be split only between its groups of this many weights
# What GPT-2, ChatGLM and Mistral's own format call the same things.
SYNONYMS = {
    "num_hidden_layers": ["n_layer", "n_layers", "num_layers"],
    "hidden_size": ["n_embd", "dim"],
    "num_attention_heads": ["n_head", "n_heads"],
    "num_key_value_heads": ["n_kv_heads", "multi_query_group_num"],
    "intermediate_size": ["n_inner", "hidden_dim", "ffn_hidden_size"],
}
FULL = "full_attention"
SLIDING = "sliding_attention"
RECURRENT = ("linear_attention", "mamba", "conv")


class Shape:
    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config
        self.layer_count = self.required("num_hidden_layers", most=MOST_LAYERS)
        self.width = self.required("hidden_size")
        self.heads = self.required("num_attention_heads")
        self.kv_heads = self.number("num_key_value_heads") or self.heads
        self.head_size = self.number("head_dim") or self.width // self.heads
        self.feed_forward = self.number("intermediate_size") or 4 * self.width
        self.vocabulary = self.number("vocab_size")
        self.window = self.number("sliding_window")
        self.is_quantised = "quantization_config" in config
        self.has_vision = "vision_config" in config or "vision_encoder" in config
        self.has_latent_cache = bool(self.number("kv_lora_rank"))  # MLA
        self.layers = self.layer_types()
        self.is_dense = not self.number("num_experts_per_tok") and set(self.layers).isdisjoint(RECURRENT)

    def number(self, key: str) -> int:
        """Return the key's value, or 0 if it has no valid one."""
        values = (self.config.get(name) for name in (key, *SYNONYMS.get(key, ())))
        return next((value for value in values if isinstance(value, int) and 0 < value < 1 << 31), 0)

    def required(self, key: str, most: int = 1 << 31) -> int:
        if not 0 < self.number(key) <= most:
            raise Failure(f"the model's config.json has no valid {key}", "choose another repository")
        return self.number(key)

    def layer_types(self) -> list[str]:
        """Return each layer's kind of attention. Where the configuration does not say, it counts as full."""
        listed = self.config.get("layer_types")
        if isinstance(listed, list) and len(listed) == self.layer_count:
            return list(map(str, listed))
        for key, other in (("sliding_window_pattern", SLIDING), ("full_attention_interval", RECURRENT[0])):
            if period := self.number(key):
                return [other if (index + 1) % period else FULL for index in range(self.layer_count)]
        return [FULL] * self.layer_count

    def cached_values(self, tensor_parallel: int) -> int:
        """Return the values that one layer keeps for one token, on all cards. Cards may each need the same heads."""
        if self.has_latent_cache:
            return tensor_parallel * (self.number("kv_lora_rank") + self.number("qk_rope_head_dim"))
        return 2 * max(self.kv_heads, tensor_parallel) * self.head_size

    def state_values(self) -> int:
        """Return the values that a recurrent layer keeps for each request."""
        linear = self.number("linear_num_value_heads") * self.number("linear_key_head_dim")
        mamba = self.number("mamba_n_heads") * self.number("mamba_d_head") * self.number("mamba_d_state")
        return linear * self.number("linear_value_head_dim") + mamba + 16 * self.width

    def activations(self, tensor_parallel: int) -> int:
        """Return the values that one token takes on a card while it is computed."""
        experts = self.number("num_experts_per_tok") * (self.number("moe_intermediate_size") or self.feed_forward)
        return 6 * self.width + 3 * max(self.feed_forward, experts) // tensor_parallel

    def splits_over(self, cards: int) -> bool:
        """Whether each layer can be split over this many cards."""
        splits_heads = self.heads % cards == 0 and (self.kv_heads % cards == 0 or cards % self.kv_heads == 0)
        inner = self.number("moe_intermediate_size") or self.feed_forward
        piece = cards * QUANT_GROUP if self.is_quantised else cards
        return cards == 1 or (splits_heads and inner % piece == 0)
