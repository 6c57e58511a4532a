"""A safetensors model of Llama's architecture with zeros for weights. The file is sparse, so it takes no disk."""

import json
import math
import struct

WORDS = ["word", "<unk>", "<end>", "the", *"0123456789"]  # with equal logits, it always writes the first
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {word: number for number, word in enumerate(WORDS)}, "unk_token": "<unk>"},
}
TOKENIZER_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "eos_token": "<end>",
    "chat_template": "{% for message in messages %}{{ message.content }} {% endfor %}",
}


def tensors_of(config):
    width, inner, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    cached = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {"input_layernorm": [width], "post_attention_layernorm": [width]}
    layer |= {f"self_attn.{name}_proj": [width, width] for name in "qo"}
    layer |= {f"self_attn.{name}_proj": [cached, width] for name in "kv"}
    layer |= {"mlp.gate_proj": [inner, width], "mlp.up_proj": [inner, width], "mlp.down_proj": [width, inner]}
    tensors = {"model.embed_tokens": [words, width], "model.norm": [width], "lm_head": [words, width]}
    for number in range(config["num_hidden_layers"]):
        tensors |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    return tensors


def write(folder, config):
    folder.mkdir(exist_ok=True)
    documents = {"config": config, "tokenizer": TOKENIZER, "tokenizer_config": TOKENIZER_CONFIG}
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    entries = {}
    end = 0
    for name, shape in tensors_of(config).items():
        start, end = end, end + 2 * math.prod(shape)
        entries[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + end)
    return folder
