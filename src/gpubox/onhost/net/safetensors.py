"""Which files of a repository an engine needs to serve its safetensors model."""

from __future__ import annotations

import json
import re
from typing import Any, Callable, TypedDict

from ..runtime.errors import Failure
from . import gguf
from .part import Item

CONFIG = "config.json"
MISTRAL_CONFIG = "params.json"
MOST_JSON_BYTES = 64 << 20
# The configuration, the tokenizer, the chat template, and an embedding model's further modules.
COMPANIONS = r"""(?x) [^/]+\.(json|jinja|model|tiktoken) (?<!\.index\.json) | (vocab|merges)\.txt
    | tokenizer\.model\.v\d+ | \d+_\w+/(config\.json|model\.safetensors)"""
CODE = r"[^/]+\.py"

ReadText = Callable[[str], str]  # by a file's path in the repository


class Choice(TypedDict):
    with_code: bool  # the repository's Python files too


def choose(repo: str, listing: list[Item], choice: Choice, read: ReadText) -> list[Item]:
    """Return the configuration, one set of weights, and the files that go with them."""
    items = {item["path"]: item for item in listing}
    config = config_among(repo, list(items))
    weights = weights_among(repo, list(items), "consolidated" if config == MISTRAL_CONFIG else "model", read)
    companions = [path for path in items if re.fullmatch(COMPANIONS, path) and path not in (config, MISTRAL_CONFIG)]
    code = [path for path in items if choice["with_code"] and re.fullmatch(CODE, path)]
    return [items[path] for path in (config, *companions, *code, *weights)]


def has_weights(paths: list[str]) -> bool:
    return any(map(is_weights, paths))


def is_weights(path: str) -> bool:
    return path.endswith(".safetensors") and "/" not in path


def config_among(repo: str, paths: list[str]) -> str:
    """Name the file that describes the model. Mistral's own format wins where there are both, as it does in vLLM."""
    if not has_weights(paths):
        has_gguf = any(map(gguf.is_model, paths))
        fix = "for its GGUF files, use --recipe llama-cpp" if has_gguf else "choose another repository"
        raise Failure(f"{repo} has no safetensors model", fix)
    if MISTRAL_CONFIG in paths and any(is_weights(path) and path.startswith("consolidated") for path in paths):
        return MISTRAL_CONFIG
    if CONFIG not in paths:
        raise Failure(f"{repo} has no {CONFIG}, so it is no whole language model", "choose another repository")
    return CONFIG


def weights_among(repo: str, paths: list[str], stem: str, read: ReadText) -> list[str]:
    """Return the index and the files that it names, or else the one file of the usual name, or else all."""
    index = f"{stem}.safetensors.index.json"
    if index not in paths:
        return [f"{stem}.safetensors"] if f"{stem}.safetensors" in paths else list(filter(is_weights, paths))
    weight_map = json_object(index, read).get("weight_map")
    if not (isinstance(weight_map, dict) and weight_map):
        raise Failure(f"{index} of {repo} names no files", "choose another repository or model.revision")
    shards = sorted(set(map(str, weight_map.values())))
    if absent := [shard for shard in shards if shard not in paths]:
        raise Failure(f"{repo} lacks {absent[0]}, which its index names", "choose another repository or model.revision")
    return [index, *shards]


def json_object(path: str, read: ReadText) -> dict[str, Any]:
    try:
        document = json.loads(read(path))
    except (ValueError, RecursionError) as error:
        raise Failure(f"the model's {path} is not JSON: {error}", "choose another repository or folder") from None
    if not isinstance(document, dict):
        raise Failure(f"the model's {path} is not a JSON object", "choose another repository or folder")
    return document
