"""A GGUF model that the user has put on the host. It is only ever read."""

from __future__ import annotations

from typing import TypedDict

from ..runtime import files
from . import model_traits
from .artifact import Artifact, File
from .ledger import verified_files
from .model_traits import Traits


class Facts(TypedDict):
    artifact: Artifact
    traits: Traits | None
    problems: list[str]
    downloaded: list[str]  # the files of models that this instance fetched earlier


def problem_with(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return "" if file.read(4) == b"GGUF" else f"{path} is not a GGUF file"
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}"


def inspect(instance: str, paths: list[str]) -> Facts:
    """Describe the model by the sizes and times of its files, since hashing them would take minutes."""
    signatures = {path: (files.signature(path) or [0])[:2] for path in paths}
    listed: dict[str, File] = {path: {"size": signature[0], "hash": ""} for path, signature in signatures.items()}
    return {
        "artifact": {"content": files.digest(list(signatures.values())), "path": paths[0], "files": listed, "since": 0},
        "traits": model_traits.of_file(paths[0]),
        "problems": list(filter(None, map(problem_with, paths))),
        "downloaded": [path for path in verified_files(instance) if path not in paths],
    }
