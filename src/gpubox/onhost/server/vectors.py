"""The requests that prove an embedding or a reranking model, and what their replies must hold."""

from __future__ import annotations

import json
import math
from typing import Any, Callable, NamedTuple

from ..artifacts.model_traits import Task

QUESTION = "What is the capital of France?"
TEXTS = ["Bananas are yellow.", "Paris is the capital of France."]


class Proof(NamedTuple):
    route: str
    request: dict[str, Any]
    describe: Callable[[Any], str]  # the reply's JSON in a few words, or "" if it is unsound


def are_numbers(values: list[Any]) -> bool:
    return all(isinstance(value, (int, float)) and math.isfinite(value) for value in values)


def describe_vectors(reply: Any) -> str:
    first, second = (entry["embedding"] for entry in reply["data"])
    is_sound = are_numbers([*first, *second]) and first != second
    return f"a vector of {len(first)} numbers for each text" if is_sound else ""


def describe_scores(reply: Any) -> str:
    first, second = (entry["relevance_score"] for entry in reply["results"])
    return "a score for each document" if are_numbers([first, second]) and first != second else ""


PROOFS: dict[Task, Proof] = {
    "embedding": Proof("/v1/embeddings", {"input": TEXTS}, describe_vectors),
    "reranking": Proof("/v1/rerank", {"query": QUESTION, "documents": TEXTS}, describe_scores),
}


def answer_in(task: Task, reply: str) -> str:
    try:
        return PROOFS[task].describe(json.loads(reply))
    except (ValueError, LookupError, TypeError):
        return ""
