"""What a model says of how to serve it, and reading that from a GGUF header."""

from __future__ import annotations

import os
import re
from typing import Any, Callable, Iterator, Literal, TypedDict

from ..net import gguf_header
from ..net.gguf_header import Header
from ..runtime.errors import Failure

Task = Literal["chat", "embedding", "reranking"]
TASKS: list[Task] = ["chat", "embedding", "reranking"]
ENCODERS = r"bert|embedding|-embed$|t5encoder"  # of architectures
# The values of the key pooling_type.
VECTOR_POOLING = (1, 2, 3)
RANK_POOLING = 4
CLASSIFIER = ("cls.weight", "cls.output.weight")  # tensors

Parser = Callable[[str, int, Iterator[bytes]], Header]


class Traits(TypedDict):
    task: Task
    context: int  # that it was trained for; 0 if the header does not say
    is_encoder: bool  # it reads all of an input at once
    # Only a safetensors model has these.
    config: dict[str, Any]  # config.json, with the keys of its language model at the top
    template: str  # for chat


def of_header(header: Header) -> Traits:
    architecture = str(header["keys"].get("general.architecture"))

    def value(key: str) -> object:
        return header["keys"].get(f"{architecture}.{key}")

    is_encoder = bool(re.search(ENCODERS, architecture))
    has_classifier = any(tensor in header["tensors"] for tensor in CLASSIFIER)
    task: Task = "chat"
    if value("pooling_type") in VECTOR_POOLING:
        task = "embedding"
    elif value("pooling_type") == RANK_POOLING or has_classifier:
        task = "reranking"
    elif is_encoder:
        task = "embedding"
    context = value("context_length")
    return {
        "task": task,
        "context": context if isinstance(context, int) and context > 0 else 0,
        "is_encoder": is_encoder or value("attention.causal") is False,
        "config": {},
        "template": "",
    }


def of_file(path: str) -> Traits | None:
    """Return the traits, or None if the header cannot be read.

    This runs in every probe. So it reads past the large tokenizer only if the tensors' names are needed, to tell
    embedding from reranking.
    """
    try:
        start = read(path, gguf_header.parse_start)
        traits = of_header(start)
        has_pooling = any(key.endswith(".pooling_type") for key in start["keys"])
        return of_header(read(path, gguf_header.parse)) if traits["is_encoder"] and not has_pooling else traits
    except (OSError, Failure):
        return None


def read(path: str, parse: Parser) -> Header:
    with open(path, "rb") as file:
        return parse(path, os.path.getsize(path), iter(lambda: file.read(1 << 16), b""))
