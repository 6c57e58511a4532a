"""Which files of a repository make one GGUF model, going by their names."""

from __future__ import annotations

import re
from typing import Iterable, TypedDict

from ..runtime.errors import Failure
from ..runtime.files import size_text
from .part import Item

SHARD = r"-(\d{5})-of-(\d{5})(?=\.gguf$)"
QUANT = r"(?i)(?:^|[-./])((?:UD-)?(?:[IT]?Q\d\w*|B?FP?16|FP?32|(?:MX|NV)FP4\w*))(?=[-./])"
HELPERS = r"(?i)mmproj|imatrix|(^|/)(mtp|dflash|eagle3|dspark)-"  # GGUF files that are no model to serve
USUAL = ("Q4_K_M", "Q8_0")


class Choice(TypedDict):
    quant: str | None
    file: str | None
    projector: str | None


def shards(path: str) -> list[str]:
    """Return every file of the model that this one is part of, in order."""
    if not (found := re.search(SHARD, path)):
        return [path]
    return [re.sub(SHARD, f"-{n:05}-of-{found[2]}", path) for n in range(1, max(1, int(found[2])) + 1)]


def quant_of(path: str) -> str:
    quants: list[str] = re.findall(QUANT, path)
    return quants[-1].upper() if quants else ""


def stem_of(path: str) -> str:
    """Return what the names of one model's quants have in common."""
    name = re.sub(QUANT, "", re.sub(SHARD, "", path.rpartition("/")[2]))
    return re.sub(r"[\W_]", "", name).lower()


def with_quant(models: list[str], quant: str) -> list[str]:
    """Return the models of exactly this quant, or else those that have it as a word of their path."""
    exact = [path for path in models if quant_of(path) == quant.upper()]
    return exact or [path for path in models if re.search(rf"(?i)(^|[-./]){re.escape(quant)}[-./]", path)]


def models_among(paths: Iterable[str]) -> list[str]:
    """Return the first file of each model."""
    weights = (path for path in paths if path.lower().endswith(".gguf") and not re.search(HELPERS, path))
    return list(dict.fromkeys(shards(path)[0] for path in weights))


def choose(repo: str, listing: list[Item], choice: Choice) -> list[Item]:
    """Return the model's files in order, and then its projector."""
    items = {item["path"]: item for item in listing if item["path"].lower().endswith(".gguf")}
    if not (models_among(items) or choice["file"] in items):
        raise Failure(f"{repo} has no GGUF model", "name a repository of GGUF files; theirs often end in -GGUF")
    wanted = shards(choice["file"] or first_file_of_quant(repo, items, choice["quant"]))
    if choice["projector"]:
        wanted.append(choice["projector"])
    absent = [path for path in wanted if path not in items]
    if absent:
        first_files = dict.fromkeys(shards(path)[0] for path in items)
        table = "".join(table_row(path, path, items) for path in first_files)
        raise Failure(f"{repo} has no file {absent[0]}; it has:{table}", "correct model.file or model.mmproj")
    return [items[path] for path in wanted]


def first_file_of_quant(repo: str, items: dict[str, Item], quant: str | None) -> str:
    """With no quant named, take a usual one, or else the first."""
    models = models_among(items)
    for name in [quant] if quant else USUAL:
        if matching := with_quant(models, name):
            return matching[0]
    if not quant:
        return models[0]
    table = "".join(table_row(quant_of(path) or path, path, items) for path in models)
    raise Failure(f"{repo} has no quant {quant}; it has:{table}", f"choose one: --model {repo}:QUANT")


def table_row(label: str, path: str, items: dict[str, Item]) -> str:
    size = sum(items[shard]["size"] or 0 for shard in shards(path) if shard in items)
    return f"\n  {label:12} {size_text(size):>9}"
