"""Reading a safetensors model's traits from its configuration and its chat template."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path
from typing import Any

from ..net import safetensors
from ..net.safetensors import ReadText, json_object
from ..runtime.errors import Failure
from .model_traits import Task, Traits

LANGUAGE_MODEL_KEYS = ("text_config", "llm_config", "language_config")  # of a model that also sees or hears
CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
ENCODERS = r"bert|mpnet|electra|^new$"  # of model types
# Transformers' own values, for a model type whose published files leave them out.
DEFAULTS = {
    "gemma3_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "sliding_window_pattern": 6,
    }
}


def traits_of(name: str, paths: list[str], read: ReadText) -> Traits:
    """Describe the repository or the folder of this name, which has these files."""
    own_file = safetensors.config_among(name, paths)
    outer = json_object(safetensors.CONFIG, read) if safetensors.CONFIG in paths else {}
    inner: dict[str, Any] = next((outer[key] for key in LANGUAGE_MODEL_KEYS if isinstance(outer.get(key), dict)), {})
    config = {**outer, **inner}
    if own_file == safetensors.MISTRAL_CONFIG:
        config.update(json_object(own_file, read))
    config = {**DEFAULTS.get(str(config.get("model_type")), {}), **config}
    is_encoder = bool(re.search(ENCODERS, str(config.get("model_type"))))
    task: Task = "chat"
    if "ForSequenceClassification" in str(outer.get("architectures")):
        task = "reranking"
    elif is_encoder or "modules.json" in paths:
        task = "embedding"
    return {
        "task": task,
        "context": context_of(config),
        "is_encoder": is_encoder,
        "config": config,
        "template": template_of(paths, read) if task == "chat" else "",
    }


def context_of(config: dict[str, Any]) -> int:
    lengths = [config.get(key) for key in CONTEXT_KEYS]
    return min((length for length in lengths if isinstance(length, int) and length > 0), default=0)


def template_of(paths: list[str], read: ReadText) -> str:
    if "chat_template.jinja" in paths:
        return read("chat_template.jinja")
    for path in ("chat_template.json", "tokenizer_config.json"):
        if path in paths and (template := json_object(path, read).get("chat_template")):
            return str(template)  # it may be a list of named templates
    return ""


def read_in(folder: str, path: str) -> str:
    return Path(folder, path).read_text("utf-8-sig", errors="replace")


def of_folder(folder: str) -> Traits:
    try:
        return traits_of(folder, os.listdir(folder), functools.partial(read_in, folder))
    except OSError as error:
        raise Failure(f"{error.filename} cannot be read: {error.strerror}") from None


def of_folder_if_sound(folder: str) -> Traits | None:
    try:
        return of_folder(folder)
    except Failure:
        return None
