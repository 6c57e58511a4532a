"""A BERT model's safetensors as a GGUF file: an embedder, or a reranker if it has a classifier."""

import json
import struct

import gguf
import numpy as np

from .convert import add_shape

SPECIAL = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]", "bos": "[CLS]"}
HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}


def tensors(path):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    for name, about in json.loads(data[8 : 8 + length]).items():
        if about.get("dtype") == "F32":
            start, end = about["data_offsets"]
            values = np.frombuffer(data, "<f4", (end - start) // 4, 8 + length + start)
            yield name.removeprefix("bert."), values.reshape(about["shape"])


def add_tokenizer(writer, folder):
    """llama.cpp marks the start of a word, where WordPiece marks its continuation."""
    words = (folder / "vocab.txt").read_text("utf-8").removesuffix("\n").split("\n")
    special = set(SPECIAL.values())
    tokens = [word if word in special else word[2:] if word.startswith("##") else f"\u2581{word}" for word in words]
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(2)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if word in special else gguf.TokenType.NORMAL for word in words])
    for role, word in SPECIAL.items():
        getattr(writer, f"add_{role}_token_id")(words.index(word))
    writer.add_eos_token_id(words.index("[SEP]"))


def convert(folder, path):
    config = json.loads((folder / "config.json").read_text())
    weights = dict(tensors(folder / "model.safetensors"))
    is_reranker = "classifier.weight" in weights
    writer = gguf.GGUFWriter(path, "bert")
    add_shape(writer, config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    if not is_reranker:
        writer.add_pooling_type(gguf.PoolingType.MEAN)
    add_tokenizer(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weight in weights.items():
        part, _, kind = name.rpartition(".")
        if part not in HEAD:
            is_large = weight.ndim == 2 and not part.endswith(("position_embeddings", "token_type_embeddings"))
            writer.add_tensor(f"{names.get_name(part)}.{kind}", weight.astype("<f2") if is_large else weight)
        elif is_reranker:
            writer.add_tensor(f"{HEAD[part]}.{kind}", weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
