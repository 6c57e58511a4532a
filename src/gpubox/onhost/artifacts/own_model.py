"""A model that the user has put on the host. It is only ever read."""

from __future__ import annotations

import glob
import os
from typing import TypedDict

from ..runtime import files
from ..runtime.errors import Failure
from . import model_config, model_traits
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
    """Look at the files of a GGUF model."""
    problems = list(filter(None, map(problem_with, paths)))
    return described(instance, paths[0], paths, model_traits.of_file(paths[0]), problems)


def inspect_folder(instance: str, folder: str) -> Facts:
    """Look at the folder of a safetensors model."""
    patterns = [f"{glob.escape(folder)}/*.{suffix}" for suffix in ("safetensors", "json", "jinja")]
    paths = sorted(path for pattern in patterns for path in glob.glob(pattern))
    try:
        return described(instance, folder, paths, model_config.of_folder(folder), [])
    except Failure as failure:
        return described(instance, folder, paths, None, [failure.message])


def is_folder(path: str) -> bool:
    return os.path.isdir(path)


def described(instance: str, entry: str, paths: list[str], traits: Traits | None, problems: list[str]) -> Facts:
    """Describe the model by the sizes and times of its files, since hashing them would take minutes."""
    signatures = {path: (files.signature(path) or [0])[:2] for path in paths}
    listed: dict[str, File] = {path: {"size": signature[0], "hash": ""} for path, signature in signatures.items()}
    return {
        "artifact": {"content": files.digest(list(signatures.values())), "path": entry, "files": listed, "since": 0},
        "traits": traits,
        "problems": problems,
        "downloaded": [path for path in verified_files(instance) if path not in paths],
    }
